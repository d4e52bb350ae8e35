// Dense tensors whose dims lie in memory in a given order.
#pragma once

#include "call.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

bool is_laid_out(const Tensor& tensor, const Order& order);
Tensor laid_out(const Tensor& tensor, const Order& order);
Tensor allocate(const Sizes& shape, const Order& order, ScalarType dtype, const Device& device);

}  // namespace opgen
OPGEN_END_HIDDEN
