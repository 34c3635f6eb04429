import numpy as np
import pytest

import jitflow as jf

ops = jf.raw_ops


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("jit", ["off", "unfused"])
async def test_a_table_agrees_with_a_dict_whoever_changes_it(jit, shape):
    with jf.Graph() as graph:
        table = ops.MutableHashTableOfTensorsV2(key_dtype=jf.int64, value_dtype=jf.float32, value_shape=shape)
        keys, values = jf.placeholder(jf.int64, [None]), jf.placeholder(jf.float32, [None, *shape])
        insert = ops.LookupTableInsertV2(table_handle=table, keys=keys, values=values)
        remove = ops.LookupTableRemoveV2(table_handle=table, keys=keys)
        found = ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=np.full(shape, -1, np.float32))
        size = ops.LookupTableSizeV2(table_handle=table)
        exported = ops.LookupTableExportV2(table_handle=table, Tkeys=jf.int64, Tvalues=jf.float32)
    rng, model, missing = np.random.default_rng(0), {}, np.full(shape, -1).tolist()
    async with jf.Session(graph, jit=jit) as session:
        for step in range(300):
            some = rng.integers(-step, step + 1, rng.integers(9)) * 2**33
            if step % 3:
                new = rng.random((len(some), *shape), np.float32)
                await session.run(insert, {keys: some, values: new})
                model.update(zip(some.tolist(), new.tolist(), strict=True))
            else:
                await session.run(remove, {keys: some})
                model = {key: value for key, value in model.items() if key not in some}
            asked = np.arange(-9, step) * 2**33
            got, count = await session.run([found, size], {keys: asked})
            assert (got.tolist(), count) == ([model.get(key, missing) for key in asked.tolist()], len(model))
        assert dict(zip(*(part.tolist() for part in await session.run(exported)), strict=True)) == model
        assert jit == "off" or "LookupTableInsert" not in str(session.explain(insert, [keys, values])).split("Plan:")[0]
