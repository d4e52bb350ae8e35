import torch

library = torch.library.Library("oldlib", "DEF")
library.define("fill(Tensor x, Tensor out, *, float value=1.) -> ()")
library.define("square(Tensor x) -> Tensor")
library.define("row_sums(Tensor x) -> Tensor")


def fill(x, out, *, value=1.0):
    out.copy_(x + value)


def square(x):
    return x * x


def row_sums(x):
    return x.sum(-1)


def fake_row_sums(x):
    torch._check(x.dim() == 2)  # which the kernel doesn't need
    return x.new_empty(x.shape[0])


library.impl("fill", fill, "CPU")
library.impl("square", square, "CompositeImplicitAutograd")
library.impl("row_sums", row_sums, "CPU")
torch.library.register_fake("oldlib::row_sums", fake_row_sums, lib=library)
