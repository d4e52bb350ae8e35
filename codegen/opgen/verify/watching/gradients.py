"""Listens to the nodes that one call added to autograd's graph, without adding any.

So the gradients that it hears of are those that the model really gets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge

from opgen.recording.private.state import is_plain, unobserved
from opgen.runtime.python.private.autograd import will_run
from opgen.runtime.python.private.compiler import hidden_from_dynamo
from opgen.runtime.python.private.holders import keeps_graph
from opgen.runtime.python.private.memory import storage_of
from opgen.verify.conformance.autodiff import Tensors
from opgen.verify.conformance.outcome import Inconclusive
from opgen.verify.conformance.real_call import Inputs
from opgen.verify.private.graph import base_of, running_node

Edge = tuple[Node, int]
Part = Callable[[Tensor], Tensor]  # from the gradient along an edge, to that of one tensor
Found = dict[Inputs, Tensor | None]
_Gradients = Sequence[Tensor | None]


class Port(NamedTuple):
    """Where a gradient enters or leaves the call's nodes."""

    labels: Inputs
    part: Part


Ports = dict[Edge, list[Port]]


def input_ports(tensors: Tensors, mutated: Iterable[str]) -> Ports:
    """To be found before the call, which gives a mutated tensor another history."""
    same: dict[Edge, Inputs] = defaultdict(tuple)
    for label, tensor in tensors.items():
        same[_edge(tensor)] += (label,)
    ports: Ports = defaultdict(list, {edge: [Port(one, _whole)] for edge, one in same.items()})
    for label in mutated:
        if label in tensors and (base := base_of(tensors[label])) is not None:
            ports[_edge(base)].append(Port((label,), _part_of(base, tensors[label])))
    return ports


def output_ports(tensors: Tensors, mutated: Iterable[Tensor]) -> Ports:
    """Autograd records a write to a view as one to its base."""
    ports: Ports = defaultdict(list)
    written = set(map(id, mutated))
    for label, tensor in tensors.items():
        if id(tensor) in written and (base := base_of(tensor)) is not None:
            ports[_edge(base)].append(Port((label,), _part_of(base, tensor)))
        elif tensor.requires_grad:
            ports[_edge(tensor)].append(Port((label,), _whole))
    return ports


def _edge(tensor: Tensor) -> Edge:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def _whole(gradient: Tensor) -> Tensor:
    return gradient


def _part_of(base: Tensor, view: Tensor) -> Part:
    if base.dtype != view.dtype:
        raise Inconclusive("it writes to a view of another dtype")
    layout, offset = (base.shape, base.stride()), view.storage_offset() - base.storage_offset()
    place = (view.shape, view.stride(), offset)
    return lambda gradient: gradient.new_empty_strided(*layout).copy_(gradient).as_strided(*place)


@dataclass
class _Wiring:
    """One node's, by the index of a gradient. It has no node, or no graph would ever be freed."""

    incoming: dict[int, list[Port]] = field(default_factory=dict)
    outgoing: dict[int, list[Port]] = field(default_factory=dict)
    inner: dict[int, int] = field(default_factory=dict)  # the number of the next node


def _wirings(inputs: Ports, outputs: Ports) -> dict[Node, _Wiring]:
    if inputs.keys() & outputs.keys():
        raise Inconclusive("a result is one of its arguments")
    nodes = list(dict.fromkeys(node for node, _ in outputs))
    wirings = {}
    for node in nodes:  # which grows
        if not node.next_functions:
            raise Inconclusive("its gradient reaches a tensor that is no differentiable argument")
        wirings[node] = wiring = _Wiring({i: one for (n, i), one in outputs.items() if n is node})
        for index, (after, number) in enumerate(node.next_functions):
            if after is None:
                continue
            if (after, number) in outputs:
                raise Inconclusive("one of its results is computed from another")
            if (after, number) in inputs:
                wiring.outgoing[index] = inputs[after, number]
                continue
            if after not in nodes:
                nodes.append(after)
            wiring.inner[index] = nodes.index(after)
    return wirings


class GradientListener:
    """In each backward pass, it calls `judge` with what came in, and what went out."""

    def __init__(
        self,
        inputs: Ports,
        outputs: Ports,
        judge: Callable[[Tensors, Found], None],
        give_up: Callable[[str], None],
    ) -> None:
        wirings = _wirings(inputs, outputs)
        self._judge: Callable[[Tensors, Found], None] | None = judge
        self._give_up, self._has_run = give_up, False
        reached = {p.labels for w in wirings.values() for at in w.outgoing.values() for p in at}
        self._unreached = [
            p.labels for at in inputs.values() for p in at if p.labels not in reached
        ]
        self._start_pass()
        self._handles = []
        for number, (node, wiring) in enumerate(wirings.items()):
            self._handles.append(node.register_prehook(partial(self._before, number, wiring)))
            self._handles.append(node.register_hook(partial(self._after, number, wiring)))

    def _start_pass(self) -> None:
        self._incoming: Tensors = {}
        self._found: Found = dict.fromkeys(self._unreached)  # whose gradients must be zero
        self._heard: dict[tuple[int, int], int] = {}  # the storage of each incoming gradient
        self._awaited: set[int] = set()  # the nodes that have yet to run
        self._is_plain = True

    def cancel(self) -> None:
        if self._judge and not self._has_run:
            self._give_up("no backward pass reached it inside the block")
        self._judge = None
        for handle in self._handles:
            handle.remove()

    def _are_plain(self, gradients: _Gradients) -> bool:
        self._is_plain &= all(one is None or is_plain(one) for one in gradients)
        return self._is_plain

    @hidden_from_dynamo
    def _before(self, number: int, wiring: _Wiring, gradients: _Gradients) -> None:
        self._awaited.add(number)
        if self._judge:
            self._hear(number, wiring, gradients)

    def _hear(self, number: int, wiring: _Wiring, gradients: _Gradients) -> None:
        """Copy what comes in, since a formula may write over it. A later hook may replace it."""
        for index, ports in wiring.incoming.items() if self._are_plain(gradients) else ():
            gradient = gradients[index]
            if gradient is not None and self._heard.get((number, index)) != storage_of(gradient):
                self._heard[number, index] = storage_of(gradient)
                with unobserved():
                    self._incoming |= {
                        p.labels[0]: p.part(gradient.detach()).clone() for p in ports
                    }

    @hidden_from_dynamo
    def _after(
        self, number: int, wiring: _Wiring, gradients: _Gradients, given: _Gradients
    ) -> None:
        if not (judge := self._judge):
            return
        self._hear(number, wiring, given)
        runs = [node is not None and will_run(node) for node, _ in running_node().next_functions]
        self._awaited |= {after for index, after in wiring.inner.items() if runs[index]}
        self._awaited.discard(number)
        if self._are_plain(gradients):
            with unobserved():
                for index, ports in wiring.outgoing.items():
                    for port in ports if runs[index] else ():
                        self._add(port, gradients[index])
        if self._awaited:
            return
        incoming, found, is_plain_pass = self._incoming, self._found, self._is_plain
        self._start_pass()
        self._has_run = True
        if not keeps_graph():
            self._judge = None  # which frees the reference's graph
        if not is_plain_pass:
            self._give_up("a gradient is batched, or of a tensor subclass")
        elif incoming and found:
            judge(incoming, found)

    def _add(self, port: Port, gradient: Tensor | None) -> None:
        earlier = self._found.setdefault(port.labels, None)
        if gradient is not None:
            part = port.part(gradient.detach())
            self._found[port.labels] = part if earlier is None else earlier + part
