// What the formulas of `derivatives` and `tangents` are written with.
#pragma once

#include <ATen/TensorOperators.h>

#include <tuple>
#include <vector>

#include "op.h"

#pragma GCC visibility push(hidden)
namespace opgen {

// An argument of a call inside a formula, before the callee's schema gives it a type.
struct Operand {
  enum Kind { kPlain, kEnum, kList };

  Operand(std::nullopt_t) {}
  Operand(const Tensor& tensor);
  Operand(const Size& size) : value(size.value) {}
  Operand(const Real& real) : value(real.value) {}
  Operand(const Truth& truth) : value(static_cast<bool>(truth)) {}
  Operand(const Scalar& scalar) : value(scalar) {}
  Operand(const Device& device) : value(device) {}
  Operand(const Sizes& sizes);
  Operand(ScalarType dtype) : kind(kEnum), value(dtype) {}
  Operand(const std::string& text) : value(text) {}
  Operand(const char* text) : value(text) {}
  Operand(double number) : value(number) {}
  Operand(int64_t number) : value(number) {}
  Operand(int number) : value(number) {}
  Operand(bool flag) : value(flag) {}
  Operand(const Value& given, Kind kind);

  Kind kind = kPlain;
  Value value;
  std::vector<Operand> items;
};

Operand list(std::initializer_list<Operand> items);

// What a call gave: one tensor, or several.
struct Returned {
  Returned(const Tensor& tensor) : values{tensor} {}
  Returned(const std::vector<Tensor>& tensors) : values(tensors.begin(), tensors.end()) {}
  Returned(const Operand& list);
  explicit Returned(std::vector<Value> values) : values(std::move(values)) {}
  template <class... T>
  Returned(const std::tuple<T...>& tuple)
      : values(std::apply([](const T&... item) { return std::vector<Value>{item...}; }, tuple)) {}

  const Value& only() const;
  const Value& item(const Size& index) const;

  std::vector<Value> values;
};

// Raises, unless the value is a tensor.
Tensor tensor(const Value& value);

// The last `keywords.size()` operands go by keyword. Overloads are chosen as in Python.
using Operands = std::initializer_list<Operand>;
using Keywords = std::initializer_list<const char*>;
Returned call_op(const char* name, const char* overload, Operands operands, Keywords keywords = {});
Returned call_torch(const char* name, Operands operands, Keywords keywords = {});
Returned call_method(const char* name, Operands operands, Keywords keywords = {});

inline Scalar scalar(const Size& size) {
  return size.value;
}
inline Scalar scalar(const Real& real) {
  return real.value;
}

// A call as a formula sees it. A seed is the gradient of a result, or the tangent of an input.
class Derivative : public Call {
 public:
  Derivative(const Definition& op, std::vector<Value>& values, const Bindings* bindings,
             const std::vector<std::optional<Metadata>>& stand_ins);

  bool needs_grad(Place input) const { return is_wanted[input.index]; }
  bool has_seed(Place place) const { return seeds[place.index].defined(); }
  Tensor seed(Place place) const;  // zeros if there is none
  Operand seed_or_none(Place place) const;
  Operand pass(Place place) const { return Operand(value(place), Operand::kPlain); }
  Operand pass_enum(Place place) const { return Operand(value(place), Operand::kEnum); }

  // A non_differentiable result, marked so that a higher derivative through it raises.
  Tensor opaque(Place result) const;

  void add(Place target, const Tensor& term);
  void add(Places targets, const Returned& terms);

  // All by place.
  Small<Tensor, 12> seeds;
  Small<Tensor, 12> sums;
  Small<bool, 16> is_wanted;

  // The sum for a target; zeros if every term was left out.
  Tensor total(int target) const;
};

}  // namespace opgen
#pragma GCC visibility pop
