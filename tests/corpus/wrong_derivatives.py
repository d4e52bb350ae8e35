"""Right kernels with wrong formulas."""

import torch
from torch.nn import functional

from corpus.registry import PAIR, PRODUCT, REDUCED, fault, right


@fault("grad", derivatives={"x": "grad * x.cos() * 1.001"})
def is_off_by_a_thousandth(x):
    return x.sin()


@fault("grad", dtypes=["float32"], derivatives={"x": "grad * x.cos() * 1.05"})
def is_off_in_float32(x):
    return x.sin()


@fault("grad", derivatives={"x": "grad * x.cos() * 1.1"})
def is_off_with_float32_inside(x):
    return x.float().sin().to(x.dtype)


@fault("grad", derivatives={"x": "grad.abs() * x.cos()"})
def takes_the_incoming_gradient_as_positive(x):
    return x.sin()


@fault("grad", "Tensor x, float a=1.0", derivatives={"x": "grad"})
def forgets_a_scale(x, a):
    return a * x


@fault("grad", derivatives={"x": "grad * (x > 0)"})
def passes_a_gradient_above_a_clamp(x):
    return functional.relu6(x)


@fault("grad", derivatives={"x": "grad * result * (1 - result)"})
def has_only_the_diagonal_of_softmax(x):
    return x.softmax(1)


@fault("grad", "Tensor x, int dim=-1", derivatives={"x": "grad.flip(-1).cumsum(-1).flip(-1)"})
def ignores_dim_in_backward(x, dim):
    return x.cumsum(dim)


@fault("grad", "Tensor x, Tensor y", tensors=PAIR, derivatives={"x": "grad * x", "y": "grad * y"})
def swaps_two_gradients(x, y):
    return x * y


@fault(
    "grad",
    "Tensor a, Tensor b",
    tensors=PRODUCT,
    derivatives={"a": "grad @ b.t() * needs_grad(b)", "b": "a.t() @ grad"},
)
def is_wrong_unless_all_need_a_gradient(a, b):
    return a @ b


@fault("grad", dtypes=["complex128"], derivatives={"x": "grad * 2 * x"})
def forgets_to_conjugate(x):
    return x * x


@fault(
    "grad",
    tensors=REDUCED,
    dtypes=["float32"],
    require="D == 64",
    derivatives={"x": "grad.unsqueeze(1) * (x == x.amin(1, keepdim=True))"},
)
def sends_a_maximums_gradient_to_the_minimum(x):
    return x.amax(1)


@fault("grad", tags="nondeterministic_seeded", derivatives={"x": "grad"})
def forgets_the_mask_of_dropout(x):
    return functional.dropout(x, 0.5)


@right("Tensor x, Tensor y", tensors=PAIR)
def product_up_to_column_64(x, y):
    return x * y * (torch.arange(x.shape[1], device=x.device) < 64)


@fault("grad", reference=torch.sin, derivatives={"x": "product_up_to_column_64(grad, x.cos())"})
def has_a_backward_kernel_with_no_tail(x):
    return x.sin()


@fault(
    "tangent",
    derivatives={"x": "product_up_to_column_64(grad, x.cos())"},
    tangents={"result": "x_t * x.cos()"},
)
def has_modes_that_differ_on_large_inputs(x):
    return x.sin()


@fault("tangent", "Tensor x, Tensor y", tensors=PAIR, tangents={"result": "x_t * y - x * y_t"})
def has_a_wrong_sign_in_a_tangent(x, y):
    return x * y


@fault("gradgrad", derivatives={"x": "grad * x.detach().cos()"})
def detaches_in_backward(x):
    return x.sin()


WRITTEN = {"returns": "()", "tensors": {"x, w": "T[N]"}}
LISTS = {"returns": "Tensor[]", "tensors": {"xs": "each(T[N])", "result": "like(xs)"}}


@fault("grad", "Tensor! x, Tensor w", derivatives={"x": "grad * w", "w": "grad * x_new"}, **WRITTEN)
def takes_the_new_value_for_the_old(x, w):
    x.mul_(w)


@fault("grad", "Tensor! x, Tensor w", derivatives={"x": "grad", "w": "grad"}, **WRITTEN)
def passes_a_gradient_to_what_it_overwrites(x, w):
    x.copy_(w)


@fault(
    "tangent",
    "Tensor! x, Tensor w",
    derivatives={"x": "grad * w", "w": "grad * x"},
    tangents={"x_new": "x_t * w + x_new * w_t"},
    **WRITTEN,
)
def takes_the_new_value_for_the_old_in_a_tangent(x, w):
    x.mul_(w)


@fault("grad", "Tensor[] xs", derivatives={"xs": "[2 * g * xs[0].mean() for g in grad]"}, **LISTS)
def takes_every_item_for_the_first(xs):
    return [x * x for x in xs]


@fault("tangent", "Tensor[] xs", tangents={"result": "[x * t for x, t in zip(xs, xs_t)]"}, **LISTS)
def halves_the_tangents_of_a_list(xs):
    return [x * x for x in xs]


@fault("tangent", derivatives={"x": "(2 * grad).clamp(-0.01, 0.01) * 100"}, tangents="auto")
def transposes_what_is_not_linear(x):
    return 2 * x


@fault("grad", reference=lambda x: x * x.detach(), fallback="derivatives")
def falls_back_on_a_reference_that_detaches(x):
    return x * x


@fault("gradgrad", reference=lambda x: _Square.apply(x), fallback="derivatives")
def falls_back_on_a_reference_of_the_first_order(x):
    return x * x


class _Square(torch.autograd.Function):
    forward = staticmethod(lambda x: x * x)
    setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))
    backward = staticmethod(lambda ctx, grad: 2 * grad * ctx.saved_tensors[0].detach())
