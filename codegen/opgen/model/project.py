"""Ops, and the project that holds them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from opgen.model.derivatives import Autograd
from opgen.model.devices import DEVICES, Device
from opgen.model.expr import Binary, Expr, Kind, kind_of
from opgen.model.kernels import Kernel, Origin
from opgen.model.layout import HEADER_KEYS
from opgen.model.rules import (
    Absent,
    Arrangement,
    Condition,
    Count,
    Form,
    Rule,
    expressions,
    forms,
    has_computed_dims,
    leaves,
)
from opgen.model.schema import BaseType, Schema, Value
from opgen.model.targets import Target
from opgen.model.testing import BATCH, Testing

IMPLICIT = "CompositeImplicitAutograd"
EXPLICIT = "CompositeExplicitAutograd"
DISPATCH_KEYS = (*DEVICES, "Meta", IMPLICIT, EXPLICIT)
FALLBACKS = ("devices", "derivatives")
VARIANTS = ("out", "inplace")
WRITER = "writer"  # the hidden op that runs a structured kernel on the buffers of `out=`
# As an op's only result, Dynamo takes none of these into a graph, unless it has a rule.
_BREAK_GRAPHS = ("int", "SymInt", "bool", "SymBool", "str", "ScalarType", "Device", "Layout")


@dataclass(frozen=True)
class TensorRule:
    rule: Rule
    text: str
    is_each: bool = False  # whether it is matched, or planned, item by item

    @property
    def arrangement(self) -> Arrangement:
        """The one that all the forms of an input share."""
        return next((form.arrangement for form in forms(self.rule)), Arrangement())

    @property
    def is_aligned(self) -> bool:
        return any(form.arrangement.alignment for form in forms(self.rule))


@dataclass(frozen=True)
class ItemGroup:
    """Lists that go through their items together."""

    inputs: tuple[str, ...]
    results: tuple[str, ...]
    variables: tuple[str, ...]  # bound anew for each item


@dataclass(frozen=True)
class Rules:
    inputs: Mapping[str, TensorRule] = field(default_factory=dict)  # in the order that they bind
    results: Mapping[str, TensorRule] = field(default_factory=dict)
    variables: Mapping[str, Kind] = field(default_factory=dict)
    dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # absent: any dtype
    require: tuple[Condition, ...] = ()
    strided: frozenset[str] = frozenset()
    scratch: Mapping[str, TensorRule] = field(default_factory=dict)
    lets: Mapping[str, str] = field(default_factory=dict)  # as written; each use is a copy
    axes: Mapping[str, str] = field(default_factory=dict)  # the tensor of each
    host_ok: frozenset[str] = frozenset()
    item_groups: tuple[ItemGroup, ...] = ()
    item_shape: str = ""  # the variable that stands for `...`, if only lists under `each` have it

    def get(self, name: str) -> TensorRule | None:
        return self.inputs.get(name) or self.results.get(name) or self.scratch.get(name)

    @property
    def scratch_values(self) -> tuple[Value, ...]:
        return tuple(Value(name, BaseType("Tensor"), name) for name in self.scratch)

    @property
    def scratch_expressions(self) -> list[Expr]:
        roots = (expr for entry in self.scratch.values() for expr in expressions(entry.rule))
        return [node for root in roots for node in root.walk()]

    @property
    def expressions(self) -> list[Expr]:
        """Every node of every rule and condition, other than a rule's bare variables."""
        entries = (*self.inputs.values(), *self.results.values())
        roots = [expr for entry in entries for expr in expressions(entry.rule)]
        roots += [condition.expr for condition in self.require]
        return [node for root in roots for node in root.walk()]

    @cached_property
    def comparisons(self) -> list[list[Expr]]:
        """The nodes of each comparison in the rules and conditions."""
        return [
            list(node.walk())
            for node in self.expressions
            if isinstance(node, Binary) and node.kind is Kind.BOOL
            if node.operator not in ("and", "or")
        ]

    @property
    def dims(self) -> list[str]:
        """The names that inputs give to a dim or a group of them, and `...`."""
        named = [name for name, kind in self.variables.items() if kind is not Kind.DTYPE]
        broadcasts = any(f.broadcasts for entry in self.inputs.values() for f in forms(entry.rule))
        return [*named, BATCH] if broadcasts else named

    @property
    def is_dynamic(self) -> bool:
        results = self.results.values()
        return self.has_count or any(f.is_dynamic for entry in results for f in forms(entry.rule))

    @property
    def has_count(self) -> bool:
        return any(isinstance(entry.rule, Count) for entry in self.results.values())

    @property
    def has_aligned(self) -> bool:
        entries = (*self.inputs.values(), *self.results.values(), *self.scratch.values())
        return any(entry.is_aligned for entry in entries)

    @property
    def has_computed_dims(self) -> bool:
        return any(has_computed_dims(entry.rule) for entry in self.inputs.values())

    def may_be_none(self, value: Value) -> bool:
        entry = self.results.get(value.name)
        return value.is_optional or (entry is not None and Absent() in leaves(entry.rule))


