// How errors show values, and name their op.
#pragma once

#include <string>

#include "definition.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

std::string show(const Integer& size);
std::string show(Span<Integer> sizes);
std::string show(ScalarType dtype, Span<Integer> shape);
std::string show(double number);
std::string show(const Value& value);

// The name of an argument, or of one item of it.
std::string label(const Definition& op, int index, const Value& value, size_t item);

template <class Body>
void naming_the_op(const Definition& op, const Body& body) {
  try {
    body();
  } catch (const RuleError& error) {
    fail(op.name + ": " + error.what());
  }
}

}  // namespace opgen
OPGEN_END_HIDDEN
