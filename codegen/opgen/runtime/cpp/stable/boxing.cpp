#include "boxing.h"

#include "marshal.h"

namespace opgen {
namespace {

using stable::detail::from;
using stable::detail::to;

// Calls `visit` with a null pointer to the C++ type that stands for a schema's base type.
template <class Visit>
auto with_base_type(std::string_view type, const Visit& visit) {
  if (type == "Tensor") return visit(static_cast<Tensor*>(nullptr));
  if (type == "float") return visit(static_cast<double*>(nullptr));
  if (type == "bool" || type == "SymBool") return visit(static_cast<bool*>(nullptr));
  if (type == "str") return visit(static_cast<std::string*>(nullptr));
  if (type == "Device") return visit(static_cast<Device*>(nullptr));
  if (type == "ScalarType") return visit(static_cast<ScalarType*>(nullptr));
  if (type == "Layout") return visit(static_cast<torch::headeronly::Layout*>(nullptr));
  if (type == "MemoryFormat") return visit(static_cast<torch::headeronly::MemoryFormat*>(nullptr));
  return visit(static_cast<int64_t*>(nullptr));
}

}  // namespace

Value unbox(StableIValue boxed, std::string_view type) {
  if (type.ends_with('?')) {
    const auto inner = to<std::optional<StableIValue>>(boxed);
    return inner ? unbox(*inner, type.substr(0, type.size() - 1)) : Value();
  }
  if (type.ends_with("[]")) {
    Value::List items;
    for (const StableIValue item : to<std::vector<StableIValue>>(boxed)) {
      items.push_back(unbox(item, type.substr(0, type.size() - 2)));
    }
    return {std::in_place, std::move(items)};
  }
  return with_base_type(type, [&]<class T>(T*) { return to_value(to<T>(boxed)); });
}

StableIValue box(const Value& value, std::string_view type) {
  if (type.ends_with('?')) {
    if (value.isNone()) return from(std::nullopt);
    return from(std::optional(box(value, type.substr(0, type.size() - 1))));
  }
  if (type.ends_with("[]")) {
    std::vector<StableIValue> items;
    for (const Value& item : value.toListRef()) {
      items.push_back(box(item, type.substr(0, type.size() - 2)));
    }
    return from(items);
  }
  return with_base_type(type, [&]<class T>(T*) { return from(Reader<T>::read(value)); });
}

}  // namespace opgen
