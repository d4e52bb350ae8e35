"""Formulas over the fast path's table: each row in every spelling, and random ones."""

import random

from opgen.lowering.fast_calls import FAST_CALLS, KEYWORDS, OPERATORS, Takes

# The names are those of the op in test_formulas.py.
LEAVES = {
    Takes.TENSOR: ["u", "v", "u", "v", "w", "k", "(u > 0)"],
    Takes.NUMBER: ["2", "-0.5", "0", "a", "n", "s", "flag", "D", "(n / D)", "(a * n - 1)", "-n",
                   "(n // 2)", "(-n % 3)", "abs(a)", "(a ** 2)", "(D ** -0.5)", "min(n, N)",
                   "(a if n > 1 else 2.5)", "u.numel()", "sizes[0]", "len(sizes)"],
    Takes.INTEGER: ["0", "1", "-1", "(D - 2)"],
    Takes.DIMS: ["0", "-1", "[0, 1]", "(1,)", "(D - 2)", "[]"],
    Takes.SHAPE: ["[1, 0]", "[N, D]", "u.shape", "sizes", "(-1, D)"],
    Takes.FLAG: ["True", "flag", "(not flag)", "(n > D)"],
    Takes.DTYPE: ["torch.float16", "w.dtype", "torch.int32"],
    Takes.DEVICE: ["u.device"],
}  # fmt: skip


def spell(row, owner, arguments, by_keyword):
    named = [
        f"{name}={text}" if name in (KEYWORDS if by_keyword else row.keyword_only) else text
        for name, text in zip(row.parameters, arguments, strict=True)
    ]
    if by_keyword and "dim" in row.parameters and not set(list(row.parameters)[1:]) <= {*KEYWORDS}:
        named = arguments  # a positional argument can't follow
    if owner == "attribute":
        return f"{arguments[0]}.{row.name}"
    if owner == "torch":
        return f"torch.{row.name}({', '.join(named)})"
    if by_keyword and named[-1].startswith("[") and Takes.SHAPE in row.parameters.values():
        named[-1] = named[-1].strip("[]")
    return f"{arguments[0]}.{row.name}({', '.join(named[1:])})"


class Drawer:
    """Only a formula's outermost call may raise: of two errors, C++ may meet either first."""

    def __init__(self, has_value):
        self.rng = random.Random(0)
        self.has_value = has_value

    def with_value(self, draw, *arguments):
        return next(filter(self.has_value, (draw(*arguments) for _ in range(200))))

    def part(self, takes, depth):
        if takes is not Takes.TENSOR or depth == 0:
            return self.rng.choice(LEAVES[takes])
        return self.with_value(self.formula, depth)

    def call(self, row, owner, depth):
        arguments = [self.part(takes, depth - 1) for takes in row.parameters.values()]
        return spell(row, owner, arguments, by_keyword=self.rng.random() < 0.5)

    def operator(self, symbol, depth):
        sides = [self.part(Takes.TENSOR, depth - 1) for _ in range(2)]
        if symbol not in "@&|^" and self.rng.random() < 0.6:
            is_reflected = symbol not in ("**", "//", "%") and self.rng.random() < 0.5
            sides[0 if is_reflected else 1] = f"({self.part(Takes.NUMBER, 0)})"
        return f"({sides[0]} {symbol} {sides[1]})"

    def formula(self, depth):
        kind = self.rng.random()
        if kind < 0.45:
            return self.operator(self.rng.choice(list(OPERATORS)), depth)
        if kind < 0.55:
            form = self.rng.choice(["(-{})", "abs({})", "({} if flag else {})", "(~({} < {}))"])
            return form.format(*(self.part(Takes.TENSOR, depth - 1) for _ in range(2)))
        row = self.rng.choice(FAST_CALLS)
        return self.call(row, self.rng.choice(row.owners), depth)


def formulas(has_value, count):
    """One with a value for each row and operator; then `count` random ones."""
    draw = Drawer(has_value)
    found = [
        draw.with_value(draw.call, row, owner, 1) for row in FAST_CALLS for owner in row.owners
    ]
    found += [draw.with_value(draw.operator, symbol, 1) for symbol in OPERATORS for _ in range(4)]
    return found + [draw.formula(3) for _ in range(count)]
