// Chooses among a device's C++ kernels, and among the instances of a template.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <type_traits>

#include "call.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

struct Candidate {
  const char* name;
  bool (*fits)(const Call& call, std::string* why);  // null if every call does
  Step run;                                          // null if it is not in this build
};

// What `use_kernels` asks for. Unless it is strict, a call that doesn't fit goes to another kernel.
struct Choice {
  std::string name;
  bool is_strict;

  auto operator<=>(const Choice&) const = default;
};

void run_first_fit(Call& call, std::span<const Candidate> kernels);

// For all threads. An empty name ends the choice.
void choose_kernel(Definition& op, const Choice& choice);

// The kernel's conditions have found the value to be one of these.
template <class T>
size_t place_among(T value, std::initializer_list<std::type_identity_t<T>> options) {
  return std::find(options.begin(), options.end(), value) - options.begin();
}

}  // namespace opgen
OPGEN_END_HIDDEN
