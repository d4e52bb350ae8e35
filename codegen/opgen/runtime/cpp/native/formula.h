// What the fast path's formulas are written with. derivative.py is what they must do.
#pragma once

#include <ATen/core/DimVector.h>

#include <atomic>
#include <vector>

#include "entry.h"

namespace c10 {
class OperatorHandle;
}

OPGEN_BEGIN_HIDDEN
namespace opgen {

// From the types of expressions to those that ATen takes.
inline Scalar scalar(const Size& size) {
  return size.value;
}
inline Scalar scalar(const Real& real) {
  return real.value;
}
int64_t integer(const Size& size);
at::DimVector integers(const Sizes& sizes);

// And to those that the dispatcher takes.
Value boxed(const Size& size);
Value boxed(const Real& real);
Value boxed(const Sizes& sizes);
Value boxed_flags(std::initializer_list<bool> flags);

// ATen's functions that are not methods. Their headers would cost each op's file most of a second.
namespace aten {
Tensor zeros(at::IntArrayRef size, at::TensorOptions options);
Tensor ones(at::IntArrayRef size, at::TensorOptions options);
Tensor rsub(const Tensor& input, const Scalar& other);
Tensor where(const Tensor& condition, const Tensor& input, const Tensor& other);
Tensor where(const Tensor& condition, const Tensor& input, const Scalar& other);
Tensor where(const Tensor& condition, const Scalar& input, const Tensor& other);
Tensor where(const Tensor& condition, const Scalar& input, const Scalar& other);
}  // namespace aten

// An op of the same file. Python defines it after this binary has loaded.
class Callee {
 public:
  constexpr Callee(const char* name, const char* overload) : name_(name), overload_(overload) {}

  std::vector<Value> operator()(std::initializer_list<Value> arguments) const;
  Value default_of(int argument) const;

 private:
  const c10::OperatorHandle& handle() const;

  const char* name_;
  const char* overload_;
  mutable std::atomic<const c10::OperatorHandle*> handle_ = nullptr;
};

// A call as a formula sees it. What is incoming is the gradient of a result.
class Derivative : public Call {
 public:
  Derivative(const FastPath& fast, Value* values, const Bindings* bindings,
             const SavedShapes& shapes, Span<Tensor> grads, Span<bool> wanted);

  bool needs_grad(Place input) const { return wanted_[input.index]; }
  bool has_incoming(Place result) const { return given(result).defined(); }
  Tensor incoming(Place result) const;  // zeros if there is none
  Value incoming_or_none(Place result) const;

  void add(Place target, Tensor term);
  void add(Places targets, const std::vector<Value>& terms);

  // Zeros if every term was left out.
  Tensor take_sum(Place target);

 private:
  const Tensor& given(Place result) const;

  const FastPath& fast_;
  Span<Tensor> grads_;
  Span<bool> wanted_;
  Small<Tensor, 8> sums_;  // by place
};

}  // namespace opgen
OPGEN_END_HIDDEN
