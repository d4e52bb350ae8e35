"""Every key of ops.yaml. The loader, the JSON Schema and a test of the docs all read this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opgen.model.dtypes import DTYPES
from opgen.model.project import DISPATCH_KEYS, FALLBACKS, VARIANTS
from opgen.model.targets import TARGETS
from opgen.model.testing import CHECK_NAMES

FORMAT_VERSION = 1
ABIS = tuple(TARGETS)
POLICIES = ("fp32", "lower_precision", "promote", "none")
TAGS = (
    "core", "cudagraph_unsafe", "data_dependent_output", "dynamic_output_shape", "flexible_layout",
    "generated", "inplace", "inplace_view", "maybe_aliasing_or_mutating",
    "needs_contiguous_strides", "needs_exact_strides", "needs_fixed_stride_order",
    "nondeterministic_bitwise", "nondeterministic_seeded", "out", "out_variant", "pointwise",
    "pt2_compliant_tag", "reduction", "view_copy",
)  # fmt: skip


@dataclass(frozen=True)
class Word:
    """One scalar. `choices` are enforced, in any letter case; `examples` only help an editor."""

    choices: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()


@dataclass(frozen=True)
class Flag:
    pass


@dataclass(frozen=True)
class ListOf:
    """A list. One scalar counts as a list of one."""

    item: Shape

    @property
    def scalar(self) -> Word | None:
        """The shape of an item that may stand alone."""
        item = self.item.other if isinstance(self.item, OneOf) else self.item
        return item if isinstance(item, Word) else None


@dataclass(frozen=True)
class FlagOr:
    """`true` for all of a list's choices, or a list of some."""

    some: ListOf


