#include "../generated/kernels/compose.h"

#include "rows.h"

namespace lie::cpu {

void compose(const at::Tensor& a, const at::Tensor& b, at::Tensor& result) {
  for_each_row(result, a, b, [](auto* product, auto* p, auto* q) {
    const Vector twist = cross(p, {q[0], q[1], q[2]});
    for (int i = 0; i < 3; ++i) product[i] = p[3] * q[i] + q[3] * p[i] + twist[i];
    product[3] = p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2];
  });
}

}  // namespace lie::cpu
