#include "kernels.h"

#include <atomic>
#include <chrono>

at::Tensor legacy::mul(at::Tensor x, at::Tensor y, double a) {
  TORCH_CHECK(x.is_contiguous() && y.is_contiguous() && x.sizes() == y.sizes(), "not laid out");
  return x.mul(y).mul(a);
}

namespace kernels {

void two(const Tensor& x, Optional w, Optional b, Tensor& first, Tensor& second) {
  TORCH_CHECK((!w || w->defined()) && (!b || b->defined()), "an undefined tensor");
  first.copy_(w ? x.mul(*w) : x);
  if (b) first.add_(*b);
  second.add_(x.sum(1));
}

void fused_add_rms_norm(Tensor& x, Tensor& residual, Tensor& weight, double eps) {
  TORCH_CHECK(x.is_contiguous() && residual.is_contiguous(), "not contiguous");
  residual.add_(x);
  x.copy_(residual.mul(residual.square().mean(-1, true).add(eps).rsqrt()).mul(weight));
}

// Through `data`, so that torch itself sees no write.
void add_(Tensor& x, const Tensor& y) {
  x.variable_data().add_(y);
}

Tensor keywords(const Tensor& in, int64_t a, double b, int64_t c, bool on) {
  return in.mul(a * b * c).add(on ? 1 : 0);
}

std::tuple<std::string, int64_t, double, bool, std::vector<int64_t>> describe(
    at::IntArrayRef ints, std::optional<at::ArrayRef<double>> floats, std::array<bool, 2> flags,
    std::optional<std::string_view> text, const at::Scalar& number, c10::complex<double> z,
    const c10::List<std::optional<Tensor>>& tensors, at::ScalarType dtype, at::Layout layout,
    std::optional<at::Device> device, at::MemoryFormat format) {
  return {c10::str(text.value_or("-"), " ", number.type(), " ", z.imag(), " ", tensors.size(), " ",
                   dtype, " ", layout, " ", device ? device->str() : "-", " ", format),
          ZOO_ANSWER, floats ? floats->back() : -1, flags[1], ints.vec()};
}

bool wait_for_flag(const Tensor& flag) {
  const std::atomic_ref<int64_t> state(*flag.mutable_data_ptr<int64_t>());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (state = 1; state == 1 && std::chrono::steady_clock::now() < deadline;) {
  }
  return state == 2;
}

}  // namespace kernels
