"""An op's Autograd kernel, and the two halves of its node. Their shape is in templates/python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from opgen.emit.python import steps, text
from opgen.emit.python.formulas import Locals
from opgen.emit.python.imports import names_in
from opgen.emit.python.parameters import dispatched_parameters, passed_on
from opgen.emit.python.rules import Rules
from opgen.emit.python.scopes import OpScope
from opgen.emit.templating import render
from opgen.lowering.formulas import Gradient, Reads, gradients_of
from opgen.lowering.reuse import Source, count_reads, may_write_over
from opgen.model import expr as e
from opgen.model.project import Op, Project


def has_node(op: Op) -> bool:
    """The runtime makes the node of an op that writes to its arguments."""
    is_own = not op.is_implicit and not op.schema.mutated
    return is_own and bool(op.autograd.inputs and op.autograd.results)


def has_printed_kernel(project: Project, op: Op) -> bool:
    """Beside the fast path, Python gets only the unusual calls, and `Node.call` serves them."""
    is_own = not op.is_implicit and not op.schema.mutated
    return is_own and not (has_node(op) and _is_always_below(project, op))


def _is_always_below(project: Project, op: Op) -> bool:
    """A C++ kernel must run below autograd. Only `abi: stable` has a later step for that."""
    return bool(op.cpp_kernels) and not project.target.uses_stable_abi


def autograd_kernel(rules: Rules) -> str:
    scope, op, autograd = rules.scope, rules.op, rules.op.autograd
    parameters, prelude = dispatched_parameters(scope)
    keys, tensors = scope.local("keys"), [one.name for one in op.schema.tensor_arguments]
    values = text.listed(scope.values(op.schema.values))
    are_all_inputs = autograd.non_differentiable.isdisjoint(tensors)
    node = scope.node if has_node(op) else ""
    redispatch = f"{scope.constant}.redispatch"
    return render(
        "python/autograd.py",
        call=text.call,
        definition=text.wrap(f"def {scope.function('autograd')}(", [keys, "/", *parameters], "):"),
        prelude=prelude,
        node=node,
        is_always_below=_is_always_below(scope.module.project, op),
        tensors=_each_tensor(scope, tensors),
        differentiable=[] if are_all_inputs else _each_tensor(scope, autograd.inputs),
        passed=[keys, *passed_on(scope)],
        redispatch=text.call(redispatch, f"{keys} & AFTER_AUTOGRAD", *passed_on(scope)),
        results=text.one_or_several(scope.values(one.name for one in op.schema.returns)),
        apply=text.call(f"{node}.apply", values, *scope.values(autograd.inputs)),
    ).rstrip("\n")


def _each_tensor(scope: OpScope, names: Iterable[str]) -> list[str]:
    def spread(name: str) -> str:
        value, code = scope.op.values[name], scope.value(name)
        if not value.is_list:
            return code
        return f"*({code} or ())" if value.is_optional else f"*{code}"

    return list(map(spread, names))


class NodeFunctions:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.scope, self.op, self.names = rules, rules.scope, rules.op, Locals(rules)
        self.gradients = gradients_of(self.op)
        self.tensors = self._readers(lambda reads: reads.tensors)
        self.shapes = self._readers(lambda reads: reads.shapes)
        self.flagged = [name for name in self.op.schema.flags if name in self.op.autograd.inputs]
        self.others = list(self._readers(lambda reads: reads.others))
        self.others += [self.op.schema.flags[name] for name in self.flagged]
        self.has_dims = any(gradient.reads.dims for gradient in self.gradients)
        self.dims = rules.scope.local("dims")

    def _readers(self, part: Callable[[Reads], tuple[str, ...]]) -> dict[str, list[str]]:
        """For each name that is read, the inputs whose gradients need it."""
        found = {
            name: [
                target
                for one in self.gradients
                if name in part(one.reads)
                for target in one.targets
            ]
            for name in self.op.formula_values
        }
        return {name: targets for name, targets in found.items() if targets}

    def printed(self) -> str:
        scope, names, autograd = self.scope, self.names, self.op.autograd
        ctx, values, unused = scope.local("ctx"), scope.local("values"), scope.local("_")
        needs = list(map(names.needs, autograd.inputs))
        grads = list(map(names.grad, autograd.results))
        to_save = [self._if_needed(self._saved(name), by) for name, by in self.tensors.items()]
        kept = self._kept()
        has_lists = self.op.schema.has_tensor_lists
        return render(
            "python/node.py",
            call=text.call,
            ctx=ctx,
            has_lists=has_lists,
            forward=f"def {scope.function('forward')}({ctx}, {values}, *{scope.local('inputs')}):",
            values_name=values,
            values=text.several(scope.values(self.op.formula_values)),
            needs=text.several([unused, *needs]),
            reads_needs=names_in(" ".join([*to_save, *kept.values()])).intersection(needs),
            to_save=to_save,
            to_keep=text.several(list(kept.values())) if kept else "",
            outputs=text.one_or_several(scope.values(autograd.results)),
            backward=text.wrap(f"def {scope.function('backward')}(", [ctx, *grads], "):"),
            backward_name=scope.function("backward"),
            grads=grads,
            nones=text.several(["None"] * (1 + len(needs))),
            may_skip_some=len(autograd.inputs) > 1,
            may_refuse=self.flagged or not {*autograd.covered_by_derivatives} >= {*autograd.inputs},
            is_large=scope.local("is_large"),
            at_hand=[*grads, *scope.values(self.tensors), *map(names.metadata, self.shapes)],
            saved=text.several(scope.values(self.tensors)),
            kept=text.several(list(kept)),
            formulas=self._formulas(),
            gradients=text.several(["None", *map(names.grad, autograd.inputs)]),
        ).rstrip("\n")

    @property
    def reuses(self) -> bool:
        return any(one.formula and may_write_over(self.op, one.formula) for one in self.gradients)

    def _saved(self, name: str) -> str:
        is_read = any(name in _values_read(one.reads) for one in self.gradients)
        value = self.scope.value(name)
        return value if is_read or self.op.schema.mutated else f"edge_of({value})"

    def _if_needed(self, code: str, targets: list[str]) -> str:
        is_always = set(targets) >= set(self.op.autograd.inputs)
        return code if is_always else f"{code} if {self.names.needs_any(targets)} else None"

    def _kept(self) -> dict[str, str]:
        """The code for all that is kept other than tensors, by its name in the backward."""
        scope, kept = self.scope, {}
        for name, targets in self.shapes.items():
            metadata = f"metadata_of({scope.value(name)})"
            kept[self.names.metadata(name)] = self._if_needed(metadata, targets)
        for name, value in zip(self.others, scope.values(self.others), strict=True):
            # The caller may change a list of its own.
            kept[value] = f"new_list({value})" if self.op.values[name].is_list else value
        if self.has_dims:
            kept[self.dims] = text.call(scope.function("dims"), *scope.arguments)
        return kept

    def _formulas(self) -> list[str]:
        scope, names, autograd = self.scope, self.names, self.op.autograd
        lines = []
        if self.has_dims:
            lines.append(f"{text.several(scope.values(self.rules.variables))} = {self.dims}")
        for name in autograd.inputs:
            if name not in autograd.covered_by_derivatives:
                error = scope.call("not_implemented", text.literal(f"derivative for {name}"))
                lines += text.branch(names.needs_any([name]), [f"raise {error}"])
        for name in self.flagged:
            lines += names.refusal_if_unprepared(name, names.needs_any([name]))
        lines.append(" = ".join([*map(names.grad, autograd.inputs), "None"]))
        formulas = []
        for index, gradient in enumerate(self.gradients):
            body = [*self._holders(gradient, self.gradients[index + 1 :]), *self._lines(gradient)]
            formulas += text.branch(names.needs_any(gradient.targets), body)
        if self.reuses:
            lines.append(f"{scope.local('control')} = object()  # to compare counts of references")
        nodes = (node for formula in autograd.derivatives for node in formula.expressions)
        if not any(map(_may_fail, nodes)):
            return lines + formulas
        error = scope.local("error")
        handler = [f"raise {scope.call('wrong_arithmetic', error)} from None"]
        caught = f"except (OverflowError, ZeroDivisionError) as {error}"
        return lines + text.block("try", formulas) + text.block(caught, handler)

    def _holders(self, gradient: Gradient, later: list[Gradient]) -> Iterator[str]:
        """Sets the flag of each tensor that this formula may write over."""
        scope, names = self.scope, self.names
        for source in may_write_over(self.op, gradient.formula) if gradient.formula else ():
            arguments = [scope.local("ctx"), names.source(source), scope.local("control")]
            arguments += ["is_gradient=True"] if source.is_gradient else []
            test = text.call("is_last_holder", *arguments)
            if targets := [name for one in later if _reads(one, source) for name in one.targets]:
                test += f" and not ({names.needs_any(targets)})"
            yield f"{names.is_free(source)} = {test}"

    def _lines(self, gradient: Gradient) -> list[str]:
        formula, names = gradient.formula, self.names
        if formula is None:
            return [
                self._by_step(gradient, steps.gradients_by_reference(self.scope, gradient.targets))
            ]
        if formula.is_open:
            return [self._by_step(gradient, steps.gradient_step(self.scope, formula))]
        lines = steps.printer_of(self.rules, formula, is_in_step=False).lines()
        for name in gradient.targets if len(self.op.autograd.results) > 1 else ():
            arguments = names.grad(name), names.needs(name), names.metadata(name)
            lines.append(f"{names.grad(name)} = {text.call('completed', *arguments)}")
        return lines

    def _by_step(self, gradient: Gradient, step: str) -> str:
        names, reads = self.names, gradient.reads

        def table(spell: Callable[[str], str], keys: tuple[str, ...]) -> str:
            return text.mapping({name: spell(name) for name in keys}) or "{}"

        arguments = [
            f"grads={table(names.grad, self.op.autograd.results)}",
            f"needs={table(names.needs, gradient.targets)}",
            f"values={table(self.scope.value, reads.tensors + reads.others)}",
            f"shapes={table(names.metadata, reads.shapes)}",
            *([f"dims={self.dims}"] if reads.dims else []),
        ]
        call = text.call("gradients_by", step, self.scope.constant, *arguments)
        return f"{text.several(list(map(names.grad, gradient.targets)))} = {call}"


def _values_read(reads: Reads) -> set[str]:
    return {*reads.tensors} - {*reads.edges}


def _reads(gradient: Gradient, source: Source) -> bool:
    formula = gradient.formula
    if formula is None or formula.expr is None or formula.is_open:
        return True
    return count_reads(formula.expr, source) > 0


def _may_fail(node: e.Expr) -> bool:
    """Python's arithmetic on numbers may divide by zero, or give one that torch can't hold."""
    return isinstance(node, e.Binary) and node.kind in e.NUMBERS and node.operator not in ("+", "-")
