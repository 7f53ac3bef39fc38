"""Decides which tensors lie in another's place, so that they need no copy.

The pieces of a concatenation are computed where they belong. An update works in its table, and
what a loop carries stays where its first value was.
"""

from collections.abc import Iterator, Sequence

from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.ir.control import carrier_of, pairs_of
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Captured,
    Carried,
    Concatenate,
    Control,
    Final,
    Indexing,
    Input,
    Loop,
    Op,
    Repeat,
    Result,
    Update,
    View,
)
from tpugen.compiler.ir.strides import Strided, row_major
from tpugen.compiler.ir.value import Node, Value, filled, in_layer

# For each node, the one whose room it lies in, and where in that room.
Places = dict[Node, tuple[Node, Strided]]
_Loops = tuple[Loop, ...]


def _taken_over(node: Node) -> Value | None:
    """What was in its place before it."""
    if isinstance(node.op, Final):
        return carrier_of(node)[0]
    in_place = isinstance(node.op, Update | Carried)
    return node.operands[isinstance(node.op, Carried)] if in_place else None


def _carrier(node: Node, loops: _Loops) -> Node | None:
    """What the innermost of those ``loops`` carries in the place of ``node``."""
    while not (isinstance(node.op, Carried) and node.loops == loops):
        if len(node.loops) < len(loops) or not (earlier := _taken_over(node)):
            return None
        node = earlier.node
    return node


def _needs_all(node: Node, others: set[Node]) -> bool:
    oldest, pending, seen = min(x.serial for x in others), [node], set[Node]()
    while pending:
        new = {x.node for x in pending.pop().operands if x.node.serial >= oldest} - seen
        seen |= new
        pending += new
    return others <= seen


class _Placer:
    """Makes the graph again, with a copy wherever a value cannot be computed in its place."""

    def __init__(self, graph: Graph) -> None:
        self._uses, self._new, self._claimed = graph.uses, dict[Node, Value](), set[Node]()
        for node in graph.nodes:
            with in_layer(node.layer):
                operands = tuple(self._operands(node))
                new = Value.of(Node(node.op, operands, node.dtype, node.shape, node.loops))
                self._new[node] = operands[1] if isinstance(node.op, Captured) else new

    def _operands(self, node: Node) -> Iterator[Value]:
        for number, x in enumerate(node.operands):
            if isinstance(node.op, Concatenate):
                yield self._piece(x, node.loops)
            elif isinstance(node.op, Update) and number == 0:
                yield self._table(node, x, node.loops)
            elif isinstance(node.op, Carried) and number == 1:
                yield self._table(node, x, node.loops[:-1])
            elif isinstance(node.op, Repeat) and number % 2:
                yield self._later(x, node.operands[number - 1])
            else:
                yield self._moved(x)

    def _moved(self, x: Value) -> Value:
        return x.onto(self._new[x.node])

    def own(self, x: Value, loops: _Loops, *, may_stay: bool) -> Value:
        computed = (
            x.node.operands and x.node.loops == loops and not isinstance(x.node.op, Captured | View)
        )
        if may_stay and computed and x.node not in self._claimed:
            self._claimed.add(x.node)
            return self._moved(x)
        if not x.size:
            return filled(0, x.dtype, x.shape)
        return Value.of(Node(Op.COPY, (self._moved(x),), x.dtype, x.shape, loops))

    def _alone(self, x: Value) -> bool:
        return len(self._uses[x.node]) == 1 and x.covers_node

    def _piece(self, x: Value, loops: _Loops) -> Value:
        shapes = [[extent for extent in y.shape if extent > 1] for y in (x, x.node)]
        only_dense = isinstance(x.node.op, Indexing | Control | Result)
        stays = self._alone(x) and not only_dense and shapes[0] == shapes[1]
        return self.own(x, loops, may_stay=stays)

    def _table(self, node: Node, x: Value, loops: _Loops) -> Value:
        """It is overwritten, so all that reads it must be over by then."""
        if isinstance(x.node.op, Input) and self._alone(x) and not loops and self._is_state(node):
            return self._moved(x)
        readers = [reader for reader, _ in self._uses[x.node]]
        readers.remove(node)
        if isinstance(x.node.op, Carried):
            readers.remove(next(y for y in readers if y and isinstance(y.op, Repeat)))
        others = set(filter(None, readers))
        over = not readers or (None not in readers and _needs_all(node, others))
        return self.own(x, loops, may_stay=over and x.covers_node)

    def _is_state(self, node: Node) -> bool:
        """Whether it is an output, or only goes on to be updated into one."""
        while True:
            if isinstance(node.op, Carried):
                ends = (y for y, _ in self._uses[node] if y and isinstance(y.op, Repeat))
                finals = (y for end in ends for y, _ in self._uses[end] if y)
                final = next((y for y in finals if carrier_of(y)[0].node is node), None)
                if not final:
                    return False
                node = final
            (reader, x), *others = uses = self._uses[node]
            if others or not (reader and _taken_over(reader) is x):
                return any(y is None and view.covers_node for y, view in uses)
            if not x.covers_node or reader.loops[: -isinstance(reader.op, Carried) or None]:
                return False
            node = reader

    def _later(self, x: Value, now: Value) -> Value:
        """The end of a pass copies it to ``now``, and may by then have overwritten what else the
        loop carries."""
        loops, new = now.node.loops, self._moved(x)
        carrier = _carrier(new.node, loops)
        in_place = carrier is self._new[now.node].node and new.covers_node
        return self.own(x, loops, may_stay=False) if carrier and not in_place else new