def size_names(schema: Schema, rules: Rules) -> list[str]:
    """What `test.sizes` and `--size` may set."""
    return rules.dims + [a.name for a in schema.arguments if kind_of(a) is Kind.INT]


@dataclass(frozen=True)
class Autocast:
    policy: str
    casts: Mapping[str, str]  # the policy of every tensor argument
    output: str | None = None
    restored: tuple[str, ...] = ()  # the results that take `output`'s dtype
    unless_given: tuple[str, ...] = ()  # ScalarType arguments that choose theirs instead


@dataclass(frozen=True)
class Fold:
    """A dim that vmap can merge its batch into: where it stands in each tensor that has it."""

    dim: str
    inputs: Mapping[str, int]
    results: tuple[int, ...]
    is_group: bool = False  # a group takes the batch as one more dim


@dataclass(frozen=True)
class Batching:
    folds: tuple[Fold, ...] = ()
    core_ranks: Mapping[str, int] = field(default_factory=dict)  # the dims after each `...`
    independent: tuple[str, ...] = ()  # the dims that are claimed, even where vmap can't fold


@dataclass(frozen=True)
class TensorType:
    name: str
    doc: str = ""
    dims: tuple[int | None, ...] = ()
    metadata: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Typing:
    types: Mapping[str, str] = field(default_factory=dict)  # by argument or result
    methods: tuple[str, ...] = ()


