import jitflow as jf
from jitflow import raw_ops as raw
from tests.support.building import run


def test_what_comes_after_an_inplace_op_sees_its_change():
    with jf.Graph():
        x = jf.placeholder(jf.int32, [2])
        before = x * 1
        with jf.control_dependencies([before]):
            changed = raw.InplaceAdd(x=jf.identity(x), i=[0], v=[10])
        with jf.control_dependencies([changed]):
            after = x * 1
        results = run([before, changed, after], {x: [1, 2]})
    assert [result.tolist() for result in results] == [[1, 2], [11, 2], [11, 2]]


def test_unordered_updates_of_one_tensor_all_reach_it():
    with jf.Graph():
        x = raw.Empty(shape=[3], dtype=jf.int32, init=True)
        updates = [raw.InplaceUpdate(x=x, i=[row], v=[row + 5]) for row in range(3)]
        with jf.control_dependencies(updates):
            total = jf.reduce_sum(x)
        assert [result.tolist() for result in run([x, total])] == [[5, 6, 7], 18]


def test_an_update_in_a_branch_that_is_not_taken_changes_nothing():
    with jf.Graph():
        x, flag = jf.constant([1, 2]), jf.placeholder(jf.bool, [])
        chosen = jf.cond(flag, lambda: raw.InplaceSub(x=x, i=[0], v=[1]), lambda: x)
        with jf.control_dependencies([chosen]):
            after = x + 0
        assert run(after, {flag: False}).tolist() == [1, 2]
