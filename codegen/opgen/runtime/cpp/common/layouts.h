// Tensors that lie in memory in a given arrangement.
#pragma once

#include "call.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

bool is_laid_out(const Tensor& tensor, const Arrangement& arrangement);
Tensor laid_out(const Tensor& tensor, const Arrangement& arrangement);
Tensor allocate(const Sizes& shape, const Arrangement& arrangement, ScalarType dtype,
                const Device& device);

}  // namespace opgen
OPGEN_END_HIDDEN
