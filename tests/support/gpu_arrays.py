"""Arrays on whichever GPU the tests have, as another library would hold them."""

from types import SimpleNamespace

from jitflow.cuda.gpu import open_driver
from jitflow.cuda.memory import host_view


def on_gpu(array):
    """Return a copy with the array's strides. `write` copies the array there again."""
    whole, driver = array if array.base is None else array.base, open_driver(0)
    with driver.context():
        address, pinned, stream = (
            driver.allocate(whole.nbytes + 1),
            driver.allocate_pinned(whole.nbytes + 1),
            driver.new_stream(),
        )

    def write():
        host_view(pinned, whole.shape, whole.dtype)[...] = whole
        with driver.context():
            driver.copy(stream, address, pinned, whole.nbytes)
            driver.wait(stream)

    write()
    data = address + array.ctypes.data - whole.ctypes.data, False
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__ | {"data": data}, write=write)


def address_of(array):
    return array.__cuda_array_interface__["data"][0]