@dataclass(frozen=True)
class Op:
    schema: Schema
    doc: str
    kernels: tuple[Kernel, ...]
    rules: Rules
    is_structured: bool
    autocast: Autocast | None
    autograd: Autograd
    batching: Batching
    tags: tuple[str, ...]
    reference: str | None
    samples: str | None
    typing: Typing = field(default_factory=Typing)
    testing: Testing = field(default_factory=Testing)
    fallback: frozenset[str] = frozenset()
    has_dispatch: bool = True  # false for `dispatch: []`
    variants: Mapping[str, Op] = field(default_factory=dict)  # by one of VARIANTS, or WRITER
    variant_of: Schema | None = None
    shardable: Mapping[str, bool] = field(default_factory=dict)  # whether a result may be a sum
    flops: Expr | None = None
    onnx: str | None = None
    saved: tuple[str, ...] = ()  # the results that only formulas need
    is_existing: bool = False  # a function that is only tested, of which nothing is generated

    def kernel(self, key: str) -> Kernel | None:
        """The first, if the key has a list."""
        return next((kernel for kernel in self.kernels if kernel.key == key), None)

    def kernels_for(self, device: Device) -> list[Kernel]:
        key = device.key if self.kernel(device.key) else EXPLICIT
        return [kernel for kernel in self.kernels if kernel.key == key]

    def kernels_on(self, device_type: str) -> list[Kernel]:
        """Those that serve a device type, such as "cuda"."""
        devices = (one for one in DEVICES.values() if one.type == device_type)
        return [kernel for device in devices for kernel in self.kernels_for(device)]

    @property
    def kernel_names(self) -> list[str]:
        """Those that `use_kernels` can choose."""
        return list(dict.fromkeys(kernel.name for kernel in self.kernels if kernel.name))

    @property
    def lists(self) -> dict[str, list[Kernel]]:
        """The kernels that a call chooses among, by dispatch key."""
        keys = (kernel.key for kernel in self.kernels if kernel.listing)
        return {key: [kernel for kernel in self.kernels if kernel.key == key] for key in keys}

    @property
    def rules_with_unavoidable_conditions(self) -> Rules:
        """A list with no kernel for all calls narrows the op, as `require` does."""
        narrow = (listed for listed in self.lists.values() if all(k.conditions for k in listed))
        conditions = (one for listed in narrow for kernel in listed for one in kernel.conditions)
        return replace(self.rules, require=(*self.rules.require, *conditions))

    @property
    def front(self) -> Op:
        """The op that callers see, which is a composite if this one has hidden arguments."""
        if not self.schema.flags:
            return self
        return replace(self, schema=self.schema.public, kernels=(Kernel(IMPLICIT, Origin.VARIANT),))

    @property
    def visible_returns(self) -> tuple[Value, ...]:
        """What the Python function returns."""
        return tuple(result for result in self.schema.returns if result.name not in self.saved)

    @property
    def visible_places(self) -> list[int]:
        return [self.schema.returns.index(result) for result in self.visible_returns]

    @property
    def values(self) -> dict[str, Value]:
        """Arguments, returns, then scratch."""
        return self.schema.values | {value.name: value for value in self.rules.scratch_values}

    @property
    def formula_values(self) -> dict[str, Value]:
        """Arguments, returns, then the new values of mutated arguments."""
        return self.schema.values | {new.name: new for new in self.autograd.new_values.values()}

    @property
    def kernel_name(self) -> str:
        """The name of the op's kernel header and functions. A variant has its base op's."""
        return (self.variant_of or self.schema).flat_name

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The tensors that opgen allocates for the kernel."""
        return (self.schema.fresh_returns if self.is_structured else ()) + self.rules.scratch_values

    @property
    def expressions(self) -> list[Expr]:
        """Every node of its rules, kernel calls, formulas and count of flops."""
        nodes = self.rules.expressions + self.rules.scratch_expressions
        if self.flops:
            nodes += self.flops.walk()
        nodes += [node for kernel in self.kernels for node in kernel.expressions]
        return nodes + [node for formula in self.autograd.formulas for node in formula.expressions]

    @property
    def cpp_kernels(self) -> tuple[Kernel, ...]:
        return tuple(kernel for kernel in self.kernels if kernel.is_cpp)

    @property
    def python_functions(self) -> list[str]:
        """Each `module:function` that the generated package may call."""
        named = [kernel.target for kernel in self.kernels if kernel.origin is Origin.PYTHON]
        if self.calls_reference and self.reference:
            named.append(self.reference)
        if self.onnx:
            named.append(self.onnx)
        return named

    @property
    def calls_reference(self) -> bool:
        return bool(self.fallback) or any(k.origin is Origin.REFERENCE for k in self.kernels)

    def runs_on_reference(self, device: str) -> bool:
        """Whether the reference stands in for a kernel on a device type, such as "cuda"."""
        kernels = self.kernels_on(device)
        return bool(kernels) and all(kernel.origin is Origin.REFERENCE for kernel in kernels)

    @property
    def devices(self) -> tuple[Device, ...]:
        """The devices that a kernel serves."""
        serves_all = self.kernel(IMPLICIT) or self.kernel(EXPLICIT)
        return tuple(device for key, device in DEVICES.items() if serves_all or self.kernel(key))

    @property
    def cpp_devices(self) -> tuple[Device, ...]:
        """The devices that a C++ kernel serves."""
        return tuple(one for one in self.devices if any(k.is_cpp for k in self.kernels_for(one)))

    @property
    def needs_plain_tensors(self) -> bool:
        """Whether torch's own handling of lazily negated or conjugated tensors would go wrong."""
        return any(one.is_mutated or one.has_optional_items for one in self.schema.tensor_arguments)

    @property
    def is_implicit(self) -> bool:
        return self.kernel(IMPLICIT) is not None

    @property
    def has_own_autograd(self) -> bool:
        """Whether its derivatives are those of its code, and not formulas of the YAML."""
        return self.is_implicit or self.is_existing

    @property
    def has_derived_fake(self) -> bool:
        """Whether the rules alone say what the op returns."""
        says_all = all(result.name in self.rules.results for result in self.schema.fresh_returns)
        return says_all and not self.is_implicit and self.kernel("Meta") is None

    @property
    def can_be_traced(self) -> bool:
        return self.has_derived_fake or any(k.key not in DEVICES for k in self.kernels)

    @property
    def why_not_compiled(self) -> str:
        """What keeps torch.compile from taking the op into a graph, if anything."""
        returns, fresh = self.schema.returns, self.schema.fresh_returns
        is_lone = len(returns) == 1 and not returns[0].is_list and not self.rules.has_count
        if is_lone and returns[0].base in _BREAK_GRAPHS:
            return f"returns only {returns[0].type}"
        if self.is_implicit:
            return ""
        if self.schema.mutated and (odd := [r for r in fresh if r.type != BaseType("Tensor")]):
            return f"mutates, and returns {odd[0].type}"
        if not self.can_be_traced:
            return "needs result rules"
        return "returns an alias" if self.schema.may_return_view else ""

    @property
    def has_data_dependent_shape(self) -> bool:
        return "dynamic_output_shape" in self.tags

    @property
    def is_always_dynamic(self) -> bool:
        """Whether a result's shape depends on the data, whatever the arguments are."""
        if not self.rules.is_dynamic:
            return self.has_data_dependent_shape
        return any(
            all(isinstance(leaf, Form) and leaf.is_dynamic for leaf in leaves(entry.rule))
            for entry in self.rules.results.values()
        )

    @property
    def size_names(self) -> list[str]:
        return size_names(self.schema, self.rules)

    @property
    def is_random(self) -> bool:
        return "nondeterministic_seeded" in self.tags

    @property
    def seeds(self) -> list[str]:
        """The arguments from which a kernel seeds a generator of its own."""
        able = (one for one in self.schema.arguments if kind_of(one) in (Kind.INT, Kind.TENSOR))
        return [one.name for one in able if re.fullmatch(r"(\w+_)?seed", one.name)]

    @property
    def draws_numbers(self) -> bool:
        return self.is_random or bool(self.seeds)

    @property
    def is_only_for_effect(self) -> bool:
        return not self.schema.returns and not self.schema.mutated

    @property
    def twin(self) -> Schema | None:
        """A hidden op that returns no argument, for torch to compile in place of one that does."""
        returns_argument = any(result.is_mutated for result in self.schema.returns)
        if not returns_argument or "pt2_compliant_tag" not in self.tags or self.is_implicit:
            return None
        schema = self.schema.with_named_aliases()
        return Schema(f"_opgen_{schema.flat_name}", "", schema.arguments, schema.fresh_returns)

    def skips_rule_if_none(self, name: str) -> bool:
        """An optional input may be None, unless its rule says when it is."""
        entry, value = self.rules.inputs[name], self.schema.values[name]
        has_optional_items = value.has_optional_items or value.takes_none
        is_optional = has_optional_items if entry.is_each else value.is_optional
        return is_optional and Absent() not in leaves(entry.rule)

    def is_laid_out(self, argument: Value) -> bool:
        """Whether the kernel gets it as its rule arranges it, and not with the caller's strides."""
        is_viewed = argument.alias is not None and not argument.is_mutated
        name = argument.name
        return name in self.rules.inputs and name not in self.rules.strided and not is_viewed


