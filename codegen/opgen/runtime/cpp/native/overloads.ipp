// Calls an op by name from a formula, choosing among its overloads as Python's torch does.
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <mutex>

#include "formula.h"

namespace opgen {
namespace {

// Each level admits more conversions, so that the closest overload wins.
enum class Fit { kExact, kWidened, kNumberAsTensor };

bool is_integer(const Value& value) {
  return value.isInt() || value.isSymInt();
}

bool is_real(const Value& value) {
  return value.isDouble() || value.isSymFloat();
}

std::optional<Value> convert(const Operand& operand, const c10::TypePtr& type, size_t length,
                             Fit fit);

std::optional<Value> convert_list(const Operand& operand, const c10::TypePtr& element,
                                  size_t length, Fit fit) {
  const bool repeats = operand.kind != Operand::kList;
  if (repeats && (length == 0 || fit == Fit::kExact)) return std::nullopt;
  std::vector<Value> items;
  for (size_t i = 0; i < (repeats ? length : operand.items.size()); ++i) {
    auto item = convert(repeats ? operand : operand.items[i], element, 0, fit);
    if (!item) return std::nullopt;
    items.push_back(std::move(*item));
  }
  // The dispatcher wants a list of plain integers typed as one.
  const bool is_concrete =
      element->kind() == c10::TypeKind::SymIntType &&
      std::all_of(items.begin(), items.end(), [](auto& v) { return v.isInt(); });
  c10::impl::GenericList result(is_concrete ? c10::TypePtr(c10::IntType::get()) : element);
  for (Value& item : items) result.push_back(std::move(item));
  return result;
}

std::optional<Value> convert(const Operand& operand, const c10::TypePtr& type, size_t length,
                             Fit fit) {
  using c10::TypeKind;
  const Value& value = operand.value;
  if (type->kind() == TypeKind::OptionalType) {
    if (operand.kind != Operand::kList && value.isNone()) return Value();
    return convert(operand, type->containedType(0), length, fit);
  }
  if (type->kind() == TypeKind::ListType) {
    return convert_list(operand, type->containedType(0), length, fit);
  }
  const auto when = [&](bool fits) { return fits ? std::optional(value) : std::nullopt; };
  const bool wants_enum = type->kind() == TypeKind::ScalarTypeType ||
                          type->kind() == TypeKind::LayoutType ||
                          type->kind() == TypeKind::MemoryFormatType;
  if (wants_enum || operand.kind != Operand::kPlain) {
    return when(wants_enum && operand.kind == Operand::kEnum);
  }
  switch (type->kind()) {
    case TypeKind::TensorType:
      if (fit == Fit::kNumberAsTensor && value.isScalar()) {
        return at::native::wrapped_scalar_tensor(value.toScalar());
      }
      return when(value.isTensor());
    case TypeKind::IntType:
      return is_integer(value) ? std::optional<Value>(Reader<int64_t>::read(value)) : std::nullopt;
    case TypeKind::SymIntType:
      return when(is_integer(value));
    case TypeKind::FloatType:
      if (is_integer(value) && fit != Fit::kExact) {
        return static_cast<double>(Reader<int64_t>::read(value));
      }
      return is_real(value) ? std::optional<Value>(Reader<double>::read(value)) : std::nullopt;
    case TypeKind::ComplexType:
      return value.isScalar() ? std::optional<Value>(value.toScalar().toComplexDouble())
                              : std::nullopt;
    case TypeKind::BoolType:
    case TypeKind::SymBoolType:
      return when(value.isBool() || value.isSymBool());
    case TypeKind::NumberType:
      return when(value.isScalar());
    case TypeKind::StringType:
      return when(value.isString());
    case TypeKind::DeviceObjType:
      if (value.isString()) return Value(Device(value.toStringRef()));
      return when(value.isDevice());
    case TypeKind::GeneratorType:
      return when(value.isGenerator());
    default:
      return std::nullopt;
  }
}

std::optional<torch::jit::Stack> arrange(const c10::FunctionSchema& schema, Operands operands,
                                         Keywords keywords, bool is_method, Fit fit) {
  const auto& parameters = schema.arguments();
  std::vector<const Operand*> chosen(parameters.size());
  const Operand* next = operands.begin();
  const Operand* const end = operands.end() - keywords.size();
  if (is_method) {
    if (parameters.empty()) return std::nullopt;
    chosen[schema.argumentIndexWithName("self").value_or(0)] = next++;
  }
  std::vector<size_t> open;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].kwarg_only() && !chosen[i]) open.push_back(i);
  }
  // As in `x.view(2, 3)`, a list that comes last may be given item by item.
  Operand gathered = list({});
  for (size_t k = 0; k < open.size() && next != end; ++k) {
    const bool gathers = k + 1 == open.size() && next->kind != Operand::kList &&
                         parameters[open[k]].real_type()->kind() == c10::TypeKind::ListType &&
                         fit != Fit::kExact && (end - next > 1 || !parameters[open[k]].N());
    if (gathers) {
      gathered.items.assign(next, end);
      next = end;
    }
    chosen[open[k]] = gathers ? &gathered : next++;
  }
  if (next != end) return std::nullopt;
  for (const std::string_view keyword : keywords) {
    auto index = schema.argumentIndexWithName(keyword);
    if (!index && keyword == "input") index = schema.argumentIndexWithName("self");
    if (!index || chosen[*index]) return std::nullopt;
    chosen[*index] = next++;
  }

  torch::jit::Stack stack;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const c10::Argument& parameter = parameters[i];
    auto value = chosen[i]
                     ? convert(*chosen[i], parameter.real_type(), parameter.N().value_or(0), fit)
                     : parameter.default_value();
    if (!value) return std::nullopt;
    stack.push_back(std::move(*value));
  }
  return stack;
}

using Overloads = std::vector<c10::OperatorHandle>;

const Overloads& aten_overloads(const std::string& name) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, Overloads>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(name);
  if (is_new) {
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& other : dispatcher.getAllOpNames()) {
      if (other.name != name) continue;
      const auto handle = dispatcher.findSchema(other);
      if (handle && !handle->schema().is_mutable()) entry->second.push_back(*handle);
    }
    std::sort(entry->second.begin(), entry->second.end(), [](const auto& a, const auto& b) {
      return a.schema().overload_name() < b.schema().overload_name();
    });
  }
  return entry->second;
}

Returned call_best(const std::string& name, Span<c10::OperatorHandle> overloads, Operands operands,
                   Keywords keywords, bool is_method) {
  for (const Fit fit : {Fit::kExact, Fit::kWidened, Fit::kNumberAsTensor}) {
    for (const c10::OperatorHandle& overload : overloads) {
      if (auto stack = arrange(overload.schema(), operands, keywords, is_method, fit)) {
        overload.callBoxed(*stack);
        return Returned(std::move(*stack));
      }
    }
  }
  std::string message = "a formula calls " + name + " with arguments that fit none of:";
  for (const auto& overload : overloads) message += "\n  " + c10::toString(overload.schema());
  throw RuleError(message);
}

}  // namespace

Returned call_op(const char* name, const char* overload, Operands operands, Keywords keywords) {
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  return call_best(name, handle, operands, keywords, false);
}

Returned call_torch(const char* name, Operands operands, Keywords keywords) {
  const std::string qualified = std::string("aten::") + name;
  return call_best(qualified, aten_overloads(qualified), operands, keywords, false);
}

Returned call_method(const char* name, Operands operands, Keywords keywords) {
  const std::string qualified = std::string("aten::") + name;
  return call_best(qualified, aten_overloads(qualified), operands, keywords, true);
}

}  // namespace opgen
