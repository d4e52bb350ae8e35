#include "kernels.h"

#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <chrono>
#include <cmath>

namespace kernels {
namespace {

// Through the data pointer, so that torch itself sees no write.
struct Elements {
  Elements(const Tensor& tensor) : tensor(tensor) {
    STD_TORCH_CHECK(tensor.is_contiguous(), "not contiguous");
  }
  bool is_wide() const { return tensor.scalar_type() == ScalarType::Double; }
  double operator[](int64_t i) const {
    return is_wide() ? tensor.const_data_ptr<double>()[i] : tensor.const_data_ptr<float>()[i];
  }
  void set(int64_t i, double value) const {
    if (is_wide()) {
      tensor.mutable_data_ptr<double>()[i] = value;
    } else {
      tensor.mutable_data_ptr<float>()[i] = static_cast<float>(value);
    }
  }

  const Tensor& tensor;
};

template <class Compute>
Tensor fill(const Tensor& out, const Compute& compute) {
  for (int64_t i = 0; i < out.numel(); ++i) Elements(out).set(i, compute(i));
  return out;
}

}  // namespace

Tensor mul(Tensor x, Tensor y, double a) {
  STD_TORCH_CHECK(x.numel() == y.numel(), "not broadcast");
  return fill(empty_like(x), [&](int64_t i) { return Elements(x)[i] * Elements(y)[i] * a; });
}

void two(const Tensor& x, Optional w, Optional b, Tensor& first, Tensor& second) {
  const int64_t width = x.size(1);
  fill(first, [&](int64_t i) {
    Elements(second).set(i / width, Elements(second)[i / width] + Elements(x)[i]);
    return Elements(x)[i] * (w ? Elements(*w)[i % width] : 1) + (b ? Elements(*b)[i % width] : 0);
  });
}

void fused_add_rms_norm(Tensor& x, Tensor& residual, Tensor& weight, double eps) {
  add_(residual, x);
  const int64_t width = weight.numel();
  double squares = 0;  // of the row that `i` is in
  fill(x, [&](int64_t i) {
    if (i % width == 0) {
      squares = 0;
      for (int64_t j = 0; j < width; ++j) squares += std::pow(Elements(residual)[i + j], 2);
    }
    return Elements(residual)[i] / std::sqrt(squares / width + eps) * Elements(weight)[i % width];
  });
}

void add_(Tensor& x, const Tensor& y) {
  fill(x, [&](int64_t i) { return Elements(x)[i] + Elements(y)[i]; });
}

Tensor keywords(const Tensor& in, int64_t a, double b, int64_t c, bool on) {
  return fill(empty_like(in), [&](int64_t i) { return Elements(in)[i] * (a * b * c) + on; });
}

std::tuple<std::string, int64_t, double, bool, Ints> describe(
    Ints ints, std::optional<std::vector<double>> floats, std::array<bool, 2> flags,
    std::optional<std::string> text, const std::vector<std::optional<Tensor>>& tensors,
    ScalarType dtype, torch::headeronly::Layout, std::optional<torch::stable::Device> device,
    torch::headeronly::MemoryFormat format) {
  const bool is_last = format == torch::headeronly::MemoryFormat::ChannelsLast;
  const std::string seen = text.value_or("-") + " " + std::to_string(tensors.size()) +
                           (dtype == ScalarType::Char ? " int8" : " other") +
                           (device ? " on" : " -") + (is_last ? " last" : " first");
  return {seen, ZOO_ANSWER, floats ? floats->back() : -1, flags[1], ints};
}

void sevens(Ints, std::optional<torch::stable::Device>, Tensor& result) {
  fill_(result, 7);
}

bool wait_for_flag(const Tensor& flag) {
  const std::atomic_ref<int64_t> state(*flag.mutable_data_ptr<int64_t>());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (state = 1; state == 1 && std::chrono::steady_clock::now() < deadline;) {
  }
  return state == 2;
}

Ints ranks(Tensor w, Tensor z, Tensor y, Tensor x) {
  return {w.dim(), z.dim(), y.dim(), x.dim()};
}

Tensor doubled_into(const Tensor& x, std::optional<Tensor> out) {
  return fill(out ? *out : empty_like(x), [&](int64_t i) { return 2 * Elements(x)[i]; });
}

void check_finite(const Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    STD_TORCH_CHECK(std::isfinite(Elements(x)[i]), "not finite");
  }
}

Tensor kept(const Tensor& x, bool is_borrowed) {
  if (is_borrowed)
    return from_blob(x.data_ptr(), x.sizes(), x.strides(), x.device(), x.scalar_type());
  static const Tensor* const zeros = new Tensor(new_zeros(x, x.sizes()));
  return *zeros;
}

Tensor huge(const Tensor& x) {
  const std::vector<double> scratch(size_t{1} << 58);
  return x;
}

}  // namespace kernels
