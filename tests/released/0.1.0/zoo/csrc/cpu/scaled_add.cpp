#include "../generated/kernels/scaled_add.h"

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>

namespace zoo::cpu {

// By now x and y are checked, broadcast and contiguous, and out is allocated.
void scaled_add(const at::Tensor& x, const at::Tensor& y, double a, at::Tensor& out) {
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scaled_add", [&] {
    const scalar_t* xs = x.const_data_ptr<scalar_t>();
    const scalar_t* ys = y.const_data_ptr<scalar_t>();
    scalar_t* sums = out.mutable_data_ptr<scalar_t>();
    at::parallel_for(0, out.numel(), /*grain_size=*/1 << 15, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) sums[i] = scalar_t(a) * xs[i] + ys[i];
    });
  });
}

}  // namespace zoo::cpu
