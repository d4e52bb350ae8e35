// The types in the signatures of kernels that take at::Tensor.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "platform.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// Raises NotImplementedError in Python.
[[noreturn]] void not_implemented(const char* message);

}  // namespace opgen
OPGEN_END_HIDDEN
