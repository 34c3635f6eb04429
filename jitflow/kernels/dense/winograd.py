"""3x3 convolution by Winograd's F(2x2, 3x3), which needs 16 multiplications where the plain sum needs 36.

The result is cut into 2x2 tiles. The 4x4 patch of the image behind each is transformed, as the filter is; there is one
matrix product for each of the 16 positions; and a last transform gives the tile.

The transforms add pixels before they are weighted, so an output's rounding error grows with the patch's largest pixel,
even one that a zero tap should hide. Each output is therefore checked: it, or else the sum of its terms' magnitudes,
must be large beside that error. A tile that fails, or has an infinity or a NaN, is computed again by the plain sum.
"""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Patch, Strip, Tile
from jitflow.ir.gemm import MOST_OPERANDS
from jitflow.kernels.dense.blocks import BLOCK_BYTES, rows_of_next_strip
from jitflow.kernels.dense.gemm import WIDEST_TILE, nanoseconds_for
from jitflow.kernels.dense.geometry import Geometry, across_of, down_of
from jitflow.kernels.dense.packing import WINOGRAD, panel_stride
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Context, is_stopping
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import (
    address_of,
    call_address,
    copy_bytes,
    on_stack,
    size_of,
    stack_words,
    words,
    zero_bytes,
)
from jitflow.native.values import Value, is_reusable, new_buffer, release_any
from jitflow.ops.matrices.panels import is_packed, packing_of

_POSITIONS = 16
_TRANSFORM_COST = 16  # of one channel of one pixel, in the multiplications that a convolution must have to repay it
_LEAST_TILES = 4 * STRIP_ROWS  # in a block; fewer do not repay reading a filter that is 16/9 as large
_SCRATCH_BYTES = 192 << 10
_MOST_TILES_TO_SHARE = 64  # with no more, the threads share a large filter out, and each transforms every tile


class Transforms(Struct):
    """Part of a convolution kernel's params. All are 0 if the convolution does not move one pixel at a time."""

    convolve: int
    image: int
    filter: int
    least_outputs: int
    result: int


class Job(Struct):
    context: int
    transforms: int
    tiles_loop: int
    geometry: int
    image: int  # these three are values
    weights: int
    result: int
    epilogue_pass: int  # or 0
    operands: Words = inline_words(MOST_OPERANDS)
    # The rest is worked out here.
    filter: int
    scratch: int
    block_tiles: int
    tiles: int
    block_width: int  # of the output channels that one task gives


@inlined
def suits(geometry: int, weights: int) -> bool:
    down, across, whole = down_of(geometry), across_of(geometry), Geometry(geometry)
    depth, count = Value(weights).dims[2], Value(weights).dims[3]
    return (
        down.window == across.window == 3
        and depth == whole.channels <= BLOCK_BYTES // WIDEST_TILE
        and depth * count >= _TRANSFORM_COST * (depth + count)
        and min(down.places, across.places) >= 4
        and whole.images * down.places * across.places >= 4 * _LEAST_TILES
    )


@inlined
def _widths(job: Job) -> tuple[int, int]:
    """Return the bytes in a pixel of the image, and of the result."""
    weights, itemsize = Value(job.weights), Value(job.image).itemsize
    return weights.dims[2] * itemsize, weights.dims[3] * itemsize


@inlined
def _weights_layout(job: Job) -> tuple[int, int, int]:
    """Return the address of the filter as a matrix, and the strides between its rows and between its panels."""
    if is_packed(job.weights):
        return packing_of(job.weights).panels, PANEL_BYTES, packing_of(job.weights).panel_stride
    return Value(job.weights).data, _widths(job)[1], PANEL_BYTES


@inlined
def _filter_strides(job: Job) -> tuple[int, int]:
    """Return the strides from panel to panel, and from position to position."""
    stride = panel_stride(Value(job.weights).dims[2])
    return stride, stride * ceil_div(_widths(job)[1], PANEL_BYTES)


@inlined
def _plane_bytes(job: Job, width: int) -> int:
    """Return the room for one position of a block's tiles: an odd number of lines, so that no two share a cache set."""
    return (ceil_div(job.block_tiles * width, PANEL_BYTES) | 1) * PANEL_BYTES


@inlined
def _worker_bytes(job: Job) -> int:
    """Return the size of a worker's scratch space.

    It has 16 planes before the products and one of zeros, 16 after and one for what lies past the result, and the
    Tiles.
    """
    planes = (_POSITIONS + 1) * (_plane_bytes(job, _widths(job)[0]) + _plane_bytes(job, job.block_width))
    return planes + _plane_bytes(job, size_of(Tile))


