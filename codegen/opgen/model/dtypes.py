"""torch's dtypes, by their Python names."""

from __future__ import annotations

# The value is torch's ScalarType name and number.
DTYPES = {
    "uint8": ("Byte", 0),
    "int8": ("Char", 1),
    "int16": ("Short", 2),
    "int32": ("Int", 3),
    "int64": ("Long", 4),
    "float16": ("Half", 5),
    "float32": ("Float", 6),
    "float64": ("Double", 7),
    "complex32": ("ComplexHalf", 8),
    "complex64": ("ComplexFloat", 9),
    "complex128": ("ComplexDouble", 10),
    "bool": ("Bool", 11),
    "bfloat16": ("BFloat16", 15),
    "float8_e5m2": ("Float8_e5m2", 23),
    "float8_e4m3fn": ("Float8_e4m3fn", 24),
    "float8_e5m2fnuz": ("Float8_e5m2fnuz", 25),
    "float8_e4m3fnuz": ("Float8_e4m3fnuz", 26),
    "uint16": ("UInt16", 27),
    "uint32": ("UInt32", 28),
    "uint64": ("UInt64", 29),
    "float8_e8m0fnu": ("Float8_e8m0fnu", 44),
    "float4_e2m1fn_x2": ("Float4_e2m1fn_x2", 45),
}

ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "fp64": "float64",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}

# What autocast casts. float64 is a choice of precision, and 8-bit floats need their scales.
LOWER_PRECISION = ("float16", "bfloat16")
CASTABLE = ("float32", *LOWER_PRECISION)


def find_dtype(spelling: str) -> str | None:
    """The canonical name for `torch.float`, `FP32` and the like."""
    name = spelling.lower().removeprefix("torch.")
    name = ALIASES.get(name, name)
    return name if name in DTYPES else None


def is_differentiable(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))
