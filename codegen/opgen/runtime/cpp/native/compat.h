// Every difference between the torch versions that opgen supports.
#pragma once

#include <ATen/core/enum_tag.h>
#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

static_assert(TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11, "opgen needs torch 2.11");

#pragma GCC visibility push(hidden)
namespace opgen {

// Autograd nodes moved from std::shared_ptr to c10::intrusive_ptr.
template <class Node, class... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...),
                                 [](auto* node) { deleteNode(node); });
  }
}

// A tag that this torch lacks has no meaning to it, and is left out.
template <class Tag = at::Tag>
std::optional<Tag> find_tag(std::string_view name) {
#define OPGEN_TAG(tag)                  \
  if constexpr (requires { Tag::tag; }) \
    if (name == #tag) return Tag::tag;

  OPGEN_TAG(core)
  OPGEN_TAG(cudagraph_unsafe)
  OPGEN_TAG(data_dependent_output)
  OPGEN_TAG(dynamic_output_shape)
  OPGEN_TAG(flexible_layout)
  OPGEN_TAG(generated)
  OPGEN_TAG(inplace)
  OPGEN_TAG(inplace_view)
  OPGEN_TAG(maybe_aliasing_or_mutating)
  OPGEN_TAG(needs_contiguous_strides)
  OPGEN_TAG(needs_exact_strides)
  OPGEN_TAG(needs_fixed_stride_order)
  OPGEN_TAG(nondeterministic_bitwise)
  OPGEN_TAG(nondeterministic_seeded)
  OPGEN_TAG(out)
  OPGEN_TAG(out_variant)
  OPGEN_TAG(pointwise)
  OPGEN_TAG(pt2_compliant_tag)
  OPGEN_TAG(reduction)
  OPGEN_TAG(view_copy)
#undef OPGEN_TAG
  return std::nullopt;
}

}  // namespace opgen
#pragma GCC visibility pop
