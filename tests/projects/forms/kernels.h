// Not inline: a header of `build.headers` is compiled once.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

enum class Mode { kSum, kMax };

namespace kernels {

using torch::stable::Tensor;

template <class T = double>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

std::tuple<int, std::optional<Tensor>> segment(Tensor src, Tensor index, int dim,
                                               std::optional<Tensor>& out,
                                               std::optional<int64_t> size, Mode mode,
                                               const char* text) {
  STD_TORCH_CHECK(!out && text[0] == 'x' && dim >= 0);
  std::vector<int64_t> shape = src.sizes().vec();
  shape[dim] = *size;
  Tensor result = torch::stable::new_zeros(src, shape);
  const int64_t inner = src.stride(dim), length = src.size(dim);
  for (int64_t i = 0; i < src.numel(); ++i) {
    const int64_t row = i / inner / length * *size + data<int64_t>(index)[i / inner % length];
    double& target = data(result)[row * inner + i % inner];
    target = mode == Mode::kSum ? target + data(src)[i] : std::max(target, data(src)[i]);
  }
  return {0, result};
}

template <class T>
void running_sum(Tensor& out, const Tensor& x, int inner, int length) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    data<T>(out)[i] = data<T>(x)[i] + (i / inner % length ? data<T>(out)[i - inner] : 0);
  }
}

// Adds the sizes along the axes, one to each decimal place.
void axes_seen(Tensor x, std::vector<int> dims, std::optional<int> other, Tensor out) {
  if (other) dims.push_back(*other);
  double seen = dims.empty() ? x.numel() : 0;
  for (const int dim : dims) {
    STD_TORCH_CHECK(dim >= 0);
    seen = 10 * seen + x.size(dim);
  }
  for (int64_t i = 0; i < x.numel(); ++i) data(out)[i] = data(x)[i] + seen;
}

template <class T>
void quantize(Tensor q, Tensor scales, Tensor x, Tensor workspace, int count, int groups, int group,
              size_t bytes) {
  STD_TORCH_CHECK(bytes == sizeof(T) && workspace.numel() == count);
  for (int i = 0; i < count; ++i) {
    STD_TORCH_CHECK(data<int64_t>(workspace)[i]++ == (int64_t{1} << 60) + 1);
  }
  const int64_t rows = x.size(0), columns = x.size(1);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t g = 0; g < groups; ++g) data<float>(scales)[g * rows + row] = 10 * row + g;
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
      data<int8_t>(q)[i] = data<T>(x)[i] > 0 ? 1 : -1;
    }
  }
}

void nothing() {}

Tensor count_in_memory(Tensor x, Tensor y) {
  Tensor result = torch::stable::new_empty(y, y.sizes());
  for (int64_t i = 0; i < x.numel(); ++i) data(x)[i] = data(y)[i] + i;
  return torch::stable::copy_(result, x);
}

void step(std::vector<Tensor> params, std::vector<Tensor> grads, std::vector<Tensor> rates,
          std::vector<Tensor> sums) {
  for (size_t item = 0; item < params.size(); ++item) {
    const auto run = [&](auto* param, auto* grad) {
      for (int64_t i = 0; i < params[item].numel(); ++i) {
        param[i] -=
            (rates.empty() ? 1 : *static_cast<decltype(grad)>(rates[item].data_ptr())) * grad[i];
        data(sums[item])[i % sums[item].numel()] += grad[i];
      }
    };
    if (params[item].element_size() == sizeof(float)) {
      run(data<float>(params[item]), data<float>(grads[item]));
    } else {
      run(data(params[item]), data(grads[item]));
    }
  }
}

std::vector<Tensor> halves(std::vector<Tensor> xs, int wrong) {
  for (Tensor& x : xs) x = torch::stable::narrow(x, 0, 0, x.size(0) / 2 + (wrong == 1));
  if (wrong == 2) xs.pop_back();
  return xs;
}

std::vector<Tensor> several(Tensor x, int count) {
  std::vector<Tensor> results;
  for (int i = 0; i < count; ++i) results.push_back(fill_(torch::stable::empty_like(x), i));
  return results;
}

std::vector<int> lists(std::tuple<int, int16_t> tuple, const std::vector<int8_t>& vector,
                       std::array<int64_t, 2> array, int twice, float scale, bool is_long,
                       std::optional<int> positive) {
  return {std::get<1>(tuple),      vector.back(), static_cast<int>(array[0]), twice,
          static_cast<int>(scale), is_long,       positive.value_or(-1)};
}

// Without a count, up to the first value that is not positive.
Tensor head(Tensor x, std::optional<int64_t> count) {
  const auto end = std::find_if(data(x), data(x) + x.numel(), [](double v) { return v <= 0; });
  return torch::stable::narrow(x, 0, 0, std::min(count.value_or(end - data(x)), x.numel()));
}

double or_nine(std::optional<double> number) {
  return number.value_or(9);
}

int total(int64_t sum) {
  return sum;
}

// On Linux, neither of the first two types is int64_t or uint64_t.
int64_t widest(long long number, unsigned long long, short) {
  return number;
}

void gate(Tensor out, Tensor x, Tensor w, int64_t width) {
  for (int64_t i = 0; i < out.numel(); ++i) {
    const double* pair = data(x) + i / width * width + i;
    data(out)[i] = pair[0] * pair[width] * data(w)[i / width];
  }
}

int64_t digits(int64_t a, int64_t b, std::vector<int64_t>& shape) {
  return 100 * a + 10 * b + ++shape[0];
}

void add_ranks(std::vector<Tensor> outs, std::vector<Tensor> xs) {
  for (size_t item = 0; item < xs.size(); ++item) *data(outs[item]) += xs[item].dim();
}

}  // namespace kernels
