"""The private APIs of torch with which `opgen import` reads what a library has registered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch._dynamo.source import ConstantSource
from torch._library import fake_impl, simple_registry
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensorMode

from opgen.runtime.python.private.dispatch import Overload

__all__ = ["ConstantSource", "FakeTensorMode"]


def is_custom_op_without_backward(name: str) -> bool:
    return name in OPDEFS and OPDEFS[name]._backward_fn is None


@contextmanager
def own_fake_kernel(op: Overload, mode: FakeTensorMode) -> Iterator[Callable[..., object]]:
    """The Python function that is registered as the op's fake, ready to call, or else the op."""
    function = simple_registry.singleton.find(op.name()).fake_impl.kernel
    with fake_impl.set_ctx_getter(lambda: fake_impl.FakeImplCtx(mode, op)):
        yield function or op
