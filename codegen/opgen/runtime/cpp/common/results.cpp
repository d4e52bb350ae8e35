// What happens round a kernel: inputs are laid out for it, and results allocated or verified.
#include <algorithm>

#include "comparisons.h"
#include "definition.h"
#include "layouts.h"
#include "messages.h"
#include "values.h"

namespace opgen {

Call::Plan& Call::plan_of(Place result) {
  return plans_[result.index - op_.argument_count];
}

void Call::plan(Place result, const Form& form, const Arrangement& arrangement) {
  Plan& plan = plan_of(result);
  plan.kind = Plan::kFresh;
  plan.arrangement = arrangement;
  plan.dtype = form.variable.index < 0 ? form.dtype : (*this)[form.variable];
  const auto extend = [&](const Sizes& sizes) {
    plan.shape.insert(plan.shape.end(), sizes.begin(), sizes.end());
  };
  for (const Axis& axis : form.axes) {
    switch (axis.kind) {
      case Axis::kBatch:
        extend(bindings_.batch);
        break;
      case Axis::kGroup:
        extend((*this)[Group{axis.index, axis.name}]);
        break;
      case Axis::kSizes:
        extend(*axis.sizes);
        break;
      case Axis::kDim:
        plan.shape.push_back((*this)[Dim{axis.index, axis.name}].value);
        break;
      case Axis::kDynamic:
      case Axis::kBounded:
        if (plan.shape.size() >= 64) throw RuleError("a result has too many dims");
        plan.dynamic_dims |= uint64_t{1} << plan.shape.size();
        plan.shape.push_back(axis.kind == Axis::kBounded ? axis.size.value : Integer(INT64_MAX));
        break;
      default:
        plan.shape.push_back(axis.size.value);
    }
  }
  for (const Integer& size : plan.shape) {
    if (size.maybe_as_int().value_or(-1) < 0 && !(Size(size) >= 0).holds()) {
      const auto& entry = op_.values[result.index];
      fail(op_.name + ": " + entry.name + " is " + entry.rule + ", which these arguments make " +
           show(plan.dtype, plan.shape));
    }
  }
}

void Call::plan_like(Place result, Place source, ScalarType dtype) {
  Plan& plan = plan_of(result);
  present(source);
  plan.kind = Plan::kLike;
  plan.dtype = dtype;
  plan.source = source.index;
  plan.keeps_gaps = op_.values[result.index].is(Op::kOptionalItems);
}

void Call::fill(Place result, const Real& value) {
  plan_of(result).fill = value;
}

void Call::fill(Place result, Place original) {
  plan_of(result).original = original.index;
}

void Call::plan_none(Place result) {
  plan_of(result).kind = Plan::kNone;
}

void Call::plan_count(Place result, const Axis& length) {
  plan_of(result).kind = Plan::kCount;
  if (length.kind == Axis::kBounded) plan_of(result).shape.push_back(length.size.value);
}

void Call::broadcast_inputs() {
  for (const Broadcast& entry : broadcasts_) {
    Value& given = arguments_[entry.index];
    const Tensor& tensor = tensor_at(given, entry.item);
    const Span<Integer> shape = shape_of(tensor);
    // An item of an `each` is listed again for each round that matches it.
    const size_t batch_rank = shape.size() - entry.core_rank;
    if (are_known_equal(Span<Integer>(shape.data(), batch_rank), bindings_.batch)) continue;
    Sizes full = bindings_.batch;
    full.insert(full.end(), shape.begin() + batch_rank, shape.end());
    if (op_.values[entry.index].is(Op::kMutated)) {
      if (equal(Sizes(shape.begin(), shape.end()), full).holds()) continue;
      refuse(entry.index, entry.item, tensor,
             "it is mutated, so it can't be broadcast to " + show(full));
    }
    replace_tensors(given, [&](const Tensor& old, size_t item) {
      return item == entry.item ? expanded(old, full) : old;
    });
  }
}

bool Call::keeps_strides(int source) const {
  return !op_.values[source].is_laid_out;
}

Value Call::allocate_result(const Plan& plan) const {
  const auto filled = [&](Tensor tensor) {
    if (plan.original >= 0) {
      copy_into(tensor, arguments_[plan.original].toTensor());
    } else if (plan.fill && plan.fill->exact) {
      *plan.fill->exact == 0 ? fill_with_zeros(tensor) : fill_with(tensor, *plan.fill->exact);
    } else if (plan.fill) {
      fill_with(tensor, concrete(*plan.fill));
    }
    return tensor;
  };
  if (plan.kind == Plan::kFresh)
    return filled(allocate(plan.shape, plan.arrangement, plan.dtype, device_));
  std::vector<Tensor> tensors;
  if (plan.kind == Plan::kItems) {
    for (const Plan& item : plan.items) tensors.push_back(allocate_result(item).toTensor());
    return tensor_list(tensors);
  }
  const auto like = [&](const Tensor& source) {
    const ScalarType dtype = plan.dtype_like(source);
    if (keeps_strides(plan.source)) return filled(allocate_like(source, dtype, device_));
    const auto shape = shape_of(source);
    return filled(allocate(Sizes(shape.begin(), shape.end()), dtype, device_));
  };
  const Value& source = arguments_[plan.source];
  if (source.isTensor()) return like(source.toTensor());
  if (plan.keeps_gaps) {
    Value made = source;
    replace_tensors(made, [&](const Tensor& tensor, size_t) { return like(tensor); });
    return made;
  }
  for_each_tensor(source, [&](const Tensor& tensor, size_t) { tensors.push_back(like(tensor)); });
  return tensor_list(tensors);
}

void Call::prepare() {
  if (batches_differ_) {
    broadcast_inputs();
    if (op_.require) op_.require(*this);  // a condition may look at what has just changed
  }
  for (int i = 0; i < op_.argument_count; ++i) {
    if (op_.values[i].is_laid_out) lay_out(i);
  }
  if (!originals_.empty()) check_copies_are_apart();
  for (size_t i = op_.is_structured ? 0 : results_.size(); i < plans_.size(); ++i) {
    if (plans_[i].kind == Plan::kUnknown || plans_[i].kind == Plan::kNone) continue;
    slot(op_.argument_count + static_cast<int>(i)) = allocate_result(plans_[i]);
  }
}

// Tracing trusts the rule, so a result that differs from it is an error, or gets its strides.
Tensor Call::conform(int index, Tensor tensor, const Plan& plan, const Tensor* source) const {
  const ScalarType dtype = source ? plan.dtype_like(*source) : plan.dtype;
  const Span<Integer> wanted = source ? shape_of(*source) : Span<Integer>(plan.shape);
  const Span<Integer> shape = shape_of(tensor);
  bool fits = tensor.scalar_type() == dtype && shape.size() == wanted.size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    const bool is_dynamic = i < 64 && (plan.dynamic_dims >> i & 1) != 0;
    fits = is_dynamic ? (Size(shape[i]) <= Size(wanted[i])).holds()
                      : agree(shape[i], wanted[i], false);
  }
  const auto& entry = op_.values[index];
  if (!fits) {
    fail(op_.name + ": the kernel returned " + show(tensor) + " for " + entry.name +
         ", whose rule is " + entry.rule +
         (plan.dynamic_dims != 0 ? "" : ", here " + show(dtype, wanted)));
  }
  if (tensor.device().type() != device_.type()) {
    fail(op_.name + ": the kernel returned " + entry.name + " on " + name_of(tensor.device()) +
         ", not on " + name_of(device_));
  }
  if (!source || !keeps_strides(plan.source)) return laid_out(tensor, plan.arrangement);
  if (op_.is_structured) return tensor;
  Tensor like = allocate_like(*source, dtype, device_);
  if (are_known_equal(strides_of(like), strides_of(tensor))) return tensor;
  copy_into(like, tensor);
  return like;
}

