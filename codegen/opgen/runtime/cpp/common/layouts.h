// Dense tensors whose dims lie in memory in a given order.
#pragma once

#include "call.h"

#pragma GCC visibility push(hidden)
namespace opgen {

bool is_laid_out(const Tensor& tensor, const Order& order);
Tensor laid_out(const Tensor& tensor, const Order& order);
Tensor allocate(const Sizes& shape, const Order& order, ScalarType dtype, const Device& device);

}  // namespace opgen
#pragma GCC visibility pop
