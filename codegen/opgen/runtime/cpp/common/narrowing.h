// A kernel with a signature of its own may take an `int`, which C++ would fill without a word.
#pragma once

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

[[noreturn]] void fail_to_fit(const Call& call, Place place, int bits, bool is_signed);

template <class Narrow, class Probe, class Given>
void check_fits_in(const Call& call, Place place, Given given) {
  using Limits = std::numeric_limits<Narrow>;
  if constexpr (std::invocable<Probe, Exactly<Narrow>> ||
                std::invocable<Probe, Exactly<std::optional<Narrow>>>) {
    const auto wide = static_cast<long double>(given);
    if (!(wide >= Limits::min() && wide <= Limits::max()) ||
        static_cast<Given>(static_cast<Narrow>(given)) != given) {
      fail_to_fit(call, place, Limits::digits + Limits::is_signed, Limits::is_signed);
    }
  }
}

// `Probe` can be called with whatever the kernel takes for this argument.
template <class Probe, class Given>
void check_fits(const Call& call, Place place, Given given, Probe) {
  if constexpr (!std::invocable<Probe, Exactly<Given>> &&
                !std::invocable<Probe, Exactly<std::optional<Given>>>) {
    [&]<class... Narrow>(Narrow...) { (check_fits_in<Narrow, Probe>(call, place, given), ...); }(
        int64_t(), uint64_t(), int32_t(), uint32_t(), int16_t(), uint16_t(), int8_t(), uint8_t(),
        char());
  }
}

template <class Probe, class Given>
void check_fits(const Call& call, Place place, std::optional<Given> given, Probe probe) {
  if (given) check_fits(call, place, *given, probe);
}

}  // namespace opgen
#pragma GCC visibility pop
