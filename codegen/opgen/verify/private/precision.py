"""The settings that let float32 arithmetic use fewer bits."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

# An `fp32_precision` setting, by backend and op. One that holds "none" reads as its parent does.
_Setting = tuple[str, str]
_PARENT_SETTINGS = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
_OP_SETTINGS = [(backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32 keeps ten bits of a float32, so a right kernel would differ from its reference.

    torch has old flags and new `fp32_precision` settings. Setting an old flag overwrites some new
    settings, and reading one raises if it disagrees with them.
    """
    cudnn_allowed = _cudnn_allows_tf32()
    onednn_allowed = torch._C._get_onednn_allow_tf32()
    own_precisions = _take_own_precisions()
    for setting in (*_PARENT_SETTINGS, *_OP_SETTINGS):
        _set_precision(setting, "ieee")
    matmul_precision = torch.get_float32_matmul_precision()  # which no setting contradicts now
    torch.set_float32_matmul_precision("highest")
    if cudnn_allowed:
        torch._C._set_cudnn_allow_tf32(False)
    if onednn_allowed:
        torch._C._set_onednn_allow_tf32(False)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        if cudnn_allowed:
            torch._C._set_cudnn_allow_tf32(True)
        if onednn_allowed:
            torch._C._set_onednn_allow_tf32(True)
        _restore_precisions(own_precisions)


def _cudnn_allows_tf32() -> bool:
    try:
        return torch._C._get_cudnn_allow_tf32()
    except RuntimeError:  # the caller uses the new settings, so the old flag is left alone
        return False


def _take_own_precisions() -> dict[_Setting, str]:
    """Read what each setting holds itself. Parents are cleared, or they would show through."""
    own = {}
    for setting in _PARENT_SETTINGS:
        own[setting] = _precision(setting)
        _set_precision(setting, "none")
    return own | {setting: _precision(setting) for setting in _OP_SETTINGS}


def _restore_precisions(own: dict[_Setting, str]) -> None:
    for setting in _PARENT_SETTINGS:
        _set_precision(setting, "none")
    for setting in (*_OP_SETTINGS, *reversed(_PARENT_SETTINGS)):
        _set_precision(setting, own[setting])


def _precision(setting: _Setting) -> str:
    return torch._C._get_fp32_precision_getter(*setting)


def _set_precision(setting: _Setting, precision: str) -> None:
    # cuDNN's settings start in a state that can't be set again, so none is written needlessly.
    if _precision(setting) != precision:
        torch._C._set_fp32_precision_setter(*setting, precision)
