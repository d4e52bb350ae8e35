// Every difference between the torch versions that opgen supports.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <type_traits>

#include "platform.h"

static_assert(TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11, "opgen needs torch 2.11");

OPGEN_BEGIN_HIDDEN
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

}  // namespace opgen
OPGEN_END_HIDDEN
