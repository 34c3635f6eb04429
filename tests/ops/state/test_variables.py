import threading

import numpy as np
import pytest

from jitflow import dtypes, errors
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.state.holding import hold
from jitflow.ops.state.update_rules import RULES
from jitflow.ops.state.variables import read_variable, set_variable, variable_shape
from tests.support.state import Ops, Result, given

F32 = dtypes.float32


def test_a_resource_read_is_a_snapshot(ops):
    v = ops.variable([1.0, 2.0])
    before = ops.ReadVariableOp(v, dtype=F32)
    ops.AssignAddVariableOp(v, [10.0, 10.0])
    middle = ops.ReadVariableOp(v, dtype=F32)
    ops.AssignVariableOp(v, [0.0, 5.0])
    assert (before.tolist(), middle.tolist(), v.tolist()) == ([1, 2], [11, 12], [0, 5])
    assert not (ops.native and ops.by_numpy)


def test_a_ref_read_sees_later_updates(ops):
    v = ops.variable([1, 2], ref=True)
    seen = Result(read_variable(v.held), v.dtype)
    ops.AssignSub(ops.Assign(v, [7, 8]), [1, 1])
    assert seen.tolist() == [6, 7]


def test_an_assigned_value_is_not_changed_by_updates(ops):
    first, second = ops.variable(np.ones(100, np.float32), "a", ref=True), ops.variable(np.zeros(100, np.float32), "b")
    ops.AssignVariableOp(second, Result(read_variable(first.held), F32))
    ops.AssignAdd(first, np.ones(100, np.float32))
    assert (first.array == 2).all() and (second.array == 1).all()


def test_an_uninitialised_variable_is_named(ops):
    v = ops.VarHandleOp(dtype=F32, shape=ShapeAttr(()), name="weights")
    assert not ops.VarIsInitializedOp(v).array
    for use in [lambda: ops.ReadVariableOp(v, dtype=F32), lambda: ops.AssignAddVariableOp(v, 1.0)]:
        with pytest.raises(errors.FailedPreconditionError, match="weights"):
            use()


def test_shape_changes_are_counted(ops):
    v = ops.variable([1.0])
    ops.AssignVariableOp(v, [2.0])
    assert ops.resources.shape_changes == 1
    ops.AssignVariableOp(v, [2.0, 3.0])
    set_variable(v.held, hold(np.zeros((1, 3), np.float32), dtypes.float32))
    assert (ops.resources.shape_changes, variable_shape(v.held)) == (3, (1, 3))
    ops.DestroyResourceOp(v)
    assert (ops.resources.shape_changes, variable_shape(v.held)) == (4, None)


def test_wrong_updates_change_nothing(ops):
    v = ops.variable([1.0, 2.0], ref=True)
    for op, *inputs in [("Assign", [1.0]), ("AssignAdd", 1.0), ("ScatterAdd", [0, 2], [1.0, 1.0])]:
        with pytest.raises(errors.InvalidArgumentError):
            ops.run(op, v, *inputs)
    with pytest.raises(errors.InvalidArgumentError, match="dtype float32, not int32"):
        ops.AssignVariableOp(ops.variable(1.0, "r"), 1)
    assert v.tolist() == [1, 2]


def test_variables_are_one_if_name_and_container_are(ops):
    def make(name, **attrs):
        return ops.VariableV2(dtype=F32, shape=ShapeAttr(()), name=name, shared_name="common", **attrs)

    ops.Assign(make("a"), 3.0)
    assert make("b").tolist() == 3
    assert not ops.IsVariableInitialized(make("c", container="other")).array


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Update", [[-4], [7], [2]]), ("Add", [[-12], [7], [10]]), ("Min", [[-9], [7], [2]]), ("Div", [[2], [7], [4]])],
)
def test_scatters(ops, name, expected):
    v = ops.variable([[-9], [7], [8]])
    before = ops.ReadVariableOp(v, dtype=dtypes.int32)
    ops.run(f"ResourceScatter{name}", v, [0, 2, 0], [[1], [2], [-4]])
    assert ops.ResourceGather(v, [[0, 1, 2]], dtype=dtypes.int32).tolist() == [expected]
    assert before.tolist() == [[-9], [7], [8]]


def test_a_variable_of_strings(ops):
    v = ops.variable([b"a", b"b"], ref=True)
    assert ops.ScatterUpdate(v, [1], [b"longer"]).tolist() == [b"a", b"longer"]


def test_updates_from_several_threads_are_atomic(ops):
    v, other = ops.variable(np.zeros(5000, np.int64)), Ops()

    def add():
        for _ in range(40):
            other.AssignAddVariableOp(v, np.ones(5000, np.int64))
            assert np.ptp(other.ReadVariableOp(v, dtype=dtypes.int64).array) == 0

    threads = [threading.Thread(target=add) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (v.array == 120).all()


def test_an_adam_step(ops):
    var, m, v = (ops.variable(x, name) for name, x in [("var", [1.0, 1.0]), ("m", [0.0, 0.0]), ("v", [0.0, 0.0])])
    ops.ResourceApplyAdam(var, m, v, 0.9, 0.999, 0.1, 0.9, 0.999, 0.0, [2.0, -5.0])
    np.testing.assert_allclose([var.array, m.array, v.array], [[0.9, 1.1], [0.2, -0.5], [0.004, 0.025]], rtol=1e-4)
    assert not (ops.native and ops.by_numpy)


def test_a_repeated_row_is_updated_twice(ops):
    var, accum = ops.variable([0.0, 0.0], "var"), ops.variable([0.0, 0.0], "accum")
    ops.ResourceSparseApplyMomentum(var, accum, 1.0, [1.0, 1.0], [1, 1], 0.5)
    assert (var.tolist(), accum.tolist()) == ([0, -2.5], [0, 1.5])


@pytest.mark.parametrize("name", ["GradientDescent", "Momentum", "Adam", "CenteredRMSProp", "FtrlV2"])
@pytest.mark.parametrize("size", [0, 19, 100_003])
def test_native_optimisers_agree_with_numpy(name, size):
    rule, results = RULES[name], []
    for ops in Ops(), Ops(native=True):
        random = np.random.default_rng(0)
        values = [random.uniform(1, 2, size).astype(np.float32) + 4 * (k == 2) for k in range(rule.variables)]
        inputs = [ops.variable(x, str(k)) for k, x in enumerate(values)] + [0.25] * (len(rule.inputs) - len(values))
        inputs[rule.gradient] = given(random.normal(size=size).astype(np.float32))
        ops.run(f"ResourceApply{name}", *inputs)
        results.append([x.array for x in inputs[: rule.variables]])
    assert not ops.by_numpy
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)


def test_session_tensors_last_until_deleted(ops):
    handle = ops.GetSessionHandle([1.0, 2.0], name="keep")
    assert handle.tolist() == b"keep;0;cpu"
    assert ops.GetSessionTensor(handle, dtype=F32).tolist() == [1, 2]
    ops.DeleteSessionTensor(handle)
    with pytest.raises(errors.InvalidArgumentError, match="keep;0"):
        ops.GetSessionTensor(handle, dtype=F32)
