#include "formula.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "boxed.h"
#include "values.h"

namespace opgen {
namespace {

Tensor zeros_of(const Metadata& like) {
  return at::zeros_symint(like.shape, at::TensorOptions(like.dtype).device(like.device));
}

}  // namespace

int64_t integer(const Size& size) {
  return concrete(size);
}

at::DimVector integers(const Sizes& sizes) {
  at::DimVector numbers;
  for (const Integer& size : sizes) numbers.push_back(concrete(Size(size)));
  return numbers;
}

Value boxed(const Size& size) {
  return size.value;
}

Value boxed(const Real& real) {
  return concrete(real);
}

Value boxed(const Sizes& sizes) {
  return c10::SymIntArrayRef(sizes);
}

Value boxed_flags(std::initializer_list<bool> flags) {
  return c10::List<bool>(flags);
}

Tensor aten::zeros(at::IntArrayRef size, at::TensorOptions options) {
  return at::zeros(size, options);
}

Tensor aten::ones(at::IntArrayRef size, at::TensorOptions options) {
  return at::ones(size, options);
}

Tensor aten::rsub(const Tensor& input, const Scalar& other) {
  return at::rsub(input, other);
}

Tensor aten::where(const Tensor& condition, const Tensor& input, const Tensor& other) {
  return at::where(condition, input, other);
}

Tensor aten::where(const Tensor& condition, const Tensor& input, const Scalar& other) {
  return at::where(condition, input, other);
}

Tensor aten::where(const Tensor& condition, const Scalar& input, const Tensor& other) {
  return at::where(condition, input, other);
}

Tensor aten::where(const Tensor& condition, const Scalar& input, const Scalar& other) {
  return at::where(condition, input, other);
}

const OperatorHandle& Callee::handle() const {
  // Two threads may each make one, which does no harm.
  if (!handle_)
    handle_ = new OperatorHandle(c10::Dispatcher::singleton().findSchemaOrThrow(name_, overload_));
  return *handle_;
}

std::vector<Value> Callee::operator()(std::initializer_list<Value> arguments) const {
  Stack stack(arguments);
  handle().callBoxed(stack);
  return stack;
}

Value Callee::default_of(int argument) const {
  return *handle().schema().arguments()[argument].default_value();
}

Derivative::Derivative(const FastPath& fast, Value* values, const Bindings* bindings,
                       const SavedShapes& shapes, Span<Tensor> grads, Span<bool> wanted)
    : Call(fast.op, values), fast_(fast), grads_(grads), wanted_(wanted), sums_(wanted.size()) {
  for (int i = op_.argument_count; i < op_.value_count(); ++i) slot(i) = std::move(values[i]);
  if (bindings) bindings_ = *bindings;
  saved_shapes_ = &shapes;
}

const Tensor& Derivative::given(Place result) const {
  return grads_[std::ranges::find(fast_.outputs, result.index, &Place::index) -
                fast_.outputs.begin()];
}

Tensor Derivative::incoming(Place result) const {
  if (const Tensor& grad = given(result); grad.defined()) return grad;
  if (has(result)) return zeros_of(metadata(result));
  // That of None adds nothing, whatever the shape of the other terms.
  return std::ranges::find_if(grads_, &Tensor::defined)->new_zeros({});
}

Value Derivative::incoming_or_none(Place result) const {
  return has(result) ? Value(incoming(result)) : Value();
}

void Derivative::add(Place target, Tensor term) {
  Tensor& sum = sums_[target.index];
  sum = sum.defined() ? sum.add(term) : std::move(term);
}

void Derivative::add(Places targets, const std::vector<Value>& terms) {
  const Value* term = terms.data();
  for (const Place target : targets) {
    if (needs_grad(target)) {
      if (is_absent(*term))
        throw RuleError("the formula for " + op_.values[target.index].name + " gave None");
      add(target, term->toTensor());
    }
    ++term;
  }
}

Tensor Derivative::take_sum(Place target) {
  Tensor& sum = sums_[target.index];
  return sum.defined() ? std::move(sum) : zeros_of(metadata(target));
}

}  // namespace opgen
