import pytest

import jitflow as jf
from tests.support.building import run


@pytest.mark.parametrize(
    ("op", "build"),
    [
        ("Reshape", lambda items: jf.reshape(items, [])),
        ("SelectV2", lambda items: jf.where(True, items, items)),
        ("Pack", lambda items: jf.stack([items, items])[0]),
    ],
)
def test_an_array_op_refuses_a_list_by_name(op, build):
    with jf.Graph():
        items = jf.raw_ops.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=jf.float32)
        with pytest.raises(jf.errors.UnimplementedError, match=f"{op}.*not on lists"):
            run(jf.raw_ops.TensorListLength(input_handle=build(items)))
