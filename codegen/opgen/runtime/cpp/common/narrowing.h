// A kernel with a signature of its own may take an `int`, which C++ would fill without a word.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <optional>
#include <string>

#include "call.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// Converts to T and to nothing else, so a call compiles only if the parameter is a T.
template <class T>
struct Exactly {
  template <std::same_as<T> U>
  operator U() const;
};

[[noreturn]] void fail_to_fit(const char* label, const Value& given, const std::string& type);

template <class Narrow, class Given>
bool keeps_its_value(Given given) {
  using Limits = std::numeric_limits<Narrow>;
  if constexpr (std::is_floating_point_v<Given>) {
    // A double can't hold the largest integer of 64 bits, but it holds the power of two after it.
    if (!(given >= Limits::min() && given < std::ldexp(1.0, Limits::digits))) return false;
  }
  return (Limits::is_signed || given >= 0) &&
         static_cast<Given>(static_cast<Narrow>(given)) == given;
}

// A float may lose digits, as it does in torch's own kernels, but must stay finite.
template <class Narrow, class Given>
Narrow narrowed(const char* label, Given given) {
  using Limits = std::numeric_limits<Narrow>;
  if constexpr (std::is_floating_point_v<Narrow>) {
    const auto wide = static_cast<double>(given);
    if (std::isfinite(wide) && std::abs(wide) > Limits::max()) {
      fail_to_fit(label, to_value(given), "float");
    }
  } else if (!keeps_its_value<Narrow>(given)) {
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
    // Not int64_t and its like: which of these types they leave out depends on the system.
    check_fits_in<Probe, Given, int, float, long, long long, unsigned long, unsigned long long,
                  unsigned, short, unsigned short, signed char, unsigned char, char>(label, given);
  }
}

template <class Probe, class Given>
void check_fits(const char* label, std::optional<Given> given, Probe probe) {
  if (given) check_fits(label, *given, probe);
}

}  // namespace opgen
OPGEN_END_HIDDEN
