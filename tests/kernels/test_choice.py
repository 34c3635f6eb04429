from jitflow.kernels.choice import all_choosers


def test_a_chooser_for_one_dtype_is_found_whichever_modules_are_imported():
    """An op's own chooser ends the search, unless the node's dtype is one for which all modules are imported."""
    choosers = all_choosers()
    for key, chooser in choosers.items():
        op, _, dtype = key.partition(":")
        if dtype not in ("", "string", "variant") and op in choosers:
            assert chooser.__module__ == choosers[op].__module__, key
    assert {"AddV2", "FakeQuantWithMinMaxArgs", "Equal:string"} <= choosers.keys()
