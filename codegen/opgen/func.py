"""torch.func's transforms, under which a Tensor subclass keeps its class and attributes."""

from opgen.runtime.python.typed.func import (
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    retain_types,
    vjp,
    vmap,
)

__all__ = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "retain_types", "vjp", "vmap"]
