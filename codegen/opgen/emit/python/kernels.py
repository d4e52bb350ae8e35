"""An op's real kernels and its fake one. Their shape is in templates/python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from opgen.emit.python import text
from opgen.emit.python.parameters import dispatched_parameters, passed_on
from opgen.emit.python.results import Allocations, Conformations, Layouts, arrangement_of
from opgen.emit.python.rules import Context, Rules
from opgen.emit.templating import render
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.kernels import Kernel, Origin, Passed
from opgen.model.project import EXPLICIT, IMPLICIT, Op
from opgen.model.schema import Value

_ROLES = {IMPLICIT: "composite", EXPLICIT: "any_device"}


def role_of(key: str) -> str:
    """The end of the name of that key's function."""
    return _ROLES.get(key, key.lower())


def user_function_of(rules: Rules, kernel: Kernel) -> str:
    if kernel.origin is Origin.REFERENCE:
        return rules.scope.user_function("reference")
    return rules.scope.user_function("_".join(filter(None, [role_of(kernel.key), kernel.name])))


def real_kernel(rules: Rules, kernel: Kernel) -> str:
    parameters, prelude = dispatched_parameters(rules.scope)
    body = [*prelude, *Arguments(rules).lines(), run_of(rules, kernel)]
    return text.function(rules.scope.function(role_of(kernel.key)), parameters, body)


def run_of(rules: Rules, kernel: Kernel) -> str:
    """The code that follows the lines of `Arguments`."""
    op, is_reference = rules.op, kernel.origin is Origin.REFERENCE
    return _Kernel(
        rules,
        replace(kernel, arguments=_schema_arguments(op)) if is_reference else kernel,
        user_function_of(rules, kernel),
        is_structured=op.is_structured and not is_reference,
        is_composite=op.is_implicit,
    ).printed()


def composite_of(rules: Rules, role: str) -> str:
    """Calls the reference, or the ONNX function. It takes all arguments by position."""
    scope = rules.scope
    kernel = Kernel(IMPLICIT, Origin.PYTHON, arguments=_schema_arguments(rules.op))
    run = _Kernel(rules, kernel, scope.user_function(role), False, True, may_omit_saved=True)
    body = [*Arguments(rules).lines(), run.printed()]
    return text.function(scope.function(role), scope.arguments, body)


def front(rules: Rules) -> str:
    """The composite that tells the op's kernels `needs_grad`."""
    scope = rules.scope
    parameters, body = dispatched_parameters(scope, is_public=True)
    for tensor, flag in rules.op.schema.flags.items():
        body.append(f"{scope.value(flag)} = is_recorded({scope.value(tensor)})")
    body.append(f"return {text.call(f'{scope.constant}.overload', *passed_on(scope))}")
    return text.function(scope.function("front"), parameters, body)


def fake_kernel(rules: Rules) -> str:
    scope, schema, arranged = rules.scope, rules.op.schema, _expanded_names(rules)
    parameters, body = dispatched_parameters(scope)
    body.append(rules.call_of_check(arranged.__getitem__))
    for result in schema.returns:
        if (source := schema.source_of(result)) and schema.may_be_fresh(result):
            why = text.literal(f"without {source.name}, no rule says what the op returns")
            error = scope.call("failure", why)
            body += text.branch(f"{scope.value(source.name)} is None", [f"raise {error}"])
    body += Allocations(rules.context, arranged, fills=False).lines(rules.steps.results)
    returned = []
    for result in schema.returns:
        source = schema.source_of(result)
        if source is None:
            returned.append(scope.value(result.name))
        else:
            returned.append(scope.value(source.name) if result.is_mutated else "None")
    body += [f"return {text.one_or_several(returned)}"] if returned else []
    return text.function(scope.function("fake"), parameters, body)


def layouts(rules: Rules) -> str:
    scope, arranged = rules.scope, _expanded_names(rules)
    ruled = rules.op.rules.results
    found = (
        scope.value(result.name) if result.name in ruled and result.is_tensor else "None"
        for result in rules.op.schema.returns
    )
    body = [
        rules.call_of_check(arranged.__getitem__),
        *Layouts(rules.context, arranged).lines(rules.steps.results),
        f"return {text.listed(found)}",
    ]
    return text.function(scope.function("layouts"), scope.arguments, body)


