"""An op's Autograd kernel, what its node saves, and its backward."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opgen.emit.python import steps, text
from opgen.emit.python.formulas import Locals
from opgen.emit.python.parameters import dispatched_parameters, passed_on
from opgen.emit.python.rules import Rules
from opgen.emit.python.scopes import OpScope
from opgen.emit.templating import render
from opgen.lowering.formulas import Gradient, Reads, gradients_of
from opgen.model.project import Op


def has_node(op: Op) -> bool:
    """Whether the printed Autograd kernel may record a call."""
    is_printed = not op.is_implicit and not op.schema.mutated
    return is_printed and bool(op.autograd.inputs and op.autograd.results)


def autograd_kernel(rules: Rules) -> str:
    """The runtime has that of an op that writes to its arguments."""
    scope, op, autograd = rules.scope, rules.op, rules.op.autograd
    parameters, prelude = dispatched_parameters(scope)
    keys, tensors = scope.local("keys"), [one.name for one in op.schema.tensor_arguments]
    # A C++ kernel must run below autograd, and only `abi: stable` has a later step for that.
    is_always_below = bool(op.cpp_kernels) and not scope.module.project.target.uses_stable_abi
    are_all_inputs = autograd.non_differentiable.isdisjoint(tensors)
    values, inputs = text.listed(scope.values(op.schema.values)), scope.values(autograd.inputs)
    record = text.call(f"{scope.node}.record", values, *inputs)
    return render(
        "python/autograd.py",
        definition=text.wrap(f"def {scope.function('autograd')}(", [keys, "/", *parameters], "):"),
        prelude=prelude,
        watched="" if is_always_below else _is_differentiated(scope, tensors),
        redispatch=text.call(
            f"{scope.constant}.redispatch", f"{keys} & AFTER_AUTOGRAD", *passed_on(scope)
        ),
        unrecorded=scope.call("without_history", keys, *passed_on(scope)),
        results=text.one_or_several(scope.values(one.name for one in op.schema.returns)),
        differentiated=_is_differentiated(scope, autograd.inputs)
        if is_always_below or not are_all_inputs
        else "",
        record=record if has_node(op) else "",
    ).rstrip("\n")


def _is_differentiated(scope: OpScope, names: Iterable[str]) -> str:
    def spread(name: str) -> str:
        value, code = scope.op.values[name], scope.value(name)
        if not value.is_list:
            return code
        return f"*({code} or ())" if value.is_optional else f"*{code}"

    return text.call("is_differentiated", *map(spread, names))


class Backward:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.scope, self.op, self.names = rules, rules.scope, rules.op, Locals(rules)
        self.gradients = gradients_of(self.op)
        self.tensors = self._readers(lambda reads: reads.tensors)
        self.shapes = self._readers(lambda reads: reads.shapes)
        self.others = list(self._readers(lambda reads: reads.others))
        self.has_dims = any(gradient.reads.dims for gradient in self.gradients)
        self.needs = list(map(self.names.needs, self.op.autograd.inputs))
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

    @property
    def saves(self) -> bool:
        return bool(self.tensors or self.shapes or self.others or self.has_dims)

    def save(self) -> str:
        scope, value = self.scope, self.scope.value

        def if_needed(code: str, targets: list[str]) -> str:
            is_always = set(targets) >= set(self.op.autograd.inputs)
            return code if is_always else f"{code} if {self.names.needs_any(targets)} else None"

        tensors = [if_needed(value(name), targets) for name, targets in self.tensors.items()]
        kept = [
            if_needed(f"metadata_of({value(n)})", targets) for n, targets in self.shapes.items()
        ]
        for name in self.others:  # the caller may change a list of its own
            kept.append(f"new_list({value(name)})" if self.op.values[name].is_list else value(name))
        kept += [text.call(scope.function("dims"), *scope.arguments)] if self.has_dims else []
        saved, rest = scope.local("tensors"), scope.local("others")
        body = [f"{saved} = {text.listed(tensors)}", f"{rest} = {text.listed(kept)}"]
        parameters = [*self.needs, *scope.values(self.op.formula_values)]
        return text.function(scope.function("save"), parameters, [*body, f"return {saved}, {rest}"])

    def backward(self) -> str:
        scope, names, autograd = self.scope, self.names, self.op.autograd
        parameters = [*map(names.grad, autograd.results), *self.needs, *scope.values(self.tensors)]
        parameters += [*map(names.metadata, self.shapes), *scope.values(self.others)]
        body = []
        if self.has_dims:
            parameters.append(self.dims)
            body.append(f"{text.several(scope.values(self.rules.variables))} = {self.dims}")
        for name in autograd.inputs:
            if name not in autograd.covered_by_derivatives:
                error = scope.call("not_implemented", text.literal(f"derivative for {name}"))
                body += text.branch(names.needs_any([name]), [f"raise {error}"])
        gradients = list(map(names.grad, autograd.inputs))
        body.append(" = ".join([*gradients, "None"]))
        for gradient in self.gradients:
            body += text.branch(names.needs_any(gradient.targets), self._lines(gradient))
        body.append(f"return {text.several(gradients)}")
        return text.function(scope.function("backward"), parameters, body)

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
