// The product of rivals.py, registered by hand: a CPU kernel, and an autograd function round it.
// The same kernel is also a pybind11 function, which bypasses the dispatcher.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor mul_on_cpu(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y must have one shape");
  const at::Tensor left = x.contiguous(), right = y.contiguous();
  at::Tensor out = at::empty_like(left);
  const float* xs = left.const_data_ptr<float>();
  const float* ys = right.const_data_ptr<float>();
  float* products = out.mutable_data_ptr<float>();
  for (int64_t i = 0, n = out.numel(); i < n; ++i) products[i] = xs[i] * ys[i];
  return out;
}

struct Mul : torch::autograd::Function<Mul> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& y) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("bench_by_hand::mul", "")
                               .typed<decltype(mul_on_cpu)>();
    context->save_for_backward({x, y});
    const at::AutoDispatchBelowADInplaceOrView guard;
    return op.call(x, y);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    const variable_list saved = context->get_saved_variables();
    return {grads[0].mul(saved[1]), grads[0].mul(saved[0])};
  }
};

at::Tensor mul_with_autograd(const at::Tensor& x, const at::Tensor& y) {
  return Mul::apply(x, y);
}

}  // namespace

TORCH_LIBRARY(bench_by_hand, library) {
  library.def("mul(Tensor x, Tensor y) -> Tensor");
  library.impl("mul", c10::DispatchKey::CPU, TORCH_FN(mul_on_cpu));
  library.impl("mul", c10::DispatchKey::Autograd, TORCH_FN(mul_with_autograd));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("mul", &mul_on_cpu);
}
