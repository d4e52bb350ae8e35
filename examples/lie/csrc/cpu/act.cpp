#include "../generated/kernels/act.h"

#include "rows.h"

namespace lie::cpu {

void act(const at::Tensor& q, const at::Tensor& points, at::Tensor& result) {
  for_each_row(result, q, points, [](auto* rotated, auto* p, auto* point) {
    const Vector once = cross(p, {point[0], point[1], point[2]});
    const Vector twice = cross(p, once);
    for (int i = 0; i < 3; ++i) rotated[i] = point[i] + 2 * (p[3] * once[i] + twice[i]);
  });
}

}  // namespace lie::cpu
