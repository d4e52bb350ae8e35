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

#include "platform.h"

// What a launch needs: the stream, and the functions behind STD_CUDA_CHECK. torch declares them
// only if the build defines a macro. Don't name it here: hipify would then copy most of opgen/.
extern "C" {
AOTI_TORCH_EXPORT AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device_index,
                                                                    void** ret_stream);
AOTI_TORCH_EXPORT AOTITorchError torch_c10_cuda_check_msg(int32_t err, const char* filename,
                                                          const char* function_name,
                                                          uint32_t line_number,
                                                          bool include_device_assertions,
                                                          char** error_msg);
AOTI_TORCH_EXPORT void torch_c10_cuda_free_error_msg(char* error_msg);
}

OPGEN_BEGIN_HIDDEN
namespace opgen {

// Raises NotImplementedError in Python.
[[noreturn]] void not_implemented(const char* message);

}  // namespace opgen
OPGEN_END_HIDDEN
