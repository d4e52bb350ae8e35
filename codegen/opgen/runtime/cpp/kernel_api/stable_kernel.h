// The types in the signatures of kernels that take torch::stable::Tensor.
#pragma once

#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/Exception.h>
#include <torch/headeronly/util/HeaderOnlyArrayRef.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace opgen {

// Raises NotImplementedError in Python.
[[noreturn]] __attribute__((visibility("hidden"))) void not_implemented(const char* message);

}  // namespace opgen
