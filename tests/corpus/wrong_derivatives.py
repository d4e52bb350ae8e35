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