def _schema_arguments(op: Op) -> tuple[Passed, ...]:
    def passed(value: Value) -> Passed:
        expr = e.ValueRef(e.kind_of(value), value.name, may_be_none=True)
        return Passed(value, expr, value.name if value.is_keyword_only else "")

    return tuple(map(passed, op.schema.public.arguments))


def _read_by_results(op: Op) -> set[str]:
    """The names that the rules of results and scratch read, other than by `like` and `clone`."""
    entries = (*op.rules.results.values(), *op.rules.scratch.values())
    roots = (expr for entry in entries for expr in r.expressions(entry.rule))
    names = {
        one.name for root in roots if root.kind is not e.Kind.TENSOR for one in e.mentions(root)
    }
    return names.union(*(group.inputs for group in op.rules.item_groups if group.results))


def _arranged_name(rules: Rules, name: str) -> str:
    """An argument keeps its own name where the tensor that came is still needed."""
    is_needed = rules.op.values[name].is_mutated or name in _read_by_results(rules.op)
    return rules.scope.local("{}_in", name) if is_needed else rules.scope.value(name)


def _expanded_names(rules: Rules) -> dict[str, str]:
    names = (name for name in rules.broadcast if not rules.op.values[name].is_mutated)
    return {name: _arranged_name(rules, name) for name in names}


