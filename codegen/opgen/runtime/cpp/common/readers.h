// Reads the containers that kernels take. Each target's marshal.h reads what is inside them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "target.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

template <class T>
struct Reader;

// Owns the items of an optional list, and turns into whichever view of them a kernel takes.
template <class T>
struct OptionalList;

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

}  // namespace opgen
OPGEN_END_HIDDEN