void Call::conform_result(int index) {
  const Plan& plan = plans_[index - op_.argument_count];
  const auto& entry = op_.values[index];
  Value& result = slot(index);
  if (plan.kind == Plan::kNone) {
    result = entry.is(Op::kOptional) ? Value() : Value(Tensor());
    return;
  }
  if (is_absent(result) && entry.is(Op::kOptional) && plan.kind == Plan::kUnknown) {
    result = Value();
  }
  if (plan.kind == Plan::kUnknown) return;
  if (is_absent(result)) {
    fail(op_.name + ": the kernel returned None for " + entry.name + ", whose rule is " +
         entry.rule);
  }
  if (plan.kind == Plan::kFresh && plan.dynamic_dims == 0 && result.isTensor()) {
    const Tensor& tensor = result.toTensor();
    if (tensor.scalar_type() == plan.dtype && are_known_equal(shape_of(tensor), plan.shape) &&
        tensor.device() == device_ && is_laid_out(tensor, plan.arrangement)) {
      return;  // as it nearly always is
    }
  }
  const Value* source = plan.kind == Plan::kLike ? &arguments_[plan.source] : nullptr;
  const auto count = [&] { return source ? source->toListRef().size() : plan.items.size(); };
  const auto lacks_items = [&] {
    if (!source) return std::ranges::any_of(result.toListRef(), is_absent);
    return !std::ranges::equal(result.toListRef(), source->toListRef(), [&](auto& a, auto& b) {
      return is_absent(b) ? plan.keeps_gaps && is_absent(a) : !is_absent(a);
    });
  };
  if (result.isList() && (result.toListRef().size() != count() || lacks_items())) {
    fail(op_.name + ": the kernel returned " + show(result) + " for " + entry.name +
         ", whose rule is " + entry.rule);
  }
  replace_tensors(result, [&](const Tensor& tensor, size_t item) {
    if (plan.kind == Plan::kItems) return conform(index, tensor, plan.items[item], nullptr);
    return conform(index, tensor, plan, source ? &tensor_at(*source, item) : nullptr);
  });
}

