from jitflow.kernels.choice import all_selectors


def test_a_selector_for_one_dtype_is_found_whichever_modules_are_imported():
    """An op's own selector ends the search, unless the node's dtype is one for which all modules are imported."""
    selectors = all_selectors()
    for key, selector in selectors.items():
        op, _, dtype = key.partition(":")
        if dtype not in ("", "string", "variant") and op in selectors:
            assert selector.__module__ == selectors[op].__module__, key
    assert {"AddV2", "FakeQuantWithMinMaxArgs", "Equal:string"} <= selectors.keys()
