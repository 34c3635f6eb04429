"""Each op type as a function of its inputs and attrs by name: `raw_ops.Tile(input=x, multiples=[2])`."""

# `python tools/stub_raw_ops.py` writes this file.
# ruff: noqa
# fmt: off
# mypy: disable-error-code="assignment"
from collections.abc import Sequence
from typing import NamedTuple

from jitflow.build.core import DTypeLike, ShapeLike, TensorLike
from jitflow.build.tensor import Tensor
from jitflow.graph.node import Node
from jitflow.ops.attrs import FunctionAttr

def Abs(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def AccumulateNV2(*, inputs: Sequence[TensorLike], shape: ShapeLike, name: str | None = None) -> Tensor:
    """Takes inputs (list of T). Gives sum (T)."""
def Acos(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Acosh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Add(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def AddN(*, inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes inputs (list of T). Gives sum (T)."""
def AddV2(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def AdjustContrastv2(*, images: TensorLike, contrast_factor: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (T), contrast_factor (float32). Gives output (T)."""
def AdjustHue(*, images: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (T), delta (float32). Gives output (T)."""
def AdjustSaturation(*, images: TensorLike, scale: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (T), scale (float32). Gives output (T)."""
def All(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (bool), axis (Tidx). Gives output (bool)."""
def Angle(*, input: TensorLike, Tout: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (Tout)."""
def Any(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (bool), axis (Tidx). Gives output (bool)."""
def ApplyAdaMax(*, var: TensorLike, m: TensorLike, v: TensorLike, beta1_power: TensorLike, lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), m (reference to T), v (reference to T), beta1_power (T), lr (T), beta1 (T), beta2 (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApplyAdadelta(*, var: TensorLike, accum: TensorLike, accum_update: TensorLike, lr: TensorLike, rho: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), accum_update (reference to T), lr (T), rho (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApplyAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, update_slots: bool = True, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), grad (T). Gives out (reference to T)."""
def ApplyAdagradDA(*, var: TensorLike, gradient_accumulator: TensorLike, gradient_squared_accumulator: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, global_step: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), gradient_accumulator (reference to T), gradient_squared_accumulator (reference to T), grad (T), lr (T), l1 (T), l2 (T), global_step (int64). Gives out (reference to T)."""
def ApplyAdagradV2(*, var: TensorLike, accum: TensorLike, lr: TensorLike, epsilon: TensorLike, grad: TensorLike, update_slots: bool = True, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApplyAdam(*, var: TensorLike, m: TensorLike, v: TensorLike, beta1_power: TensorLike, beta2_power: TensorLike, lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), m (reference to T), v (reference to T), beta1_power (T), beta2_power (T), lr (T), beta1 (T), beta2 (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApplyAddSign(*, var: TensorLike, m: TensorLike, lr: TensorLike, alpha: TensorLike, sign_decay: TensorLike, beta: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), m (reference to T), lr (T), alpha (T), sign_decay (T), beta (T), grad (T). Gives out (reference to T)."""
def ApplyCenteredRMSProp(*, var: TensorLike, mg: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), mg (reference to T), ms (reference to T), mom (reference to T), lr (T), rho (T), momentum (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApplyFtrl(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), linear (reference to T), grad (T), lr (T), l1 (T), l2 (T), lr_power (T). Gives out (reference to T)."""
def ApplyFtrlV2(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, l2_shrinkage: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), linear (reference to T), grad (T), lr (T), l1 (T), l2 (T), l2_shrinkage (T), lr_power (T). Gives out (reference to T)."""
def ApplyGradientDescent(*, var: TensorLike, alpha: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), alpha (T), delta (T). Gives out (reference to T)."""
def ApplyMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), grad (T), momentum (T). Gives out (reference to T)."""
def ApplyPowerSign(*, var: TensorLike, m: TensorLike, lr: TensorLike, logbase: TensorLike, sign_decay: TensorLike, beta: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), m (reference to T), lr (T), logbase (T), sign_decay (T), beta (T), grad (T). Gives out (reference to T)."""
def ApplyProximalAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), l1 (T), l2 (T), grad (T). Gives out (reference to T)."""
def ApplyProximalGradientDescent(*, var: TensorLike, alpha: TensorLike, l1: TensorLike, l2: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), alpha (T), l1 (T), l2 (T), delta (T). Gives out (reference to T)."""
def ApplyRMSProp(*, var: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), ms (reference to T), mom (reference to T), lr (T), rho (T), momentum (T), epsilon (T), grad (T). Gives out (reference to T)."""
def ApproximateEqual(*, x: TensorLike, y: TensorLike, tolerance: float = 1e-05, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def ArgMax(*, input: TensorLike, dimension: TensorLike, output_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T), dimension (Tidx). Gives output (output_type)."""
def ArgMin(*, input: TensorLike, dimension: TensorLike, output_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T), dimension (Tidx). Gives output (output_type)."""
def AsString(*, input: TensorLike, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = '', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (string)."""
def Asin(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Asinh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Assert(*, condition: TensorLike, data: Sequence[TensorLike], summarize: int = 3, name: str | None = None) -> Node:
    """Takes condition (bool), data (list of T). Gives its node."""
def Assign(*, ref: TensorLike, value: TensorLike, validate_shape: bool = True, use_locking: bool = True, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), value (T). Gives output_ref (reference to T)."""
def AssignAdd(*, ref: TensorLike, value: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), value (T). Gives output_ref (reference to T)."""
def AssignAddVariableOp(*, resource: TensorLike, value: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), value (dtype). Gives its node."""
def AssignSub(*, ref: TensorLike, value: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), value (T). Gives output_ref (reference to T)."""
def AssignSubVariableOp(*, resource: TensorLike, value: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), value (dtype). Gives its node."""
def AssignVariableOp(*, resource: TensorLike, value: TensorLike, validate_shape: bool = False, name: str | None = None) -> Node:
    """Takes resource (resource), value (dtype). Gives its node."""
def Atan(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Atan2(*, y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), x (T). Gives z (T)."""
def Atanh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def AudioSpectrogram(*, input: TensorLike, window_size: int, stride: int, magnitude_squared: bool = False, name: str | None = None) -> Tensor:
    """Takes input (float32). Gives spectrogram (float32)."""
def AvgPool(*, value: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes value (T). Gives output (T)."""
def AvgPool3D(*, input: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def AvgPool3DGrad(*, orig_input_shape: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', name: str | None = None) -> Tensor:
    """Takes orig_input_shape (int32), grad (T). Gives output (T)."""
def AvgPoolGrad(*, orig_input_shape: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes orig_input_shape (int32), grad (T). Gives output (T)."""
def BatchFunction(*, in_tensors: Sequence[TensorLike], captured_tensors: Sequence[TensorLike], f: FunctionAttr, Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes in_tensors (list of Tin), captured_tensors (list of Tcaptured). Gives out_tensors (list of Tout)."""
def BatchMatMul(*, x: TensorLike, y: TensorLike, adj_x: bool = False, adj_y: bool = False, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives output (T)."""
def BatchMatMulV2(*, x: TensorLike, y: TensorLike, adj_x: bool = False, adj_y: bool = False, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives output (T)."""
def BatchMatMulV3(*, x: TensorLike, y: TensorLike, Tout: DTypeLike, adj_x: bool = False, adj_y: bool = False, name: str | None = None) -> Tensor:
    """Takes x (Ta), y (Tb). Gives output (Tout)."""
def BatchNormWithGlobalNormalization(*, t: TensorLike, m: TensorLike, v: TensorLike, beta: TensorLike, gamma: TensorLike, variance_epsilon: float, scale_after_normalization: bool, name: str | None = None) -> Tensor:
    """Takes t (T), m (T), v (T), beta (T), gamma (T). Gives result (T)."""
def BatchToSpace(*, input: TensorLike, crops: TensorLike, block_size: int, name: str | None = None) -> Tensor:
    """Takes input (T), crops (Tidx). Gives output (T)."""
def BatchToSpaceND(*, input: TensorLike, block_shape: TensorLike, crops: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), block_shape (Tblock_shape), crops (Tcrops). Gives output (T)."""
def BesselI0(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def BesselI0e(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def BesselI1(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def BesselI1e(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Betainc(*, a: TensorLike, b: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes a (T), b (T), x (T). Gives z (T)."""
def BiasAdd(*, value: TensorLike, bias: TensorLike, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes value (T), bias (T). Gives output (T)."""
def BiasAddGrad(*, out_backprop: TensorLike, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes out_backprop (T). Gives output (T)."""
def BiasAddV1(*, value: TensorLike, bias: TensorLike, name: str | None = None) -> Tensor:
    """Takes value (T), bias (T). Gives output (T)."""
def Bincount(*, arr: TensorLike, size: TensorLike, weights: TensorLike, name: str | None = None) -> Tensor:
    """Takes arr (int32), size (int32), weights (T). Gives bins (T)."""
def Bitcast(*, input: TensorLike, type: DTypeLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (type)."""
def BitwiseAnd(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def BitwiseOr(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def BitwiseXor(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
class _BlockLSTM(NamedTuple): i: Tensor; cs: Tensor; f: Tensor; o: Tensor; ci: Tensor; co: Tensor; h: Tensor
def BlockLSTM(*, seq_len_max: TensorLike, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, cell_clip: float = 3.0, use_peephole: bool = False, forget_bias: float = 1.0, name: str | None = None) -> _BlockLSTM:
    """Takes seq_len_max (int64), x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T). Gives i (T), cs (T), f (T), o (T), ci (T), co (T), h (T)."""
class _BlockLSTMGrad(NamedTuple): x_grad: Tensor; cs_prev_grad: Tensor; h_prev_grad: Tensor; w_grad: Tensor; wci_grad: Tensor; wcf_grad: Tensor; wco_grad: Tensor; b_grad: Tensor
def BlockLSTMGrad(*, seq_len_max: TensorLike, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, i: TensorLike, cs: TensorLike, f: TensorLike, o: TensorLike, ci: TensorLike, co: TensorLike, h: TensorLike, cs_grad: TensorLike, h_grad: TensorLike, use_peephole: bool, name: str | None = None) -> _BlockLSTMGrad:
    """Takes seq_len_max (int64), x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T), i (T), cs (T), f (T), o (T), ci (T), co (T), h (T), cs_grad (T), h_grad (T). Gives x_grad (T), cs_prev_grad (T), h_prev_grad (T), w_grad (T), wci_grad (T), wcf_grad (T), wco_grad (T), b_grad (T)."""
class _BlockLSTMGradV2(NamedTuple): x_grad: Tensor; cs_prev_grad: Tensor; h_prev_grad: Tensor; w_grad: Tensor; wci_grad: Tensor; wcf_grad: Tensor; wco_grad: Tensor; b_grad: Tensor
def BlockLSTMGradV2(*, seq_len_max: TensorLike, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, i: TensorLike, cs: TensorLike, f: TensorLike, o: TensorLike, ci: TensorLike, co: TensorLike, h: TensorLike, cs_grad: TensorLike, h_grad: TensorLike, use_peephole: bool, name: str | None = None) -> _BlockLSTMGradV2:
    """Takes seq_len_max (int64), x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T), i (T), cs (T), f (T), o (T), ci (T), co (T), h (T), cs_grad (T), h_grad (T). Gives x_grad (T), cs_prev_grad (T), h_prev_grad (T), w_grad (T), wci_grad (T), wcf_grad (T), wco_grad (T), b_grad (T)."""
class _BlockLSTMV2(NamedTuple): i: Tensor; cs: Tensor; f: Tensor; o: Tensor; ci: Tensor; co: Tensor; h: Tensor
def BlockLSTMV2(*, seq_len_max: TensorLike, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, cell_clip: float = 0.0, use_peephole: bool = False, name: str | None = None) -> _BlockLSTMV2:
    """Takes seq_len_max (int64), x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T). Gives i (T), cs (T), f (T), o (T), ci (T), co (T), h (T)."""
def BroadcastArgs(*, s0: TensorLike, s1: TensorLike, name: str | None = None) -> Tensor:
    """Takes s0 (T), s1 (T). Gives r0 (T)."""
class _BroadcastGradientArgs(NamedTuple): r0: Tensor; r1: Tensor
def BroadcastGradientArgs(*, s0: TensorLike, s1: TensorLike, name: str | None = None) -> _BroadcastGradientArgs:
    """Takes s0 (T), s1 (T). Gives r0 (T), r1 (T)."""
def BroadcastTo(*, input: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), shape (Tidx). Gives output (T)."""
def Bucketize(*, input: TensorLike, boundaries: Sequence[float], name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (int32)."""
class _CTCBeamSearchDecoder(NamedTuple): decoded_indices: list[Tensor]; decoded_values: list[Tensor]; decoded_shape: list[Tensor]; log_probability: Tensor
def CTCBeamSearchDecoder(*, inputs: TensorLike, sequence_length: TensorLike, beam_width: int, top_paths: int, merge_repeated: bool = True, name: str | None = None) -> _CTCBeamSearchDecoder:
    """Takes inputs (T), sequence_length (int32). Gives decoded_indices (list of int64), decoded_values (list of int64), decoded_shape (list of int64), log_probability (T)."""
class _CTCGreedyDecoder(NamedTuple): decoded_indices: Tensor; decoded_values: Tensor; decoded_shape: Tensor; log_probability: Tensor
def CTCGreedyDecoder(*, inputs: TensorLike, sequence_length: TensorLike, merge_repeated: bool = False, blank_index: int = -1, name: str | None = None) -> _CTCGreedyDecoder:
    """Takes inputs (T), sequence_length (int32). Gives decoded_indices (int64), decoded_values (int64), decoded_shape (int64), log_probability (T)."""
class _CTCLoss(NamedTuple): loss: Tensor; gradient: Tensor
def CTCLoss(*, inputs: TensorLike, labels_indices: TensorLike, labels_values: TensorLike, sequence_length: TensorLike, preprocess_collapse_repeated: bool = False, ctc_merge_repeated: bool = True, ignore_longer_outputs_than_inputs: bool = False, name: str | None = None) -> _CTCLoss:
    """Takes inputs (T), labels_indices (int64), labels_values (int32), sequence_length (int32). Gives loss (T), gradient (T)."""
def Case(*, branch_index: TensorLike, input: Sequence[TensorLike], branches: Sequence[FunctionAttr], Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes branch_index (int32), input (list of Tin). Gives output (list of Tout)."""
def Cast(*, x: TensorLike, DstT: DTypeLike, Truncate: bool = False, name: str | None = None) -> Tensor:
    """Takes x (SrcT). Gives y (DstT)."""
def Ceil(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def CheckNumerics(*, tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Takes tensor (T). Gives output (T)."""
def CheckNumericsV2(*, tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Takes tensor (T). Gives output (T)."""
def Cholesky(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def ClipByValue(*, t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None) -> Tensor:
    """Takes t (T), clip_value_min (T), clip_value_max (T). Gives output (T)."""
class _CollectiveAssignGroupV2(NamedTuple): group_size: Tensor; group_key: Tensor
def CollectiveAssignGroupV2(*, group_assignment: TensorLike, device_index: TensorLike, base_key: TensorLike, name: str | None = None) -> _CollectiveAssignGroupV2:
    """Takes group_assignment (int32), device_index (int32), base_key (int32). Gives group_size (int32), group_key (int32)."""
def CollectiveBcastRecv(*, group_size: int, group_key: int, instance_key: int, shape: ShapeLike, timeout_seconds: float = 0.0, T: DTypeLike, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives data (T)."""
def CollectiveBcastRecvV2(*, group_size: TensorLike, group_key: TensorLike, instance_key: TensorLike, shape: TensorLike, timeout_seconds: float = 0.0, T: DTypeLike, name: str | None = None) -> Tensor:
    """Takes group_size (int32), group_key (int32), instance_key (int32), shape (Tshape). Gives data (T)."""
def CollectiveBcastSend(*, input: TensorLike, group_size: int, group_key: int, instance_key: int, shape: ShapeLike, timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T). Gives data (T)."""
def CollectiveBcastSendV2(*, input: TensorLike, group_size: TensorLike, group_key: TensorLike, instance_key: TensorLike, timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T), group_size (int32), group_key (int32), instance_key (int32). Gives data (T)."""
def CollectiveGather(*, input: TensorLike, group_size: int, group_key: int, instance_key: int, shape: ShapeLike, timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T). Gives data (T)."""
def CollectiveGatherV2(*, input: TensorLike, group_size: TensorLike, group_key: TensorLike, instance_key: TensorLike, ordering_token: Sequence[TensorLike], timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T), group_size (int32), group_key (int32), instance_key (int32), ordering_token (list of resource). Gives data (T)."""
def CollectiveReduce(*, input: TensorLike, group_size: int, group_key: int, instance_key: int, merge_op: str, final_op: str, subdiv_offsets: Sequence[int], timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T). Gives data (T)."""
def CollectiveReduceV2(*, input: TensorLike, group_size: TensorLike, group_key: TensorLike, instance_key: TensorLike, ordering_token: Sequence[TensorLike], merge_op: str, final_op: str, timeout_seconds: float = 0.0, name: str | None = None) -> Tensor:
    """Takes input (T), group_size (int32), group_key (int32), instance_key (int32), ordering_token (list of resource). Gives data (T)."""
class _CombinedNonMaxSuppression(NamedTuple): nmsed_boxes: Tensor; nmsed_scores: Tensor; nmsed_classes: Tensor; valid_detections: Tensor
def CombinedNonMaxSuppression(*, boxes: TensorLike, scores: TensorLike, max_output_size_per_class: TensorLike, max_total_size: TensorLike, iou_threshold: TensorLike, score_threshold: TensorLike, pad_per_class: bool = False, clip_boxes: bool = True, name: str | None = None) -> _CombinedNonMaxSuppression:
    """Takes boxes (float32), scores (float32), max_output_size_per_class (int32), max_total_size (int32), iou_threshold (float32), score_threshold (float32). Gives nmsed_boxes (float32), nmsed_scores (float32), nmsed_classes (float32), valid_detections (int32)."""
def Complex(*, real: TensorLike, imag: TensorLike, Tout: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes real (T), imag (T). Gives out (Tout)."""
def ComplexAbs(*, x: TensorLike, Tout: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (Tout)."""
class _ComputeAccidentalHits(NamedTuple): indices: Tensor; ids: Tensor; weights: Tensor
def ComputeAccidentalHits(*, true_classes: TensorLike, sampled_candidates: TensorLike, num_true: int, seed: int = 0, seed2: int = 0, name: str | None = None) -> _ComputeAccidentalHits:
    """Takes true_classes (int64), sampled_candidates (int64). Gives indices (int32), ids (int64), weights (float32)."""
def Concat(*, concat_dim: TensorLike, values: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes concat_dim (int32), values (list of T). Gives output (T)."""
def ConcatOffset(*, concat_dim: TensorLike, shape: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """Takes concat_dim (int32), shape (list of shape_type). Gives offset (list of shape_type)."""
def ConcatV2(*, values: Sequence[TensorLike], axis: TensorLike, name: str | None = None) -> Tensor:
    """Takes values (list of T), axis (Tidx). Gives output (T)."""
def Conj(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def ConjugateTranspose(*, x: TensorLike, perm: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), perm (Tperm). Gives y (T)."""
def Const(*, value: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives output (dtype)."""
def ControlTrigger(*, name: str | None = None) -> Node:
    """Takes no tensor. Gives its node."""
def Conv(*, input: TensorLike, filter: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'CHANNELS_LAST', dilations: Sequence[int] = (), batch_dims: int = 1, groups: int = 1, name: str | None = None) -> Tensor:
    """Takes input (T), filter (T). Gives output (T)."""
def Conv2D(*, input: TensorLike, filter: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter (T). Gives output (T)."""
def Conv2DBackpropFilter(*, input: TensorLike, filter_sizes: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter_sizes (int32), out_backprop (T). Gives output (T)."""
def Conv2DBackpropInput(*, input_sizes: TensorLike, filter: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input_sizes (int32), filter (T), out_backprop (T). Gives output (T)."""
def Conv3D(*, input: TensorLike, filter: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', dilations: Sequence[int] = (1, 1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter (T). Gives output (T)."""
def Conv3DBackpropFilterV2(*, input: TensorLike, filter_sizes: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', dilations: Sequence[int] = (1, 1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter_sizes (int32), out_backprop (T). Gives output (T)."""
def Conv3DBackpropInputV2(*, input_sizes: TensorLike, filter: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', dilations: Sequence[int] = (1, 1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input_sizes (Tshape), filter (T), out_backprop (T). Gives output (T)."""
def Cos(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Cosh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def CountUpTo(*, ref: TensorLike, limit: int, name: str | None = None) -> Tensor:
    """Takes ref (reference to T). Gives output (T)."""
def CropAndResize(*, image: TensorLike, boxes: TensorLike, box_ind: TensorLike, crop_size: TensorLike, method: str = 'bilinear', extrapolation_value: float = 0.0, name: str | None = None) -> Tensor:
    """Takes image (T), boxes (float32), box_ind (int32), crop_size (int32). Gives crops (float32)."""
def CropAndResizeGradBoxes(*, grads: TensorLike, image: TensorLike, boxes: TensorLike, box_ind: TensorLike, method: str = 'bilinear', name: str | None = None) -> Tensor:
    """Takes grads (float32), image (T), boxes (float32), box_ind (int32). Gives output (float32)."""
def CropAndResizeGradImage(*, grads: TensorLike, boxes: TensorLike, box_ind: TensorLike, image_size: TensorLike, method: str = 'bilinear', T: DTypeLike, name: str | None = None) -> Tensor:
    """Takes grads (float32), boxes (float32), box_ind (int32), image_size (int32). Gives output (T)."""
def Cross(*, a: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Takes a (T), b (T). Gives product (T)."""
def Cumprod(*, x: TensorLike, axis: TensorLike, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Takes x (T), axis (Tidx). Gives out (T)."""
def Cumsum(*, x: TensorLike, axis: TensorLike, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Takes x (T), axis (Tidx). Gives out (T)."""
def CumulativeLogsumexp(*, x: TensorLike, axis: TensorLike, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Takes x (T), axis (Tidx). Gives out (T)."""
def DebugGradientIdentity(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def DecodeAndCropJpeg(*, contents: TensorLike, crop_window: TensorLike, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True, try_recover_truncated: bool = False, acceptable_fraction: float = 1.0, dct_method: str = '', name: str | None = None) -> Tensor:
    """Takes contents (string), crop_window (int32). Gives image (uint8)."""
def DecodeBase64(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
def DecodeBmp(*, contents: TensorLike, channels: int = 0, name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (uint8)."""
def DecodeCSV(*, records: TensorLike, record_defaults: Sequence[TensorLike], field_delim: str = ',', use_quote_delim: bool = True, na_value: str = '', select_cols: Sequence[int] = (), name: str | None = None) -> list[Tensor]:
    """Takes records (string), record_defaults (list of OUT_TYPE). Gives output (list of OUT_TYPE)."""
def DecodeGif(*, contents: TensorLike, name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (uint8)."""
def DecodeImage(*, contents: TensorLike, dtype: DTypeLike = ..., channels: int = 0, expand_animations: bool = True, name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (dtype)."""
def DecodeJpeg(*, contents: TensorLike, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True, try_recover_truncated: bool = False, acceptable_fraction: float = 1.0, dct_method: str = '', name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (uint8)."""
def DecodePaddedRaw(*, input_bytes: TensorLike, fixed_length: TensorLike, out_type: DTypeLike, little_endian: bool = True, name: str | None = None) -> Tensor:
    """Takes input_bytes (string), fixed_length (int32). Gives output (out_type)."""
def DecodePng(*, contents: TensorLike, dtype: DTypeLike = ..., channels: int = 0, name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (dtype)."""
def DecodeRaw(*, bytes: TensorLike, out_type: DTypeLike, little_endian: bool = True, name: str | None = None) -> Tensor:
    """Takes bytes (string). Gives output (out_type)."""
class _DecodeWav(NamedTuple): audio: Tensor; sample_rate: Tensor
def DecodeWav(*, contents: TensorLike, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None) -> _DecodeWav:
    """Takes contents (string). Gives audio (float32), sample_rate (int32)."""
def DecodeWebP(*, contents: TensorLike, channels: int = 0, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image (dtype)."""
def DeepCopy(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def DeleteSessionTensor(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (string). Gives its node."""
def DenseBincount(*, input: TensorLike, size: TensorLike, weights: TensorLike, binary_output: bool = False, name: str | None = None) -> Tensor:
    """Takes input (Tidx), size (Tidx), weights (T). Gives output (T)."""
class _DenseToDenseSetOperation(NamedTuple): result_indices: Tensor; result_values: Tensor; result_shape: Tensor
def DenseToDenseSetOperation(*, set1: TensorLike, set2: TensorLike, set_operation: str, validate_indices: bool = True, name: str | None = None) -> _DenseToDenseSetOperation:
    """Takes set1 (T), set2 (T). Gives result_indices (int64), result_values (T), result_shape (int64)."""
class _DenseToSparseSetOperation(NamedTuple): result_indices: Tensor; result_values: Tensor; result_shape: Tensor
def DenseToSparseSetOperation(*, set1: TensorLike, set2_indices: TensorLike, set2_values: TensorLike, set2_shape: TensorLike, set_operation: str, validate_indices: bool = True, name: str | None = None) -> _DenseToSparseSetOperation:
    """Takes set1 (T), set2_indices (int64), set2_values (T), set2_shape (int64). Gives result_indices (int64), result_values (T), result_shape (int64)."""
def DepthToSpace(*, input: TensorLike, block_size: int, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def DepthwiseConv2dNative(*, input: TensorLike, filter: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter (T). Gives output (T)."""
def DepthwiseConv2dNativeBackpropFilter(*, input: TensorLike, filter_sizes: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input (T), filter_sizes (int32), out_backprop (T). Gives output (T)."""
def DepthwiseConv2dNativeBackpropInput(*, input_sizes: TensorLike, filter: TensorLike, out_backprop: TensorLike, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), name: str | None = None) -> Tensor:
    """Takes input_sizes (int32), filter (T), out_backprop (T). Gives output (T)."""
def Dequantize(*, input: TensorLike, min_range: TensorLike, max_range: TensorLike, mode: str = 'MIN_COMBINED', narrow_range: bool = False, axis: int = -1, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T), min_range (float32), max_range (float32). Gives output (dtype)."""
class _DeserializeManySparse(NamedTuple): sparse_indices: Tensor; sparse_values: Tensor; sparse_shape: Tensor
def DeserializeManySparse(*, serialized_sparse: TensorLike, dtype: DTypeLike, name: str | None = None) -> _DeserializeManySparse:
    """Takes serialized_sparse (string). Gives sparse_indices (int64), sparse_values (dtype), sparse_shape (int64)."""
class _DeserializeSparse(NamedTuple): sparse_indices: Tensor; sparse_values: Tensor; sparse_shape: Tensor
def DeserializeSparse(*, serialized_sparse: TensorLike, dtype: DTypeLike, name: str | None = None) -> _DeserializeSparse:
    """Takes serialized_sparse (Tserialized). Gives sparse_indices (int64), sparse_values (dtype), sparse_shape (int64)."""
def DestroyResourceOp(*, resource: TensorLike, ignore_lookup_error: bool = True, name: str | None = None) -> Node:
    """Takes resource (resource). Gives its node."""
def DestroyTemporaryVariable(*, ref: TensorLike, var_name: str, name: str | None = None) -> Tensor:
    """Takes ref (reference to T). Gives value (T)."""
def Diag(*, diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Takes diagonal (T). Gives output (T)."""
def DiagPart(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives diagonal (T)."""
def Digamma(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Dilation2D(*, input: TensorLike, filter: TensorLike, strides: Sequence[int], rates: Sequence[int], padding: str, name: str | None = None) -> Tensor:
    """Takes input (T), filter (T). Gives output (T)."""
def Dilation2DBackpropFilter(*, input: TensorLike, filter: TensorLike, out_backprop: TensorLike, strides: Sequence[int], rates: Sequence[int], padding: str, name: str | None = None) -> Tensor:
    """Takes input (T), filter (T), out_backprop (T). Gives filter_backprop (T)."""
def Dilation2DBackpropInput(*, input: TensorLike, filter: TensorLike, out_backprop: TensorLike, strides: Sequence[int], rates: Sequence[int], padding: str, name: str | None = None) -> Tensor:
    """Takes input (T), filter (T), out_backprop (T). Gives in_backprop (T)."""
def DisableCopyOnRead(*, resource: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource). Gives its node."""
def Div(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def DivNoNan(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def DynamicPartition(*, data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None) -> list[Tensor]:
    """Takes data (T), partitions (int32). Gives outputs (list of T)."""
def DynamicStitch(*, indices: Sequence[TensorLike], data: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes indices (list of int32), data (list of T). Gives merged (T)."""
def EditDistance(*, hypothesis_indices: TensorLike, hypothesis_values: TensorLike, hypothesis_shape: TensorLike, truth_indices: TensorLike, truth_values: TensorLike, truth_shape: TensorLike, normalize: bool = True, name: str | None = None) -> Tensor:
    """Takes hypothesis_indices (int64), hypothesis_values (T), hypothesis_shape (int64), truth_indices (int64), truth_values (T), truth_shape (int64). Gives output (float32)."""
def Einsum(*, inputs: Sequence[TensorLike], equation: str, name: str | None = None) -> Tensor:
    """Takes inputs (list of T). Gives output (T)."""
def Elu(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def EluGrad(*, gradients: TensorLike, outputs: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), outputs (T). Gives backprops (T)."""
def Empty(*, shape: TensorLike, dtype: DTypeLike, init: bool = False, name: str | None = None) -> Tensor:
    """Takes shape (int32). Gives output (dtype)."""
def EmptyTensorList(*, element_shape: TensorLike, max_num_elements: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes element_shape (shape_type), max_num_elements (int32). Gives handle (variant)."""
def EncodeBase64(*, input: TensorLike, pad: bool = False, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
def EncodeJpeg(*, image: TensorLike, format: str = '', quality: int = 95, progressive: bool = False, optimize_size: bool = False, chroma_downsampling: bool = True, density_unit: str = 'in', x_density: int = 300, y_density: int = 300, xmp_metadata: str = '', name: str | None = None) -> Tensor:
    """Takes image (uint8). Gives contents (string)."""
def EncodeJpegVariableQuality(*, images: TensorLike, quality: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (uint8), quality (int32). Gives contents (string)."""
def EncodePng(*, image: TensorLike, compression: int = -1, name: str | None = None) -> Tensor:
    """Takes image (T). Gives contents (string)."""
def EncodeWav(*, audio: TensorLike, sample_rate: TensorLike, name: str | None = None) -> Tensor:
    """Takes audio (float32), sample_rate (int32). Gives contents (string)."""
def EnsureShape(*, input: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def Enter(*, data: TensorLike, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10, name: str | None = None) -> Tensor:
    """Takes data (T). Gives output (T)."""
def Equal(*, x: TensorLike, y: TensorLike, incompatible_shape_error: bool = True, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def Erf(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Erfc(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Erfinv(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def EuclideanNorm(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
def Exit(*, data: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T). Gives output (T)."""
def Exp(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def ExpandDims(*, input: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tdim). Gives output (T)."""
def Expm1(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def ExtractImagePatches(*, images: TensorLike, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str, name: str | None = None) -> Tensor:
    """Takes images (T). Gives patches (T)."""
def ExtractJpegShape(*, contents: TensorLike, output_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes contents (string). Gives image_shape (output_type)."""
def FFT(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def FFT2D(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def FFT3D(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def FIFOQueue(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (reference to string)."""
def FIFOQueueV2(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (resource)."""
def FakeParam(*, dtype: DTypeLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives output (dtype)."""
def FakeQuantWithMinMaxArgs(*, inputs: TensorLike, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> Tensor:
    """Takes inputs (float32). Gives outputs (float32)."""
def FakeQuantWithMinMaxArgsGradient(*, gradients: TensorLike, inputs: TensorLike, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> Tensor:
    """Takes gradients (float32), inputs (float32). Gives backprops (float32)."""
def FakeQuantWithMinMaxVars(*, inputs: TensorLike, min: TensorLike, max: TensorLike, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> Tensor:
    """Takes inputs (float32), min (float32), max (float32). Gives outputs (float32)."""
class _FakeQuantWithMinMaxVarsGradient(NamedTuple): backprops_wrt_input: Tensor; backprop_wrt_min: Tensor; backprop_wrt_max: Tensor
def FakeQuantWithMinMaxVarsGradient(*, gradients: TensorLike, inputs: TensorLike, min: TensorLike, max: TensorLike, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> _FakeQuantWithMinMaxVarsGradient:
    """Takes gradients (float32), inputs (float32), min (float32), max (float32). Gives backprops_wrt_input (float32), backprop_wrt_min (float32), backprop_wrt_max (float32)."""
def FakeQuantWithMinMaxVarsPerChannel(*, inputs: TensorLike, min: TensorLike, max: TensorLike, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> Tensor:
    """Takes inputs (float32), min (float32), max (float32). Gives outputs (float32)."""
class _FakeQuantWithMinMaxVarsPerChannelGradient(NamedTuple): backprops_wrt_input: Tensor; backprop_wrt_min: Tensor; backprop_wrt_max: Tensor
def FakeQuantWithMinMaxVarsPerChannelGradient(*, gradients: TensorLike, inputs: TensorLike, min: TensorLike, max: TensorLike, num_bits: int = 8, narrow_range: bool = False, name: str | None = None) -> _FakeQuantWithMinMaxVarsPerChannelGradient:
    """Takes gradients (float32), inputs (float32), min (float32), max (float32). Gives backprops_wrt_input (float32), backprop_wrt_min (float32), backprop_wrt_max (float32)."""
def Fill(*, dims: TensorLike, value: TensorLike, name: str | None = None) -> Tensor:
    """Takes dims (index_type), value (T). Gives output (T)."""
def Fingerprint(*, data: TensorLike, method: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), method (string). Gives fingerprint (uint8)."""
def Floor(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def FloorDiv(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def FloorMod(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
class _FusedBatchNorm(NamedTuple): y: Tensor; batch_mean: Tensor; batch_variance: Tensor; reserve_space_1: Tensor; reserve_space_2: Tensor
def FusedBatchNorm(*, x: TensorLike, scale: TensorLike, offset: TensorLike, mean: TensorLike, variance: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, exponential_avg_factor: float = 1.0, name: str | None = None) -> _FusedBatchNorm:
    """Takes x (T), scale (T), offset (T), mean (T), variance (T). Gives y (T), batch_mean (T), batch_variance (T), reserve_space_1 (T), reserve_space_2 (T)."""
class _FusedBatchNormGrad(NamedTuple): x_backprop: Tensor; scale_backprop: Tensor; offset_backprop: Tensor; reserve_space_3: Tensor; reserve_space_4: Tensor
def FusedBatchNormGrad(*, y_backprop: TensorLike, x: TensorLike, scale: TensorLike, reserve_space_1: TensorLike, reserve_space_2: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, name: str | None = None) -> _FusedBatchNormGrad:
    """Takes y_backprop (T), x (T), scale (T), reserve_space_1 (T), reserve_space_2 (T). Gives x_backprop (T), scale_backprop (T), offset_backprop (T), reserve_space_3 (T), reserve_space_4 (T)."""
class _FusedBatchNormGradV2(NamedTuple): x_backprop: Tensor; scale_backprop: Tensor; offset_backprop: Tensor; reserve_space_3: Tensor; reserve_space_4: Tensor
def FusedBatchNormGradV2(*, y_backprop: TensorLike, x: TensorLike, scale: TensorLike, reserve_space_1: TensorLike, reserve_space_2: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, name: str | None = None) -> _FusedBatchNormGradV2:
    """Takes y_backprop (T), x (T), scale (float32), reserve_space_1 (U), reserve_space_2 (U). Gives x_backprop (T), scale_backprop (U), offset_backprop (U), reserve_space_3 (U), reserve_space_4 (U)."""
class _FusedBatchNormGradV3(NamedTuple): x_backprop: Tensor; scale_backprop: Tensor; offset_backprop: Tensor; reserve_space_4: Tensor; reserve_space_5: Tensor
def FusedBatchNormGradV3(*, y_backprop: TensorLike, x: TensorLike, scale: TensorLike, reserve_space_1: TensorLike, reserve_space_2: TensorLike, reserve_space_3: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, name: str | None = None) -> _FusedBatchNormGradV3:
    """Takes y_backprop (T), x (T), scale (float32), reserve_space_1 (U), reserve_space_2 (U), reserve_space_3 (U). Gives x_backprop (T), scale_backprop (U), offset_backprop (U), reserve_space_4 (U), reserve_space_5 (U)."""
class _FusedBatchNormV2(NamedTuple): y: Tensor; batch_mean: Tensor; batch_variance: Tensor; reserve_space_1: Tensor; reserve_space_2: Tensor
def FusedBatchNormV2(*, x: TensorLike, scale: TensorLike, offset: TensorLike, mean: TensorLike, variance: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, exponential_avg_factor: float = 1.0, name: str | None = None) -> _FusedBatchNormV2:
    """Takes x (T), scale (U), offset (U), mean (U), variance (U). Gives y (T), batch_mean (U), batch_variance (U), reserve_space_1 (U), reserve_space_2 (U)."""
class _FusedBatchNormV3(NamedTuple): y: Tensor; batch_mean: Tensor; batch_variance: Tensor; reserve_space_1: Tensor; reserve_space_2: Tensor; reserve_space_3: Tensor
def FusedBatchNormV3(*, x: TensorLike, scale: TensorLike, offset: TensorLike, mean: TensorLike, variance: TensorLike, epsilon: float = 9.999999747378752e-05, data_format: str = 'NHWC', is_training: bool = True, exponential_avg_factor: float = 1.0, name: str | None = None) -> _FusedBatchNormV3:
    """Takes x (T), scale (U), offset (U), mean (U), variance (U). Gives y (T), batch_mean (U), batch_variance (U), reserve_space_1 (U), reserve_space_2 (U), reserve_space_3 (U)."""
def FusedDepthwiseConv2dNative(*, input: TensorLike, filter: TensorLike, args: Sequence[TensorLike], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', dilations: Sequence[int] = (1, 1, 1, 1), fused_ops: Sequence[str] = (), epsilon: float = 9.999999747378752e-05, leakyrelu_alpha: float = 0.2, name: str | None = None) -> Tensor:
    """Takes input (T), filter (T), args (list of T). Gives output (T)."""
def FusedPadConv2D(*, input: TensorLike, paddings: TensorLike, filter: TensorLike, mode: str, strides: Sequence[int], padding: str, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (int32), filter (T). Gives output (T)."""
def FusedResizeAndPadConv2D(*, input: TensorLike, size: TensorLike, paddings: TensorLike, filter: TensorLike, mode: str, strides: Sequence[int], padding: str, resize_align_corners: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), size (int32), paddings (int32), filter (T). Gives output (T)."""
class _GRUBlockCell(NamedTuple): r: Tensor; u: Tensor; c: Tensor; h: Tensor
def GRUBlockCell(*, x: TensorLike, h_prev: TensorLike, w_ru: TensorLike, w_c: TensorLike, b_ru: TensorLike, b_c: TensorLike, name: str | None = None) -> _GRUBlockCell:
    """Takes x (T), h_prev (T), w_ru (T), w_c (T), b_ru (T), b_c (T). Gives r (T), u (T), c (T), h (T)."""
class _GRUBlockCellGrad(NamedTuple): d_x: Tensor; d_h_prev: Tensor; d_c_bar: Tensor; d_r_bar_u_bar: Tensor
def GRUBlockCellGrad(*, x: TensorLike, h_prev: TensorLike, w_ru: TensorLike, w_c: TensorLike, b_ru: TensorLike, b_c: TensorLike, r: TensorLike, u: TensorLike, c: TensorLike, d_h: TensorLike, name: str | None = None) -> _GRUBlockCellGrad:
    """Takes x (T), h_prev (T), w_ru (T), w_c (T), b_ru (T), b_c (T), r (T), u (T), c (T), d_h (T). Gives d_x (T), d_h_prev (T), d_c_bar (T), d_r_bar_u_bar (T)."""
def Gather(*, params: TensorLike, indices: TensorLike, validate_indices: bool = True, name: str | None = None) -> Tensor:
    """Takes params (Tparams), indices (Tindices). Gives output (Tparams)."""
def GatherNd(*, params: TensorLike, indices: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes params (Tparams), indices (Tindices). Gives output (Tparams)."""
def GatherTree(*, step_ids: TensorLike, parent_ids: TensorLike, max_sequence_lengths: TensorLike, end_token: TensorLike, name: str | None = None) -> Tensor:
    """Takes step_ids (T), parent_ids (T), max_sequence_lengths (int32), end_token (T). Gives beams (T)."""
def GatherV2(*, params: TensorLike, indices: TensorLike, axis: TensorLike, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """Takes params (Tparams), indices (Tindices), axis (Taxis). Gives output (Tparams)."""
def GetSessionHandle(*, value: TensorLike, name: str | None = None) -> Tensor:
    """Takes value (T). Gives handle (string)."""
def GetSessionHandleV2(*, value: TensorLike, name: str | None = None) -> Tensor:
    """Takes value (T). Gives handle (resource)."""
def GetSessionTensor(*, handle: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (string). Gives value (dtype)."""
def Greater(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def GreaterEqual(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def GuaranteeConst(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def HSVToRGB(*, images: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (T). Gives output (T)."""
def HashTable(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (reference to string)."""
def HashTableV2(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (resource)."""
def HistogramFixedWidth(*, values: TensorLike, value_range: TensorLike, nbins: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes values (T), value_range (T), nbins (int32). Gives out (dtype)."""
def HistogramSummary(*, tag: TensorLike, values: TensorLike, name: str | None = None) -> Tensor:
    """Takes tag (string), values (T). Gives summary (string)."""
def HostConst(*, value: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives output (dtype)."""
def IFFT(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def IFFT2D(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def IFFT3D(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (Tcomplex). Gives output (Tcomplex)."""
def IRFFT(*, input: TensorLike, fft_length: TensorLike, Treal: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Tcomplex), fft_length (int32). Gives output (Treal)."""
def IRFFT2D(*, input: TensorLike, fft_length: TensorLike, Treal: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Tcomplex), fft_length (int32). Gives output (Treal)."""
def IRFFT3D(*, input: TensorLike, fft_length: TensorLike, Treal: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Tcomplex), fft_length (int32). Gives output (Treal)."""
def Identity(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def IdentityN(*, input: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """Takes input (list of T). Gives output (list of T)."""
def If(*, cond: TensorLike, input: Sequence[TensorLike], then_branch: FunctionAttr, else_branch: FunctionAttr, Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes cond (Tcond), input (list of Tin). Gives output (list of Tout)."""
def Igamma(*, a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes a (T), x (T). Gives z (T)."""
def Igammac(*, a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes a (T), x (T). Gives z (T)."""
def Imag(*, input: TensorLike, Tout: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (Tout)."""
def ImageProjectiveTransformV2(*, images: TensorLike, transforms: TensorLike, output_shape: TensorLike, interpolation: str, fill_mode: str = 'CONSTANT', name: str | None = None) -> Tensor:
    """Takes images (dtype), transforms (float32), output_shape (int32). Gives transformed_images (dtype)."""
def ImageProjectiveTransformV3(*, images: TensorLike, transforms: TensorLike, output_shape: TensorLike, fill_value: TensorLike, interpolation: str, fill_mode: str = 'CONSTANT', name: str | None = None) -> Tensor:
    """Takes images (dtype), transforms (float32), output_shape (int32), fill_value (float32). Gives transformed_images (dtype)."""
def InTopK(*, predictions: TensorLike, targets: TensorLike, k: int, name: str | None = None) -> Tensor:
    """Takes predictions (float32), targets (T). Gives precision (bool)."""
def InTopKV2(*, predictions: TensorLike, targets: TensorLike, k: TensorLike, name: str | None = None) -> Tensor:
    """Takes predictions (float32), targets (T), k (T). Gives precision (bool)."""
def InitializeTable(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (reference to string), keys (Tkey), values (Tval). Gives its node."""
def InitializeTableFromTextFile(*, table_handle: TensorLike, filename: TensorLike, key_index: int, value_index: int, vocab_size: int = -1, delimiter: str = '\t', offset: int = 0, name: str | None = None) -> Node:
    """Takes table_handle (reference to string), filename (string). Gives its node."""
def InitializeTableFromTextFileV2(*, table_handle: TensorLike, filename: TensorLike, key_index: int, value_index: int, vocab_size: int = -1, delimiter: str = '\t', offset: int = 0, name: str | None = None) -> Node:
    """Takes table_handle (resource), filename (string). Gives its node."""
def InitializeTableV2(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (resource), keys (Tkey), values (Tval). Gives its node."""
def InplaceAdd(*, x: TensorLike, i: TensorLike, v: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), i (int32), v (T). Gives y (T)."""
def InplaceSub(*, x: TensorLike, i: TensorLike, v: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), i (int32), v (T). Gives y (T)."""
def InplaceUpdate(*, x: TensorLike, i: TensorLike, v: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), i (int32), v (T). Gives y (T)."""
def Inv(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def InvGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def Invert(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def InvertPermutation(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def IsFinite(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (bool)."""
def IsInf(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (bool)."""
def IsNan(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (bool)."""
def IsVariableInitialized(*, ref: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to dtype). Gives is_initialized (bool)."""
def L2Loss(*, t: TensorLike, name: str | None = None) -> Tensor:
    """Takes t (T). Gives output (T)."""
def LRN(*, input: TensorLike, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def LRNGrad(*, input_grads: TensorLike, input_image: TensorLike, output_image: TensorLike, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, name: str | None = None) -> Tensor:
    """Takes input_grads (T), input_image (T), output_image (T). Gives output (T)."""
class _LSTMBlockCell(NamedTuple): i: Tensor; cs: Tensor; f: Tensor; o: Tensor; ci: Tensor; co: Tensor; h: Tensor
def LSTMBlockCell(*, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, cell_clip: float = 3.0, use_peephole: bool = False, forget_bias: float = 1.0, name: str | None = None) -> _LSTMBlockCell:
    """Takes x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T). Gives i (T), cs (T), f (T), o (T), ci (T), co (T), h (T)."""
class _LSTMBlockCellGrad(NamedTuple): cs_prev_grad: Tensor; dicfo: Tensor; wci_grad: Tensor; wcf_grad: Tensor; wco_grad: Tensor
def LSTMBlockCellGrad(*, x: TensorLike, cs_prev: TensorLike, h_prev: TensorLike, w: TensorLike, wci: TensorLike, wcf: TensorLike, wco: TensorLike, b: TensorLike, i: TensorLike, cs: TensorLike, f: TensorLike, o: TensorLike, ci: TensorLike, co: TensorLike, cs_grad: TensorLike, h_grad: TensorLike, use_peephole: bool, name: str | None = None) -> _LSTMBlockCellGrad:
    """Takes x (T), cs_prev (T), h_prev (T), w (T), wci (T), wcf (T), wco (T), b (T), i (T), cs (T), f (T), o (T), ci (T), co (T), cs_grad (T), h_grad (T). Gives cs_prev_grad (T), dicfo (T), wci_grad (T), wcf_grad (T), wco_grad (T)."""
def LeakyRelu(*, features: TensorLike, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def LeakyReluGrad(*, gradients: TensorLike, features: TensorLike, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """Takes gradients (T), features (T). Gives backprops (T)."""
def LeftShift(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Less(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def LessEqual(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def Lgamma(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def LinSpace(*, start: TensorLike, stop: TensorLike, num: TensorLike, name: str | None = None) -> Tensor:
    """Takes start (T), stop (T), num (Tidx). Gives output (T)."""
class _ListDiff(NamedTuple): out: Tensor; idx: Tensor
def ListDiff(*, x: TensorLike, y: TensorLike, out_idx: DTypeLike = ..., name: str | None = None) -> _ListDiff:
    """Takes x (T), y (T). Gives out (T), idx (out_idx)."""
def Log(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Log1p(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
class _LogMatrixDeterminant(NamedTuple): sign: Tensor; log_abs_determinant: Tensor
def LogMatrixDeterminant(*, input: TensorLike, name: str | None = None) -> _LogMatrixDeterminant:
    """Takes input (T). Gives sign (T), log_abs_determinant (T)."""
def LogSoftmax(*, logits: TensorLike, name: str | None = None) -> Tensor:
    """Takes logits (T). Gives logsoftmax (T)."""
class _LogUniformCandidateSampler(NamedTuple): sampled_candidates: Tensor; true_expected_count: Tensor; sampled_expected_count: Tensor
def LogUniformCandidateSampler(*, true_classes: TensorLike, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0, seed2: int = 0, name: str | None = None) -> _LogUniformCandidateSampler:
    """Takes true_classes (int64). Gives sampled_candidates (int64), true_expected_count (float32), sampled_expected_count (float32)."""
def LogicalAnd(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (bool), y (bool). Gives z (bool)."""
def LogicalNot(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (bool). Gives y (bool)."""
def LogicalOr(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (bool), y (bool). Gives z (bool)."""
class _LookupTableExport(NamedTuple): keys: Tensor; values: Tensor
def LookupTableExport(*, table_handle: TensorLike, Tkeys: DTypeLike, Tvalues: DTypeLike, name: str | None = None) -> _LookupTableExport:
    """Takes table_handle (reference to string). Gives keys (Tkeys), values (Tvalues)."""
class _LookupTableExportV2(NamedTuple): keys: Tensor; values: Tensor
def LookupTableExportV2(*, table_handle: TensorLike, Tkeys: DTypeLike, Tvalues: DTypeLike, name: str | None = None) -> _LookupTableExportV2:
    """Takes table_handle (resource). Gives keys (Tkeys), values (Tvalues)."""
def LookupTableFind(*, table_handle: TensorLike, keys: TensorLike, default_value: TensorLike, name: str | None = None) -> Tensor:
    """Takes table_handle (reference to string), keys (Tin), default_value (Tout). Gives values (Tout)."""
def LookupTableFindV2(*, table_handle: TensorLike, keys: TensorLike, default_value: TensorLike, name: str | None = None) -> Tensor:
    """Takes table_handle (resource), keys (Tin), default_value (Tout). Gives values (Tout)."""
def LookupTableImport(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (reference to string), keys (Tin), values (Tout). Gives its node."""
def LookupTableImportV2(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (resource), keys (Tin), values (Tout). Gives its node."""
def LookupTableInsert(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (reference to string), keys (Tin), values (Tout). Gives its node."""
def LookupTableInsertV2(*, table_handle: TensorLike, keys: TensorLike, values: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (resource), keys (Tin), values (Tout). Gives its node."""
def LookupTableRemoveV2(*, table_handle: TensorLike, keys: TensorLike, name: str | None = None) -> Node:
    """Takes table_handle (resource), keys (Tin). Gives its node."""
def LookupTableSize(*, table_handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes table_handle (reference to string). Gives size (int64)."""
def LookupTableSizeV2(*, table_handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes table_handle (resource). Gives size (int64)."""
def LoopCond(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (bool). Gives output (bool)."""
def LowerBound(*, sorted_inputs: TensorLike, values: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes sorted_inputs (T), values (T). Gives output (out_type)."""
class _Lu(NamedTuple): lu: Tensor; p: Tensor
def Lu(*, input: TensorLike, output_idx_type: DTypeLike = ..., name: str | None = None) -> _Lu:
    """Takes input (T). Gives lu (T), p (output_idx_type)."""
def MatMul(*, a: TensorLike, b: TensorLike, transpose_a: bool = False, transpose_b: bool = False, name: str | None = None) -> Tensor:
    """Takes a (T), b (T). Gives product (T)."""
def MatrixBandPart(*, input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), num_lower (Tindex), num_upper (Tindex). Gives band (T)."""
def MatrixDeterminant(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def MatrixDiag(*, diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Takes diagonal (T). Gives output (T)."""
def MatrixDiagPart(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives diagonal (T)."""
def MatrixDiagPartV2(*, input: TensorLike, k: TensorLike, padding_value: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), k (int32), padding_value (T). Gives diagonal (T)."""
def MatrixDiagPartV3(*, input: TensorLike, k: TensorLike, padding_value: TensorLike, align: str = 'RIGHT_LEFT', name: str | None = None) -> Tensor:
    """Takes input (T), k (int32), padding_value (T). Gives diagonal (T)."""
def MatrixDiagV2(*, diagonal: TensorLike, k: TensorLike, num_rows: TensorLike, num_cols: TensorLike, padding_value: TensorLike, name: str | None = None) -> Tensor:
    """Takes diagonal (T), k (int32), num_rows (int32), num_cols (int32), padding_value (T). Gives output (T)."""
def MatrixDiagV3(*, diagonal: TensorLike, k: TensorLike, num_rows: TensorLike, num_cols: TensorLike, padding_value: TensorLike, align: str = 'RIGHT_LEFT', name: str | None = None) -> Tensor:
    """Takes diagonal (T), k (int32), num_rows (int32), num_cols (int32), padding_value (T). Gives output (T)."""
def MatrixInverse(*, input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def MatrixSetDiag(*, input: TensorLike, diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), diagonal (T). Gives output (T)."""
def MatrixSetDiagV2(*, input: TensorLike, diagonal: TensorLike, k: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), diagonal (T), k (int32). Gives output (T)."""
def MatrixSetDiagV3(*, input: TensorLike, diagonal: TensorLike, k: TensorLike, align: str = 'RIGHT_LEFT', name: str | None = None) -> Tensor:
    """Takes input (T), diagonal (T), k (int32). Gives output (T)."""
def MatrixSolve(*, matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Takes matrix (T), rhs (T). Gives output (T)."""
def MatrixSolveLs(*, matrix: TensorLike, rhs: TensorLike, l2_regularizer: TensorLike, fast: bool = True, name: str | None = None) -> Tensor:
    """Takes matrix (T), rhs (T), l2_regularizer (float64). Gives output (T)."""
def MatrixTriangularSolve(*, matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Takes matrix (T), rhs (T). Gives output (T)."""
def Max(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
def MaxPool(*, input: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def MaxPool3D(*, input: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def MaxPool3DGrad(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (TInput), orig_output (TInput), grad (T). Gives output (T)."""
def MaxPool3DGradGrad(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NDHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (T), orig_output (T), grad (T). Gives output (T)."""
def MaxPoolGrad(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (T), orig_output (T), grad (T). Gives output (T)."""
def MaxPoolGradGrad(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, explicit_paddings: Sequence[int] = (), data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (T), orig_output (T), grad (T). Gives output (T)."""
def MaxPoolGradGradV2(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: TensorLike, strides: TensorLike, padding: str, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (T), orig_output (T), grad (T), ksize (int32), strides (int32). Gives output (T)."""
def MaxPoolGradV2(*, orig_input: TensorLike, orig_output: TensorLike, grad: TensorLike, ksize: TensorLike, strides: TensorLike, padding: str, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes orig_input (T), orig_output (T), grad (T), ksize (int32), strides (int32). Gives output (T)."""
def MaxPoolGradWithArgmax(*, input: TensorLike, grad: TensorLike, argmax: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, include_batch_in_index: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), grad (T), argmax (Targmax). Gives output (T)."""
def MaxPoolV2(*, input: TensorLike, ksize: TensorLike, strides: TensorLike, padding: str, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes input (T), ksize (int32), strides (int32). Gives output (T)."""
class _MaxPoolWithArgmax(NamedTuple): output: Tensor; argmax: Tensor
def MaxPoolWithArgmax(*, input: TensorLike, ksize: Sequence[int], strides: Sequence[int], padding: str, include_batch_in_index: bool = False, Targmax: DTypeLike = ..., name: str | None = None) -> _MaxPoolWithArgmax:
    """Takes input (T). Gives output (T), argmax (Targmax)."""
def Maximum(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Mean(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
class _Merge(NamedTuple): output: Tensor; value_index: Tensor
def Merge(*, inputs: Sequence[TensorLike], name: str | None = None) -> _Merge:
    """Takes inputs (list of T). Gives output (T), value_index (int32)."""
def MergeSummary(*, inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes inputs (list of string). Gives summary (string)."""
def Mfcc(*, spectrogram: TensorLike, sample_rate: TensorLike, upper_frequency_limit: float = 4000.0, lower_frequency_limit: float = 20.0, filterbank_channel_count: int = 40, dct_coefficient_count: int = 13, name: str | None = None) -> Tensor:
    """Takes spectrogram (float32), sample_rate (int32). Gives output (float32)."""
def Min(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
def Minimum(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def MirrorPad(*, input: TensorLike, paddings: TensorLike, mode: str, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (Tpaddings). Gives output (T)."""
def MirrorPadGrad(*, input: TensorLike, paddings: TensorLike, mode: str, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (Tpaddings). Gives output (T)."""
def Mod(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Mul(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def MulNoNan(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Multinomial(*, logits: TensorLike, num_samples: TensorLike, seed: int = 0, seed2: int = 0, output_dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes logits (T), num_samples (int32). Gives output (output_dtype)."""
def MutableDenseHashTable(*, empty_key: TensorLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, value_shape: ShapeLike = (), initial_num_buckets: int = 131072, max_load_factor: float = 0.8, name: str | None = None) -> Tensor:
    """Takes empty_key (key_dtype). Gives table_handle (reference to string)."""
def MutableDenseHashTableV2(*, empty_key: TensorLike, deleted_key: TensorLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, value_shape: ShapeLike = (), initial_num_buckets: int = 131072, max_load_factor: float = 0.8, name: str | None = None) -> Tensor:
    """Takes empty_key (key_dtype), deleted_key (key_dtype). Gives table_handle (resource)."""
def MutableHashTable(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (reference to string)."""
def MutableHashTableOfTensors(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, value_shape: ShapeLike = (), name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (reference to string)."""
def MutableHashTableOfTensorsV2(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, value_shape: ShapeLike = (), name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (resource)."""
def MutableHashTableV2(*, key_dtype: DTypeLike, value_dtype: DTypeLike, container: str = '', shared_name: str = '', use_node_name_sharing: bool = False, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives table_handle (resource)."""
def Ndtri(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Neg(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def NextAfter(*, x1: TensorLike, x2: TensorLike, name: str | None = None) -> Tensor:
    """Takes x1 (T), x2 (T). Gives output (T)."""
def NextIteration(*, data: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T). Gives output (T)."""
def NoOp(*, name: str | None = None) -> Node:
    """Takes no tensor. Gives its node."""
def NonMaxSuppression(*, boxes: TensorLike, scores: TensorLike, max_output_size: TensorLike, iou_threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Takes boxes (float32), scores (float32), max_output_size (int32). Gives selected_indices (int32)."""
def NonMaxSuppressionV2(*, boxes: TensorLike, scores: TensorLike, max_output_size: TensorLike, iou_threshold: TensorLike, name: str | None = None) -> Tensor:
    """Takes boxes (T), scores (T), max_output_size (int32), iou_threshold (T_threshold). Gives selected_indices (int32)."""
def NonMaxSuppressionV3(*, boxes: TensorLike, scores: TensorLike, max_output_size: TensorLike, iou_threshold: TensorLike, score_threshold: TensorLike, name: str | None = None) -> Tensor:
    """Takes boxes (T), scores (T), max_output_size (int32), iou_threshold (T_threshold), score_threshold (T_threshold). Gives selected_indices (int32)."""
class _NonMaxSuppressionV4(NamedTuple): selected_indices: Tensor; valid_outputs: Tensor
def NonMaxSuppressionV4(*, boxes: TensorLike, scores: TensorLike, max_output_size: TensorLike, iou_threshold: TensorLike, score_threshold: TensorLike, pad_to_max_output_size: bool = False, name: str | None = None) -> _NonMaxSuppressionV4:
    """Takes boxes (T), scores (T), max_output_size (int32), iou_threshold (T_threshold), score_threshold (T_threshold). Gives selected_indices (int32), valid_outputs (int32)."""
class _NonMaxSuppressionV5(NamedTuple): selected_indices: Tensor; selected_scores: Tensor; valid_outputs: Tensor
def NonMaxSuppressionV5(*, boxes: TensorLike, scores: TensorLike, max_output_size: TensorLike, iou_threshold: TensorLike, score_threshold: TensorLike, soft_nms_sigma: TensorLike, pad_to_max_output_size: bool = False, name: str | None = None) -> _NonMaxSuppressionV5:
    """Takes boxes (T), scores (T), max_output_size (int32), iou_threshold (T), score_threshold (T), soft_nms_sigma (T). Gives selected_indices (int32), selected_scores (T), valid_outputs (int32)."""
def NonMaxSuppressionWithOverlaps(*, overlaps: TensorLike, scores: TensorLike, max_output_size: TensorLike, overlap_threshold: TensorLike, score_threshold: TensorLike, name: str | None = None) -> Tensor:
    """Takes overlaps (float32), scores (float32), max_output_size (int32), overlap_threshold (float32), score_threshold (float32). Gives selected_indices (int32)."""
def NotEqual(*, x: TensorLike, y: TensorLike, incompatible_shape_error: bool = True, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (bool)."""
def NthElement(*, input: TensorLike, n: TensorLike, reverse: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), n (int32). Gives values (T)."""
def OneHot(*, indices: TensorLike, depth: TensorLike, on_value: TensorLike, off_value: TensorLike, axis: int = -1, name: str | None = None) -> Tensor:
    """Takes indices (TI), depth (int32), on_value (T), off_value (T). Gives output (T)."""
def OnesLike(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def OptionalFromValue(*, components: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes components (list of Toutput_types). Gives optional (variant)."""
def OptionalGetValue(*, optional: TensorLike, output_types: Sequence[DTypeLike], output_shapes: Sequence[ShapeLike], name: str | None = None) -> list[Tensor]:
    """Takes optional (variant). Gives components (list of output_types)."""
def OptionalHasValue(*, optional: TensorLike, name: str | None = None) -> Tensor:
    """Takes optional (variant). Gives has_value (bool)."""
def OptionalNone(*, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives optional (variant)."""
def Pack(*, values: Sequence[TensorLike], axis: int = 0, name: str | None = None) -> Tensor:
    """Takes values (list of T). Gives output (T)."""
def Pad(*, input: TensorLike, paddings: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (Tpaddings). Gives output (T)."""
def PadV2(*, input: TensorLike, paddings: TensorLike, constant_values: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (Tpaddings), constant_values (T). Gives output (T)."""
def PaddingFIFOQueue(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (reference to string)."""
def PaddingFIFOQueueV2(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (resource)."""
def ParallelConcat(*, values: Sequence[TensorLike], shape: ShapeLike, name: str | None = None) -> Tensor:
    """Takes values (list of T). Gives output (T)."""
def ParallelDynamicStitch(*, indices: Sequence[TensorLike], data: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Takes indices (list of int32), data (list of T). Gives merged (T)."""
def ParameterizedTruncatedNormal(*, shape: TensorLike, means: TensorLike, stdevs: TensorLike, minvals: TensorLike, maxvals: TensorLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (T), means (dtype), stdevs (dtype), minvals (dtype), maxvals (dtype). Gives output (dtype)."""
class _ParseExample(NamedTuple): sparse_indices: list[Tensor]; sparse_values: list[Tensor]; sparse_shapes: list[Tensor]; dense_values: list[Tensor]
def ParseExample(*, serialized: TensorLike, names: TensorLike, sparse_keys: Sequence[TensorLike], dense_keys: Sequence[TensorLike], dense_defaults: Sequence[TensorLike], sparse_types: Sequence[DTypeLike], dense_shapes: Sequence[ShapeLike], name: str | None = None) -> _ParseExample:
    """Takes serialized (string), names (string), sparse_keys (list of string), dense_keys (list of string), dense_defaults (list of Tdense). Gives sparse_indices (list of int64), sparse_values (list of sparse_types), sparse_shapes (list of int64), dense_values (list of Tdense)."""
class _ParseExampleV2(NamedTuple): sparse_indices: list[Tensor]; sparse_values: list[Tensor]; sparse_shapes: list[Tensor]; dense_values: list[Tensor]; ragged_values: list[Tensor]; ragged_row_splits: list[Tensor]
def ParseExampleV2(*, serialized: TensorLike, names: TensorLike, sparse_keys: TensorLike, dense_keys: TensorLike, ragged_keys: TensorLike, dense_defaults: Sequence[TensorLike], num_sparse: int, sparse_types: Sequence[DTypeLike], dense_shapes: Sequence[ShapeLike], ragged_value_types: Sequence[DTypeLike], ragged_split_types: Sequence[DTypeLike], name: str | None = None) -> _ParseExampleV2:
    """Takes serialized (string), names (string), sparse_keys (string), dense_keys (string), ragged_keys (string), dense_defaults (list of Tdense). Gives sparse_indices (list of int64), sparse_values (list of sparse_types), sparse_shapes (list of int64), dense_values (list of Tdense), ragged_values (list of ragged_value_types), ragged_row_splits (list of ragged_split_types)."""
class _ParseSequenceExample(NamedTuple): context_sparse_indices: list[Tensor]; context_sparse_values: list[Tensor]; context_sparse_shapes: list[Tensor]; context_dense_values: list[Tensor]; feature_list_sparse_indices: list[Tensor]; feature_list_sparse_values: list[Tensor]; feature_list_sparse_shapes: list[Tensor]; feature_list_dense_values: list[Tensor]; feature_list_dense_lengths: list[Tensor]
def ParseSequenceExample(*, serialized: TensorLike, debug_name: TensorLike, context_dense_defaults: Sequence[TensorLike], feature_list_dense_missing_assumed_empty: Sequence[str], context_sparse_keys: Sequence[str], context_dense_keys: Sequence[str], feature_list_sparse_keys: Sequence[str], feature_list_dense_keys: Sequence[str], Ncontext_dense: int = 0, Ncontext_sparse: int = 0, Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, context_sparse_types: Sequence[DTypeLike] = (), context_dense_shapes: Sequence[ShapeLike] = (), feature_list_sparse_types: Sequence[DTypeLike] = (), feature_list_dense_types: Sequence[DTypeLike] = (), feature_list_dense_shapes: Sequence[ShapeLike] = (), name: str | None = None) -> _ParseSequenceExample:
    """Takes serialized (string), debug_name (string), context_dense_defaults (list of Tcontext_dense). Gives context_sparse_indices (list of int64), context_sparse_values (list of context_sparse_types), context_sparse_shapes (list of int64), context_dense_values (list of Tcontext_dense), feature_list_sparse_indices (list of int64), feature_list_sparse_values (list of feature_list_sparse_types), feature_list_sparse_shapes (list of int64), feature_list_dense_values (list of feature_list_dense_types), feature_list_dense_lengths (list of int64)."""
class _ParseSequenceExampleV2(NamedTuple): context_sparse_indices: list[Tensor]; context_sparse_values: list[Tensor]; context_sparse_shapes: list[Tensor]; context_dense_values: list[Tensor]; context_ragged_values: list[Tensor]; context_ragged_row_splits: list[Tensor]; feature_list_sparse_indices: list[Tensor]; feature_list_sparse_values: list[Tensor]; feature_list_sparse_shapes: list[Tensor]; feature_list_dense_values: list[Tensor]; feature_list_dense_lengths: list[Tensor]; feature_list_ragged_values: list[Tensor]; feature_list_ragged_outer_splits: list[Tensor]; feature_list_ragged_inner_splits: list[Tensor]
def ParseSequenceExampleV2(*, serialized: TensorLike, debug_name: TensorLike, context_sparse_keys: TensorLike, context_dense_keys: TensorLike, context_ragged_keys: TensorLike, feature_list_sparse_keys: TensorLike, feature_list_dense_keys: TensorLike, feature_list_ragged_keys: TensorLike, feature_list_dense_missing_assumed_empty: TensorLike, context_dense_defaults: Sequence[TensorLike], Ncontext_sparse: int = 0, Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, context_sparse_types: Sequence[DTypeLike] = (), context_dense_shapes: Sequence[ShapeLike] = (), feature_list_sparse_types: Sequence[DTypeLike] = (), feature_list_dense_types: Sequence[DTypeLike] = (), feature_list_dense_shapes: Sequence[ShapeLike] = (), context_ragged_value_types: Sequence[DTypeLike] = (), context_ragged_split_types: Sequence[DTypeLike] = (), feature_list_ragged_value_types: Sequence[DTypeLike] = (), feature_list_ragged_split_types: Sequence[DTypeLike] = (), name: str | None = None) -> _ParseSequenceExampleV2:
    """Takes serialized (string), debug_name (string), context_sparse_keys (string), context_dense_keys (string), context_ragged_keys (string), feature_list_sparse_keys (string), feature_list_dense_keys (string), feature_list_ragged_keys (string), feature_list_dense_missing_assumed_empty (bool), context_dense_defaults (list of Tcontext_dense). Gives context_sparse_indices (list of int64), context_sparse_values (list of context_sparse_types), context_sparse_shapes (list of int64), context_dense_values (list of Tcontext_dense), context_ragged_values (list of context_ragged_value_types), context_ragged_row_splits (list of context_ragged_split_types), feature_list_sparse_indices (list of int64), feature_list_sparse_values (list of feature_list_sparse_types), feature_list_sparse_shapes (list of int64), feature_list_dense_values (list of feature_list_dense_types), feature_list_dense_lengths (list of int64), feature_list_ragged_values (list of feature_list_ragged_value_types), feature_list_ragged_outer_splits (list of feature_list_ragged_split_types), feature_list_ragged_inner_splits (list of feature_list_ragged_split_types)."""
class _ParseSingleExample(NamedTuple): sparse_indices: list[Tensor]; sparse_values: list[Tensor]; sparse_shapes: list[Tensor]; dense_values: list[Tensor]
def ParseSingleExample(*, serialized: TensorLike, dense_defaults: Sequence[TensorLike], num_sparse: int, sparse_keys: Sequence[str], dense_keys: Sequence[str], sparse_types: Sequence[DTypeLike], dense_shapes: Sequence[ShapeLike], name: str | None = None) -> _ParseSingleExample:
    """Takes serialized (string), dense_defaults (list of Tdense). Gives sparse_indices (list of int64), sparse_values (list of sparse_types), sparse_shapes (list of int64), dense_values (list of Tdense)."""
class _ParseSingleSequenceExample(NamedTuple): context_sparse_indices: list[Tensor]; context_sparse_values: list[Tensor]; context_sparse_shapes: list[Tensor]; context_dense_values: list[Tensor]; feature_list_sparse_indices: list[Tensor]; feature_list_sparse_values: list[Tensor]; feature_list_sparse_shapes: list[Tensor]; feature_list_dense_values: list[Tensor]
def ParseSingleSequenceExample(*, serialized: TensorLike, feature_list_dense_missing_assumed_empty: TensorLike, context_sparse_keys: Sequence[TensorLike], context_dense_keys: Sequence[TensorLike], feature_list_sparse_keys: Sequence[TensorLike], feature_list_dense_keys: Sequence[TensorLike], context_dense_defaults: Sequence[TensorLike], debug_name: TensorLike, context_sparse_types: Sequence[DTypeLike] = (), context_dense_shapes: Sequence[ShapeLike] = (), feature_list_sparse_types: Sequence[DTypeLike] = (), feature_list_dense_types: Sequence[DTypeLike] = (), feature_list_dense_shapes: Sequence[ShapeLike] = (), name: str | None = None) -> _ParseSingleSequenceExample:
    """Takes serialized (string), feature_list_dense_missing_assumed_empty (string), context_sparse_keys (list of string), context_dense_keys (list of string), feature_list_sparse_keys (list of string), feature_list_dense_keys (list of string), context_dense_defaults (list of Tcontext_dense), debug_name (string). Gives context_sparse_indices (list of int64), context_sparse_values (list of context_sparse_types), context_sparse_shapes (list of int64), context_dense_values (list of Tcontext_dense), feature_list_sparse_indices (list of int64), feature_list_sparse_values (list of feature_list_sparse_types), feature_list_sparse_shapes (list of int64), feature_list_dense_values (list of feature_list_dense_types)."""
def ParseTensor(*, serialized: TensorLike, out_type: DTypeLike, name: str | None = None) -> Tensor:
    """Takes serialized (string). Gives output (out_type)."""
def PartitionedCall(*, args: Sequence[TensorLike], f: FunctionAttr, Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes args (list of Tin). Gives output (list of Tout)."""
def Placeholder(*, dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives output (dtype)."""
def PlaceholderV2(*, dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives output (dtype)."""
def PlaceholderWithDefault(*, input: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Takes input (dtype). Gives output (dtype)."""
def Polygamma(*, a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes a (T), x (T). Gives z (T)."""
def PopulationCount(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (uint8)."""
def Pow(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Prelu(*, x: TensorLike, alpha: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), alpha (T). Gives output (T)."""
def PreventGradient(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def Print(*, input: TensorLike, data: Sequence[TensorLike], message: str = '', first_n: int = -1, summarize: int = 3, name: str | None = None) -> Tensor:
    """Takes input (T), data (list of U). Gives output (T)."""
def PrintV2(*, input: TensorLike, output_stream: str = 'stderr', end: str = '\n', name: str | None = None) -> Node:
    """Takes input (string). Gives its node."""
def Prod(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
class _Qr(NamedTuple): q: Tensor; r: Tensor
def Qr(*, input: TensorLike, full_matrices: bool = False, name: str | None = None) -> _Qr:
    """Takes input (T). Gives q (T), r (T)."""
def QuantizeAndDequantizeV2(*, input: TensorLike, input_min: TensorLike, input_max: TensorLike, signed_input: bool = True, num_bits: int = 8, range_given: bool = False, round_mode: str = 'HALF_TO_EVEN', narrow_range: bool = False, axis: int = -1, name: str | None = None) -> Tensor:
    """Takes input (T), input_min (T), input_max (T). Gives output (T)."""
def QuantizeAndDequantizeV3(*, input: TensorLike, input_min: TensorLike, input_max: TensorLike, num_bits: TensorLike, signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, axis: int = -1, name: str | None = None) -> Tensor:
    """Takes input (T), input_min (T), input_max (T), num_bits (int32). Gives output (T)."""
def QuantizeAndDequantizeV4(*, input: TensorLike, input_min: TensorLike, input_max: TensorLike, signed_input: bool = True, num_bits: int = 8, range_given: bool = False, round_mode: str = 'HALF_TO_EVEN', narrow_range: bool = False, axis: int = -1, name: str | None = None) -> Tensor:
    """Takes input (T), input_min (T), input_max (T). Gives output (T)."""
class _QuantizeAndDequantizeV4Grad(NamedTuple): input_backprop: Tensor; input_min_backprop: Tensor; input_max_backprop: Tensor
def QuantizeAndDequantizeV4Grad(*, gradients: TensorLike, input: TensorLike, input_min: TensorLike, input_max: TensorLike, axis: int = -1, name: str | None = None) -> _QuantizeAndDequantizeV4Grad:
    """Takes gradients (T), input (T), input_min (T), input_max (T). Gives input_backprop (T), input_min_backprop (T), input_max_backprop (T)."""
def QueueClose(*, handle: TensorLike, cancel_pending_enqueues: bool = False, name: str | None = None) -> Node:
    """Takes handle (reference to string). Gives its node."""
def QueueCloseV2(*, handle: TensorLike, cancel_pending_enqueues: bool = False, name: str | None = None) -> Node:
    """Takes handle (resource). Gives its node."""
def QueueDequeue(*, handle: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (reference to string). Gives components (list of component_types)."""
def QueueDequeueMany(*, handle: TensorLike, n: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (reference to string), n (int32). Gives components (list of component_types)."""
def QueueDequeueManyV2(*, handle: TensorLike, n: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (resource), n (int32). Gives components (list of component_types)."""
def QueueDequeueUpTo(*, handle: TensorLike, n: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (reference to string), n (int32). Gives components (list of component_types)."""
def QueueDequeueUpToV2(*, handle: TensorLike, n: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (resource), n (int32). Gives components (list of component_types)."""
def QueueDequeueV2(*, handle: TensorLike, component_types: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes handle (resource). Gives components (list of component_types)."""
def QueueEnqueue(*, handle: TensorLike, components: Sequence[TensorLike], name: str | None = None) -> Node:
    """Takes handle (reference to string), components (list of Tcomponents). Gives its node."""
def QueueEnqueueMany(*, handle: TensorLike, components: Sequence[TensorLike], name: str | None = None) -> Node:
    """Takes handle (reference to string), components (list of Tcomponents). Gives its node."""
def QueueEnqueueManyV2(*, handle: TensorLike, components: Sequence[TensorLike], name: str | None = None) -> Node:
    """Takes handle (resource), components (list of Tcomponents). Gives its node."""
def QueueEnqueueV2(*, handle: TensorLike, components: Sequence[TensorLike], name: str | None = None) -> Node:
    """Takes handle (resource), components (list of Tcomponents). Gives its node."""
def QueueIsClosed(*, handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string). Gives is_closed (bool)."""
def QueueIsClosedV2(*, handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource). Gives is_closed (bool)."""
def QueueSize(*, handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string). Gives size (int32)."""
def QueueSizeV2(*, handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource). Gives size (int32)."""
def RFFT(*, input: TensorLike, fft_length: TensorLike, Tcomplex: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Treal), fft_length (int32). Gives output (Tcomplex)."""
def RFFT2D(*, input: TensorLike, fft_length: TensorLike, Tcomplex: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Treal), fft_length (int32). Gives output (Tcomplex)."""
def RFFT3D(*, input: TensorLike, fft_length: TensorLike, Tcomplex: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (Treal), fft_length (int32). Gives output (Tcomplex)."""
def RGBToHSV(*, images: TensorLike, name: str | None = None) -> Tensor:
    """Takes images (T). Gives output (T)."""
def RaggedBincount(*, splits: TensorLike, values: TensorLike, size: TensorLike, weights: TensorLike, binary_output: bool = False, name: str | None = None) -> Tensor:
    """Takes splits (int64), values (Tidx), size (Tidx), weights (T). Gives output (T)."""
class _RaggedCross(NamedTuple): output_values: Tensor; output_row_splits: Tensor
def RaggedCross(*, ragged_values: Sequence[TensorLike], ragged_row_splits: Sequence[TensorLike], sparse_indices: Sequence[TensorLike], sparse_values: Sequence[TensorLike], sparse_shape: Sequence[TensorLike], dense_inputs: Sequence[TensorLike], out_values_type: DTypeLike, input_order: str, hashed_output: bool, num_buckets: int, hash_key: int, out_row_splits_type: DTypeLike, name: str | None = None) -> _RaggedCross:
    """Takes ragged_values (list of ragged_values_types), ragged_row_splits (list of ragged_splits_types), sparse_indices (list of int64), sparse_values (list of sparse_values_types), sparse_shape (list of int64), dense_inputs (list of dense_types). Gives output_values (out_values_type), output_row_splits (out_row_splits_type)."""
class _RaggedFillEmptyRows(NamedTuple): output_value_rowids: Tensor; output_values: Tensor; empty_row_indicator: Tensor; reverse_index_map: Tensor
def RaggedFillEmptyRows(*, value_rowids: TensorLike, values: TensorLike, nrows: TensorLike, default_value: TensorLike, name: str | None = None) -> _RaggedFillEmptyRows:
    """Takes value_rowids (int64), values (T), nrows (int64), default_value (T). Gives output_value_rowids (int64), output_values (T), empty_row_indicator (bool), reverse_index_map (int64)."""
class _RaggedFillEmptyRowsGrad(NamedTuple): d_values: Tensor; d_default_value: Tensor
def RaggedFillEmptyRowsGrad(*, reverse_index_map: TensorLike, grad_values: TensorLike, name: str | None = None) -> _RaggedFillEmptyRowsGrad:
    """Takes reverse_index_map (int64), grad_values (T). Gives d_values (T), d_default_value (T)."""
class _RaggedGather(NamedTuple): output_nested_splits: list[Tensor]; output_dense_values: Tensor
def RaggedGather(*, params_nested_splits: Sequence[TensorLike], params_dense_values: TensorLike, indices: TensorLike, OUTPUT_RAGGED_RANK: int, name: str | None = None) -> _RaggedGather:
    """Takes params_nested_splits (list of Tsplits), params_dense_values (Tvalues), indices (Tindices). Gives output_nested_splits (list of Tsplits), output_dense_values (Tvalues)."""
class _RaggedRange(NamedTuple): rt_nested_splits: Tensor; rt_dense_values: Tensor
def RaggedRange(*, starts: TensorLike, limits: TensorLike, deltas: TensorLike, Tsplits: DTypeLike = ..., name: str | None = None) -> _RaggedRange:
    """Takes starts (T), limits (T), deltas (T). Gives rt_nested_splits (Tsplits), rt_dense_values (T)."""
class _RaggedTensorFromVariant(NamedTuple): output_nested_splits: list[Tensor]; output_dense_values: Tensor
def RaggedTensorFromVariant(*, encoded_ragged: TensorLike, Tvalues: DTypeLike, input_ragged_rank: int, output_ragged_rank: int, Tsplits: DTypeLike = ..., name: str | None = None) -> _RaggedTensorFromVariant:
    """Takes encoded_ragged (variant). Gives output_nested_splits (list of Tsplits), output_dense_values (Tvalues)."""
class _RaggedTensorToSparse(NamedTuple): sparse_indices: Tensor; sparse_values: Tensor; sparse_dense_shape: Tensor
def RaggedTensorToSparse(*, rt_nested_splits: Sequence[TensorLike], rt_dense_values: TensorLike, name: str | None = None) -> _RaggedTensorToSparse:
    """Takes rt_nested_splits (list of Tsplits), rt_dense_values (T). Gives sparse_indices (int64), sparse_values (T), sparse_dense_shape (int64)."""
def RaggedTensorToTensor(*, shape: TensorLike, values: TensorLike, default_value: TensorLike, row_partition_tensors: Sequence[TensorLike], row_partition_types: Sequence[str], name: str | None = None) -> Tensor:
    """Takes shape (Tshape), values (T), default_value (T), row_partition_tensors (list of Tindex). Gives result (T)."""
def RaggedTensorToVariant(*, rt_nested_splits: Sequence[TensorLike], rt_dense_values: TensorLike, batched_input: bool, name: str | None = None) -> Tensor:
    """Takes rt_nested_splits (list of Tsplits), rt_dense_values (Tvalues). Gives encoded_ragged (variant)."""
def RaggedTensorToVariantGradient(*, encoded_ragged_grad: TensorLike, row_splits: TensorLike, dense_values_shape: TensorLike, Tvalues: DTypeLike, name: str | None = None) -> Tensor:
    """Takes encoded_ragged_grad (variant), row_splits (Tsplits), dense_values_shape (int32). Gives dense_values_grad (Tvalues)."""
def RandomGamma(*, shape: TensorLike, alpha: TensorLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (S), alpha (T). Gives output (T)."""
def RandomPoisson(*, shape: TensorLike, rate: TensorLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (S), rate (dtype). Gives output (dtype)."""
def RandomPoissonV2(*, shape: TensorLike, rate: TensorLike, seed: int = 0, seed2: int = 0, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (S), rate (R). Gives output (dtype)."""
def RandomShuffle(*, value: TensorLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes value (T). Gives output (T)."""
def RandomShuffleQueue(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (reference to string)."""
def RandomShuffleQueueV2(*, component_types: Sequence[DTypeLike], shapes: Sequence[ShapeLike] = (), capacity: int = -1, container: str = '', shared_name: str = '', min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (resource)."""
def RandomStandardNormal(*, shape: TensorLike, dtype: DTypeLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (T). Gives output (dtype)."""
def RandomUniform(*, shape: TensorLike, dtype: DTypeLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (T). Gives output (dtype)."""
def RandomUniformInt(*, shape: TensorLike, minval: TensorLike, maxval: TensorLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (T), minval (Tout), maxval (Tout). Gives output (Tout)."""
def Range(*, start: TensorLike, limit: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Takes start (Tidx), limit (Tidx), delta (Tidx). Gives output (Tidx)."""
def Rank(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (int32)."""
def ReadFile(*, filename: TensorLike, name: str | None = None) -> Tensor:
    """Takes filename (string). Gives contents (string)."""
def ReadVariableOp(*, resource: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes resource (resource). Gives value (dtype)."""
def Real(*, input: TensorLike, Tout: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (Tout)."""
def RealDiv(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Reciprocal(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def ReciprocalGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def ReduceJoin(*, inputs: TensorLike, reduction_indices: TensorLike, keep_dims: bool = False, separator: str = '', name: str | None = None) -> Tensor:
    """Takes inputs (string), reduction_indices (int32). Gives output (string)."""
def RefEnter(*, data: TensorLike, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10, name: str | None = None) -> Tensor:
    """Takes data (reference to T). Gives output (reference to T)."""
def RefExit(*, data: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (reference to T). Gives output (reference to T)."""
def RefIdentity(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (reference to T). Gives output (reference to T)."""
class _RefMerge(NamedTuple): output: Tensor; value_index: Tensor
def RefMerge(*, inputs: Sequence[TensorLike], name: str | None = None) -> _RefMerge:
    """Takes inputs (list of reference to T). Gives output (reference to T), value_index (int32)."""
def RefNextIteration(*, data: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (reference to T). Gives output (reference to T)."""
class _RefSwitch(NamedTuple): output_false: Tensor; output_true: Tensor
def RefSwitch(*, data: TensorLike, pred: TensorLike, name: str | None = None) -> _RefSwitch:
    """Takes data (reference to T), pred (bool). Gives output_false (reference to T), output_true (reference to T)."""
def RegexFullMatch(*, input: TensorLike, pattern: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (string), pattern (string). Gives output (bool)."""
def RegexReplace(*, input: TensorLike, pattern: TensorLike, rewrite: TensorLike, replace_global: bool = True, name: str | None = None) -> Tensor:
    """Takes input (string), pattern (string), rewrite (string). Gives output (string)."""
def Relu(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def Relu6(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def Relu6Grad(*, gradients: TensorLike, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), features (T). Gives backprops (T)."""
def ReluGrad(*, gradients: TensorLike, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), features (T). Gives backprops (T)."""
def Reshape(*, tensor: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (T), shape (Tshape). Gives output (T)."""
def ResizeArea(*, images: TensorLike, size: TensorLike, align_corners: bool = False, name: str | None = None) -> Tensor:
    """Takes images (T), size (int32). Gives resized_images (float32)."""
def ResizeBicubic(*, images: TensorLike, size: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes images (T), size (int32). Gives resized_images (float32)."""
def ResizeBicubicGrad(*, grads: TensorLike, original_image: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes grads (float32), original_image (T). Gives output (T)."""
def ResizeBilinear(*, images: TensorLike, size: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes images (T), size (int32). Gives resized_images (float32)."""
def ResizeBilinearGrad(*, grads: TensorLike, original_image: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes grads (float32), original_image (T). Gives output (T)."""
def ResizeNearestNeighbor(*, images: TensorLike, size: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes images (T), size (int32). Gives resized_images (T)."""
def ResizeNearestNeighborGrad(*, grads: TensorLike, size: TensorLike, align_corners: bool = False, half_pixel_centers: bool = False, name: str | None = None) -> Tensor:
    """Takes grads (T), size (int32). Gives output (T)."""
def ResourceApplyAdaMax(*, var: TensorLike, m: TensorLike, v: TensorLike, beta1_power: TensorLike, lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), m (resource), v (resource), beta1_power (T), lr (T), beta1 (T), beta2 (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyAdadelta(*, var: TensorLike, accum: TensorLike, accum_update: TensorLike, lr: TensorLike, rho: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), accum_update (resource), lr (T), rho (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, update_slots: bool = True, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T). Gives its node."""
def ResourceApplyAdagradDA(*, var: TensorLike, gradient_accumulator: TensorLike, gradient_squared_accumulator: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, global_step: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), gradient_accumulator (resource), gradient_squared_accumulator (resource), grad (T), lr (T), l1 (T), l2 (T), global_step (int64). Gives its node."""
def ResourceApplyAdagradV2(*, var: TensorLike, accum: TensorLike, lr: TensorLike, epsilon: TensorLike, grad: TensorLike, update_slots: bool = True, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyAdam(*, var: TensorLike, m: TensorLike, v: TensorLike, beta1_power: TensorLike, beta2_power: TensorLike, lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), m (resource), v (resource), beta1_power (T), beta2_power (T), lr (T), beta1 (T), beta2 (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyAdamWithAmsgrad(*, var: TensorLike, m: TensorLike, v: TensorLike, vhat: TensorLike, beta1_power: TensorLike, beta2_power: TensorLike, lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), m (resource), v (resource), vhat (resource), beta1_power (T), beta2_power (T), lr (T), beta1 (T), beta2 (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyAddSign(*, var: TensorLike, m: TensorLike, lr: TensorLike, alpha: TensorLike, sign_decay: TensorLike, beta: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), m (resource), lr (T), alpha (T), sign_decay (T), beta (T), grad (T). Gives its node."""
def ResourceApplyCenteredRMSProp(*, var: TensorLike, mg: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), mg (resource), ms (resource), mom (resource), lr (T), rho (T), momentum (T), epsilon (T), grad (T). Gives its node."""
def ResourceApplyFtrl(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), linear (resource), grad (T), lr (T), l1 (T), l2 (T), lr_power (T). Gives its node."""
def ResourceApplyFtrlV2(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, l2_shrinkage: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), linear (resource), grad (T), lr (T), l1 (T), l2 (T), l2_shrinkage (T), lr_power (T). Gives its node."""
def ResourceApplyGradientDescent(*, var: TensorLike, alpha: TensorLike, delta: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), alpha (T), delta (T). Gives its node."""
def ResourceApplyKerasMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T), momentum (T). Gives its node."""
def ResourceApplyMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T), momentum (T). Gives its node."""
def ResourceApplyPowerSign(*, var: TensorLike, m: TensorLike, lr: TensorLike, logbase: TensorLike, sign_decay: TensorLike, beta: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), m (resource), lr (T), logbase (T), sign_decay (T), beta (T), grad (T). Gives its node."""
def ResourceApplyProximalAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), l1 (T), l2 (T), grad (T). Gives its node."""
def ResourceApplyProximalGradientDescent(*, var: TensorLike, alpha: TensorLike, l1: TensorLike, l2: TensorLike, delta: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), alpha (T), l1 (T), l2 (T), delta (T). Gives its node."""
def ResourceApplyRMSProp(*, var: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), ms (resource), mom (resource), lr (T), rho (T), momentum (T), epsilon (T), grad (T). Gives its node."""
def ResourceCountUpTo(*, resource: TensorLike, T: DTypeLike, limit: int, name: str | None = None) -> Tensor:
    """Takes resource (resource). Gives output (T)."""
def ResourceGather(*, resource: TensorLike, indices: TensorLike, dtype: DTypeLike, batch_dims: int = 0, validate_indices: bool = True, name: str | None = None) -> Tensor:
    """Takes resource (resource), indices (Tindices). Gives output (dtype)."""
def ResourceGatherNd(*, resource: TensorLike, indices: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes resource (resource), indices (Tindices). Gives output (dtype)."""
def ResourceScatterAdd(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterDiv(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterMax(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterMin(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterMul(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterNdAdd(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Node:
    """Takes ref (resource), indices (Tindices), updates (T). Gives its node."""
def ResourceScatterNdMax(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Node:
    """Takes ref (resource), indices (Tindices), updates (T). Gives its node."""
def ResourceScatterNdMin(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Node:
    """Takes ref (resource), indices (Tindices), updates (T). Gives its node."""
def ResourceScatterNdSub(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Node:
    """Takes ref (resource), indices (Tindices), updates (T). Gives its node."""
def ResourceScatterNdUpdate(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Node:
    """Takes ref (resource), indices (Tindices), updates (T). Gives its node."""
def ResourceScatterSub(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceScatterUpdate(*, resource: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), indices (Tindices), updates (dtype). Gives its node."""
def ResourceSparseApplyAdadelta(*, var: TensorLike, accum: TensorLike, accum_update: TensorLike, lr: TensorLike, rho: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), accum_update (resource), lr (T), rho (T), epsilon (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, indices: TensorLike, update_slots: bool = True, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyAdagradDA(*, var: TensorLike, gradient_accumulator: TensorLike, gradient_squared_accumulator: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, global_step: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), gradient_accumulator (resource), gradient_squared_accumulator (resource), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), global_step (int64). Gives its node."""
def ResourceSparseApplyAdagradV2(*, var: TensorLike, accum: TensorLike, lr: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, update_slots: bool = True, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), epsilon (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyCenteredRMSProp(*, var: TensorLike, mg: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), mg (resource), ms (resource), mom (resource), lr (T), rho (T), momentum (T), epsilon (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyFtrl(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), linear (resource), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), lr_power (T). Gives its node."""
def ResourceSparseApplyFtrlV2(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, l2_shrinkage: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), linear (resource), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), l2_shrinkage (T), lr_power (T). Gives its node."""
def ResourceSparseApplyKerasMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, indices: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T), indices (Tindices), momentum (T). Gives its node."""
def ResourceSparseApplyMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, indices: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), grad (T), indices (Tindices), momentum (T). Gives its node."""
def ResourceSparseApplyProximalAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), accum (resource), lr (T), l1 (T), l2 (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyProximalGradientDescent(*, var: TensorLike, alpha: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), alpha (T), l1 (T), l2 (T), grad (T), indices (Tindices). Gives its node."""
def ResourceSparseApplyRMSProp(*, var: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Node:
    """Takes var (resource), ms (resource), mom (resource), lr (T), rho (T), momentum (T), epsilon (T), grad (T), indices (Tindices). Gives its node."""
def ResourceStridedSliceAssign(*, ref: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike, value: TensorLike, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, name: str | None = None) -> Node:
    """Takes ref (resource), begin (Index), end (Index), strides (Index), value (T). Gives its node."""
def Reverse(*, tensor: TensorLike, dims: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (T), dims (bool). Gives output (T)."""
def ReverseSequence(*, input: TensorLike, seq_lengths: TensorLike, seq_dim: int, batch_dim: int = 0, name: str | None = None) -> Tensor:
    """Takes input (T), seq_lengths (Tlen). Gives output (T)."""
def ReverseV2(*, tensor: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (T), axis (Tidx). Gives output (T)."""
def RightShift(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Rint(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def RngReadAndSkip(*, resource: TensorLike, alg: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Takes resource (resource), alg (int32), delta (uint64). Gives value (int64)."""
def RngSkip(*, resource: TensorLike, algorithm: TensorLike, delta: TensorLike, name: str | None = None) -> Node:
    """Takes resource (resource), algorithm (int64), delta (int64). Gives its node."""
def Roll(*, input: TensorLike, shift: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), shift (Tshift), axis (Taxis). Gives output (T)."""
def Round(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Rsqrt(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def RsqrtGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def ScalarSummary(*, tags: TensorLike, values: TensorLike, name: str | None = None) -> Tensor:
    """Takes tags (string), values (T). Gives summary (string)."""
def ScaleAndTranslate(*, images: TensorLike, size: TensorLike, scale: TensorLike, translation: TensorLike, kernel_type: str = 'lanczos3', antialias: bool = True, name: str | None = None) -> Tensor:
    """Takes images (T), size (int32), scale (float32), translation (float32). Gives resized_images (float32)."""
def ScaleAndTranslateGrad(*, grads: TensorLike, original_image: TensorLike, scale: TensorLike, translation: TensorLike, kernel_type: str = 'lanczos3', antialias: bool = True, name: str | None = None) -> Tensor:
    """Takes grads (T), original_image (T), scale (float32), translation (float32). Gives output (T)."""
def ScatterAdd(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterDiv(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterMax(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterMin(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterMul(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterNd(*, indices: TensorLike, updates: TensorLike, shape: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes indices (Tindices), updates (T), shape (Tindices). Gives output (T)."""
def ScatterNdAdd(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterNdMax(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterNdMin(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterNdSub(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterNdUpdate(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterSub(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def ScatterUpdate(*, ref: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), indices (Tindices), updates (T). Gives output_ref (reference to T)."""
def SegmentMax(*, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices). Gives output (T)."""
def SegmentMaxV2(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def SegmentMean(*, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices). Gives output (T)."""
def SegmentMin(*, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices). Gives output (T)."""
def SegmentMinV2(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def SegmentProd(*, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices). Gives output (T)."""
def SegmentProdV2(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def SegmentSum(*, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices). Gives output (T)."""
def SegmentSumV2(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def Select(*, condition: TensorLike, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes condition (bool), x (T), y (T). Gives output (T)."""
def SelectV2(*, condition: TensorLike, t: TensorLike, e: TensorLike, name: str | None = None) -> Tensor:
    """Takes condition (bool), t (T), e (T). Gives output (T)."""
class _SelfAdjointEigV2(NamedTuple): e: Tensor; v: Tensor
def SelfAdjointEigV2(*, input: TensorLike, compute_v: bool = True, name: str | None = None) -> _SelfAdjointEigV2:
    """Takes input (T). Gives e (T), v (T)."""
def Selu(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def SeluGrad(*, gradients: TensorLike, outputs: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), outputs (T). Gives backprops (T)."""
def SerializeManySparse(*, sparse_indices: TensorLike, sparse_values: TensorLike, sparse_shape: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes sparse_indices (int64), sparse_values (T), sparse_shape (int64). Gives serialized_sparse (out_type)."""
def SerializeSparse(*, sparse_indices: TensorLike, sparse_values: TensorLike, sparse_shape: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes sparse_indices (int64), sparse_values (T), sparse_shape (int64). Gives serialized_sparse (out_type)."""
def SerializeTensor(*, tensor: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (T). Gives serialized (string)."""
def SetSize(*, set_indices: TensorLike, set_values: TensorLike, set_shape: TensorLike, validate_indices: bool = True, name: str | None = None) -> Tensor:
    """Takes set_indices (int64), set_values (T), set_shape (int64). Gives size (int32)."""
def Shape(*, input: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (out_type)."""
def ShapeN(*, input: Sequence[TensorLike], out_type: DTypeLike = ..., name: str | None = None) -> list[Tensor]:
    """Takes input (list of T). Gives output (list of out_type)."""
def Sigmoid(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def SigmoidGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def Sign(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Sin(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Sinh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Size(*, input: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (out_type)."""
def Slice(*, input: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), begin (Index), size (Index). Gives output (T)."""
def Snapshot(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def Softmax(*, logits: TensorLike, name: str | None = None) -> Tensor:
    """Takes logits (T). Gives softmax (T)."""
class _SoftmaxCrossEntropyWithLogits(NamedTuple): loss: Tensor; backprop: Tensor
def SoftmaxCrossEntropyWithLogits(*, features: TensorLike, labels: TensorLike, name: str | None = None) -> _SoftmaxCrossEntropyWithLogits:
    """Takes features (T), labels (T). Gives loss (T), backprop (T)."""
def Softplus(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def SoftplusGrad(*, gradients: TensorLike, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), features (T). Gives backprops (T)."""
def Softsign(*, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes features (T). Gives activations (T)."""
def SoftsignGrad(*, gradients: TensorLike, features: TensorLike, name: str | None = None) -> Tensor:
    """Takes gradients (T), features (T). Gives backprops (T)."""
def SpaceToBatch(*, input: TensorLike, paddings: TensorLike, block_size: int, name: str | None = None) -> Tensor:
    """Takes input (T), paddings (Tpaddings). Gives output (T)."""
def SpaceToBatchND(*, input: TensorLike, block_shape: TensorLike, paddings: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), block_shape (Tblock_shape), paddings (Tpaddings). Gives output (T)."""
def SpaceToDepth(*, input: TensorLike, block_size: int, data_format: str = 'NHWC', name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
class _SparseAdd(NamedTuple): sum_indices: Tensor; sum_values: Tensor; sum_shape: Tensor
def SparseAdd(*, a_indices: TensorLike, a_values: TensorLike, a_shape: TensorLike, b_indices: TensorLike, b_values: TensorLike, b_shape: TensorLike, thresh: TensorLike, name: str | None = None) -> _SparseAdd:
    """Takes a_indices (int64), a_values (T), a_shape (int64), b_indices (int64), b_values (T), b_shape (int64), thresh (Treal). Gives sum_indices (int64), sum_values (T), sum_shape (int64)."""
class _SparseAddGrad(NamedTuple): a_val_grad: Tensor; b_val_grad: Tensor
def SparseAddGrad(*, backprop_val_grad: TensorLike, a_indices: TensorLike, b_indices: TensorLike, sum_indices: TensorLike, name: str | None = None) -> _SparseAddGrad:
    """Takes backprop_val_grad (T), a_indices (int64), b_indices (int64), sum_indices (int64). Gives a_val_grad (T), b_val_grad (T)."""
def SparseApplyAdadelta(*, var: TensorLike, accum: TensorLike, accum_update: TensorLike, lr: TensorLike, rho: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), accum_update (reference to T), lr (T), rho (T), epsilon (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, indices: TensorLike, update_slots: bool = True, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyAdagradDA(*, var: TensorLike, gradient_accumulator: TensorLike, gradient_squared_accumulator: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, global_step: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), gradient_accumulator (reference to T), gradient_squared_accumulator (reference to T), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), global_step (int64). Gives out (reference to T)."""
def SparseApplyAdagradV2(*, var: TensorLike, accum: TensorLike, lr: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, update_slots: bool = True, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), epsilon (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyCenteredRMSProp(*, var: TensorLike, mg: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), mg (reference to T), ms (reference to T), mom (reference to T), lr (T), rho (T), momentum (T), epsilon (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyFtrl(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), linear (reference to T), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), lr_power (T). Gives out (reference to T)."""
def SparseApplyFtrlV2(*, var: TensorLike, accum: TensorLike, linear: TensorLike, grad: TensorLike, indices: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, l2_shrinkage: TensorLike, lr_power: TensorLike, multiply_linear_by_lr: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), linear (reference to T), grad (T), indices (Tindices), lr (T), l1 (T), l2 (T), l2_shrinkage (T), lr_power (T). Gives out (reference to T)."""
def SparseApplyMomentum(*, var: TensorLike, accum: TensorLike, lr: TensorLike, grad: TensorLike, indices: TensorLike, momentum: TensorLike, use_nesterov: bool = False, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), grad (T), indices (Tindices), momentum (T). Gives out (reference to T)."""
def SparseApplyProximalAdagrad(*, var: TensorLike, accum: TensorLike, lr: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), accum (reference to T), lr (T), l1 (T), l2 (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyProximalGradientDescent(*, var: TensorLike, alpha: TensorLike, l1: TensorLike, l2: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), alpha (T), l1 (T), l2 (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseApplyRMSProp(*, var: TensorLike, ms: TensorLike, mom: TensorLike, lr: TensorLike, rho: TensorLike, momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes var (reference to T), ms (reference to T), mom (reference to T), lr (T), rho (T), momentum (T), epsilon (T), grad (T), indices (Tindices). Gives out (reference to T)."""
def SparseBincount(*, indices: TensorLike, values: TensorLike, dense_shape: TensorLike, size: TensorLike, weights: TensorLike, binary_output: bool = False, name: str | None = None) -> Tensor:
    """Takes indices (int64), values (Tidx), dense_shape (int64), size (Tidx), weights (T). Gives output (T)."""
class _SparseConcat(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseConcat(*, indices: Sequence[TensorLike], values: Sequence[TensorLike], shapes: Sequence[TensorLike], concat_dim: int, name: str | None = None) -> _SparseConcat:
    """Takes indices (list of int64), values (list of T), shapes (list of int64). Gives output_indices (int64), output_values (T), output_shape (int64)."""
class _SparseCross(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseCross(*, indices: Sequence[TensorLike], values: Sequence[TensorLike], shapes: Sequence[TensorLike], dense_inputs: Sequence[TensorLike], out_type: DTypeLike, internal_type: DTypeLike, hashed_output: bool, num_buckets: int, hash_key: int, name: str | None = None) -> _SparseCross:
    """Takes indices (list of int64), values (list of sparse_types), shapes (list of int64), dense_inputs (list of dense_types). Gives output_indices (int64), output_values (out_type), output_shape (int64)."""
class _SparseCrossHashed(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseCrossHashed(*, indices: Sequence[TensorLike], values: Sequence[TensorLike], shapes: Sequence[TensorLike], dense_inputs: Sequence[TensorLike], num_buckets: TensorLike, strong_hash: TensorLike, salt: TensorLike, name: str | None = None) -> _SparseCrossHashed:
    """Takes indices (list of int64), values (list of sparse_types), shapes (list of int64), dense_inputs (list of dense_types), num_buckets (int64), strong_hash (bool), salt (int64). Gives output_indices (int64), output_values (int64), output_shape (int64)."""
class _SparseCrossV2(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseCrossV2(*, indices: Sequence[TensorLike], values: Sequence[TensorLike], shapes: Sequence[TensorLike], dense_inputs: Sequence[TensorLike], sep: TensorLike, name: str | None = None) -> _SparseCrossV2:
    """Takes indices (list of int64), values (list of sparse_types), shapes (list of int64), dense_inputs (list of dense_types), sep (string). Gives output_indices (int64), output_values (string), output_shape (int64)."""
def SparseDenseCwiseAdd(*, sp_indices: TensorLike, sp_values: TensorLike, sp_shape: TensorLike, dense: TensorLike, name: str | None = None) -> Tensor:
    """Takes sp_indices (int64), sp_values (T), sp_shape (int64), dense (T). Gives output (T)."""
def SparseDenseCwiseDiv(*, sp_indices: TensorLike, sp_values: TensorLike, sp_shape: TensorLike, dense: TensorLike, name: str | None = None) -> Tensor:
    """Takes sp_indices (int64), sp_values (T), sp_shape (int64), dense (T). Gives output (T)."""
def SparseDenseCwiseMul(*, sp_indices: TensorLike, sp_values: TensorLike, sp_shape: TensorLike, dense: TensorLike, name: str | None = None) -> Tensor:
    """Takes sp_indices (int64), sp_values (T), sp_shape (int64), dense (T). Gives output (T)."""
class _SparseFillEmptyRows(NamedTuple): output_indices: Tensor; output_values: Tensor; empty_row_indicator: Tensor; reverse_index_map: Tensor
def SparseFillEmptyRows(*, indices: TensorLike, values: TensorLike, dense_shape: TensorLike, default_value: TensorLike, name: str | None = None) -> _SparseFillEmptyRows:
    """Takes indices (int64), values (T), dense_shape (int64), default_value (T). Gives output_indices (int64), output_values (T), empty_row_indicator (bool), reverse_index_map (int64)."""
class _SparseFillEmptyRowsGrad(NamedTuple): d_values: Tensor; d_default_value: Tensor
def SparseFillEmptyRowsGrad(*, reverse_index_map: TensorLike, grad_values: TensorLike, name: str | None = None) -> _SparseFillEmptyRowsGrad:
    """Takes reverse_index_map (int64), grad_values (T). Gives d_values (T), d_default_value (T)."""
def SparseMatMul(*, a: TensorLike, b: TensorLike, transpose_a: bool = False, transpose_b: bool = False, a_is_sparse: bool = False, b_is_sparse: bool = False, name: str | None = None) -> Tensor:
    """Takes a (Ta), b (Tb). Gives product (float32)."""
def SparseReduceMax(*, input_indices: TensorLike, input_values: TensorLike, input_shape: TensorLike, reduction_axes: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input_indices (int64), input_values (T), input_shape (int64), reduction_axes (int32). Gives output (T)."""
class _SparseReduceMaxSparse(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseReduceMaxSparse(*, input_indices: TensorLike, input_values: TensorLike, input_shape: TensorLike, reduction_axes: TensorLike, keep_dims: bool = False, name: str | None = None) -> _SparseReduceMaxSparse:
    """Takes input_indices (int64), input_values (T), input_shape (int64), reduction_axes (int32). Gives output_indices (int64), output_values (T), output_shape (int64)."""
def SparseReduceSum(*, input_indices: TensorLike, input_values: TensorLike, input_shape: TensorLike, reduction_axes: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input_indices (int64), input_values (T), input_shape (int64), reduction_axes (int32). Gives output (T)."""
class _SparseReduceSumSparse(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseReduceSumSparse(*, input_indices: TensorLike, input_values: TensorLike, input_shape: TensorLike, reduction_axes: TensorLike, keep_dims: bool = False, name: str | None = None) -> _SparseReduceSumSparse:
    """Takes input_indices (int64), input_values (T), input_shape (int64), reduction_axes (int32). Gives output_indices (int64), output_values (T), output_shape (int64)."""
class _SparseReorder(NamedTuple): output_indices: Tensor; output_values: Tensor
def SparseReorder(*, input_indices: TensorLike, input_values: TensorLike, input_shape: TensorLike, name: str | None = None) -> _SparseReorder:
    """Takes input_indices (int64), input_values (T), input_shape (int64). Gives output_indices (int64), output_values (T)."""
class _SparseReshape(NamedTuple): output_indices: Tensor; output_shape: Tensor
def SparseReshape(*, input_indices: TensorLike, input_shape: TensorLike, new_shape: TensorLike, name: str | None = None) -> _SparseReshape:
    """Takes input_indices (int64), input_shape (int64), new_shape (int64). Gives output_indices (int64), output_shape (int64)."""
def SparseSegmentMean(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids). Gives output (T)."""
def SparseSegmentMeanGrad(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, output_dim0: TensorLike, name: str | None = None) -> Tensor:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), output_dim0 (int32). Gives output (T)."""
class _SparseSegmentMeanGradV2(NamedTuple): output: Tensor; sorted_unique_indices: Tensor
def SparseSegmentMeanGradV2(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, dense_output_dim0: TensorLike, name: str | None = None) -> _SparseSegmentMeanGradV2:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), dense_output_dim0 (int32). Gives output (T), sorted_unique_indices (Tidx)."""
def SparseSegmentMeanWithNumSegments(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids), num_segments (Tnumsegments). Gives output (T)."""
def SparseSegmentSqrtN(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids). Gives output (T)."""
def SparseSegmentSqrtNGrad(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, output_dim0: TensorLike, name: str | None = None) -> Tensor:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), output_dim0 (int32). Gives output (T)."""
class _SparseSegmentSqrtNGradV2(NamedTuple): output: Tensor; sorted_unique_indices: Tensor
def SparseSegmentSqrtNGradV2(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, dense_output_dim0: TensorLike, name: str | None = None) -> _SparseSegmentSqrtNGradV2:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), dense_output_dim0 (int32). Gives output (T), sorted_unique_indices (Tidx)."""
def SparseSegmentSqrtNWithNumSegments(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids), num_segments (Tnumsegments). Gives output (T)."""
def SparseSegmentSum(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids). Gives output (T)."""
def SparseSegmentSumGrad(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, output_dim0: TensorLike, name: str | None = None) -> Tensor:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), output_dim0 (int32). Gives output (T)."""
class _SparseSegmentSumGradV2(NamedTuple): output: Tensor; sorted_unique_indices: Tensor
def SparseSegmentSumGradV2(*, grad: TensorLike, indices: TensorLike, segment_ids: TensorLike, dense_output_dim0: TensorLike, name: str | None = None) -> _SparseSegmentSumGradV2:
    """Takes grad (T), indices (Tidx), segment_ids (Tsegmentids), dense_output_dim0 (int32). Gives output (T), sorted_unique_indices (Tidx)."""
def SparseSegmentSumWithNumSegments(*, data: TensorLike, indices: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, sparse_gradient: bool = False, name: str | None = None) -> Tensor:
    """Takes data (T), indices (Tidx), segment_ids (Tsegmentids), num_segments (Tnumsegments). Gives output (T)."""
class _SparseSlice(NamedTuple): output_indices: Tensor; output_values: Tensor; output_shape: Tensor
def SparseSlice(*, indices: TensorLike, values: TensorLike, shape: TensorLike, start: TensorLike, size: TensorLike, name: str | None = None) -> _SparseSlice:
    """Takes indices (int64), values (T), shape (int64), start (int64), size (int64). Gives output_indices (int64), output_values (T), output_shape (int64)."""
def SparseSliceGrad(*, backprop_val_grad: TensorLike, input_indices: TensorLike, input_start: TensorLike, output_indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes backprop_val_grad (T), input_indices (int64), input_start (int64), output_indices (int64). Gives val_grad (T)."""
def SparseSoftmax(*, sp_indices: TensorLike, sp_values: TensorLike, sp_shape: TensorLike, name: str | None = None) -> Tensor:
    """Takes sp_indices (int64), sp_values (T), sp_shape (int64). Gives output (T)."""
class _SparseSoftmaxCrossEntropyWithLogits(NamedTuple): loss: Tensor; backprop: Tensor
def SparseSoftmaxCrossEntropyWithLogits(*, features: TensorLike, labels: TensorLike, name: str | None = None) -> _SparseSoftmaxCrossEntropyWithLogits:
    """Takes features (T), labels (Tlabels). Gives loss (T), backprop (T)."""
class _SparseSparseMaximum(NamedTuple): output_indices: Tensor; output_values: Tensor
def SparseSparseMaximum(*, a_indices: TensorLike, a_values: TensorLike, a_shape: TensorLike, b_indices: TensorLike, b_values: TensorLike, b_shape: TensorLike, name: str | None = None) -> _SparseSparseMaximum:
    """Takes a_indices (int64), a_values (T), a_shape (int64), b_indices (int64), b_values (T), b_shape (int64). Gives output_indices (int64), output_values (T)."""
class _SparseSparseMinimum(NamedTuple): output_indices: Tensor; output_values: Tensor
def SparseSparseMinimum(*, a_indices: TensorLike, a_values: TensorLike, a_shape: TensorLike, b_indices: TensorLike, b_values: TensorLike, b_shape: TensorLike, name: str | None = None) -> _SparseSparseMinimum:
    """Takes a_indices (int64), a_values (T), a_shape (int64), b_indices (int64), b_values (T), b_shape (int64). Gives output_indices (int64), output_values (T)."""
class _SparseSplit(NamedTuple): output_indices: list[Tensor]; output_values: list[Tensor]; output_shape: list[Tensor]
def SparseSplit(*, split_dim: TensorLike, indices: TensorLike, values: TensorLike, shape: TensorLike, num_split: int, name: str | None = None) -> _SparseSplit:
    """Takes split_dim (int64), indices (int64), values (T), shape (int64). Gives output_indices (list of int64), output_values (list of T), output_shape (list of int64)."""
def SparseTensorDenseAdd(*, a_indices: TensorLike, a_values: TensorLike, a_shape: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Takes a_indices (Tindices), a_values (T), a_shape (Tindices), b (T). Gives output (T)."""
def SparseTensorDenseMatMul(*, a_indices: TensorLike, a_values: TensorLike, a_shape: TensorLike, b: TensorLike, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None) -> Tensor:
    """Takes a_indices (Tindices), a_values (T), a_shape (int64), b (T). Gives product (T)."""
def SparseToDense(*, sparse_indices: TensorLike, output_shape: TensorLike, sparse_values: TensorLike, default_value: TensorLike, validate_indices: bool = True, name: str | None = None) -> Tensor:
    """Takes sparse_indices (Tindices), output_shape (Tindices), sparse_values (T), default_value (T). Gives dense (T)."""
class _SparseToSparseSetOperation(NamedTuple): result_indices: Tensor; result_values: Tensor; result_shape: Tensor
def SparseToSparseSetOperation(*, set1_indices: TensorLike, set1_values: TensorLike, set1_shape: TensorLike, set2_indices: TensorLike, set2_values: TensorLike, set2_shape: TensorLike, set_operation: str, validate_indices: bool = True, name: str | None = None) -> _SparseToSparseSetOperation:
    """Takes set1_indices (int64), set1_values (T), set1_shape (int64), set2_indices (int64), set2_values (T), set2_shape (int64). Gives result_indices (int64), result_values (T), result_shape (int64)."""
def Split(*, axis: TensorLike, value: TensorLike, num_split: int, name: str | None = None) -> list[Tensor]:
    """Takes axis (int32), value (T). Gives output (list of T)."""
def SplitV(*, value: TensorLike, size_splits: TensorLike, axis: TensorLike, num_split: int, name: str | None = None) -> list[Tensor]:
    """Takes value (T), size_splits (Tlen), axis (int32). Gives output (list of T)."""
def Sqrt(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def SqrtGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def Square(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def SquaredDifference(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Squeeze(*, input: TensorLike, axis: Sequence[int] = (), name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def Stack(*, elem_type: DTypeLike, stack_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives handle (reference to string)."""
def StackClose(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (reference to string). Gives its node."""
def StackCloseV2(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (resource). Gives its node."""
def StackPop(*, handle: TensorLike, elem_type: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string). Gives elem (elem_type)."""
def StackPopV2(*, handle: TensorLike, elem_type: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (resource). Gives elem (elem_type)."""
def StackPush(*, handle: TensorLike, elem: TensorLike, swap_memory: bool = False, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), elem (T). Gives output (T)."""
def StackPushV2(*, handle: TensorLike, elem: TensorLike, swap_memory: bool = False, name: str | None = None) -> Tensor:
    """Takes handle (resource), elem (T). Gives output (T)."""
def StackV2(*, max_size: TensorLike, elem_type: DTypeLike, stack_name: str = '', name: str | None = None) -> Tensor:
    """Takes max_size (int32). Gives handle (resource)."""
def StatefulPartitionedCall(*, args: Sequence[TensorLike], f: FunctionAttr, Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes args (list of Tin). Gives output (list of Tout)."""
def StatefulRandomBinomial(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, counts: TensorLike, probs: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (S), counts (T), probs (T). Gives output (dtype)."""
def StatefulStandardNormalV2(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (shape_dtype). Gives output (dtype)."""
def StatefulTruncatedNormal(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (shape_dtype). Gives output (dtype)."""
def StatefulUniform(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (shape_dtype). Gives output (dtype)."""
def StatefulUniformFullInt(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (shape_dtype). Gives output (dtype)."""
def StatefulUniformInt(*, resource: TensorLike, algorithm: TensorLike, shape: TensorLike, minval: TensorLike, maxval: TensorLike, name: str | None = None) -> Tensor:
    """Takes resource (resource), algorithm (int64), shape (shape_dtype), minval (dtype), maxval (dtype). Gives output (dtype)."""
def StatelessCase(*, branch_index: TensorLike, input: Sequence[TensorLike], branches: Sequence[FunctionAttr], Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes branch_index (int32), input (list of Tin). Gives output (list of Tout)."""
def StatelessIf(*, cond: TensorLike, input: Sequence[TensorLike], then_branch: FunctionAttr, else_branch: FunctionAttr, Tout: Sequence[DTypeLike], name: str | None = None) -> list[Tensor]:
    """Takes cond (Tcond), input (list of Tin). Gives output (list of Tout)."""
def StatelessMultinomial(*, logits: TensorLike, num_samples: TensorLike, seed: TensorLike, output_dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes logits (T), num_samples (int32), seed (Tseed). Gives output (output_dtype)."""
def StatelessParameterizedTruncatedNormal(*, shape: TensorLike, seed: TensorLike, means: TensorLike, stddevs: TensorLike, minvals: TensorLike, maxvals: TensorLike, name: str | None = None) -> Tensor:
    """Takes shape (S), seed (Tseed), means (dtype), stddevs (dtype), minvals (dtype), maxvals (dtype). Gives output (dtype)."""
def StatelessRandomBinomial(*, shape: TensorLike, seed: TensorLike, counts: TensorLike, probs: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (S), seed (Tseed), counts (T), probs (T). Gives output (dtype)."""
def StatelessRandomGammaV2(*, shape: TensorLike, seed: TensorLike, alpha: TensorLike, name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed), alpha (dtype). Gives output (dtype)."""
def StatelessRandomGammaV3(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, alpha: TensorLike, name: str | None = None) -> Tensor:
    """Takes shape (shape_dtype), key (uint64), counter (uint64), alg (int32), alpha (dtype). Gives output (dtype)."""
def StatelessRandomGetAlg(*, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives alg (int32)."""
class _StatelessRandomGetKeyCounter(NamedTuple): key: Tensor; counter: Tensor
def StatelessRandomGetKeyCounter(*, seed: TensorLike, name: str | None = None) -> _StatelessRandomGetKeyCounter:
    """Takes seed (Tseed). Gives key (uint64), counter (uint64)."""
class _StatelessRandomGetKeyCounterAlg(NamedTuple): key: Tensor; counter: Tensor; alg: Tensor
def StatelessRandomGetKeyCounterAlg(*, seed: TensorLike, name: str | None = None) -> _StatelessRandomGetKeyCounterAlg:
    """Takes seed (Tseed). Gives key (uint64), counter (uint64), alg (int32)."""
def StatelessRandomNormal(*, shape: TensorLike, seed: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed). Gives output (dtype)."""
def StatelessRandomNormalV2(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (Tshape), key (uint64), counter (uint64), alg (int32). Gives output (dtype)."""
def StatelessRandomPoisson(*, shape: TensorLike, seed: TensorLike, lam: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed), lam (Rtype). Gives output (dtype)."""
def StatelessRandomUniform(*, shape: TensorLike, seed: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed). Gives output (dtype)."""
def StatelessRandomUniformFullInt(*, shape: TensorLike, seed: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed). Gives output (dtype)."""
def StatelessRandomUniformFullIntV2(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (Tshape), key (uint64), counter (uint64), alg (int32). Gives output (dtype)."""
def StatelessRandomUniformInt(*, shape: TensorLike, seed: TensorLike, minval: TensorLike, maxval: TensorLike, name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed), minval (dtype), maxval (dtype). Gives output (dtype)."""
def StatelessRandomUniformIntV2(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, minval: TensorLike, maxval: TensorLike, name: str | None = None) -> Tensor:
    """Takes shape (Tshape), key (uint64), counter (uint64), alg (int32), minval (dtype), maxval (dtype). Gives output (dtype)."""
def StatelessRandomUniformV2(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (Tshape), key (uint64), counter (uint64), alg (int32). Gives output (dtype)."""
def StatelessShuffle(*, value: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, name: str | None = None) -> Tensor:
    """Takes value (T), key (uint64), counter (uint64), alg (int32). Gives output (T)."""
def StatelessTruncatedNormal(*, shape: TensorLike, seed: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (T), seed (Tseed). Gives output (dtype)."""
def StatelessTruncatedNormalV2(*, shape: TensorLike, key: TensorLike, counter: TensorLike, alg: TensorLike, dtype: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes shape (Tshape), key (uint64), counter (uint64), alg (int32). Gives output (dtype)."""
def StatelessWhile(*, input: Sequence[TensorLike], cond: FunctionAttr, body: FunctionAttr, parallel_iterations: int = 10, name: str | None = None) -> list[Tensor]:
    """Takes input (list of T). Gives output (list of T)."""
def StaticRegexFullMatch(*, input: TensorLike, pattern: str, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (bool)."""
def StaticRegexReplace(*, input: TensorLike, pattern: str, rewrite: str, replace_global: bool = True, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
def StopGradient(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (T)."""
def StridedSlice(*, input: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, name: str | None = None) -> Tensor:
    """Takes input (T), begin (Index), end (Index), strides (Index). Gives output (T)."""
def StridedSliceAssign(*, ref: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike, value: TensorLike, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, name: str | None = None) -> Tensor:
    """Takes ref (reference to T), begin (Index), end (Index), strides (Index), value (T). Gives output_ref (reference to T)."""
def StridedSliceGrad(*, shape: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike, dy: TensorLike, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (Index), begin (Index), end (Index), strides (Index), dy (T). Gives output (T)."""
def StringFormat(*, inputs: Sequence[TensorLike], template: str = '%s', placeholder: str = '%s', summarize: int = 3, name: str | None = None) -> Tensor:
    """Takes inputs (list of T). Gives output (string)."""
def StringJoin(*, inputs: Sequence[TensorLike], separator: str = '', name: str | None = None) -> Tensor:
    """Takes inputs (list of string). Gives output (string)."""
def StringLength(*, input: TensorLike, unit: str = 'BYTE', name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (int32)."""
def StringLower(*, input: TensorLike, encoding: str = '', name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
class _StringNGrams(NamedTuple): ngrams: Tensor; ngrams_splits: Tensor
def StringNGrams(*, data: TensorLike, data_splits: TensorLike, separator: str, ngram_widths: Sequence[int], left_pad: str, right_pad: str, pad_width: int, preserve_short_sequences: bool, name: str | None = None) -> _StringNGrams:
    """Takes data (string), data_splits (Tsplits). Gives ngrams (string), ngrams_splits (Tsplits)."""
class _StringSplit(NamedTuple): indices: Tensor; values: Tensor; shape: Tensor
def StringSplit(*, input: TensorLike, delimiter: TensorLike, skip_empty: bool = True, name: str | None = None) -> _StringSplit:
    """Takes input (string), delimiter (string). Gives indices (int64), values (string), shape (int64)."""
class _StringSplitV2(NamedTuple): indices: Tensor; values: Tensor; shape: Tensor
def StringSplitV2(*, input: TensorLike, sep: TensorLike, maxsplit: int = -1, name: str | None = None) -> _StringSplitV2:
    """Takes input (string), sep (string). Gives indices (int64), values (string), shape (int64)."""
def StringStrip(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
def StringToHashBucket(*, string_tensor: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """Takes string_tensor (string). Gives output (int64)."""
def StringToHashBucketFast(*, input: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (int64)."""
def StringToHashBucketStrong(*, input: TensorLike, num_buckets: int, key: Sequence[int], name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (int64)."""
def StringToNumber(*, string_tensor: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes string_tensor (string). Gives output (out_type)."""
def StringUpper(*, input: TensorLike, encoding: str = '', name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
def Sub(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Substr(*, input: TensorLike, pos: TensorLike, len: TensorLike, unit: str = 'BYTE', name: str | None = None) -> Tensor:
    """Takes input (string), pos (T), len (T). Gives output (string)."""
def Sum(*, input: TensorLike, axis: TensorLike, keep_dims: bool = False, name: str | None = None) -> Tensor:
    """Takes input (T), axis (Tidx). Gives output (T)."""
class _Svd(NamedTuple): s: Tensor; u: Tensor; v: Tensor
def Svd(*, input: TensorLike, compute_uv: bool = True, full_matrices: bool = False, name: str | None = None) -> _Svd:
    """Takes input (T). Gives s (T), u (T), v (T)."""
class _Switch(NamedTuple): output_false: Tensor; output_true: Tensor
def Switch(*, data: TensorLike, pred: TensorLike, name: str | None = None) -> _Switch:
    """Takes data (T), pred (bool). Gives output_false (T), output_true (T)."""
def Tan(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Tanh(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def TanhGrad(*, y: TensorLike, dy: TensorLike, name: str | None = None) -> Tensor:
    """Takes y (T), dy (T). Gives z (T)."""
def TemporaryVariable(*, dtype: DTypeLike, shape: ShapeLike, var_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives ref (reference to dtype)."""
def TensorArray(*, size: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, dynamic_size: bool = False, clear_after_read: bool = True, name: str | None = None) -> Tensor:
    """Takes size (int32). Gives handle (reference to string)."""
def TensorArrayClose(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (reference to string). Gives its node."""
def TensorArrayCloseV2(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (string). Gives its node."""
def TensorArrayCloseV3(*, handle: TensorLike, name: str | None = None) -> Node:
    """Takes handle (resource). Gives its node."""
class _TensorArrayConcat(NamedTuple): value: Tensor; lengths: Tensor
def TensorArrayConcat(*, handle: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape_except0: ShapeLike = None, name: str | None = None) -> _TensorArrayConcat:
    """Takes handle (reference to string), flow_in (float32). Gives value (dtype), lengths (int64)."""
class _TensorArrayConcatV2(NamedTuple): value: Tensor; lengths: Tensor
def TensorArrayConcatV2(*, handle: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape_except0: ShapeLike = None, name: str | None = None) -> _TensorArrayConcatV2:
    """Takes handle (string), flow_in (float32). Gives value (dtype), lengths (int64)."""
class _TensorArrayConcatV3(NamedTuple): value: Tensor; lengths: Tensor
def TensorArrayConcatV3(*, handle: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape_except0: ShapeLike = None, name: str | None = None) -> _TensorArrayConcatV3:
    """Takes handle (resource), flow_in (float32). Gives value (dtype), lengths (int64)."""
def TensorArrayGather(*, handle: TensorLike, indices: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), indices (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayGatherV2(*, handle: TensorLike, indices: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes handle (string), indices (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayGatherV3(*, handle: TensorLike, indices: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes handle (resource), indices (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayGrad(*, handle: TensorLike, flow_in: TensorLike, source: str, name: str | None = None) -> Tensor:
    """Takes handle (string), flow_in (float32). Gives grad_handle (reference to string)."""
def TensorArrayGradV2(*, handle: TensorLike, flow_in: TensorLike, source: str, name: str | None = None) -> Tensor:
    """Takes handle (string), flow_in (float32). Gives grad_handle (string)."""
class _TensorArrayGradV3(NamedTuple): grad_handle: Tensor; flow_out: Tensor
def TensorArrayGradV3(*, handle: TensorLike, flow_in: TensorLike, source: str, name: str | None = None) -> _TensorArrayGradV3:
    """Takes handle (resource), flow_in (float32). Gives grad_handle (resource), flow_out (float32)."""
class _TensorArrayGradWithShape(NamedTuple): grad_handle: Tensor; flow_out: Tensor
def TensorArrayGradWithShape(*, handle: TensorLike, flow_in: TensorLike, shape_to_prepend: TensorLike, source: str, name: str | None = None) -> _TensorArrayGradWithShape:
    """Takes handle (resource), flow_in (float32), shape_to_prepend (int32). Gives grad_handle (resource), flow_out (float32)."""
def TensorArrayPack(*, handle: TensorLike, flow_in: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), flow_in (float32). Gives value (dtype)."""
def TensorArrayRead(*, handle: TensorLike, index: TensorLike, flow_in: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), index (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayReadV2(*, handle: TensorLike, index: TensorLike, flow_in: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (string), index (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayReadV3(*, handle: TensorLike, index: TensorLike, flow_in: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes handle (resource), index (int32), flow_in (float32). Gives value (dtype)."""
def TensorArrayScatter(*, handle: TensorLike, indices: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), indices (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayScatterV2(*, handle: TensorLike, indices: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (string), indices (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayScatterV3(*, handle: TensorLike, indices: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource), indices (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArraySize(*, handle: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), flow_in (float32). Gives size (int32)."""
def TensorArraySizeV2(*, handle: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (string), flow_in (float32). Gives size (int32)."""
def TensorArraySizeV3(*, handle: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource), flow_in (float32). Gives size (int32)."""
def TensorArraySplit(*, handle: TensorLike, value: TensorLike, lengths: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), value (T), lengths (int64), flow_in (float32). Gives flow_out (float32)."""
def TensorArraySplitV2(*, handle: TensorLike, value: TensorLike, lengths: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (string), value (T), lengths (int64), flow_in (float32). Gives flow_out (float32)."""
def TensorArraySplitV3(*, handle: TensorLike, value: TensorLike, lengths: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource), value (T), lengths (int64), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayUnpack(*, handle: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayV2(*, size: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, dynamic_size: bool = False, clear_after_read: bool = True, name: str | None = None) -> Tensor:
    """Takes size (int32). Gives handle (string)."""
class _TensorArrayV3(NamedTuple): handle: Tensor; flow: Tensor
def TensorArrayV3(*, size: TensorLike, dtype: DTypeLike, element_shape: ShapeLike = None, dynamic_size: bool = False, clear_after_read: bool = True, identical_element_shapes: bool = False, tensor_array_name: str = '', name: str | None = None) -> _TensorArrayV3:
    """Takes size (int32). Gives handle (resource), flow (float32)."""
def TensorArrayWrite(*, handle: TensorLike, index: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (reference to string), index (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayWriteV2(*, handle: TensorLike, index: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (string), index (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
def TensorArrayWriteV3(*, handle: TensorLike, index: TensorLike, value: TensorLike, flow_in: TensorLike, name: str | None = None) -> Tensor:
    """Takes handle (resource), index (int32), value (T), flow_in (float32). Gives flow_out (float32)."""
class _TensorListConcat(NamedTuple): tensor: Tensor; lengths: Tensor
def TensorListConcat(*, input_handle: TensorLike, element_dtype: DTypeLike, element_shape: ShapeLike = None, name: str | None = None) -> _TensorListConcat:
    """Takes input_handle (variant). Gives tensor (element_dtype), lengths (int64)."""
def TensorListConcatLists(*, input_a: TensorLike, input_b: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes input_a (variant), input_b (variant). Gives output (variant)."""
class _TensorListConcatV2(NamedTuple): tensor: Tensor; lengths: Tensor
def TensorListConcatV2(*, input_handle: TensorLike, element_shape: TensorLike, leading_dims: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> _TensorListConcatV2:
    """Takes input_handle (variant), element_shape (shape_type), leading_dims (int64). Gives tensor (element_dtype), lengths (int64)."""
def TensorListElementShape(*, input_handle: TensorLike, shape_type: DTypeLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant). Gives element_shape (shape_type)."""
def TensorListFromTensor(*, tensor: TensorLike, element_shape: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (element_dtype), element_shape (shape_type). Gives output_handle (variant)."""
def TensorListGather(*, input_handle: TensorLike, indices: TensorLike, element_shape: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), indices (int32), element_shape (int32). Gives values (element_dtype)."""
def TensorListGetItem(*, input_handle: TensorLike, index: TensorLike, element_shape: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), index (int32), element_shape (Tshape). Gives item (element_dtype)."""
def TensorListLength(*, input_handle: TensorLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant). Gives length (int32)."""
class _TensorListPopBack(NamedTuple): output_handle: Tensor; tensor: Tensor
def TensorListPopBack(*, input_handle: TensorLike, element_shape: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> _TensorListPopBack:
    """Takes input_handle (variant), element_shape (int32). Gives output_handle (variant), tensor (element_dtype)."""
def TensorListPushBack(*, input_handle: TensorLike, tensor: TensorLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), tensor (element_dtype). Gives output_handle (variant)."""
def TensorListPushBackBatch(*, input_handles: TensorLike, tensor: TensorLike, name: str | None = None) -> Tensor:
    """Takes input_handles (variant), tensor (element_dtype). Gives output_handles (variant)."""
def TensorListReserve(*, element_shape: TensorLike, num_elements: TensorLike, element_dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Takes element_shape (shape_type), num_elements (int32). Gives handle (variant)."""
def TensorListResize(*, input_handle: TensorLike, size: TensorLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), size (int32). Gives output_handle (variant)."""
def TensorListScatter(*, tensor: TensorLike, indices: TensorLike, element_shape: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (element_dtype), indices (int32), element_shape (shape_type). Gives output_handle (variant)."""
def TensorListScatterIntoExistingList(*, input_handle: TensorLike, tensor: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), tensor (element_dtype), indices (int32). Gives output_handle (variant)."""
def TensorListScatterV2(*, tensor: TensorLike, indices: TensorLike, element_shape: TensorLike, num_elements: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (element_dtype), indices (int32), element_shape (shape_type), num_elements (int32). Gives output_handle (variant)."""
def TensorListSetItem(*, input_handle: TensorLike, index: TensorLike, item: TensorLike, resize_if_index_out_of_bounds: bool = False, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), index (int32), item (element_dtype). Gives output_handle (variant)."""
def TensorListSplit(*, tensor: TensorLike, element_shape: TensorLike, lengths: TensorLike, name: str | None = None) -> Tensor:
    """Takes tensor (element_dtype), element_shape (shape_type), lengths (int64). Gives output_handle (variant)."""
def TensorListStack(*, input_handle: TensorLike, element_shape: TensorLike, element_dtype: DTypeLike, num_elements: int = -1, name: str | None = None) -> Tensor:
    """Takes input_handle (variant), element_shape (int32). Gives tensor (element_dtype)."""
def TensorScatterAdd(*, tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes tensor (T), indices (Tindices), updates (T). Gives output (T)."""
def TensorScatterMax(*, tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes tensor (T), indices (Tindices), updates (T). Gives output (T)."""
def TensorScatterMin(*, tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes tensor (T), indices (Tindices), updates (T). Gives output (T)."""
def TensorScatterSub(*, tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes tensor (T), indices (Tindices), updates (T). Gives output (T)."""
def TensorScatterUpdate(*, tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = '', name: str | None = None) -> Tensor:
    """Takes tensor (T), indices (Tindices), updates (T). Gives output (T)."""
def TensorStridedSliceUpdate(*, input: TensorLike, begin: TensorLike, end: TensorLike, strides: TensorLike, value: TensorLike, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, name: str | None = None) -> Tensor:
    """Takes input (T), begin (Index), end (Index), strides (Index), value (T). Gives output (T)."""
def TensorSummaryV2(*, tag: TensorLike, tensor: TensorLike, serialized_summary_metadata: TensorLike, name: str | None = None) -> Tensor:
    """Takes tag (string), tensor (T), serialized_summary_metadata (string). Gives summary (string)."""
def Tile(*, input: TensorLike, multiples: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), multiples (Tmultiples). Gives output (T)."""
def Timestamp(*, name: str | None = None) -> Tensor:
    """Takes no tensor. Gives ts (float64)."""
def ToBool(*, input: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T). Gives output (bool)."""
class _TopK(NamedTuple): values: Tensor; indices: Tensor
def TopK(*, input: TensorLike, k: int, sorted: bool = True, name: str | None = None) -> _TopK:
    """Takes input (T). Gives values (T), indices (int32)."""
class _TopKV2(NamedTuple): values: Tensor; indices: Tensor
def TopKV2(*, input: TensorLike, k: TensorLike, sorted: bool = True, index_type: DTypeLike = ..., name: str | None = None) -> _TopKV2:
    """Takes input (T), k (Tk). Gives values (T), indices (index_type)."""
def Transpose(*, x: TensorLike, perm: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), perm (Tperm). Gives y (T)."""
def TruncateDiv(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def TruncateMod(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def TruncatedNormal(*, shape: TensorLike, dtype: DTypeLike, seed: int = 0, seed2: int = 0, name: str | None = None) -> Tensor:
    """Takes shape (T). Gives output (dtype)."""
class _UnicodeDecode(NamedTuple): row_splits: Tensor; char_values: Tensor
def UnicodeDecode(*, input: TensorLike, input_encoding: str, errors: str = 'replace', replacement_char: int = 65533, replace_control_characters: bool = False, Tsplits: DTypeLike = ..., name: str | None = None) -> _UnicodeDecode:
    """Takes input (string). Gives row_splits (Tsplits), char_values (int32)."""
class _UnicodeDecodeWithOffsets(NamedTuple): row_splits: Tensor; char_values: Tensor; char_to_byte_starts: Tensor
def UnicodeDecodeWithOffsets(*, input: TensorLike, input_encoding: str, errors: str = 'replace', replacement_char: int = 65533, replace_control_characters: bool = False, Tsplits: DTypeLike = ..., name: str | None = None) -> _UnicodeDecodeWithOffsets:
    """Takes input (string). Gives row_splits (Tsplits), char_values (int32), char_to_byte_starts (int64)."""
def UnicodeEncode(*, input_values: TensorLike, input_splits: TensorLike, output_encoding: str, errors: str = 'replace', replacement_char: int = 65533, name: str | None = None) -> Tensor:
    """Takes input_values (int32), input_splits (Tsplits). Gives output (string)."""
def UnicodeTranscode(*, input: TensorLike, input_encoding: str, output_encoding: str, errors: str = 'replace', replacement_char: int = 65533, replace_control_characters: bool = False, name: str | None = None) -> Tensor:
    """Takes input (string). Gives output (string)."""
class _UniformCandidateSampler(NamedTuple): sampled_candidates: Tensor; true_expected_count: Tensor; sampled_expected_count: Tensor
def UniformCandidateSampler(*, true_classes: TensorLike, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0, seed2: int = 0, name: str | None = None) -> _UniformCandidateSampler:
    """Takes true_classes (int64). Gives sampled_candidates (int64), true_expected_count (float32), sampled_expected_count (float32)."""
class _Unique(NamedTuple): y: Tensor; idx: Tensor
def Unique(*, x: TensorLike, out_idx: DTypeLike = ..., name: str | None = None) -> _Unique:
    """Takes x (T). Gives y (T), idx (out_idx)."""
class _UniqueV2(NamedTuple): y: Tensor; idx: Tensor
def UniqueV2(*, x: TensorLike, axis: TensorLike, out_idx: DTypeLike = ..., name: str | None = None) -> _UniqueV2:
    """Takes x (T), axis (Taxis). Gives y (T), idx (out_idx)."""
class _UniqueWithCounts(NamedTuple): y: Tensor; idx: Tensor; count: Tensor
def UniqueWithCounts(*, x: TensorLike, out_idx: DTypeLike = ..., name: str | None = None) -> _UniqueWithCounts:
    """Takes x (T). Gives y (T), idx (out_idx), count (out_idx)."""
class _UniqueWithCountsV2(NamedTuple): y: Tensor; idx: Tensor; count: Tensor
def UniqueWithCountsV2(*, x: TensorLike, axis: TensorLike, out_idx: DTypeLike = ..., name: str | None = None) -> _UniqueWithCountsV2:
    """Takes x (T), axis (Taxis). Gives y (T), idx (out_idx), count (out_idx)."""
def Unpack(*, value: TensorLike, num: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Takes value (T). Gives output (list of T)."""
def UnravelIndex(*, indices: TensorLike, dims: TensorLike, name: str | None = None) -> Tensor:
    """Takes indices (Tidx), dims (Tidx). Gives output (Tidx)."""
def UnsortedSegmentJoin(*, inputs: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, separator: str = '', name: str | None = None) -> Tensor:
    """Takes inputs (string), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (string)."""
def UnsortedSegmentMax(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def UnsortedSegmentMin(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def UnsortedSegmentProd(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def UnsortedSegmentSum(*, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
    """Takes data (T), segment_ids (Tindices), num_segments (Tnumsegments). Gives output (T)."""
def UpperBound(*, sorted_inputs: TensorLike, values: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes sorted_inputs (T), values (T). Gives output (out_type)."""
def VarHandleOp(*, dtype: DTypeLike, shape: ShapeLike, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives resource (resource)."""
def VarIsInitializedOp(*, resource: TensorLike, name: str | None = None) -> Tensor:
    """Takes resource (resource). Gives is_initialized (bool)."""
def Variable(*, dtype: DTypeLike, shape: ShapeLike, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives ref (reference to dtype)."""
def VariableShape(*, input: TensorLike, out_type: DTypeLike = ..., name: str | None = None) -> Tensor:
    """Takes input (resource). Gives output (out_type)."""
def VariableV2(*, dtype: DTypeLike, shape: ShapeLike, container: str = '', shared_name: str = '', name: str | None = None) -> Tensor:
    """Takes no tensor. Gives ref (reference to dtype)."""
def Where(*, condition: TensorLike, name: str | None = None) -> Tensor:
    """Takes condition (T). Gives index (int64)."""
def While(*, input: Sequence[TensorLike], cond: FunctionAttr, body: FunctionAttr, parallel_iterations: int = 10, name: str | None = None) -> list[Tensor]:
    """Takes input (list of T). Gives output (list of T)."""
def Xdivy(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def XlaDynamicSlice(*, input: TensorLike, start_indices: TensorLike, size_indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), start_indices (Tindices), size_indices (Tindices). Gives output (T)."""
def XlaDynamicUpdateSlice(*, input: TensorLike, update: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Takes input (T), update (T), indices (Tindices). Gives output (T)."""
def Xlog1py(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def Xlogy(*, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), y (T). Gives z (T)."""
def ZerosLike(*, x: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T). Gives y (T)."""
def Zeta(*, x: TensorLike, q: TensorLike, name: str | None = None) -> Tensor:
    """Takes x (T), q (T). Gives z (T)."""
