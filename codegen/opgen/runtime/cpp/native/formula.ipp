#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros.h>

#include "definition.h"
#include "formula.h"

namespace opgen {
namespace {

Tensor zeros_of(const Metadata& like) {
  return at::zeros_symint(like.shape, at::TensorOptions(like.dtype).device(like.device));
}

}  // namespace

Operand::Operand(const Tensor& tensor) : value(tensor.defined() ? Value(tensor) : Value()) {}

Operand::Operand(const Sizes& sizes) : kind(kList) {
  for (const Integer& size : sizes) items.emplace_back(Size(size));
}

Operand::Operand(const Value& given, Kind given_kind) {
  if (given.isList()) {
    kind = kList;
    for (const Value& item : given.toListRef()) items.emplace_back(item, given_kind);
  } else if (!is_absent(given)) {
    kind = given.isInt() ? given_kind : kPlain;
    value = given;
  }
}

Operand list(std::initializer_list<Operand> items) {
  Operand result(std::nullopt);
  result.kind = Operand::kList;
  result.items = items;
  return result;
}

Returned::Returned(const Operand& list) {
  for (const Operand& item : list.items) values.push_back(item.value);
}

const Value& Returned::only() const {
  if (values.size() != 1) {
    throw RuleError("a call in a formula gave " + std::to_string(values.size()) +
                    " values where one is needed; take one with [0]");
  }
  return values[0];
}

const Value& Returned::item(const Size& index) const {
  if (values.size() == 1 && values[0].isList()) {
    const auto items = values[0].toListRef();
    return items[position(index, items.size())];
  }
  if (values.size() == 1) throw RuleError("a formula indexes a tensor; use .select(0, i)");
  return values[position(index, values.size())];
}

Tensor tensor(const Value& value) {
  if (!value.isTensor() || is_absent(value)) {
    throw RuleError("a formula needs a tensor, but a call gave " + show(value));
  }
  return value.toTensor();
}

Derivative::Derivative(const Definition& op, std::vector<Value>& values, const Bindings* bindings,
                       const std::vector<std::optional<Metadata>>& stand_ins)
    : Call(op, values.data()) {
  for (int i = op.argument_count; i < op.value_count(); ++i) slot(i) = values[i];
  if (bindings) bindings_ = *bindings;
  stand_ins_ = &stand_ins;
  seeds.resize(op.value_count());
  sums.resize(op.value_count());
  is_wanted.resize(op.value_count());
}

Tensor Derivative::seed(Place place) const {
  if (has_seed(place)) return seeds[place.index];
  if (has(place)) return zeros_of(metadata(place));
  // The seed of None adds nothing, whatever the shape of the other terms.
  const auto other = std::find_if(seeds.begin(), seeds.end(), [](auto& t) { return t.defined(); });
  return at::zeros({}, other->options());
}

Operand Derivative::seed_or_none(Place place) const {
  return has(place) ? Operand(seed(place)) : Operand(std::nullopt);
}

Tensor Derivative::opaque(Place result) const {
  if (!has(result)) return Tensor();
  const Tensor& plain = value(result).toTensor();
  std::vector<Tensor> inputs;
  bool may_be_differentiated = false;
  for (const int input : op_.inputs) {
    for_each_tensor(value({input}), [&](const Tensor& tensor, size_t) {
      inputs.push_back(tensor);
      may_be_differentiated |= (at::GradMode::is_enabled() && tensor.requires_grad()) ||
                               tensor._fw_grad(0).defined() ||
                               tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper);
    });
  }
  if (!may_be_differentiated) return plain;
  const std::string why = op_.name + ": a higher derivative would pass through " +
                          op_.values[result.index].name + ", which is non_differentiable";
  const auto mark = c10::Dispatcher::singleton().findSchemaOrThrow(
      (op_.name_space + "::_opgen_opaque").c_str(), "");
  torch::jit::Stack stack{inputs, why};
  mark.callBoxed(stack);
  return plain + stack[0].toTensor().to(plain.scalar_type());
}

void Derivative::add(Place target, const Tensor& term) {
  Tensor& sum = sums[target.index];
  sum = sum.defined() ? sum + term : term;
}

void Derivative::add(Places targets, const Returned& terms) {
  const bool is_list = terms.values.size() == 1 && terms.values[0].isList();
  const Span<Value> values = is_list ? terms.values[0].toListRef() : Span<Value>(terms.values);
  if (values.size() != targets.size()) {
    throw RuleError("a formula for " + std::to_string(targets.size()) + " tensors gave " +
                    std::to_string(values.size()));
  }
  const Value* term = values.begin();
  for (const Place& target : targets) {
    if (is_wanted[target.index]) {
      if (is_absent(*term)) {
        throw RuleError("the formula for " + op_.values[target.index].name + " gave None");
      }
      add(target, tensor(*term));
    }
    ++term;
  }
}

Tensor Derivative::total(int target) const {
  return sums[target].defined() ? sums[target] : zeros_of(metadata({target}));
}

}  // namespace opgen
