// Plain numbers with the interface of torch's symbolic ones, which the rule engine is written for.
// Tracing never reaches a stable binary, so every value is known.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ostream>

#include "platform.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

struct Boolean {
  Boolean(bool known) : known(known) {}

  Boolean sym_not() const { return !known; }
  Boolean sym_and(Boolean other) const { return known && other.known; }
  Boolean sym_or(Boolean other) const { return known || other.known; }
  bool guard_bool(const char*, int) const { return known; }
  bool guard_or_true(const char*, int) const { return known; }
  bool guard_or_false(const char*, int) const { return known; }
  bool expect_true(const char*, int) const { return known; }

  bool known;
};

template <class T>
struct Concrete {
  Concrete(T known = 0) : known(known) {}
  template <class Other>
  explicit Concrete(Concrete<Other> other) : known(static_cast<T>(other.known)) {}

  std::optional<T> maybe_as_int() const { return known; }
  T guard_int(const char*, int) const { return known; }
  T guard_float(const char*, int) const { return known; }
  Concrete min(Concrete other) const { return std::min(known, other.known); }
  Concrete max(Concrete other) const { return std::max(known, other.known); }

  Boolean sym_eq(Concrete other) const { return known == other.known; }
  Boolean sym_ne(Concrete other) const { return known != other.known; }
  Boolean sym_lt(Concrete other) const { return known < other.known; }
  Boolean sym_le(Concrete other) const { return known <= other.known; }
  Boolean sym_gt(Concrete other) const { return known > other.known; }
  Boolean sym_ge(Concrete other) const { return known >= other.known; }

  Concrete operator+(Concrete other) const { return known + other.known; }
  Concrete operator-(Concrete other) const { return known - other.known; }
  Concrete operator*(Concrete other) const { return known * other.known; }
  Concrete operator/(Concrete other) const { return known / other.known; }
  Concrete operator%(Concrete other) const { return known % other.known; }
  friend std::ostream& operator<<(std::ostream& out, Concrete x) { return out << x.known; }

  T known;
};

using Integer = Concrete<int64_t>;
using Float = Concrete<double>;

}  // namespace opgen
OPGEN_END_HIDDEN
