"""The GPU as a `DeviceKind`, which is how placement and partitioning reach this package."""

from jitflow.cuda.detection import device_count, what_is_missing
from jitflow.graph.devices import DeviceSpec
from jitflow.graph.graph import DataflowGraph
from jitflow.native.unit import Unit

__all__ = ["PASSES", "device_count", "lowered", "units", "what_is_missing"]

# Those before and in fusion whose results have launchers. The others make nodes for the CPU's own kernels.
PASSES = {
    *("simplify_transposes", "fold_tensordots", "simplify_reshapes", "restore_dilations", "fuse_pads"),
    *("fold_transposes", "remove_full_masks", "hoist_input_products", "expand_batch_norms", "sink_reshapes"),
    *("lower_grouped_convolutions", "lower_einsums", "add_biases_first", "merge_shape_arithmetic", "drop_unit_batches"),
    *("fold_epilogues", "replace_lists", "lower_indexing", "fuse_elementwise"),
}


def lowered(graph: DataflowGraph, device: DeviceSpec) -> DataflowGraph:
    from jitflow.cuda import lowering

    return lowering.lowered(graph, device.number or 0)


def units(graph: DataflowGraph, device: DeviceSpec) -> list[Unit]:
    from jitflow.cuda import warming

    return warming.units_of(graph, device.number or 0)
