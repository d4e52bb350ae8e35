// Between the rule engine's values and the C++ types that kernels take and return.
#pragma once

#include <type_traits>

#include "readers.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

template <class T>
struct OptionalList {
  template <class View>
  operator std::optional<View>() const {
    return items ? std::optional<View>(View(*items)) : std::nullopt;
  }

  std::optional<std::vector<T>> items;
};

template <class T>
struct Reader {
  static T read(const Value& value) {
    if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(value.to<int64_t>());
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return value.isNone() ? Tensor() : value.toTensor();
    } else {
      return value.to<T>();
    }
  }
};

template <class T>
Value to_value(const T& given) {
  if constexpr (std::is_enum_v<T>) {
    return Value(std::in_place, static_cast<int64_t>(given));
  } else if constexpr (requires { given.has_value(); }) {
    return given ? to_value(*given) : Value();
  } else if constexpr (requires { given.begin(); } && !std::is_same_v<T, std::string>) {
    Value::List items;
    for (const typename T::value_type& item : given) items.push_back(to_value(item));
    return Value(std::in_place, std::move(items));
  } else {
    return Value(std::in_place, given);
  }
}

}  // namespace opgen
OPGEN_END_HIDDEN
