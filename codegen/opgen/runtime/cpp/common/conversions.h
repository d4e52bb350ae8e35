// Between an op's values and the types that a kernel with a declaration of its own has chosen.
#pragma once

#include <torch/headeronly/core/ScalarType.h>

#include <array>
#include <memory>
#include <tuple>
#include <utility>

#include "narrowing.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// `None` in a call. Some kernels take an optional by a reference that is not const.
struct NoValue {
  template <class T>
  operator std::optional<T>&() const {
    const auto made = std::make_shared<std::optional<T>>();
    held = made;
    return *made;
  }
#ifdef OPGEN_HAS_ATEN
  template <class T>
  operator c10::OptionalArrayRef<T>() const {
    return std::nullopt;
  }
#endif

  mutable std::shared_ptr<void> held;
};

// A list of numbers, which also turns into the other containers that kernels take.
template <class T>
struct Numbers : std::vector<T> {
  Numbers(const char* label, std::vector<T> items)
      : std::vector<T>(std::move(items)), label(label) {}

  template <class Narrow>
    requires(std::is_arithmetic_v<Narrow> && !std::is_same_v<Narrow, T>)
  operator std::vector<Narrow>() const {
    std::vector<Narrow> items;
    for (const T item : *this) items.push_back(narrowed<Narrow>(label, item));
    return items;
  }
  template <class Narrow, size_t N>
  operator std::array<Narrow, N>() const {
    return as<std::array<Narrow, N>>(std::make_index_sequence<N>());
  }
  template <class... Narrow>
  operator std::tuple<Narrow...>() const {
    return as<std::tuple<Narrow...>>(std::index_sequence_for<Narrow...>());
  }
  template <class First, class Second>
  operator std::pair<First, Second>() const {
    return as<std::pair<First, Second>>(std::make_index_sequence<2>());
  }

  template <class Fixed, size_t... I>
  Fixed as(std::index_sequence<I...>) const {
    if (this->size() != sizeof...(I)) {
      fail_to_fit(label, to_value(static_cast<const std::vector<T>&>(*this)),
                  std::to_string(sizeof...(I)) + " items");
    }
    return {narrowed<std::tuple_element_t<I, Fixed>>(label, (*this)[I])...};
  }

  const char* label;
};

// An output that its rule may make None. `Probe` can be called with what the kernel takes for it.
template <class Probe, class Output>
decltype(auto) output_for(Output& output, bool is_there, Probe) {
  if constexpr (std::invocable<Probe, std::optional<Output>> && !std::invocable<Probe, Probe>) {
    return is_there ? std::optional<Output>(output) : std::nullopt;
  } else {
    return (output);
  }
}

template <class T>
concept HasFixedSize = requires { std::tuple_size<T>::value; };

template <size_t count, class Returned>
void check_count(const Returned& returned) {
  if constexpr (HasFixedSize<Returned>) {
    static_assert(std::tuple_size_v<Returned> == count, "pick the results, as in `f(x)[0, 2]`");
  } else if (returned.size() != count) {
    throw RuleError("the kernel returned " + std::to_string(returned.size()) + " values, not " +
                    std::to_string(count));
  }
}

template <size_t index, class Returned>
decltype(auto) pick(const Returned& returned) {
  if constexpr (HasFixedSize<Returned>) {
    return std::get<index>(returned);
  } else {
    if (index >= returned.size()) {
      throw RuleError("the kernel returned " + std::to_string(returned.size()) +
                      " values, so there is no item " + std::to_string(index));
    }
    return returned[index];
  }
}

template <class Wanted, class Given>
Wanted returned_as(const Given& given) {
  if constexpr (std::is_convertible_v<Given, Wanted>) {
    return given;
  } else if constexpr (requires { given.has_value(); }) {
    if (given) return returned_as<Wanted>(*given);
    // An undefined tensor is None, which the result's rule allows or refuses.
    if constexpr (requires(Wanted tensor) { tensor.defined(); }) return Wanted();
    throw RuleError("the kernel returned an empty optional");
  } else if constexpr (HasFixedSize<Given>) {
    return std::apply(
        [](const auto&... items) {
          return Wanted{returned_as<typename Wanted::value_type>(items)...};
        },
        given);
  } else {
    Wanted items;
    items.reserve(given.size());
    for (const auto& item : given) items.push_back(returned_as<typename Wanted::value_type>(item));
    return items;
  }
}

template <ScalarType dtype>
using TypeOf = torch::headeronly::impl::ScalarTypeToCPPTypeT<dtype>;

// Calls `body<T>()` with the C++ type of a dtype, which the rules have found to be one of these.
template <ScalarType... allowed, class Body>
void with_type(ScalarType dtype, const Body& body) {
  ((dtype == allowed ? body.template operator()<TypeOf<allowed>>() : void()), ...);
}

}  // namespace opgen
OPGEN_END_HIDDEN
