#include "numbers.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "tensors.h"

namespace opgen {
namespace {

bool sum_overflows(int64_t x, int64_t y) {
  return y > 0 ? x > INT64_MAX - y : x < INT64_MIN - y;
}

bool difference_overflows(int64_t x, int64_t y) {
  return y > 0 ? x < INT64_MIN + y : x > INT64_MAX + y;
}

bool product_overflows(int64_t x, int64_t y) {
  if (std::in_range<int32_t>(x) && std::in_range<int32_t>(y)) return false;  // without dividing
  if (x == -1) return y == INT64_MIN;
  const auto wrapped = static_cast<int64_t>(static_cast<uint64_t>(x) * static_cast<uint64_t>(y));
  return x != 0 && wrapped / x != y;
}

template <auto overflows, class Compute>
Size checked(const Size& a, const Size& b, Compute compute) {
  const auto x = a.value.maybe_as_int();
  const auto y = b.value.maybe_as_int();
  if (!x || !y) return Size(compute(a.value, b.value));
  if (overflows(*x, *y)) throw RuleError("an expression overflows");
  return compute(*x, *y);
}

void check_divisor(const Truth& is_not_zero) {
  if (!is_not_zero.holds()) throw RuleError("an expression divides by zero");
}

}  // namespace

int64_t concrete(const Size& size) {
  return size.value.guard_int(__FILE__, __LINE__);
}

double concrete(const Real& real) {
  return real.value.guard_float(__FILE__, __LINE__);
}

std::vector<int64_t> concrete(const Sizes& sizes) {
  std::vector<int64_t> numbers;
  for (const Integer& size : sizes) numbers.push_back(concrete(Size(size)));
  return numbers;
}

Truth::operator bool() const {
  return value.guard_bool(__FILE__, __LINE__);
}

Truth Truth::operator!() const {
  return value.sym_not();
}

Truth operator&(const Truth& a, const Truth& b) {
  return a.value.sym_and(b.value);
}

Truth operator|(const Truth& a, const Truth& b) {
  return a.value.sym_or(b.value);
}

bool Truth::holds() const {
  return value.expect_true(__FILE__, __LINE__);
}

Real::Real(const Size& size) : value(size.value), exact(size.value.maybe_as_int()) {}

Real::Real(const Scalar& scalar) : value(scalar.toSymFloat()), exact(integer_in(scalar)) {}

#define OPGEN_DEFINE_CHECKED(symbol, overflows)                                               \
  Size operator symbol(const Size& a, const Size& b) {                                        \
    return checked<overflows>(a, b, [](const auto& x, const auto& y) { return x symbol y; }); \
  }                                                                                           \
  Real operator symbol(const Real& a, const Real& b) {                                        \
    if (a.exact && b.exact) return Real(Size(*a.exact) symbol Size(*b.exact));                \
    return Real(a.value symbol b.value);                                                      \
  }

OPGEN_DEFINE_CHECKED(+, sum_overflows)
OPGEN_DEFINE_CHECKED(-, difference_overflows)
OPGEN_DEFINE_CHECKED(*, product_overflows)
#undef OPGEN_DEFINE_CHECKED

#define OPGEN_DEFINE_COMPARISON(symbol, method)               \
  Truth operator symbol(const Size& a, const Size& b) {       \
    return a.value.method(b.value);                           \
  }                                                           \
  Truth operator symbol(const Real& a, const Real& b) {       \
    if (a.exact && b.exact) return *a.exact symbol * b.exact; \
    return a.value.method(b.value);                           \
  }

OPGEN_DEFINE_COMPARISON(==, sym_eq)
OPGEN_DEFINE_COMPARISON(!=, sym_ne)
OPGEN_DEFINE_COMPARISON(<, sym_lt)
OPGEN_DEFINE_COMPARISON(<=, sym_le)
OPGEN_DEFINE_COMPARISON(>, sym_gt)
OPGEN_DEFINE_COMPARISON(>=, sym_ge)
#undef OPGEN_DEFINE_COMPARISON

Size operator-(const Size& a) {
  return Size(0) - a;
}

Size abs(const Size& a) {
  return max(a, -a);
}

Size floor_divide(const Size& a, const Size& b) {
  check_divisor(b != 0);
  const auto x = a.value.maybe_as_int();
  const auto y = b.value.maybe_as_int();
  if (!x || !y) return Size(a.value / b.value);  // symbolic division floors already
  if (*y == -1) return -a;
  return *x / *y - (*x % *y != 0 && (*x < 0) != (*y < 0));
}

Size modulo(const Size& a, const Size& b) {
  check_divisor(b != 0);
  const auto x = a.value.maybe_as_int();
  const auto y = b.value.maybe_as_int();
  if (!x || !y) return Size(a.value % b.value);
  const int64_t rest = *y == -1 ? 0 : *x % *y;
  return rest != 0 && (rest < 0) != (*y < 0) ? rest + *y : rest;
}

Size power(const Size& base, const Size& exponent) {
  int64_t rest = concrete(exponent);
  if (rest < 0) throw RuleError("an integer expression has a negative exponent");
  Size result = 1;
  for (Size square = base; rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = result * square;
    if (rest > 1) square = square * square;
  }
  return result;
}

Size min(const Size& a, const Size& b) {
  return Size(a.value.min(b.value));
}

Size max(const Size& a, const Size& b) {
  return Size(a.value.max(b.value));
}

Real operator-(const Real& a) {
  return Real(Size(-1)) * a;
}

Real abs(const Real& a) {
  return a.exact ? Real(abs(Size(*a.exact))) : Real(std::abs(concrete(a)));
}

Real operator/(const Real& a, const Real& b) {
  check_divisor(b != Real(0.0));
  return Real(a.value / b.value);
}

Real modulo(const Real& a, const Real& b) {
  if (a.exact && b.exact) return Real(modulo(Size(*a.exact), Size(*b.exact)));
  check_divisor(b != Real(0.0));
  const double divisor = concrete(b);
  const double rest = std::fmod(concrete(a), divisor);
  return Real(rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest);
}

Real floor_divide(const Real& a, const Real& b) {
  if (a.exact && b.exact) return Real(floor_divide(Size(*a.exact), Size(*b.exact)));
  return Real(std::round(concrete((a - modulo(a, b)) / b)));
}

Real power(const Real& base, const Real& exponent) {
  if (base.exact && exponent.exact.value_or(-1) >= 0) {
    return Real(power(Size(*base.exact), Size(*exponent.exact)));
  }
  const double x = concrete(base);
  const double y = concrete(exponent);
  const double result = std::pow(x, y);
  if (std::isfinite(x) && std::isfinite(y) && !std::isfinite(result)) {
    check_divisor(x != 0);
    throw RuleError(std::isnan(result) ? "an expression takes a root of a negative number"
                                       : "an expression overflows");
  }
  return Real(result);
}

Real min(const Real& a, const Real& b) {
  return a.exact && b.exact ? (b < a ? b : a) : Real(a.value.min(b.value));
}

Real max(const Real& a, const Real& b) {
  return a.exact && b.exact ? (b > a ? b : a) : Real(a.value.max(b.value));
}

Sizes sizes(std::initializer_list<Size> items) {
  Sizes result;
  for (const Size& size : items) result.push_back(size.value);
  return result;
}

Sizes joined(std::initializer_list<Sizes> lists) {
  Sizes result;
  for (const Sizes& list : lists) result.insert(result.end(), list.begin(), list.end());
  return result;
}

Sizes sizes_in(const Value& list) {
  Sizes result;
  for (const Value& size : list.toListRef()) result.push_back(size.toSymInt());
  return result;
}

Size length(const Sizes& sizes) {
  return static_cast<int64_t>(sizes.size());
}

size_t position(const Size& index, size_t count) {
  const int64_t wanted = concrete(index);
  const auto size = static_cast<int64_t>(count);
  if (wanted < -size || wanted >= size) {
    throw RuleError("an expression takes item " + std::to_string(wanted) + " of a list of " +
                    std::to_string(size));
  }
  return wanted < 0 ? wanted + size : wanted;
}

Size item(const Sizes& sizes, const Size& index) {
  return Size(sizes[position(index, sizes.size())]);
}

Sizes slice(const Sizes& sizes, const std::optional<Size>& start, const std::optional<Size>& stop) {
  const auto count = static_cast<int64_t>(sizes.size());
  const auto clamp = [&](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + count : i, 0, count);
  };
  const int64_t first = start ? clamp(concrete(*start)) : 0;
  const int64_t last = stop ? std::max(first, clamp(concrete(*stop))) : count;
  return Sizes(sizes.begin() + first, sizes.begin() + last);
}

Size sum(const Sizes& sizes) {
  Size total = 0;
  for (const Integer& size : sizes) total = total + Size(size);
  return total;
}

Size prod(const Sizes& sizes) {
  Size total = 1;
  for (const Integer& size : sizes) total = total * Size(size);
  return total;
}

Size itemsize(ScalarType dtype) {
  return static_cast<int64_t>(bytes_in(dtype));
}

Truth equal(const Sizes& a, const Sizes& b) {
  if (a.size() != b.size()) return false;
  Boolean all(true);
  for (size_t i = 0; i < a.size(); ++i) all = all.sym_and(a[i].sym_eq(b[i]));
  return all;
}

}  // namespace opgen
