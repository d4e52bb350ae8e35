#include "../generated/kernels/inverse.h"

#include "rows.h"

namespace lie::cpu {

void inverse(const at::Tensor& q, at::Tensor& result) {
  for_each_row(result, q, [](auto* conjugate, auto* p) {
    for (int i = 0; i < 3; ++i) conjugate[i] = -p[i];
    conjugate[3] = p[3];
  });
}

}  // namespace lie::cpu
