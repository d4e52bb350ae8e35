"""Prints the matching of inputs against their forms, one dim at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from opgen.emit.python import text
from opgen.emit.python.rules import Context
from opgen.lowering import matching as m
from opgen.lowering.matching import State
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.testing import BATCH

# From where it stands, the code for a tensor's label and for itself, its match and its form.
AfterFit = Callable[[Context, str, str, m.MatchTensor, r.Form], list[str]]


@dataclass(frozen=True)
class Matches:
    context: Context
    checks: bool = True  # if not, the call is known to be right, and only its names are read
    needs_batch: bool = False  # where it only reads
    after_fit: AfterFit = lambda *_: []

    @property
    def joins_batch(self) -> bool:
        """Which form of `A | B` fits may depend on the batch."""
        inputs = self.context.rules.op.rules.inputs.values()
        choices = (
            one for entry in inputs for one in r.branches(entry.rule) if isinstance(one, r.Either)
        )
        has_choice = any(form.broadcasts for choice in choices for form in choice.forms)
        return self.checks or self.needs_batch or has_choice

    def start(self) -> list[str]:
        """Gives a value to each name that the lines may read before they have bound it."""
        rules, scope = self.context.rules, self.context.rules.scope
        lines = self.unbind(rules.variables)
        if BATCH in rules.matching.unsure and rules.matching.core_ranks and self.joins_batch:
            lines.append(f"{rules.batch} = ()")
        if self.checks and rules.broadcast:
            lines.append(f"{scope.local('is_broadcast')} = False")
            if None in rules.matching.core_ranks.values():
                lines.append(f"{scope.local('core_ranks')} = {{}}")
        return lines

    def unbind(self, variables: Iterable[str]) -> list[str]:
        unsure = [name for name in variables if name in self.context.rules.matching.unsure]
        names = [local for name in unsure for local in self.locals_of(name)]
        return [" = ".join([*names, "None"])] if names else []

    def locals_of(self, variable: str) -> list[str]:
        """The variable, and where it is kept, the name of the argument that bound it."""
        rules = self.context.rules
        if self.checks and variable in rules.matching.tracked:
            return [rules.scope.value(variable), rules.scope.local("{}_source", variable)]
        return [rules.scope.value(variable)]

    def lines(self, lines: Iterable[m.Line]) -> list[str]:
        return [printed for line in lines for printed in self.line(line)]

    def line(self, line: m.Line) -> list[str]:
        match line:
            case m.Branch():
                test = self.context.python.code(line.test)
                return text.branch(test, self.lines(line.then), self.lines(line.otherwise))
            case m.ForEachItem():
                body = replace(self, context=self.context.inside(line.group)).of_item(line.body)
                return self.context.loop(line.group, body) if body or self.checks else []
            case m.MatchTensor():
                return self.match(line)

    def of_item(self, body: Iterable[m.Line]) -> list[str]:
        assert self.context.group is not None
        return self.unbind(self.context.group.variables) + self.lines(body)

    def match(self, line: m.MatchTensor) -> list[str]:
        scope = self.context.rules.scope
        tensor, label = self.context.spell(line.name), self.context.label(line.name)
        lines = []
        if self.checks and (line.is_list or len(line.fits) > 1):
            # As in C++, a form's expressions must have a value even if no tensor is tried on it.
            tests = (test for fit in line.fits for test in fit.tests if isinstance(test, m.Expect))
            early = dict.fromkeys(test.expr for test in tests if not r.is_computed(test.expr))
            lines += [code for expr in early for code in self.context.evaluated(expr)]
        if self.checks and not line.fits:
            error = scope.call("broken_rule", label, tensor, '"it must be None"')
            lines += text.branch(f"{tensor} is not None", [f"raise {error}"])
        elif self.checks and line.may_be_none:
            error = scope.call("broken_rule", label, "None")
            lines += text.branch(f"{tensor} is None", [f"raise {error}"])
        if not line.is_list:
            return lines + _Tensor(self, line, tensor, label).lines()
        item = _Tensor(self, line, scope.local("{}_item", line.name), scope.local("label"))
        opening = f"for {item.label}, {item.tensor} in labelled({label}, {tensor})"
        return lines + text.block(opening, body) if (body := item.lines()) else lines


@dataclass(frozen=True)
class _Tensor:
    matches: Matches
    line: m.MatchTensor
    tensor: str
    label: str
    is_trial: bool = False  # of one form among several

    @property
    def context(self) -> Context:
        return self.matches.context

    @property
    def alternatives(self) -> str:
        return self.context.rules.scope.local("forms")

    @property
    def checks(self) -> bool:
        return self.matches.checks or self.is_trial

    def lines(self) -> list[str]:
        fits = self.line.fits
        if len(fits) < 2:
            return [line for fit in fits for line in self.fit(fit)]
        trial, forms = replace(self, is_trial=True), self.alternatives
        binds = (test for fit in fits for test in fit.tests if isinstance(test, m.Bind))
        changed = dict.fromkeys(b.variable.name for b in binds if b.state is not State.BOUND)
        unsure = (name for name in changed if name in self.context.rules.matching.unsure)
        kept = [local for name in unsure for local in self.matches.locals_of(name)]
        before = self.context.rules.scope.local("before")
        lines = [f"{forms} = Alternatives()"]
        lines += [f"{before} = {text.one_or_several(kept)}"] if kept else []
        lines += text.block(f"with {forms}", trial.fit(fits[0]))
        for fit in fits[1:]:
            undo = [f"{text.one_or_several(kept)} = {before}"] if kept else []
            attempt = undo + text.block(f"with {forms}", trial.fit(fit))
            lines += text.branch(f"{forms}.have_failed", attempt)
        return lines + self.unless(f"{forms}.have_failed", f"{forms}.reasons")

    def fit(self, fit: m.Fit) -> list[str]:
        lines, tests = [], list(fit.tests)
        dims = [test for test in tests if isinstance(test, m.Bind) and _reads_plain_dim(test)]
        is_unpacked = len(dims) == len(fit.form.axes) > 0 and not any(
            self.matches.locals_of(dim.variable.name)[1:] for dim in dims
        )
        for test in tests:
            if not is_unpacked or test not in dims:
                lines += self.test(test)
        if is_unpacked:
            names = self.context.rules.scope.values(dim.variable.name for dim in dims)
            lines.append(f"{text.several(names)} = {self.tensor}.shape")
        after = self.matches.after_fit(self.context, self.label, self.tensor, self.line, fit.form)
        return lines + after

    def test(self, test: m.Test) -> list[str]:
        match test:
            case m.CheckRank():
                return self.check_rank(test)
            case m.Bind():
                return self.bind(test)
            case m.Expect():
                return self.expect(test)
            case m.JoinBatch():
                return self.join_batch(test) if self.matches.joins_batch else []

    def unless(self, fault: str, why: str) -> list[str]:
        """Refuses the tensor if `fault` holds."""
        if self.is_trial:
            error = text.call("Misfit", why) if self.matches.checks else "Misfit"
        else:
            error = self.context.rules.scope.call("broken_rule", self.label, self.tensor, why)
        return text.branch(fault, [f"raise {error}"]) if self.checks else []

    @property
    def agrees(self) -> str:
        return f"{self.alternatives}.allow" if self.is_trial else "holds"

    def count(self, count: m.Count) -> str:
        lengths = [f"len({self.context.python.code(sizes)})" for sizes in count.lists]
        return " + ".join(
            [str(count.singles), *lengths] if count.singles or not lengths else lengths
        )

    def index(self, dim: m.DimAt) -> str:
        count = self.count(dim.count)
        if not dim.is_from_end:
            return count
        return f"-({count})" if dim.count.lists else f"-{count}"

    def part(self, part: m.Part) -> str:
        match part:
            case m.DTypeOf():
                return f"{self.tensor}.dtype"
            case m.DimAt():
                return f"{self.tensor}.shape[{self.index(part)}]"
        start = self.count(part.before) if part.before != m.Count() else ""
        if part.after.lists:  # which may be empty
            stop = f"{self.tensor}.dim() - ({self.count(part.after)})"
        else:
            stop = f"-{part.after.singles}" if part.after.singles else ""
        return f"{self.tensor}.shape[{start}:{stop}]" if start or stop else f"{self.tensor}.shape"

    def check_rank(self, test: m.CheckRank) -> list[str]:
        count = self.count(test.count)
        if not test.is_open:
            return self.unless(f"{self.tensor}.dim() != {count}", f"wrong_rank({count})")
        if test.count == m.Count():
            return []
        return self.unless(f"{self.tensor}.dim() < {count}", f"wrong_rank({count}, is_open=True)")

    def bind(self, test: m.Bind) -> list[str]:
        if test.state is State.UNKNOWN:
            variable = self.context.rules.scope.value(test.variable.name)
            return text.branch(f"{variable} is None", self.read(test), self.compare(test))
        return self.read(test) if test.state is State.UNBOUND else self.compare(test)

    def read(self, test: m.Bind) -> list[str]:
        name, part = test.variable.name, self.part(test.part)
        variable, *source = self.matches.locals_of(name)
        lines = []
        if test.variable.kind is e.Kind.INTS:
            part = f"list({part})"
        if test.is_affine:
            rest = f"({_plus(part, -test.offset)})" if test.offset else part
            conditions = [f"{rest} >= 0"] if test.offset > 0 else []
            conditions += [f"{rest} % {test.scale} == 0"] if test.scale > 1 else []
            why = f'"no {name} of 0 or more gives a dim of " + show({part})'
            for condition in conditions:
                lines += self.unless(f"not {self.agrees}({condition})", why)
            part = f"{rest} // {test.scale}" if test.scale > 1 else rest
        lines.append(f"{variable} = {part}")
        lines += [f'{source[0]} = "{self.line.name}"'] if source else []
        if allowed := self.context.rules.op.rules.dtypes.get(name):
            dtypes = text.tupled(f"torch.{dtype}" for dtype in allowed)
            why = text.literal(f"{name} must be one of {', '.join(allowed)}")
            lines += self.unless(f"{variable} not in {dtypes}", why)
        return lines

    def compare(self, test: m.Bind) -> list[str]:
        name, part = test.variable.name, self.part(test.part)
        scope = self.context.rules.scope
        variable, source = scope.value(name), test.source or f"{{{scope.local('{}_source', name)}}}"
        if test.variable.kind is e.Kind.DTYPE:
            return self.unless(
                f"{part} != {variable}", f'f"{name} is {{show({variable})}} in {source}"'
            )
        if test.variable.kind is e.Kind.INTS:
            fault = f"not {self.agrees}(equal({part}, {variable}))"
            return self.unless(fault, f'f"{name} is {{show({variable})}}"')
        size = _plus(f"{test.scale} * {variable}" if test.scale > 1 else variable, test.offset)
        why = f'f"{name} is {{{variable}}} in {source}"'
        return self.unless(f"not {self.agrees}({part} == {size})", why)

    def expect(self, test: m.Expect) -> list[str]:
        python, part = self.context.python, self.part(test.part)
        match test.part, test.expr:
            case m.DTypeOf(), e.Constant(value=dtype):
                return self.unless(f"{part} != torch.{dtype}", f'"the dtype must be {dtype}"')
            case m.DTypeOf(), _:
                why = f'"the dtype must be " + show({python.code(test.expr)})'
                return self.unless(f"{part} != {python.grouped(test.expr)}", why)
            case m.DimAt(count=m.Count(singles=dim, lists=()), is_from_end=False), e.Constant(
                value=size
            ):
                return self.unless(
                    f"not {self.agrees}({part} == {size})", f'"dim {dim} must be {size}"'
                )
        assert isinstance(test.part, m.DimAt)
        sizes, why = python.code(test.expr), self.context.rules.scope.local("why")
        arguments = [
            self.tensor,
            self.index(test.part),
            sizes if test.expr.kind is e.Kind.INTS else f"[{sizes}]",
        ]
        arguments += [self.agrees] if self.is_trial else []
        return self.unless(f"{why} := {text.call('wrong_dim', *arguments)}", why)

    def join_batch(self, test: m.JoinBatch) -> list[str]:
        rules, scope = self.context.rules, self.context.rules.scope
        batch, dims = rules.batch, self.part(m.DimsBetween(m.Count(), test.core))
        if test.is_first:
            lines = [f"{batch} = {dims}"]
        else:
            wider = scope.local("wider")
            why = f'f"its batch dims don\'t broadcast with {{show({batch})}}"'
            join = [f"{wider} = joined({batch}, {dims})", *self.unless(f"{wider} is None", why)]
            join.append(f"{batch} = {wider}")
            if self.matches.checks and rules.broadcast:
                join.append(f"{scope.local('is_broadcast')} = True")
            lines = text.branch(f"not is_same({dims}, {batch})", join)
        if (
            self.matches.checks
            and rules.broadcast
            and rules.matching.core_ranks[self.line.name] is None
        ):
            lines.append(f"{scope.local('core_ranks')}[{self.label}] = {self.count(test.core)}")
        return lines


def _reads_plain_dim(test: m.Bind) -> bool:
    return isinstance(test.part, m.DimAt) and test.state is State.UNBOUND and not test.is_affine


def _plus(code: str, number: int) -> str:
    if not number:
        return code
    return f"{code} + {number}" if number > 0 else f"{code} - {-number}"
