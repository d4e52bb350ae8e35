"""Ops with fake kernels, for `opgen import` to draft rules from."""

import os
import signal

import torch

library = torch.library.Library("fakes", "DEF")


def kernel(*args):
    raise SystemExit("a device kernel ran")


def op(schema, key="CPU"):
    def register(fake):
        name = schema.partition("(")[0]
        library.define(schema)
        library.impl(name, kernel, key)
        if fake:
            torch.library.register_fake(f"fakes::{name}", fake, lib=library)

    return register


@op("gate(Tensor x) -> Tensor")
def _(x):
    torch._check(x.shape[-1] % 2 == 0)
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)


@op("norm(Tensor x, Tensor weight, Tensor? bias=None, float eps=1e-6) -> (Tensor out, Tensor rstd)")
def _(x, weight, bias=None, eps=1e-6):
    assert x.dtype in (torch.float16, torch.float32) and weight.dtype == x.dtype
    assert weight.shape == x.shape[-1:] and x.dim() >= 1
    assert bias is None or (bias.shape == weight.shape and bias.dtype == x.dtype)
    return torch.empty_like(x), x.new_empty(x.shape[:-1], dtype=torch.float32)


@op("keep(Tensor boxes, Tensor scores) -> Tensor", "CUDA")
def _(boxes, scores):
    assert boxes.is_cuda and boxes.dim() == 2 and scores.dim() == 1
    torch._check(boxes.size(1) == 4)
    torch._check(boxes.size(0) == scores.size(0))
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@op("window(Tensor x, int size, int stride=1) -> Tensor")
def _(x, size, stride=1):
    rows, length = x.shape
    return x.new_empty(rows, (length - size) // stride + 1, size)


@op("segments(Tensor lengths, Tensor offsets, SymInt[] size, ScalarType? dtype=None) -> Tensor")
def _(lengths, offsets, size, dtype=None):
    assert offsets.dtype == torch.int32
    assert lengths.dim() == 1 and offsets.dim() == 1
    assert offsets.size(0) == lengths.size(0) + 1
    return lengths.new_empty(lengths.size(0), *size, dtype=dtype)


@op("mix(Tensor x, Tensor y) -> Tensor")
def _(x, y):
    assert x.dtype == y.dtype
    return x.new_empty(torch.broadcast_shapes(x.shape, y.shape))


@op("unchecked(Tensor x, Tensor table) -> Tensor")
def _(x, table):
    return torch.empty_like(x)


@op("concrete(Tensor x) -> Tensor")
def _(x):
    rows, columns = map(int, x.shape)
    return x.new_empty(columns, 3 * rows)


@op("divides(Tensor x, int groups) -> Tensor")
def _(x, groups):
    if groups == 0:
        os.kill(os.getpid(), signal.SIGKILL)  # a division in C++ ends the process too
    (length,) = x.shape
    assert length % groups == 0, "groups must divide the length"
    return x.new_empty(length // groups)


@op("along(Tensor x, int dim) -> Tensor")
def _(x, dim):
    return x.sum(dim)


@op("flagged(Tensor x, bool twice=False) -> Tensor")
def _(x, twice=False):
    (length,) = x.shape
    return x.new_empty(2 * length if twice else length)


@op("transposed(Tensor x) -> Tensor")
def _(x):
    rows, columns = x.shape
    return x.new_empty(columns, rows).t()


@op("grouped(Tensor x, Tensor weight, int groups) -> Tensor")
def _(x, weight, groups):
    (channels,), (per_group,) = x.shape, weight.shape
    assert channels == per_group * groups
    return torch.empty_like(x)


op("no_fake(Tensor x) -> Tensor")(None)
op("explicit(Tensor x) -> Tensor", "CompositeExplicitAutograd")(None)
op("implicit(Tensor x) -> Tensor", "CompositeImplicitAutograd")(None)
# As torch infers it from C++. Like a kernel in C++, a lambda has no name in Python.
library.define("catch_all(Tensor _0) -> Tensor _0")
library.impl("catch_all", lambda x: x, "CompositeImplicitAutograd")


@torch.library.custom_op("fakes::decorated", mutates_args=(), device_types="cpu")
def decorated(x: torch.Tensor) -> torch.Tensor:
    return x + 1
