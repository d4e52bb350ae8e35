#include "../generated/kernels/log.h"

#include "rows.h"

namespace lie::cpu {

void log(const at::Tensor& q, at::Tensor& result) {
  for_each_row(result, q, [](auto* v, auto* p) {
    // Unlike acos(w), atan2 keeps its accuracy at both 0 and pi. -q is the same rotation as q.
    const double sine = norm(p);
    const double cosine = std::abs(double(p[3]));
    const double scale = sine < 1e-8 * cosine ? 2 / cosine : 2 * std::atan2(sine, cosine) / sine;
    for (int i = 0; i < 3; ++i) v[i] = (p[3] < 0 ? -scale : scale) * p[i];
  });
}

}  // namespace lie::cpu
