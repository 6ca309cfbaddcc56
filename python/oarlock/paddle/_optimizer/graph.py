"""A saved graph in memory, and the edits that passes make. Each edit takes constant time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# A size is an int, or a `sizes.Size` if it is known only at run time.
Dims = tuple[Any, ...]
# The prefix of the operations that passes add, until `operators.py` turns them into Paddle's custom operators.
FUSED = "oarlock."
CUSTOM = "custom_op."

_positions = itertools.count()


@dataclasses.dataclass(eq=False)
class Value:
    dtype: str | None  # None unless it is a dense tensor.
    dims: Dims
    node: "Node | None" = None
    # Its number and type in the file. A value that replaces another takes its number.
    number: int | None = None
    saved_type: Any = None
    # How often each node reads it.
    users: dict["Node", int] = dataclasses.field(default_factory=dict)
    # The elements of a small integer tensor, if they are constants or sizes.
    items: Dims | None = None
    # Whether some operation changes its memory in place, so that its readers must keep their order.
    is_written: bool = False

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> list[int]:
        return [size if isinstance(size, int) else -1 for size in self.dims]

    def made_by(self, *names: str) -> "Node | None":
        """Its node, if that is one of these and a pass may look through it."""
        node = self.node
        return node if node and node.name in names and node.results[0] is self and node.is_free else None

    @property
    def only_user(self) -> "Node | None":
        return next(iter(self.users)) if len(self.users) == 1 else None


@dataclasses.dataclass(eq=False)
class Block:
    nodes: list["Node"] = dataclasses.field(default_factory=list)
    arguments: list[Value] = dataclasses.field(default_factory=list)
    saved: Any = None


@dataclasses.dataclass(eq=False)
class Node:
    name: str
    inputs: list[Any]  # Each a value, or None where an optional one is left out.
    attrs: dict[str, Any]
    results: list[Value]
    block: Block
    saved: Any = None  # Its JSON, if it is from the file.
    regions: list[list[Block]] = dataclasses.field(default_factory=list)
    layer: str = ""  # The layers that Paddle says it came from.
    position: int = dataclasses.field(default_factory=_positions.__next__)
    is_erased: bool = False
    # New nodes that go just before it.
    added: list["Node"] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        for value in self.results:
            value.node = self
        for value in filter(None, self.inputs):
            value.users[self] = value.users.get(self, 0) + 1

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def is_free(self) -> bool:
        """Whether it only computes its results from its inputs, and so may be moved, repeated or dropped."""
        if self.regions or not self.results or self.name.startswith(CUSTOM) or self.name in ("data", "feed", "fetch"):
            return False
        return not any(value and value.is_written for value in (*self.inputs, *self.results))

    def set_input(self, index: int, value: Value | None) -> None:
        old, self.inputs[index] = self.inputs[index], value
        if value:
            value.users[self] = value.users.get(self, 0) + 1
        if old:
            _forget(old, self)
            erase_if_unused(old.node)

    def add(self, name: str, inputs: Sequence[Any], *types: tuple[str | None, Dims], **attrs: Any) -> "Node":
        """A new node just before this one."""
        results = [Value(dtype, tuple(dims)) for dtype, dims in types]
        self.added.append(Node(name, list(inputs), attrs, results, self.block, None, [], self.layer, self.position))
        return self.added[-1]

    def emit(self, name: str, inputs: Sequence[Any], like: Value, dims: Dims | None = None, **attrs: Any) -> Value:
        """The one result of a new node, of the type of `like`."""
        return self.add(name, inputs, (like.dtype, like.dims if dims is None else dims), **attrs).result

    def repeat(self, inputs: Sequence[Any], dtype: str | None, dims: Dims) -> Value:
        """The same operation on other inputs."""
        node = self.add(self.name, inputs, (dtype, dims), **self.attrs)
        node.saved = self.saved
        return node.result

    def integers(self, values: Sequence[int]) -> Value:
        result = self.add("full_int_array", [], ("int64", (len(values),)), value=list(values)).result
        result.items = tuple(values)
        return result

    def full(self, number: float, dtype: str | None, shape: Sequence[int] = (1,)) -> Value:
        return self.add("full", [], (dtype, tuple(shape)), value=float(number), shape=list(shape)).result

    def parameter(self, dtype: str | None, shape: Sequence[int], load: Callable[[], Any]) -> Value:
        """`load` is called when the model is written, so that one weight is in memory at a time."""
        return self.add("parameter", [], (dtype, tuple(shape)), load=load).result

    def combine(self, values: Sequence[Value]) -> Value:
        return self.add("builtin.combine", values, (None, ())).result


def _forget(value: Value, user: Node) -> None:
    value.users[user] -= 1
    if not value.users[user]:
        del value.users[user]


def erase_if_unused(node: Node | None) -> None:
    pending = [node]
    while pending:
        node = pending.pop()
        if node and not node.is_erased and node.is_free and not any(value.users for value in node.results):
            node.is_erased = True
            for value in filter(None, node.inputs):
                _forget(value, node)
                pending.append(value.node)


def replace(old: Value, new: Value) -> None:
    if new.number is None:
        new.number, old.number = old.number, None
    for user, count in old.users.items():
        user.inputs = [new if value is old else value for value in user.inputs]
        new.users[user] = new.users.get(user, 0) + count
    old.users = {}
    erase_if_unused(old.node)


def parts_of(value: Value | None) -> list[Value] | None:
    """The tensors of a list."""
    node = value.made_by("builtin.combine") if value else None
    return node.inputs if node else None


@dataclasses.dataclass
class Graph:
    body: Block
    saved: Any  # The file's JSON.
    last_number: int

    def nodes(self, *names: str) -> Iterator[Node]:
        """Those in the graph now, in order, less any that are erased before their turn. `names` picks free ones."""
        for node in list(_settled(self.body)):
            if not node.is_erased and (not names or (node.name in names and node.is_free)):
                yield node

    def prune(self) -> None:
        """Drops what a pass added and then did not use."""
        for node in reversed(list(self.nodes())):
            if node.saved is None or all(value.number is None for value in node.results):
                erase_if_unused(node)


def _settled(block: Block) -> Iterator[Node]:
    def with_added(node: Node) -> Iterator[Node]:
        added, node.added = node.added, []
        for other in added:
            yield from with_added(other)
        if not node.is_erased:
            yield node

    block.nodes = [it for node in block.nodes for it in with_added(node)]
    for node in block.nodes:
        node.position = next(_positions)
        for inner in itertools.chain(*node.regions):
            yield from _settled(inner)
        yield node
