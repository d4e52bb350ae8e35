"""Small random ops that cross opgen's features, each with the same function in plain torch.

An op computes `f(x) * w + sum(y * y for y in ys)`, where it may lack `w` and `ys`. It returns
that value, or writes it to `x`. It may also double each `y` in place, and return `3 * x`.
"""

import random
from dataclasses import dataclass
from itertools import product

import torch

SLOPES = {"sin": "x.cos()", "exp": "x.exp()", "square": "2 * x"}
KERNELS = ("plain", "structured", "inline", "reference")
MAIN_FEATURES = list(product(KERNELS, [False, True], ["", "", "read", "written"]))
FOLDED = {"*S": "S", "N, D": "N", "...": "..."}


@dataclass(frozen=True)
class RandomOp:
    name: str
    function: str
    writes_x: bool
    returns_x: bool
    has_triple: bool
    w: str  # "", "required", "given" or "absent"
    ys: str  # "", "read" or "written"
    shape: str
    is_strided: bool
    autocast: str
    kernel: str
    derivatives: str  # "auto", "written", "reference" or "some"
    variant: str  # "", "out" or "inplace"
    layout: str  # of the tensors that it is called on

    @classmethod
    def draw(cls, seed):
        choose = random.Random(seed).choice
        # These take turns, so that even a few seeds have every mix of them.
        kernel, writes_x, ys = MAIN_FEATURES[seed % len(MAIN_FEATURES)]
        has_triple = choose([False, True])
        has_variants = not (writes_x or ys or has_triple)
        return cls(
            name=f"op{seed}",
            function=choose(list(SLOPES)),
            writes_x=writes_x,
            returns_x=writes_x and choose([False, True]),
            has_triple=has_triple,
            w=choose(["", "required", "given", "absent"]),
            ys=ys,
            shape=choose(["*S", "N, D", "..." if not ys else "*S"]),
            is_strided=choose([False, True]),
            autocast=choose(["none", "fp32", "lower_precision"]),
            kernel=kernel,
            derivatives=choose(["auto", "written", "reference", "some"]),
            variant=choose(["", "out", "inplace", "inplace"]) if has_variants else "",
            layout=choose(["contiguous", "transposed", "slice"]),
        )

    @property
    def mutates(self):
        return self.writes_x or self.ys == "written"

    @property
    def arguments(self):
        return ["x", *["w"] * bool(self.w), *["ys"] * bool(self.ys)]

    @property
    def results(self):
        return ["value"] * (not self.writes_x) + ["triple"] * self.has_triple

    def schema(self):
        types = {
            "x": "Tensor(a!)" if self.writes_x else "Tensor",
            "w": "Tensor" if self.w == "required" else "Tensor?",
            "ys": "Tensor(b!)[]" if self.ys == "written" else "Tensor[]",
        }
        arguments = ", ".join(f"{types[name]} {name}" for name in self.arguments)
        returns = ["Tensor(a!)"] * self.returns_x + [f"Tensor {name}" for name in self.results]
        return f"{self.name}({arguments}) -> ({', '.join(returns)})"

    def entry(self, module):
        kernel = f"{module}:{self.name}_kernel"
        entry = {
            "func": self.schema(),
            "dispatch": [] if self.kernel == "reference" else {"CPU": kernel},
            "tensors": {", ".join(self.arguments + self.results): f"T[{self.shape}]"},
            "autocast": self.autocast,
            "reference": f"{module}:{self.name}",
            **self.formulas(),
        }
        fallback = ["devices"] * (self.kernel == "reference")
        fallback += ["derivatives"] * (self.derivatives in ("reference", "some"))
        optional = {
            "structured": self.is_structured,
            "inline": ["CPU"] * (self.kernel == "inline"),
            "strided": self.arguments * self.is_strided,
            "fallback": fallback,
            "autogen": [self.variant] * bool(self.variant),
            "batchable": [FOLDED[self.shape]] * self.folds,
        }
        return entry | {key: value for key, value in optional.items() if value}

    @property
    def is_structured(self):
        return self.kernel == "structured" and bool(self.results)

    @property
    def folds(self):
        return not self.mutates and not self.ys

    def formulas(self):
        if self.derivatives == "reference":
            return {}
        grad, value = ("grad_x", "x_new") if self.writes_x else ("grad_value", "value")
        w = {"": "1", "required": "w"}.get(self.w, "(w if w is not None else torch.ones_like(x))")
        slope, applied = f"{SLOPES[self.function]} * {w}", f"x.{self.function}()"
        doubled = f"[2 * y * {grad} + 2 * g for y, g in zip(ys, grad_ys)]"
        backward = {
            "x": f"{grad} * {slope}" + " + 3 * grad_triple" * self.has_triple,
            "w": f"{grad} * {applied}",
            "ys": doubled if self.ys == "written" else f"[2 * y * {grad} for y in ys]",
        }
        named = ["x"] if self.derivatives == "some" and self.ys != "written" else self.arguments
        derivatives = {name: backward[name] for name in named}
        if self.derivatives != "written":
            return {"derivatives": derivatives, "tangents": "auto"}
        terms = [f"x_t * {slope}", *[f"w_t * {applied}"] * bool(self.w)]
        terms += ["sum(2 * y * t for y, t in zip(ys, ys_t))"] * bool(self.ys)
        tangents = {value: " + ".join(terms)}
        tangents |= {"triple": "3 * x_t"} if self.has_triple else {}
        tangents |= {"ys_new": "[2 * t for t in ys_t]"} if self.ys == "written" else {}
        return {"derivatives": derivatives, "tangents": tangents}

    def plain(self, *arguments):
        given = dict(zip(self.arguments, arguments, strict=True))
        x, w, ys = given["x"], given.get("w"), given.get("ys", [])
        old = x.clone()
        value = getattr(old, self.function)() * (1 if w is None else w.clone())
        value = value + sum(y.clone().square() for y in ys)
        for y in ys if self.ys == "written" else ():
            y.mul_(2)
        if self.writes_x:
            x.copy_(value)
        results = {"value": value, "triple": 3 * old}
        returned = [x] * self.returns_x + [results[name] for name in self.results]
        return returned[0] if len(returned) == 1 else tuple(returned) or None

    def run_kernel(self, *arguments):
        returned = self.plain(*arguments[: len(self.arguments)])
        if not self.is_structured:
            return returned
        made = returned if isinstance(returned, tuple) else [returned]
        for out, result in zip(
            arguments[len(self.arguments) :], made[self.returns_x :], strict=True
        ):
            out.copy_(result)

    def cast_by_hand(self, *arguments):
        """`plain`, as the policy says that it runs under bfloat16 autocast."""
        if self.autocast != "none" and not self.mutates and self.variant != "inplace":
            dtype = torch.float32 if self.autocast == "fp32" else torch.bfloat16
            arguments = torch.utils._pytree.tree_map_only(
                torch.Tensor, lambda tensor: tensor.to(dtype), arguments
            )
        with torch.autocast("cpu", enabled=False):
            return self.plain(*arguments)

    def views(self, bases):
        """The op's arguments, in its layout, from four tensors of 3 x 3."""
        view = {"contiguous": lambda t: t, "transposed": torch.t, "slice": lambda t: t[1:, ::2]}
        x, w, *ys = map(view[self.layout], bases)
        if self.shape == "..." and self.w:
            w = w[0]
        given = {"x": x, "w": None if self.w == "absent" else w, "ys": ys}
        return [given[name] for name in self.arguments]
