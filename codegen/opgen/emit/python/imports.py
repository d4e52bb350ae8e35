"""The names that `_ops.py` takes from the runtime."""

from __future__ import annotations

import re
from collections.abc import Collection

_BY_MODULE = {
    "autograd.derivative": "Derivative gradients_by",
    "autograd.fallback": "gradients_by_reference or_else tangents_by_reference warn_of_reference",
    "autograd.formulas": "completed first_tensor metadata_of or_zeros plus term_for terms_for",
    "autograd.lists": "list_terms_for sum_of zipped",
    "autograd.list_node": "ListNode",
    "autograd.node": "Node has_large is_differentiated needs_of_this_pass",
    "autograd.opaque": "define_opaque edge_of guarded opaque",
    "autograd.recording": "is_recorded unprepared",
    "autograd.reuse": "is_last_holder reused",
    "autograd.torch_calls": "call_torch",
    "autograd.transposes": "adjoint below_transform droppable elementwise transpose_of",
    "calls.autocast": "Policy casting_first register_autocast",
    "calls.backend_select": "device_kernel mixed_kernel stable_kernel",
    "calls.checks": (
        "Alternatives Misfit check_arguments expanded items_of joined wrong_dim wrong_rank"
    ),
    "calls.choice": "KernelList capability choose_from_environment",
    "calls.determinism": "alert_nondeterministic",
    "calls.expressions": "bound divisor item power present raised wrap_axes wrap_axis",
    "calls.front": "define_front",
    "calls.kernels": "UserFunction as_kernel on_device",
    "calls.layouts": "check_sizes copy_back empty_items fill laid_out",
    "calls.results": (
        "alias check_was_filled conformed conformed_dynamic conformed_like counted owned picked"
        " unpacked with_saved within without_rule"
    ),
    "errors": "broken_rule failure not_implemented unmet wrong_arithmetic",
    "integrations.inline": "inline launch",
    "integrations.splits": "DimNames Splitting named",
    "integrations.torchscript": "extend_torchscript",
    "integrations.traced": "traced watch_binary watch_reference",
    "loading.binary": "Binary",
    "loading.library": "Library",
    "loading.provenance": "Provenance",
    "mutation.kernels": "as_one_write compile_through_twin outside_autograd_kernel version_kernel",
    "mutation.lazy_bits": "resolving_kernel",
    "mutation.new_values": "call_on_copies mutating_autograd_kernel",
    "mutation.old_values": "define_old_value",
    "mutation.overlap": "without_overlap",
    "mutation.variants": "in_place_kernel out_kernel",
    "op": "Derivatives Op Parameter",
    "private.autocast": "is_any_autocast_enabled without_autocast",
    "private.autograd": "any_requires_grad set_grad_enabled",
    "private.memory": "is_own",
    "private.tangents": "may_have_tangents",
    "private.dispatch": "AFTER_AUTOGRAD below_autograd keep_in_graphs",
    "shapes": "Arrangement Dynamic Layout empty",
    "sizes": "equal holds is_same",
    "values": "labelled new_list show tensors_in",
    "vmap.batching": "Batching decomposing_kernel vmap_kernel",
    "vmap.folding": "Fold",
}
RUNTIME_NAMES = frozenset(name for names in _BY_MODULE.values() for name in names.split())
EXPRESSIONS_THAT_MAY_FAIL = frozenset(_BY_MODULE["calls.expressions"].split())

_STRING = r'"(?:[^"\\\n]|\\.)*"'
# An f-string, or a name. The other kinds hide a name: comment, string, attribute, keyword argument.
_TOKEN = re.compile(rf"f({_STRING})|#.*|{_STRING}|\.\w+|\w+=(?!=)|(\w+)")


def names_in(code: str) -> set[str]:
    """The global and local names that printed code uses. `ast` would take ten times as long."""
    names = set()
    for template, name in set(_TOKEN.findall(code)):
        names.add(name)
        for field in re.findall(r"\{(.*?)\}", template):
            names |= names_in(field)
    return names


def imports_of(used: Collection[str]) -> dict[str, list[str]]:
    """Those of the names that come from the runtime, by its module."""
    found = {
        module: [n for n in names.split() if n in used]
        for module, names in sorted(_BY_MODULE.items())
    }
    return {module: names for module, names in found.items() if names}
