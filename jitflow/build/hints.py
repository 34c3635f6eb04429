"""What to say to someone who reaches for a part of TensorFlow or NumPy that jitflow spells in another way."""

from __future__ import annotations

NO_VALUE = "has no value until the graph runs"


def _by_name(hints: dict[str, str]) -> dict[str, str]:
    return {name: hint for names, hint in hints.items() for name in names.split()}


MODULE_HINTS = _by_name(
    {
        "get_default_graph reset_default_graph compat": "build ops inside `with jf.Graph() as graph:`",
        "global_variables_initializer": "a jf.Variable starts at its initial value in each Session",
        "get_variable": "use jf.Variable",
        "GradientTape": "use jf.gradients, or an optimiser's minimize",
        "py_func py_function numpy_function": "use @jf.op",
        "saved_model": "use jf.load_model and jf.save_model",
        "keras": "export the model from Keras with model.export(folder), and open that with jf.load_model",
        "data": "feed arrays, or take batches from a jf.FIFOQueue or an async @jf.op",
        "ConfigProto": "give options to jf.Session by keyword",
    }
)

TENSOR_HINTS = _by_name(
    {
        "numpy eval item tolist": f"it {NO_VALUE}; fetch it with session.run",
        "get_shape": "use .shape, which is a tuple",
        "set_shape": "use jf.ensure_shape",
        "assign assign_add assign_sub": "only a whole jf.Variable can be assigned; for rows, see its scatter_nd_update",
    }
)


def missing_attribute(owner: str, name: str, hints: dict[str, str]) -> AttributeError:
    return AttributeError(f"{owner} has no attribute '{name}'" + (f"; {hints[name]}" if name in hints else ""))