def with_own_places(graph: Graph) -> Graph:
    placer, outputs = _Placer(graph), {}
    for name, x in graph.outputs.items():
        with in_layer(x.node.layer or name):
            outputs[name] = placer.own(x, (), may_stay=x.covers_node)
    return Graph(outputs)


def find_places(graph: Graph, kernels: Sequence[Kernel]) -> tuple[Places, dict[Node, Node]]:
    """With the outputs that lie in an input's buffer, and those inputs."""
    places: Places = {}
    states: dict[Node, Node] = {}
    turns = {node: n for n, kernel in enumerate(kernels) for node in kernel.members}

    def whole(node: Node, owner: Node) -> tuple[Node, Strided]:
        return owner, Strided(node.shape, row_major(node.shape), 0)

    for node in reversed(graph.nodes):
        owner, view = places.setdefault(node, whole(node, node))
        if earlier := _taken_over(node):
            places[earlier.node] = whole(earlier.node, owner)
            states |= {owner: earlier.node} if isinstance(earlier.node.op, Input) else {}
        for now, later in pairs_of(node) if isinstance(node.op, Repeat) else ():
            home, _ = places.setdefault(now.node, whole(now.node, now.node))
            if later.node not in places and _may_overwrite(graph, turns, now.node, later):
                places[later.node] = whole(later.node, home)
        corners = node.op.corners if isinstance(node.op, Concatenate) else ()
        for x, corner in zip(node.operands, corners, strict=False):
            spans = (slice(start, start + n) for start, n in zip(corner, x.shape, strict=True))
            part = view[tuple(spans)].restride(x.node.shape)
            assert part
            places[x.node] = owner, part
    return places, states


def _may_overwrite(graph: Graph, turns: dict[Node, int], now: Node, later: Value) -> bool:
    """Whether the value for the next pass can be computed in the place of this one's."""
    if not later.covers_node or later.node.loops != now.loops or isinstance(later.node.op, View):
        return False
    if carrier := _carrier(later.node, now.loops):
        return carrier is now
    readers = [x for x, _ in graph.uses[now] if x and not isinstance(x.op, Repeat)]
    turn = -1 if _taken_over(later.node) else turns.get(later.node, -1)
    return all(not _taken_over(x) and turns.get(x, turn) < turn for x in readers)
