// A kernel with a signature of its own may take an `int`, which C++ would fill without a word.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <optional>
#include <string>

#include "call.h"

#pragma GCC visibility push(hidden)
namespace opgen {

// Converts to T and to nothing else, so a call compiles only if the parameter is a T.
template <class T>
struct Exactly {
  template <std::same_as<T> U>
  operator U() const;
};

[[noreturn]] void fail_to_fit(const char* label, const Value& given, const std::string& type);

// A float may lose digits, as it does in torch's own kernels, but must stay finite.
template <class Narrow, class Given>
Narrow narrowed(const char* label, Given given) {
  using Limits = std::numeric_limits<Narrow>;
  const auto wide = static_cast<long double>(given);
  if constexpr (std::is_floating_point_v<Narrow>) {
    if (std::isfinite(wide) && std::abs(wide) > Limits::max()) {
      fail_to_fit(label, to_value(given), "float");
    }
  } else if (!(wide >= Limits::min() && wide <= Limits::max()) ||
             static_cast<Given>(static_cast<Narrow>(given)) != given) {
    const std::string bits = std::to_string(Limits::digits + Limits::is_signed);
    fail_to_fit(label, to_value(given), (Limits::is_signed ? "int" : "uint") + bits + "_t");
  }
  return static_cast<Narrow>(given);
}

template <class Probe, class T>
concept Takes =
    std::invocable<Probe, Exactly<T>> || std::invocable<Probe, Exactly<std::optional<T>>>;

template <class Probe, class Given, class Narrow, class... Others>
void check_fits_in(const char* label, Given given) {
  if constexpr (Takes<Probe, Narrow>) {
    narrowed<Narrow>(label, given);
  } else if constexpr (sizeof...(Others) > 0) {
    check_fits_in<Probe, Given, Others...>(label, given);
  }
}

// `Probe` can be called with whatever the kernel takes for this argument.
template <class Probe, class Given>
void check_fits(const char* label, Given given, Probe) {
  if constexpr (!Takes<Probe, Given>) {
    check_fits_in<Probe, Given, int32_t, float, int64_t, uint64_t, uint32_t, int16_t, uint16_t,
                  int8_t, uint8_t, char>(label, given);
  }
}

template <class Probe, class Given>
void check_fits(const char* label, std::optional<Given> given, Probe probe) {
  if (given) check_fits(label, *given, probe);
}

}  // namespace opgen
#pragma GCC visibility pop