@dataclass(frozen=True)
class WordOr:
    """One scalar, or a list, which means something else than a list of that scalar."""

    several: ListOf


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys the user chooses."""

    value: Shape


@dataclass(frozen=True)
class Key:
    shape: Shape
    description: str
    is_required: bool = False


@dataclass(frozen=True)
class Record:
    keys: dict[str, Key] = field(default_factory=dict)


@dataclass(frozen=True)
class OneOf:
    """`mapping` if the value is a mapping, and otherwise `other`."""

    other: Shape
    mapping: MapOf | Record


Shape = Word | Flag | ListOf | FlagOr | WordOr | MapOf | Record | OneOf

_WORDS = ListOf(Word())
_POLICY = Word(POLICIES)
_RULE = Word(examples=(
    "T[N, D]", "T[..., D]", "int32[B + 1]", "T[*S[:dim], *S[dim + 1:]]", "int64[dynamic(N)]",
    "like(x)", "like(x, dtype=int8)", "zeros(T[N])", "full(T[N], -inf)", "clone(x)", "dynamic(N)",
    "permuted(T[N, D], [1, 0])", "rows(T[N, D])", "aligned(T[N, D], 16)", "each(T[...])",
))  # fmt: skip
_DTYPES = ListOf(Word(examples=tuple(DTYPES)))

AUTOCAST = Record({
    "policy": Key(_POLICY, "The policy for every floating argument.", is_required=True),
    "args": Key(MapOf(_POLICY), "Policies for single arguments."),
    "output": Key(Word(), "Floating results get the dtype that this argument arrived with."),
})  # fmt: skip

CONDITION = Record({
    "condition": Key(Word(), "What must hold, in one item with its message.", is_required=True),
    "message": Key(Word(), "Plain text that ends the condition's error."),
})  # fmt: skip

_CONDITIONS = ListOf(OneOf(Word(), CONDITION))

KERNEL = Record({
    "name": Key(Word(), "What `use_kernels` and reports call it.", is_required=True),
    "kernel": Key(Word(), "Its function, or a call of it.", is_required=True),
    "dtypes": Key(OneOf(_DTYPES, MapOf(_DTYPES)), "The dtypes that it takes, of the op's."),
    "when": Key(_CONDITIONS, "Conditions without which a call goes on to the next kernel."),
    "needs": Key(_WORDS, "Python modules that must be installed."),
    "instances": Key(MapOf(_WORDS), "The values to compile, of each integer in its template."),
    "archs": Key(_WORDS, "The GPUs that it is compiled for, such as 9.0a."),
    "sources": Key(_WORDS, "The files that are compiled for it alone. Globs work."),
    "nvcc_flags": Key(_WORDS, "More flags for nvcc, for its files."),
})  # fmt: skip

WAIVE = Record({name: Key(Word(), "Why it is wrong on purpose.") for name in CHECK_NAMES[1:]})

TEST = Record({
    "sizes": Key(MapOf(_WORDS), "More sizes to try, by dim. `opgen bench` takes the largest."),
    "values": Key(MapOf(_WORDS), "By argument: `range(N)`, `offsets(N)`, `between(0, 1)`, a list."),
    "most": Key(MapOf(Word()), "The largest size to draw, by dim, for a slow kernel."),
    "unchecked": Key(_WORDS, "Results that are not compared, such as a generator's state."),
    "batch_invariant": Key(Flag(), "Whether a row keeps its bits, whatever the batch's size."),
    "waive": Key(WAIVE, "Checks that are not run, each with the reason."),
})  # fmt: skip

OP = Record({
    "func": Key(Word(), "The schema, in torch.library's grammar.", is_required=True),
    "doc": Key(Word(), "The Python wrapper's docstring."),
    "dispatch": Key(
        OneOf(ListOf(Word(DISPATCH_KEYS)), MapOf(WordOr(ListOf(OneOf(Word(), KERNEL))))),
        "The keys that have a kernel, or a mapping from each to a function, a call or a list.",
    ),
    "existing": Key(Word(), "package.module:fn, or a call of it: tested as it is, and not built."),
    "structured": Key(Flag(), "Whether opgen allocates the outputs, for the kernel to fill."),
    "dtypes": Key(OneOf(_DTYPES, MapOf(_DTYPES)), "What T, or each dtype variable, may be."),
    "tensors": Key(MapOf(_RULE), "A dtype and shape rule for each tensor argument and return."),
    "axes": Key(MapOf(Word()), "Integer arguments that are axes, each with its tensor."),
    "let": Key(MapOf(Word()), "Names for expressions, in order."),
    "scratch": Key(MapOf(_RULE), "A rule for each tensor that opgen allocates for one call."),
    "host_ok": Key(_WORDS, "Inputs that may be on the CPU while the others are on a device."),
    "require": Key(_CONDITIONS, "Conditions that are checked before the kernel runs."),
    "strided": Key(_WORDS, "Inputs that the kernel takes with any strides."),
    "autocast": Key(OneOf(_POLICY, AUTOCAST), "How arguments are cast under autocast."),
    "saved": Key(_WORDS, "Results that exist for the formulas. The function doesn't return them."),
    "derivatives": Key(
        OneOf(Word(("non_differentiable",)), MapOf(Word())),
        "The gradient formula of each input, or `non_differentiable` to stay outside autograd.",
    ),
    "tangents": Key(
        OneOf(Word(("auto",)), MapOf(Word())),
        "The forward-mode formula of each result, or `auto` to derive them from `derivatives`.",
    ),
    "batchable": Key(_WORDS, "Dims, or `...`, along which the op works independently."),
    "shardable": Key(_WORDS, "Dims that can be split: each result has one, or is a sum over it."),
    "flops": Key(Word(), "The arithmetic of one call, for FlopCounterMode."),
    "onnx": Key(Word(), "package.module:fn, which torch.onnx.export calls in the op's place."),
    "inline": Key(ListOf(Word(DISPATCH_KEYS)), "Keys whose Python kernel torch.compile traces."),
    "types": Key(MapOf(Word()), "The tensor type of each argument and return that has one."),
    "method": Key(_WORDS, "Names under which the op is a method of its first argument's type."),
    "tags": Key(ListOf(Word(TAGS)), "PyTorch's op tags."),
    "nondeterministic": Key(
        ListOf(Word(DISPATCH_KEYS)), "Keys whose kernel must raise in deterministic mode."
    ),
    "reference": Key(Word(), "package.module:fn, a plain-torch version to test against."),
    "fallback": Key(FlagOr(ListOf(Word(FALLBACKS))), "What `reference` stands in for."),
    "autogen": Key(ListOf(Word(VARIANTS)), "Variants to generate: `out=`, and in place."),
    "samples": Key(Word(), "package.module:fn, which yields inputs for `opgen test`."),
    "test": Key(TEST, "What `opgen test` and `opgen bench` draw, and what is waived."),
})  # fmt: skip

TYPE = Record({
    "doc": Key(Word(), "The class's docstring."),
    "dims": Key(_WORDS, "The sizes of the trailing dims; `_` is any size."),
    "metadata": Key(_WORDS, "Fields, each written like a schema's argument."),
})  # fmt: skip

BUILD = Record({
    "sources": Key(_WORDS, "More files to compile, outside csrc/. Globs work."),
    "cuda_sources": Key(_WORDS, "More files to compile, only when CUDA is built."),
    "exclude": Key(_WORDS, "Files and folders that are not compiled. Globs work."),
    "headers": Key(_WORDS, "Headers that declare the kernels of `dispatch` mappings. Globs work."),
    "cuda_headers": Key(_WORDS, "As `headers`, but read only when CUDA is built."),
    "include_dirs": Key(_WORDS, "More folders to search for headers."),
    "libraries": Key(_WORDS, "Libraries to link, without `-l`."),
    "library_dirs": Key(_WORDS, "More folders to search for libraries."),
    "cxx_flags": Key(_WORDS, "More flags for the C++ compiler."),
    "nvcc_flags": Key(_WORDS, "More flags for nvcc."),
    "cuda_defines": Key(_WORDS, "Macros for every file, only when CUDA is built."),
})  # fmt: skip

FILE = Record({
    "namespace": Key(Word(), "The ops are torch.ops.<namespace>.<name>.", is_required=True),
    "package": Key(Word(), "The Python package. The default is the namespace."),
    "version": Key(Word((str(FORMAT_VERSION),)), "The version of this format."),
    "kernel_api": Key(Word(("aten", "stable")), "The tensor class that C++ kernels take."),
    "abi": Key(Word(ABIS), "The torch interface that the binary uses; `python` has no binary."),
    "python_dir": Key(Word(), "The folder that holds the package. The default is python."),
    "generated_dir": Key(Word(), "The folder that opgen owns. The default is csrc/generated."),
    "include": Key(_WORDS, "More files, with `ops` or `types`. Globs work."),
    "build": Key(BUILD, "More inputs and flags for the compiler and linker."),
    "types": Key(MapOf(TYPE), "Tensor subclasses to generate, by name."),
    "ops": Key(ListOf(OP), "One entry for each op."),
})  # fmt: skip

INCLUDED = Record({name: FILE.keys[name] for name in ("ops", "types")})


def json_schema() -> dict[str, Any]:
    schema = _json(FILE)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "opgen ops.yaml",
        "anyOf": [
            {"required": schema.pop("required")},
            {"propertyNames": {"enum": list(INCLUDED.keys)}},
        ],
        **schema,
    }


def _json(shape: Shape) -> dict[str, Any]:
    match shape:
        case Word(choices=()):
            examples = {"examples": list(shape.examples)} if shape.examples else {}
            return {"type": ["string", "number", "boolean"], **examples}
        case Word():
            listed = [int(choice) if choice.isdigit() else choice for choice in shape.choices]
            any_case = "|".join(
                "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in choice)
                for choice in shape.choices
            )
            return {"anyOf": [{"enum": listed}, {"type": "string", "pattern": f"^({any_case})$"}]}
        case Flag():
            return {"anyOf": [{"type": "boolean"}, {"enum": ["yes", "no", "on", "off"]}]}
        case ListOf():
            items = {"type": "array", "items": _json(shape.item)}
            return {"anyOf": [items, _json(shape.scalar)]} if shape.scalar else items
        case FlagOr():
            return {"anyOf": [*_json(Flag())["anyOf"], *_json(shape.some)["anyOf"]]}
        case WordOr():
            return _json(shape.several)
        case MapOf():
            return {"type": "object", "additionalProperties": _json(shape.value)}
        case OneOf():
            return {"anyOf": [_json(shape.other), _json(shape.mapping)]}
        case Record():
            return {
                "type": "object",
                "properties": {name: _json_key(key) for name, key in shape.keys.items()},
                "required": [name for name, key in shape.keys.items() if key.is_required],
                "additionalProperties": False,
            }


def _json_key(key: Key) -> dict[str, Any]:
    schema = _json(key.shape)
    if not key.is_required:
        schema = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
    return {"description": key.description, **schema}
