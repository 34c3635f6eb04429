"""What a TensorFlow 2 SavedModel tells only in its object graph: which variables train, and custom gradients."""

from __future__ import annotations

from functools import cached_property

from jitflow import protos
from jitflow.graph.functions import SavedGradient
from jitflow.protos import Message

_ATTRIBUTES = "/.ATTRIBUTES/"
_SLOT = "/.OPTIMIZER_SLOT/"


class ObjectGraph:
    def __init__(self, proto: Message) -> None:
        # A copy, because the message would keep the whole file in memory.
        proto.DiscardUnknownFields()
        self._proto = protos.SavedObjectGraph.FromString(proto.SerializeToString())
        self._children_of: dict[int, dict[str, int]] = {}

    def is_frozen(self, checkpoint_key: str) -> bool:
        """Return whether the variable that is saved under this key is not to be trained.

        A key is the path of names from the root object to the variable, with dots and slashes escaped.
        """
        if _SLOT in checkpoint_key:
            return True
        index = 0
        for name in checkpoint_key.partition(_ATTRIBUTES)[0].split("/"):
            unescaped = ".".join(part.replace(".S", "/") for part in name.split(".."))
            if (index := self._children(index).get(unescaped, -1)) < 0:
                return False
        node = self._proto.nodes[index]
        return node.HasField("variable") and not (node.variable.trainable and self._listed.get(index, True))

    def saved_gradient(self, function: str) -> SavedGradient | None:
        """Return how to call a registered gradient function, or None if that is not recorded or not supported."""
        if function not in self._proto.concrete_functions:
            return None
        saved = self._proto.concrete_functions[function]
        structure = saved.output_signature
        sequences = [getattr(structure, kind) for kind in ("list_value", "tuple_value") if structure.HasField(kind)]
        kinds = [item.WhichOneof("kind") for item in (sequences[0].values if sequences else [structure])]
        if not set(kinds) <= {"none_value", "tensor_spec_value"}:
            return None
        slots = tuple(slot for slot, kind in enumerate(kinds) if kind == "tensor_spec_value")
        return SavedGradient(function, slots, tuple(map(self._places_of, saved.bound_inputs)))

    def _places_of(self, index: int) -> dict[str, str | int]:
        nodes = self._proto.nodes
        if 0 <= index < len(nodes) and nodes[index].HasField("captured_tensor"):
            return {nodes[index].captured_tensor.concrete_function: nodes[index].captured_tensor.name}
        bound = {name: list(saved.bound_inputs) for name, saved in self._proto.concrete_functions.items()}
        return {name: objects.index(index) - len(objects) for name, objects in bound.items() if index in objects}

    @cached_property
    def _listed(self) -> dict[int, bool]:
        """Return whether each variable is among the `trainable_variables` of the outermost object that lists it.

        Freezing a Keras layer changes only these lists, and leaves its variables' own flags as they were.
        """
        listed: dict[int, bool] = {}
        for index in range(len(self._proto.nodes)):  # they are numbered breadth first
            lists = self._children(index)
            if "trainable_variables" in lists:
                for name in ("trainable_variables", "non_trainable_variables", "variables"):
                    for variable in self._children(lists.get(name, -1)).values():
                        listed.setdefault(variable, name == "trainable_variables")
        return listed

    def _children(self, index: int) -> dict[str, int]:
        if index not in self._children_of:
            valid = range(len(self._proto.nodes))
            children = self._proto.nodes[index].children if index in valid else ()
            self._children_of[index] = {child.local_name: child.node_id for child in children if child.node_id in valid}
        return self._children_of[index]
