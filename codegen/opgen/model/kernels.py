"""An op's kernels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opgen.model.expr import Expr, Instanced, Kind
from opgen.model.rules import Condition
from opgen.model.schema import Value

REFERENCE = "reference"  # the item of a list that runs the op's reference
USE_KERNELS = "use_kernels"  # the function of a package that overrides the choice


@dataclass(frozen=True)
class OwnBuild:
    """The CUDA files that are compiled for one kernel, and how."""

    archs: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # patterns
    nvcc_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    """What a kernel has as one of a device's several."""

    name: str
    conditions: tuple[Condition, ...] = ()  # from `dtypes`, `archs`, `when` and `instances`
    needs: tuple[str, ...] = ()  # Python modules
    own_build: OwnBuild | None = None


class Origin(Enum):
    NAMED_BY_OPGEN = "named by opgen"
    CPP = "C++"
    PYTHON = "Python"
    REFERENCE = "reference"
    VARIANT = "variant"  # a composite of the op that it is a variant of


@dataclass(frozen=True)
class Passed:
    """One argument of a kernel."""

    value: Value  # of the op; or else made up, to give `expr` a name and a type
    expr: Expr
    keyword: str = ""


@dataclass(frozen=True)
class Kernel:
    key: str
    origin: Origin
    target: str = ""  # `ns::fn` or `package.module:fn`; empty where opgen names it
    is_nondeterministic: bool = False
    is_inline: bool = False
    arguments: tuple[Passed, ...] = ()
    template: tuple[Expr, ...] = ()
    picks: tuple[int, ...] = ()  # the items of what it returns that are the op's results
    takes_the_schema: bool = True  # whether `arguments` are just the op's, then its outputs
    listing: Listing | None = None  # if the call chooses among its key's kernels
    is_fallback: bool = False  # whether it is the reference, for want of a kernel

    @property
    def name(self) -> str:
        return self.listing.name if self.listing else ""

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.listing.conditions if self.listing else ()

    @property
    def needs(self) -> tuple[str, ...]:
        return self.listing.needs if self.listing else ()

    @property
    def own_build(self) -> OwnBuild | None:
        return self.listing.own_build if self.listing else None

    @property
    def is_cpp(self) -> bool:
        return self.origin in (Origin.CPP, Origin.NAMED_BY_OPGEN)

    @property
    def instanced(self) -> list[Instanced]:
        return list(dict.fromkeys(part for part in self.template if isinstance(part, Instanced)))

    @property
    def is_instanced_by_values(self) -> bool:
        """Whether its template takes an integer or a `bool` of the call, and not only dtypes."""
        return any(part.kind is not Kind.DTYPE for part in self.instanced)

    @property
    def expressions(self) -> list[Expr]:
        return [node for passed in self.arguments for node in passed.expr.walk()]