@routine
def convolve(address: int) -> int:
    """Fill in the job's result, and return a kernel's status."""
    job = Job(address)
    context, threads, (depth, width) = job.context, Context(job.context).threads, _widths(job)
    down, across = down_of(job.geometry), across_of(job.geometry)
    job.tiles = Geometry(job.geometry).images * ceil_div(down.places, 2) * ceil_div(across.places, 2)
    blocks = (
        ceil_div(job.tiles, threads * max(_SCRATCH_BYTES // (_POSITIONS * (depth + width)), _LEAST_TILES)) * threads
    )
    job.block_tiles, job.block_width = ceil_div(job.tiles, blocks * STRIP_ROWS) * STRIP_ROWS, width
    if job.tiles <= _MOST_TILES_TO_SHARE and width >= 2 * threads * WIDEST_TILE:
        job.block_tiles, job.block_width = job.tiles, ceil_div(width, threads * WIDEST_TILE) * WIDEST_TILE
    transformed, scratch = _transformed_filter(address), new_buffer(context, threads * _worker_bytes(job))
    if transformed and scratch:
        job.filter, job.scratch = Value(transformed).data, Value(scratch).data
        work = nanoseconds_for(job.tiles * _POSITIONS, Value(job.weights).dims[2], width)
        tasks = ceil_div(job.tiles, job.block_tiles) * ceil_div(width, job.block_width)
        parallel_for(context, address_of(_convolve_block), address, tasks, work)
    release_any(context, transformed)
    release_any(context, scratch)
    return SUSPENDED if is_stopping(context) else DONE if transformed and scratch else DECLINED


@routine
def _transformed_filter(address: int) -> int:
    """Return a reference to 16 packed matrices and the row of least outputs, or 0."""
    job, patch = Job(address), Patch(on_stack(Patch))
    weights, stamp, width = Value(job.weights), stamp_of(job.weights, WINOGRAD), _widths(job)[1]
    made = find_derived(job.weights, stamp)
    if made:
        return made
    stride, position_stride = _filter_strides(job)
    made = new_buffer(job.context, _POSITIONS * position_stride + width)
    if not made:
        return 0
    least, depth, patch.plane_stride = Value(made).data + _POSITIONS * position_stride, weights.dims[2], position_stride
    start, row_stride, source_stride = _weights_layout(job)
    for panel in range(ceil_div(width, PANEL_BYTES)):
        source, patch.width = start + panel * source_stride, min(width - panel * PANEL_BYTES, PANEL_BYTES)
        call_address(Transforms(job.transforms).least_outputs, least, source, 9 * depth, row_stride, patch.width)
        least += PANEL_BYTES
        for channel in range(depth):
            for tap in range(9):
                patch.pixels[tap] = source + (tap * depth + channel) * row_stride
            patch.planes = Value(made).data + panel * stride + channel * PANEL_BYTES
            call_address(Transforms(job.transforms).filter, address_of(patch))
    if not is_reusable(job.weights):
        keep_derived(job.context, job.weights, stamp, made)
    return made


@inlined
def _set_square(
    pixels: int, side: int, images: Value, offset: int, image: int, top: int, left: int, outside: int
) -> None:
    height, length, width = images.dims[1], images.dims[2], images.dims[3] * images.itemsize
    corner = images.data + offset + ((image * height + top) * length + left) * width
    for index in range(side * side):
        words(pixels)[index] = corner + (index // side * length + index % side) * width
    if min(top, left) < 0 or top + side > height or left + side > length:
        for index in range(side * side):
            if not (0 <= top + index // side < height and 0 <= left + index % side < length):
                words(pixels)[index] = outside


@routine
def _convolve_block(address: int, task: int, worker: int) -> None:
    job, patch = Job(address), Patch(on_stack(Patch))
    if is_stopping(job.context):
        return
    down, across, (depth, whole_width) = down_of(job.geometry), across_of(job.geometry), _widths(job)
    part, block = divmod(task, ceil_div(job.tiles, job.block_tiles))
    offset, first = part * job.block_width, block * job.block_tiles
    width, count = min(job.block_width, whole_width - offset), min(job.block_tiles, job.tiles - first)
    before_stride, after_stride = _plane_bytes(job, depth), _plane_bytes(job, job.block_width)
    before = job.scratch + worker * _worker_bytes(job)
    zeros, after = before + _POSITIONS * before_stride, before + (_POSITIONS + 1) * before_stride
    spare, tiles = after + _POSITIONS * after_stride, after + (_POSITIONS + 1) * after_stride

    zero_bytes(zeros, depth)
    patch.width, patch.plane_stride = depth, before_stride
    image, y, x = _place_of(job, first)
    for tile in range(count):
        patch.tile, patch.planes = tiles + tile * size_of(Tile), before + tile * depth
        pixels = address_of(Tile(patch.tile).pixels)
        _set_square(pixels, 4, Value(job.image), 0, image, y - down.before, x - across.before, zeros)
        call_address(Transforms(job.transforms).image, address_of(patch))
        image, y, x = _next_place(job, image, y, x)

    panel, (stride, position_stride) = offset // PANEL_BYTES, _filter_strides(job)
    for position in range(_POSITIONS):
        b = job.filter + position * position_stride + panel * stride
        _multiply(address, before + position * before_stride, b, after + position * after_stride, count, width)

    patch.width = width
    patch.plane_stride = after_stride
    patch.least = job.filter + _POSITIONS * position_stride + offset
    patch.weights, patch.weights_stride, patch.weights_panel_stride = _weights_layout(job)
    patch.weights += panel * patch.weights_panel_stride
    patch.depth, patch.outside = Value(job.weights).dims[2], spare
    image, y, x = _place_of(job, first)
    left = x
    for tile in range(count):
        patch.tile, patch.planes = tiles + tile * size_of(Tile), after + tile * width
        _set_square(address_of(patch.pixels), 2, Value(job.result), offset, image, y, x, spare)
        if call_address(Transforms(job.transforms).result, address_of(patch)):
            _sum_plainly(address, address_of(patch), before, spare + width)
        if job.epilogue_pass and (x + 2 >= across.places or tile == count - 1):
            for line in range(y, min(y + 2, down.places)):
                pixel = (image * down.places + line) * across.places + left
                _apply_epilogue(job, pixel, min(x + 2, across.places) - left, offset, width)
            left = 0
        image, y, x = _next_place(job, image, y, x)


@inlined
def _apply_epilogue(job: Job, first_pixel: int, pixels: int, offset: int, width: int) -> None:
    strip, stride = Strip(on_stack(Strip)), _widths(job)[1]
    strip.c, strip.c_stride, strip.rows = Value(job.result).data + first_pixel * stride + offset, stride, pixels
    strip.operands, strip.row, strip.column = (
        address_of(job.operands),
        first_pixel,
        offset // Value(job.result).itemsize,
    )
    call_address(job.epilogue_pass, address_of(strip), 0, width, strip.c, stride)


@routine
def _sum_plainly(address: int, patch_address: int, square: int, results: int) -> None:
    """Compute a tile as a product of four rows. `square` has room for 16 pixels of the image, `results` for four."""
    job, patch, strip, lines = Job(address), Patch(patch_address), Strip(on_stack(Strip)), stack_words(3)
    weights, depth, width = Value(job.weights), _widths(job)[0], patch.width
    for index in range(_POSITIONS):
        copy_bytes(square + index * depth, Tile(patch.tile).pixels[index], depth)
    for line in range(3):
        words(lines)[line] = line * 4 * depth
    zero_bytes(address_of(strip), size_of(Strip))
    for index in range(4):
        strip.a_rows[index] = square + (index // 2 * 4 + index % 2) * depth
    strip.rows, strip.a_stride = 4, Value(job.image).itemsize
    strip.segments, strip.segment_offsets, strip.depth = 3, lines, 3 * weights.dims[2]
    strip.b, strip.b_stride, strip.b_panel_stride = patch.weights, patch.weights_stride, patch.weights_panel_stride
    call_address(job.tiles_loop, address_of(strip), 0, width, results, width)
    for index in range(4):
        copy_bytes(patch.pixels[index], results + index * width, width)


@inlined
def _place_of(job: Job, tile: int) -> tuple[int, int, int]:
    """Return the image, line and column of a tile's first pixel."""
    line, column = divmod(tile, ceil_div(across_of(job.geometry).places, 2))
    image, line = divmod(line, ceil_div(down_of(job.geometry).places, 2))
    return image, 2 * line, 2 * column


@inlined
def _next_place(job: Job, image: int, y: int, x: int) -> tuple[int, int, int]:
    if x + 2 < across_of(job.geometry).places:
        return image, y, x + 2
    return (image, y + 2, 0) if y + 2 < down_of(job.geometry).places else (image + 1, 0, 0)


@inlined
def _multiply(address: int, a: int, b: int, c: int, rows: int, width: int) -> None:
    job, strip, no_offset = Job(address), Strip(on_stack(Strip)), stack_words(1)
    strip.ahead = strip.ahead_stride = 0
    weights, row_stride = Value(job.weights), _widths(job)[0]
    words(no_offset)[0] = strip.has_partial_sums = 0
    strip.a_stride, strip.depth = Value(job.image).itemsize, weights.dims[2]
    strip.segments, strip.segment_offsets = 1, no_offset
    strip.b, strip.b_stride, strip.b_panel_stride = b, PANEL_BYTES, _filter_strides(job)[0]
    block_width = BLOCK_BYTES // WIDEST_TILE // strip.depth * WIDEST_TILE
    for offset in range(0, width, block_width):
        end, first = min(offset + block_width, width), 0
        while first < rows:
            strip.rows = rows_of_next_strip(rows - first)
            for row in range(STRIP_ROWS):
                strip.a_rows[row] = a + (first + row) * row_stride
            call_address(job.tiles_loop, address_of(strip), offset, end, c + first * width, width)
            first += strip.rows
