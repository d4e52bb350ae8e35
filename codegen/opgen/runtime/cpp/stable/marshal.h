// Between the rule engine's values and the C++ types that kernels take and return.
#pragma once

#include <array>
#include <type_traits>

#include "target.h"

#pragma GCC visibility push(hidden)
namespace opgen {

// Owns the items of an optional list, and turns into whichever view of them a kernel takes.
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
struct Reader<std::optional<T>> {
  static std::optional<T> read(const Value& value) {
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return std::nullopt;
    return Reader<T>::read(value);
  }
};

template <class T>
struct Reader<std::vector<T>> {
  static std::vector<T> read(const Value& value) {
    std::vector<T> items;
    for (const Value& item : value.toListRef()) items.push_back(Reader<T>::read(item));
    return items;
  }
};

template <class T, size_t N>
struct Reader<std::array<T, N>> {
  static std::array<T, N> read(const Value& value) {
    const auto given = value.toListRef();
    if (given.size() != N) fail("expected a list of " + std::to_string(N) + " items");
    std::array<T, N> items{};
    for (size_t i = 0; i < N; ++i) items[i] = Reader<T>::read(given[i]);
    return items;
  }
};

template <class T>
struct Reader<OptionalList<T>> {
  static OptionalList<T> read(const Value& value) {
    return {Reader<std::optional<std::vector<T>>>::read(value)};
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
#pragma GCC visibility pop
