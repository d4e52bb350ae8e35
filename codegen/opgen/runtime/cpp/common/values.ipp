// Reading a call's values, and showing them in messages.
#include <algorithm>
#include <charconv>
#include <sstream>

#include "definition.h"
#include "narrowing.h"

namespace opgen {
namespace {

bool is_absent(const Value& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

// Calls `visit(tensor, item)` for a tensor, or for each one in a list.
template <class Visit>
void for_each_tensor(const Value& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor(), size_t{0});
  } else if (value.isList()) {
    const auto items = value.toListRef();
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i].isTensor() && !is_absent(items[i])) visit(items[i].toTensor(), i);
    }
  }
}

template <class Change>
void replace_tensors(Value& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(value.toTensor(), size_t{0});
  } else if (value.isList()) {
    std::vector<Value> items(value.toListRef().begin(), value.toListRef().end());
    for_each_tensor(value, [&](const Tensor& tensor, size_t i) { items[i] = change(tensor, i); });
    value = with_items(value, items);
  }
}

const Tensor& tensor_at(const Value& value, size_t item) {
  return value.isList() ? value.toListRef()[item].toTensor() : value.toTensor();
}

std::string show(const Integer& size) {
  std::ostringstream text;
  text << size;
  return text.str();
}

std::string show(Span<Integer> sizes) {
  std::string text;
  for (const Integer& size : sizes) text += (text.empty() ? "" : ", ") + show(size);
  return "[" + text + "]";
}

std::string show(ScalarType dtype, Span<Integer> shape) {
  return name_of(dtype) + (shape.empty() ? "[()]" : show(shape));
}

std::string show(double number) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string show(const Value& value) {
  if (is_absent(value)) return "None";
  if (value.isTensor()) return show(value.toTensor().scalar_type(), shape_of(value.toTensor()));
  if (value.isDouble()) return show(value.toDouble());
  if (value.isString()) return "'" + value.toStringRef() + "'";
  if (value.isList()) {
    std::string text;
    for (const Value& item : value.toListRef()) text += (text.empty() ? "" : ", ") + show(item);
    return "[" + text + "]";
  }
  std::ostringstream text;
  text << value;
  return text.str();
}

template <class Body>
void naming_the_op(const Definition& op, const Body& body) {
  try {
    body();
  } catch (const RuleError& error) {
    fail(op.name + ": " + error.what());
  }
}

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

void fail_to_fit(const char* label, const Value& given, const std::string& type) {
  throw RuleError(std::string(label) + " is " + show(given) + ", which doesn't fit the kernel's " +
                  type);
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