void Call::check_bound(int index) const {
  const Plan& plan = plans_[index - op_.argument_count];
  if (plan.kind != Plan::kCount) return;
  const Size count(value({index}).toSymInt());
  if ((count >= 0).holds() && (plan.shape.empty() || (count <= Size(plan.shape[0])).holds()))
    return;
  const auto& entry = op_.values[index];
  fail(op_.name + ": the kernel returned " + show(count.value) + " for " + entry.name +
       ", whose rule is " + entry.rule);
}

void Call::write_back(Place buffer, const Value& filled) {
  copy_into(arguments_[buffer.index].toTensor(), filled.toTensor());  // free if they are the same
}

void Call::finish() {
  for (int i = op_.argument_count; i < op_.value_count() && !op_.is_implicit; ++i) {
    if (op_.values[i].is(Op::kTensors) && op_.values[i].source < 0) conform_result(i);
    if (!op_.values[i].is(Op::kTensors)) check_bound(i);
  }
  for (auto& [index, original] : originals_) {
    const Value& copy = arguments_[index];
    const auto& entry = op_.values[index];  // older clang can't capture `index`
    for_each_tensor(original, [&](const Tensor& tensor, size_t item) {
      if (!is_laid_out(tensor, entry.arrangement)) copy_into(tensor, tensor_at(copy, item));
    });
    arguments_[index] = std::move(original);
  }
  for (int i = op_.argument_count; i < op_.value_count(); ++i) {
    const auto& result = op_.values[i];
    if (!result.is(Op::kMutated)) continue;
    if (has({result.source}) || result.is(Op::kOptional)) {
      slot(i) = arguments_[result.source];
    } else if (!has({i})) {
      fail(op_.name + ": without " + op_.values[result.source].name +
           ", the kernel must return a tensor");
    }
  }
}

}  // namespace opgen
