// Reading a call's values.
#include <algorithm>

#include "definition.h"
#include "values.h"

namespace opgen {
namespace {

[[noreturn]] void fail_unbound(const char* name) {
  throw RuleError(std::string(name) + " has no value, since no tensor that binds it was given");
}

}  // namespace

Metadata metadata(const Tensor& tensor) {
  const auto shape = shape_of(tensor);
  const auto strides = strides_of(tensor);
  const Sizes sizes(shape.begin(), shape.end());
  return {sizes,
          Sizes(strides.begin(), strides.end()),
          prod(sizes),
          contiguity_of(tensor),
          tensor.scalar_type(),
          tensor.device()};
}

Call::Call(const Definition& op, Value* arguments)
    : op_(op), arguments_(arguments), device_(DeviceType::CPU) {
  bindings_.singles.resize(op.single_count);
  bindings_.groups.resize(op.group_count);
  results_.resize(op.result_count());
  scratch_.resize(op.scratch_count);
}

Value& Call::slot(int index) {
  if (index < op_.argument_count) return arguments_[index];
  const size_t output = index - op_.argument_count;
  return output < results_.size() ? results_[output] : scratch_[output - results_.size()];
}

const Value& Call::value(Place place) const {
  return const_cast<Call*>(this)->slot(place.index);
}

bool Call::has(Place place) const {
  return !is_absent(value(place));
}

const Value& Call::present(Place place) const {
  if (!has(place)) {
    throw RuleError("an expression needs " + op_.values[place.index].name + ", which is None");
  }
  return value(place);
}

const Tensor& Call::operator[](Arg<Tensor> arg) const {
  return present(arg).toTensor();
}

Size Call::operator[](Arg<Size> arg) const {
  return Size(present(arg).toSymInt());
}

Sizes Call::operator[](Arg<Sizes> arg) const {
  return sizes_in(present(arg));
}

Size Call::operator[](Dim dim) const {
  const auto& single = bindings_.singles[dim.index];
  if (single.source < 0) fail_unbound(dim.name);
  return Size(single.value);
}

ScalarType Call::operator[](DType dtype) const {
  return static_cast<ScalarType>(concrete((*this)[Dim{dtype.index, dtype.name}]));
}

const Sizes& Call::operator[](Group group) const {
  if (!bindings_.groups[group.index]) fail_unbound(group.name);
  return *bindings_.groups[group.index];
}

Size Call::length(Place list) const {
  return static_cast<int64_t>(present(list).toListRef().size());
}

const Value& Call::item(Place list, const Size& index) const {
  const auto items = present(list).toListRef();
  const Value& found = items[position(index, items.size())];
  if (is_absent(found)) throw RuleError("an expression needs an item that is None");
  return found;
}

// As in torch, a tensor with no dims has one axis.
Size Call::wrap_axis(const Size& axis, const Size& rank) const {
  const int64_t given = concrete(axis);
  const int64_t count = std::max<int64_t>(concrete(rank), 1);
  if (given < -count || given >= count) {
    fail_out_of_range(op_.name + ": Dimension out of range (expected to be in range of [" +
                      std::to_string(-count) + ", " + std::to_string(count - 1) + "], but got " +
                      std::to_string(given) + ")");
  }
  return given < 0 ? given + count : given;
}

Sizes Call::wrap_axis(const Sizes& axes, const Size& rank) const {
  Sizes wrapped;
  for (const Integer& axis : axes) wrapped.push_back(wrap_axis(Size(axis), rank).value);
  const std::vector<int64_t> numbers = concrete(wrapped);
  for (const int64_t axis : numbers) {
    if (std::count(numbers.begin(), numbers.end(), axis) > 1) {
      throw RuleError("dim " + std::to_string(axis) +
                      " appears multiple times in the list of dims");
    }
  }
  return wrapped;
}

Metadata Call::metadata(Place tensor) const {
  if (saved_shapes_ && !saved_shapes_->empty() && (*saved_shapes_)[tensor.index]) {
    return *(*saved_shapes_)[tensor.index];
  }
  return opgen::metadata(present(tensor).toTensor());
}

}  // namespace opgen
