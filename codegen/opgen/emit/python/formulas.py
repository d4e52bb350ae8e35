"""`derivatives` and `tangents` in Python, which is what says their meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opgen.emit.python import text
from opgen.emit.python.expressions import Expressions
from opgen.emit.python.rules import Rules
from opgen.lowering import fast_calls
from opgen.lowering.formulas import Term, reads_of, terms_of
from opgen.lowering.reuse import Source, may_write_over, source_of
from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr, Kind


class Locals:
    """The names under which formulas find what they read, and leave what they give."""

    def __init__(self, rules: Rules) -> None:
        self.scope, self.op = rules.scope, rules.op
        self.call = rules.scope.local("call")  # a Derivative

    def grad(self, name: str) -> str:
        if name in self.op.autograd.inputs:  # in the YAML, `grad_x` is that of a new value
            return self.scope.local("{}_grad", name)
        is_the_result = self.op.autograd.results == (name,)
        return self.scope.local("grad") if is_the_result else self.scope.local("grad_{}", name)

    def tangent(self, name: str) -> str:
        return self.scope.local("{}_t", name)

    def needs(self, name: str) -> str:
        """The name of a flag, or for a list, of a flag for each item."""
        return self.scope.local("needs_{}", name)

    def needs_any(self, names: Iterable[str]) -> str:
        values = self.op.formula_values
        flags = (f"any({self.needs(n)})" if values[n].is_list else self.needs(n) for n in names)
        return " or ".join(flags)

    def metadata(self, name: str) -> str:
        return self.scope.local("{}_meta", name)

    def source(self, source: Source) -> str:
        return (self.grad if source.is_gradient else self.scope.value)(source.name)

    def is_free(self, source: Source) -> str:
        """The name of the flag that says whether `reuse` may write over it."""
        return self.scope.local("{}_is_free", self.source(source))

    def refusal_if_unprepared(self, name: str, is_wanted: str) -> list[str]:
        """A graph that was traced with no derivative by a tensor has fixed its `needs_grad`."""
        test = f"{is_wanted} and not {self.scope.value(self.op.schema.flags[name])}"
        return text.branch(test, [f"raise {self.scope.call('unprepared', text.literal(name))}"])


# From the call of an op, and its argument, to the code for the step of that argument's formula.
StepOf = Callable[[e.OpCall, str], str]


class Formulas(Expressions):
    """Prints one formula. Inside a step, it may be run only to be transposed."""

    def __init__(self, rules: Rules, formula: Formula, step_of: StepOf, is_in_step: bool) -> None:
        self.scope, self.locals = rules.scope, Locals(rules)
        super().__init__(rules.op, self.scope.constant, self.scope.value, rules.matching.unsure)
        self.formula, self.step_of, self.is_in_step = formula, step_of, is_in_step
        self.values, self.reads = self.op.formula_values, reads_of(self.op, formula)
        self.is_backward = formula in self.op.autograd.derivatives
        self.derivative = self.locals.grad if self.is_backward else self.locals.tangent
        file = formula.position.file or self.scope.module.project.file_name
        self.where = text.literal(f"{file}:{formula.position.line}")
        self.sure = ""  # the incoming value that the current term is known to have

    @property
    def may_leave_none(self) -> bool:
        """Whether its targets must start as None."""
        return bool(terms_of(self.op, self.formula)[0].guards)

    def lines(self) -> list[str]:
        lines = []
        targets = list(map(self.derivative, self.formula.targets))
        is_single = len(targets) == 1 and not self.values[self.formula.targets[0]].is_list
        assigned = targets[0] if is_single else text.several(targets)
        for index, term in enumerate(terms_of(self.op, self.formula)):
            value = self.term(term, is_single)
            if index:
                value = text.call("plus", targets[0] if is_single else text.listed(targets), value)
            tests = " or ".join(map(self.has_incoming, term.guards))
            lines += (
                text.branch(tests, [f"{assigned} = {value}"])
                if tests
                else [f"{assigned} = {value}"]
            )
        return lines

    def term(self, term: Term, is_single: bool) -> str:
        """Code that also checks what the term gives, unless that is sure to be a tensor."""
        self.sure, targets = term.sure, self.formula.targets
        code = self.code(term.expr)
        if is_single:
            is_tensor = self.gives_tensor(term.expr)
            return (
                code if is_tensor else self.scope.call("term_for", text.literal(targets[0]), code)
            )
        needs = text.mapping({name: self.locals.needs(name) for name in targets})
        if any(self.values[name].is_list for name in targets):
            return self.scope.call("list_terms_for", self.where, needs, code)
        return self.scope.call("terms_for", needs, code)

    def gives_tensor(self, expr: Expr) -> bool:
        match expr:
            case e.TorchCall():
                return fast_calls.bind(expr) is not None
            case e.OpCall(kind=Kind.TENSOR):
                callee = self.scope.module.ops[expr.callee.full_name]
                (result,) = callee.schema.returns
                is_verified = result.name in callee.rules.results and not callee.is_implicit
                return is_verified and not callee.rules.may_be_none(result)
            case e.Grad() | e.Tangent():
                return expr.kind is Kind.TENSOR and not expr.may_be_none
        return expr.kind is Kind.TENSOR and isinstance(expr, e.Binary | e.Unary | e.Adjoint)

    def has_incoming(self, name: str) -> str:
        incoming = self.derivative(name)
        return f"tensors_in({incoming})" if self.values[name].is_list else f"{incoming} is not None"

    @property
    def any_incoming(self) -> str:
        autograd = self.op.autograd
        names = autograd.results if self.is_backward else autograd.covered_by_tangents
        return f"first_tensor({', '.join(map(self.derivative, names))})"

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Grad() | e.Tangent():
                return self.incoming(expr)
            case e.NeedsGrad():
                is_input = self.is_backward and expr.name in self.op.autograd.inputs
                return self.locals.needs_any([expr.name]) if is_input else "False"
            case e.IsPresent():
                return f"{self.saved_or_metadata(expr.name)} is not None"
            case e.Length(sequence=e.ValueRef(name=name)):
                return f"len({self.saved_or_metadata(name)})"
            case e.Comprehension():
                return self.comprehension(expr)
            case e.Local():
                return self.item_name(expr.name)
            case e.LocalIsPresent():
                return f"{self.item_name(expr.name)} is not None"
            case e.Shapes():
                return self.locals.metadata(expr.name)
            case e.Unary(kind=Kind.TENSOR, operator="sum") if not isinstance(
                expr.operand, e.ValueRef
            ):
                return f"sum_of({self.code(expr.operand)}, {self.any_incoming})"
            case e.Adjoint():
                return self.adjoint(expr)
            case e.Droppable(scaling=scaling) if self.is_in_step:
                operation = "torch.mul" if scaling.operator == "*" else "torch.div"
                operands = map(self.code, (scaling.left, scaling.right))
                return _call("droppable", [self.locals.call, operation, *operands])
            case e.Droppable():
                return self.grouped(expr.scaling)
            case e.Opaque(result=result):
                inputs = self.scope.values(self.op.autograd.inputs)
                return self.helper("opaque", text.literal(result.name), self.code(result), *inputs)
            case e.Reuse():
                return self.reuse(expr)
            case e.Indexed():
                return f"{self.grouped(expr.tensor)}[{', '.join(map(self.index, expr.indices))}]"
            case e.Span(kind=Kind.OTHER):
                return "..."
            case e.Span():
                return self.span(expr.start, expr.stop, *filter(None, [expr.step]))
            case e.OpCall():
                return self.op_call(expr)
            case e.TorchCall():
                return self.torch_call(expr)
        return super().code(expr)

    def incoming(self, expr: e.Grad | e.Tangent) -> str:
        incoming, value = self.derivative(expr.name), self.values[expr.name]
        if expr.name == self.sure:
            return incoming
        arguments = [incoming, self.locals.metadata(expr.name)]
        if self.op.rules.may_be_none(value) and not expr.may_be_none and not value.is_list:
            arguments.append(self.any_incoming)
        return _call("or_zeros", arguments)

    def reuse(self, expr: e.Reuse) -> str:
        assert self.formula.expr is not None
        source = source_of(expr)
        may_write = not self.is_in_step and source in may_write_over(self.op, self.formula)
        is_free = self.locals.is_free(source) if may_write else "False"
        read = [
            *map(self.derivative, e.incoming(self.formula.expr)),
            *map(self.spell, self.reads.tensors),
        ]
        others = (name for name in read if name != self.locals.source(source))
        return _call("reused", [self.code(expr.tensor), is_free, *others])

    def saved_or_metadata(self, name: str) -> str:
        is_at_hand = name in (*self.reads.tensors, *self.reads.others)
        return self.spell(name) if is_at_hand else self.locals.metadata(name)

    def item_name(self, name: str) -> str:
        return self.scope.local("the_{}", name)

    def comprehension(self, expr: e.Comprehension) -> str:
        sources = list(map(self.grouped, expr.sources))
        items = self.helper("zipped", self.where, *sources) if sources[1:] else sources[0]
        loop = f"for {', '.join(map(self.item_name, expr.variables))} in {items}"
        condition = f" if {self.grouped(expr.condition)}" if expr.condition else ""
        return f"[{self.code(expr.element)} {loop}{condition}]"

    def adjoint(self, expr: e.Adjoint) -> str:
        callee = self.scope.module.of(expr.call.callee.full_name)
        first = [callee.constant, self.step_of(expr.call, expr.argument)]
        first += [text.literal(expr.argument), self.code(expr.tangent)]
        return _call("adjoint", first + self.arguments(expr.call), expr.call.keywords)

    def index(self, expr: Expr) -> str:
        """A list's default is a tuple, which would index several dims."""
        may_be_tuple = expr.kind is Kind.INTS and not isinstance(expr, e.Span | e.Sequence)
        return f"list({self.code(expr)})" if may_be_tuple else self.code(expr)

    def divisor(self, expr: Expr) -> str:
        return self.grouped(expr)  # the node words the error

    def power(self, expr: e.Binary) -> str:
        if expr.kind is not Kind.TENSOR:
            return self.of_both("raised", expr)
        return f"({self.grouped(expr.left)} ** {self.grouped(expr.right)})"

    def owner_of_property(self, tensor: Expr) -> str:
        if isinstance(tensor, e.ValueRef):
            return self.locals.metadata(tensor.name)
        return super().owner_of_property(tensor)

    def torch_call(self, call: e.TorchCall) -> str:
        if call.owner == e.ATTRIBUTE:
            return f"{self.grouped(call.arguments[0])}.{call.name}"
        if model := e.filled_like(call):  # which may be a DTensor
            return f"{self.owner_of_property(model)}.{call.name}()"
        if fast_calls.bind(call) is None:
            names = [text.literal(call.path), text.literal(call.aten_name)]
            return _call("call_torch", [*names, *map(self.code, call.arguments)], call.keywords)
        if call.owner == e.METHOD:
            method = f"{self.grouped(call.arguments[0])}.{call.name}"
            return _call(method, list(map(self.code, call.arguments[1:])), call.keywords)
        return _call(call.path, list(map(self.code, call.arguments)), call.keywords)

    def op_call(self, call: e.OpCall) -> str:
        callee = self.scope.module.of(call.callee.full_name).front
        if call.guarded:
            first = [self.constant, callee, text.strings(call.guarded)]
            return _call("guarded", first + self.arguments(call), call.keywords)
        return _call(f"{callee}.overload", self.arguments(call), call.keywords)

    def arguments(self, call: e.OpCall) -> list[str]:
        arguments = []
        for name, given in e.arguments_by_name(call).items():
            size = call.callee.values[name].list_size
            is_repeated = size and given.kind is Kind.INT
            arguments.append(f"[{self.code(given)}] * {size}" if is_repeated else self.code(given))
        return arguments


def _call(function: str, arguments: list[str], keywords: tuple[str, ...] = ()) -> str:
    count = len(arguments) - len(keywords)
    named = map(text.keyword_argument, keywords, arguments[count:])
    return f"{function}({', '.join([*arguments[:count], *named])})"
