"""A call whose tensors are being drawn, on which the YAML's expressions can be evaluated."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from opgen.model import expr as e
from opgen.model.project import ItemGroup
from opgen.verify.sampling.evaluation import evaluate
from opgen.verify.sampling.subject import Subject, Values


@dataclass
class DrawnCall:
    subject: Subject
    size_of: Callable[[str], int]  # for a dim that `test.values` needs before a tensor does
    values: Values = field(default_factory=dict)  # its tensors are on the meta device
    bound: Values = field(default_factory=dict)
    batch: list[int] = field(default_factory=list)
    batch_ranks: dict[str, int] = field(default_factory=dict)  # of each tensor that has `...`
    index: int | None = None  # while each list of a group stands for that item
    conditions_hold: bool = False

    def __getitem__(self, name: str) -> Any:
        if name in self.bound or name in self.values:
            return self.bound[name] if name in self.bound else self.values[name]
        return self.size_of(name) if self.subject.op.rules.variables[name] is e.Kind.INT else None

    def evaluate(self, expr: e.Expr) -> Any:
        return evaluate(expr, self.subject.op, self.subject.description, self)

    def each_item(self, group: ItemGroup) -> Generator[None, None, None]:
        """What a turn leaves in `values` for a list becomes that item."""
        lists = {name: self.values[name] for name in group.inputs}
        try:
            for index in range(max(map(len, lists.values()))):
                given = {name: items for name, items in lists.items() if index < len(items)}
                self.index = index
                self.values |= {n: given[n][index] if n in given else None for n in lists}
                yield
                for name, items in given.items():
                    items[index] = self.values[name]
                for name in group.variables:
                    self.bound.pop(name, None)
        finally:
            self.index = None
            self.values |= lists
