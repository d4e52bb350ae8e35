#include "../generated/kernels/exp.h"

#include "rows.h"

namespace lie::cpu {

void exp(const at::Tensor& x, at::Tensor& result) {
  for_each_row(result, x, [](auto* q, auto* v) {
    const double angle = norm(v);
    // Below this, the series' next term is lost to rounding.
    const double scale = angle < 1e-8 ? 0.5 : std::sin(angle / 2) / angle;
    for (int i = 0; i < 3; ++i) q[i] = scale * v[i];
    q[3] = std::cos(angle / 2);
  });
}

}  // namespace lie::cpu
