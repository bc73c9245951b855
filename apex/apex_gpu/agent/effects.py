"""Finds what a traced call does besides computing its results, by running it once."""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from . import private
from .errors import Refused
from .program import Node, Program, name_of
from .tensors import Tensor, copy_of, is_plain, tensors_in, without_repeats

# They add with atomics, so two eager runs differ in the last bits too.
UNORDERED = ("scatter", "index_add", "index_put", "index_reduce", "cumsum", "embedding_bag")


def storage_of(tensor: Tensor) -> Any:
    """Unlike its address, this is never reused."""
    return StorageWeakRef(tensor.untyped_storage())


class Backup:
    """Puts back the inputs that a trial run writes to."""

    def __init__(self) -> None:
        self.saved: dict[int, tuple[Tensor, Tensor]] = {}

    def add(self, tensor: Tensor) -> None:
        if id(tensor) not in self.saved:
            self.saved[id(tensor)] = tensor, copy_of(tensor)

    def __enter__(self) -> "Backup":
        return self

    def __exit__(self, *_: object) -> None:
        for tensor, before in reversed(self.saved.values()):
            with torch.inference_mode(tensor.is_inference()):
                without_repeats(tensor.data).copy_(without_repeats(before))


class Watcher(private.DispatchMode):
    def __init__(self, effects: "Effects", inputs: Sequence[Any], backup: Backup) -> None:
        super().__init__()
        self.effects = effects
        self.backup = backup
        self.node: Node = None
        self.inputs = collections.defaultdict(list)
        for position, each in enumerate(inputs):
            if isinstance(each, torch.Tensor):
                self.inputs[storage_of(each)].append((position, each))
        self.makers: dict[Any, Node] = {}
        self.saved: set[Any] = set()

    def enter_node(self, node: Node) -> None:
        self.node = node

    def refuse(self, reason: str) -> Refused:
        return Refused(reason, self.effects.program.places[self.node])

    def note_saved(self, tensor: Tensor) -> None:
        if is_plain(tensor):
            self.saved.add(storage_of(tensor))

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        effects, kwargs = self.effects, kwargs or {}
        if operator.namespace not in ("aten", "prim"):
            raise self.refuse(f"it calls {operator}, which is not one of PyTorch's own")
        for tensor in private.written_arguments(operator, args, kwargs):
            storage = storage_of(tensor)
            for position, each in self.inputs.get(storage, ()):
                if torch.Tag.inplace_view in operator.tags:
                    raise self.refuse(f"it changes an input with {operator}")
                self.backup.add(each)
                effects.written.add(position)
            effects.changes_in_place.add((self.node, self.makers.get(storage)))
        result = operator(*args, **kwargs)
        made = tensors_in(result)
        if not all(map(is_plain, made)):
            raise self.refuse("it uses a sparse, nested or conjugate tensor")
        for tensor in made:
            self.makers.setdefault(storage_of(tensor), self.node)
        if torch.Tag.nondeterministic_seeded in operator.tags and made[0].device != effects.device:
            raise self.refuse("it draws random numbers on the CPU")
        effects.is_unordered |= any(word in operator.__name__ for word in UNORDERED)
        effects.work[self.node] += not operator.is_view and "view" not in operator.__name__
        return result


class Effects:
    def __init__(self, program: Program, device: Any) -> None:
        self.program = program
        self.device = device
        # Positions of inputs: those changed in place, those of them that autograd sees change,
        # and those that the backward pass reads.
        self.written: set[int] = set()
        self.counted: list[int] = []
        self.saved: set[int] = set()
        self.saved_results: list[int] = []
        # Each node that changes a tensor, with the node that made that tensor's memory.
        self.changes_in_place: set[tuple[Node, Node]] = set()
        self.work: collections.Counter[Node] = collections.Counter()
        self.is_unordered = self.results_share_memory = False

    def find(self, inputs: Sequence[Any]) -> None:
        with Backup() as backup:
            watcher = Watcher(self, inputs, backup)
            versions = [isinstance(each, torch.Tensor) and private.version(each) for each in inputs]
            saving = torch.autograd.graph.saved_tensors_hooks(watcher.note_saved, lambda _: None)
            with watcher, saving:
                results = self.program.run(inputs, watcher.enter_node)
            self.counted = [i for i in self.written if private.version(inputs[i]) != versions[i]]
        self.saved = {i for each in watcher.saved for i, _ in watcher.inputs.get(each, ())}
        self.saved -= self.written
        self.saved_results = [
            index
            for index, each in enumerate(results)
            if getattr(each, "grad_fn", None) and storage_of(each) in watcher.saved
        ]
        if any(inputs[i].requires_grad for i in self.written):
            raise Refused("it changes, in place, an input that needs a gradient")
        positions = {id(x): i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        self.program.returned_inputs |= {
            index: positions[id(each)]
            for index, each in enumerate(results)
            if id(each) in positions
        }
        made = [each for each in tensors_in(results) if id(each) not in positions]
        if any(each.device != self.device for each in made):
            raise Refused("it returns a tensor that is not on the GPU")
        if any(storage_of(each) in watcher.inputs for each in made):
            raise Refused("it returns a view of one of its inputs")
        owners = collections.Counter(map(storage_of, made))
        self.results_share_memory = len(owners) < len(made)
        if any(each.grad_fn for each in made) and not watcher.saved:
            raise Refused("its backward pass could run twice")
        if any(each.requires_grad and not each.grad_fn for each in made):
            raise Refused("it returns a new tensor that needs a gradient")
        if any(each.requires_grad and owners[storage_of(each)] > 1 for each in made):
            raise Refused("two of its results share memory and need gradients")

    def read_after_writing(self) -> list[int]:
        """The written inputs whose old values the results may depend on."""
        return [
            position
            for position in sorted(self.written)
            if any(
                user.users and name_of(user) != "batch_norm"
                for user in self.program.inputs[position].users
            )
        ]