@dataclass(frozen=True)
class Project:
    file_name: str
    include: tuple[str, ...]  # patterns
    texts: Mapping[str, str]  # by included file; "" is the main one
    digest: str
    python_dir: str
    generated_dir: str
    namespace: str
    kernel_namespace: str  # as written, for C++ kernels; `opgen.load` renames only `namespace`
    package: str
    kernel_api: str
    target: Target
    build: Mapping[str, tuple[str, ...]]
    types: Mapping[str, TensorType]
    ops: tuple[Op, ...]
    warnings: Sequence[str] = ()
    existing: tuple[Op, ...] = ()  # which are not among `ops`

    @property
    def package_dir(self) -> str:
        return PurePosixPath(self.python_dir, *self.package.split(".")).as_posix()

    @property
    def has_headers(self) -> bool:
        """Whether the user's own headers declare the kernels of `dispatch` mappings."""
        return any(self.build[key] for key in HEADER_KEYS)

    @property
    def registered_ops(self) -> list[Op]:
        """Each op, and after it its variants."""
        return [one for op in self.ops for one in (op, *op.variants.values())]

    @property
    def entries(self) -> tuple[Op, ...]:
        return (*self.ops, *self.existing)

    @cached_property
    def overloads(self) -> dict[str, list[Schema]]:
        found: dict[str, list[Schema]] = {}
        for op in self.registered_ops:
            found.setdefault(op.schema.name, []).append(op.schema.public)
        return found

    @property
    def has_lists(self) -> bool:
        return any(op.lists for op in self.ops)

    def qualified_name(self, op: Op) -> str:
        return f"{self.namespace}::{op.schema.full_name}"

    def registered_name(self, op: Op) -> str:
        """The name under which its kernels are registered."""
        return f"{self.namespace}::{op.schema.registered.full_name}"
