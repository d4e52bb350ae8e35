// Compares sizes that may be symbolic.
#pragma once

#include <algorithm>
#include <cstring>

#include "target.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// A trial must not commit a data-dependent size to a form that may then be given up.
inline bool decide(const Boolean& condition, bool is_trial) {
  return is_trial ? condition.guard_or_true(__FILE__, __LINE__)
                  : condition.expect_true(__FILE__, __LINE__);
}

inline bool agree(const Integer& a, const Integer& b, bool is_trial) {
  const auto x = a.maybe_as_int();
  const auto y = b.maybe_as_int();
  if (x && y) return *x == *y;
  return decide(a.sym_eq(b), is_trial);
}

inline bool is_known_one(const Integer& size) {
  return size.sym_eq(1).guard_or_false(__FILE__, __LINE__);
}

inline bool are_known_equal(Span<Integer> a, Span<Integer> b) {
  if (a.size() != b.size()) return false;
  // A size is one word: its number, or a pointer to its symbol.
  if (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(Integer)) == 0) return true;
  return std::equal(a.begin(), a.end(), b.begin(), [](const Integer& x, const Integer& y) {
    return x.sym_eq(y).guard_or_false(__FILE__, __LINE__);
  });
}

}  // namespace opgen
OPGEN_END_HIDDEN