class Arguments:
    """Checks a call's arguments, and lays them out for a kernel."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.op, self.scope = rules, rules.op, rules.scope
        self.expanded = _expanded_names(rules)
        self.laid_out = list(filter(self.op.is_laid_out, self.op.schema.tensor_arguments))
        self.arranged = self.expanded | {
            one.name: _arranged_name(rules, one.name) for one in self.laid_out
        }

    def lines(self) -> list[str]:
        check = self.rules.call_of_check(self.expanded.__getitem__)
        return [check, *map(self.lay_out, self.laid_out)]

    def lay_out(self, argument: Value) -> str:
        given = self.expanded.get(argument.name) or self.scope.value(argument.name)
        if arrangement := self.op.rules.inputs[argument.name].arrangement:
            value = text.call("laid_out", given, arrangement_of(arrangement))
        elif argument.is_list or argument.is_optional:
            value = text.call("laid_out", given)
        else:
            value = f"{given}.contiguous()"
        return f"{self.arranged[argument.name]} = {value}"


@dataclass
class _Kernel:
    rules: Rules
    kernel: Kernel
    user_function: str
    is_structured: bool
    is_composite: bool  # then its results are what they are, since tracing sees the ops inside
    may_omit_saved: bool = False

    def __post_init__(self) -> None:
        self.op, self.scope, arguments = self.rules.op, self.rules.scope, Arguments(self.rules)
        self.laid_out, self.arranged = arguments.laid_out, arguments.arranged

    def printed(self) -> str:
        rules, kernel, scope = self.rules, self.kernel, self.scope
        allocated = rules.steps.results if self.is_structured else ()
        if self.has_scratch:
            allocated += rules.steps.scratch
        copied = (one.name for one in self.laid_out if one.is_mutated)
        return render(
            "python/kernel.py",
            op=scope.constant,
            device=rules.device,
            is_nondeterministic=kernel.is_nondeterministic,
            warns=kernel.is_fallback and self.op.has_dispatch,
            allocate=Allocations(rules.context, self.arranged).lines(allocated),
            sets_device=not self.is_composite and kernel.key not in ("CPU", "Meta"),
            call=self.call(),
            conform=[] if self.is_composite else [*self.conform(), *self.own()],
            copy_back=[(scope.value(name), self.arranged[name]) for name in copied],
            choose_returns=list(self.choose_returns()),
            returns=text.one_or_several(self.returned()) if self.op.schema.returns else "",
        ).rstrip("\n")

    def call(self) -> str:
        arguments = list(map(self.passed, self.kernel.arguments))
        if self.kernel.is_inline:
            call = text.call("launch", self.user_function, *arguments)
        else:
            call = text.call(f"{self.user_function}.find()", *arguments)
        returns = self.op.schema.returns
        if self.fills_results:
            return f"{self.scope.local('returned')} = {call}"
        if self.is_structured or not any(map(self.comes_from_kernel, returns)):
            return call
        if self.kernel.picks:
            call = self.scope.call("picked", call, *map(str, self.kernel.picks))
        if self.may_omit_saved and self.op.saved:
            call = self.scope.call("with_saved", call)
        if len(returns) > 1:
            call = self.scope.call("unpacked", call)
        return f"{text.one_or_several(self.scope.values(one.name for one in returns))} = {call}"

    @property
    def fills_results(self) -> bool:
        is_real = not self.is_composite and self.kernel.key != "Meta"
        return self.is_structured and is_real and bool(self.new_tensors)

    def check_filled(self) -> list[str]:
        scope, returned = self.scope, self.scope.local("returned")
        results = text.listed(scope.values(one.name for one in self.new_tensors))
        scratch = scope.values(self.op.rules.scratch if self.has_scratch else ())
        call = scope.call("check_was_filled", returned, results, *self.tensor_arguments, *scratch)
        # What it returned may be a result, which must have no other holder.
        return text.branch(f"{returned} is not None", [call, f"del {returned}"])

    @property
    def has_scratch(self) -> bool:
        mentioned = (one for passed in self.kernel.arguments for one in e.mentions(passed.expr))
        return any(one.name in self.op.rules.scratch for one in mentioned)

    @property
    def tensor_arguments(self) -> list[str]:
        names = (one.name for one in self.op.schema.tensor_arguments)
        return [self.arranged.get(name) or self.scope.value(name) for name in names]

    def passed(self, passed: Passed) -> str:
        expr = passed.expr
        code = Context(self.rules, renamed=self.arranged).python.code(expr)
        # The kernel may change a list, which may be the caller's own.
        is_list = expr.kind in (e.Kind.INTS, e.Kind.LIST) and not isinstance(expr, e.Property)
        if is_list and not self.is_new_list(expr):
            code = f"new_list({code})"
        return text.keyword_argument(passed.keyword, code) if passed.keyword else code

    def is_new_list(self, expr: e.Expr) -> bool:
        if isinstance(expr, e.ValueRef):
            return expr.name in (*self.op.rules.results, *(one.name for one in self.laid_out))
        return isinstance(expr, e.Sequence | e.Joined | e.Slice | e.WrappedAxis)

    def comes_from_kernel(self, result: Value) -> bool:
        return not result.is_mutated or self.op.schema.may_be_fresh(result)

    @property
    def new_tensors(self) -> list[Value]:
        return [one for one in self.op.schema.returns if one.holds_tensors and not one.is_mutated]

    def conform(self) -> Iterator[str]:
        if self.fills_results:
            yield from self.check_filled()
        yield from Conformations(self.rules.context, self.arranged).lines(self.rules.steps.results)
        for result in self.new_tensors:
            if result.name not in self.op.rules.results:
                name = self.scope.value(result.name)
                yield f"{name} = {self.scope.call('without_rule', text.literal(result.name), name)}"

    def own(self) -> Iterator[str]:
        earlier: list[str] = []
        for result in self.new_tensors:
            name, entry = self.scope.value(result.name), self.op.rules.get(result.name)
            yield from self.owned(name, earlier, is_padded=bool(entry and entry.is_aligned))
            earlier.append(name)

    def owned(self, result: str, earlier: list[str], is_padded: bool = False) -> list[str]:
        options = ["is_padded=True"] if is_padded else []
        call = text.call("owned", result, *self.tensor_arguments, *earlier, *options)
        return text.branch(
            f"not is_own({result})", [f"{result} = {call}  # a copy, if it is shared"]
        )

    def choose_returns(self) -> Iterator[str]:
        """A return that is an optional argument is the kernel's own where that is None."""
        scope, schema = self.scope, self.op.schema
        for result in schema.returns:
            if not (source := schema.source_of(result)) or not result.is_mutated:
                continue
            if schema.may_be_fresh(result):
                name, given = scope.value(result.name), scope.value(source.name)
                why = text.literal(f"without {source.name}, the kernel must return a tensor")
                refusal = [f"raise {scope.call('failure', why)}"]
                fresh = refusal if self.is_structured else text.branch(f"{name} is None", refusal)
                if not self.is_structured and not self.is_composite:
                    fresh += [f"{name} = alias({name})", *self.owned(name, [])]
                yield from text.branch(f"{given} is not None", [f"{name} = {given}"], fresh)

    def returned(self) -> list[str]:
        schema = self.op.schema
        sources = (
            None if self.comes_from_kernel(one) else schema.source_of(one) for one in schema.returns
        )
        pairs = zip(sources, schema.returns, strict=True)
        return self.scope.values((source or result).name for source, result in pairs)
