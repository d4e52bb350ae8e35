// The values that rules compute with. They follow Python: `//` floors, and nothing wraps round.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "target.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// An expression has no value. Whoever catches this adds the op's name.
struct RuleError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Truth {
  Truth(bool known) : value(known) {}
  Truth(Boolean symbolic) : value(std::move(symbolic)) {}

  explicit operator bool() const;
  Truth operator!() const;
  // Unlike a branch, this also takes a data-dependent size: it becomes a check at run time.
  bool holds() const;

  Boolean value;
};

// Unlike && and ||, these don't branch on their left side.
Truth operator&(const Truth& a, const Truth& b);
Truth operator|(const Truth& a, const Truth& b);

struct Size {
  Size(int64_t known) : value(known) {}
  explicit Size(Integer symbolic) : value(std::move(symbolic)) {}

  Integer value;
};

struct Real {
  explicit Real(double known) : value(known) {}
  explicit Real(Float symbolic) : value(std::move(symbolic)) {}
  explicit Real(const Size& size);
  explicit Real(const Scalar& scalar);

  Float value;
  std::optional<int64_t> exact;  // if it is an integer in Python, as a Scalar may be
};

#define OPGEN_DECLARE_ARITHMETIC(T)     \
  T operator-(const T&);                \
  T abs(const T&);                      \
  T operator+(const T&, const T&);      \
  T operator-(const T&, const T&);      \
  T operator*(const T&, const T&);      \
  T floor_divide(const T&, const T&);   \
  T modulo(const T&, const T&);         \
  T power(const T&, const T&);          \
  T min(const T&, const T&);            \
  T max(const T&, const T&);            \
  Truth operator==(const T&, const T&); \
  Truth operator!=(const T&, const T&); \
  Truth operator<(const T&, const T&);  \
  Truth operator<=(const T&, const T&); \
  Truth operator>(const T&, const T&);  \
  Truth operator>=(const T&, const T&);

OPGEN_DECLARE_ARITHMETIC(Size)
OPGEN_DECLARE_ARITHMETIC(Real)
Real operator/(const Real&, const Real&);
#undef OPGEN_DECLARE_ARITHMETIC

Sizes sizes(std::initializer_list<Size> items);
Sizes joined(std::initializer_list<Sizes> lists);
Sizes sizes_in(const Value& list);
Size length(const Sizes& sizes);
size_t position(const Size& index, size_t count);  // of an index that may be negative
Size item(const Sizes& sizes, const Size& index);
Sizes slice(const Sizes& sizes, const std::optional<Size>& start, const std::optional<Size>& stop);
Size sum(const Sizes& sizes);
Size prod(const Sizes& sizes);
Size itemsize(ScalarType dtype);
Truth equal(const Sizes& a, const Sizes& b);

// As a kernel takes them.
int64_t concrete(const Size& size);
double concrete(const Real& real);
std::vector<int64_t> concrete(const Sizes& sizes);

}  // namespace opgen
OPGEN_END_HIDDEN
