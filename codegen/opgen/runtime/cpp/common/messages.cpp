#include "messages.h"

#include <charconv>
#include <sstream>

#include "narrowing.h"
#include "values.h"

namespace opgen {

std::string show(const Integer& size) {
  std::ostringstream text;
  text << size;
  return text.str();
}

std::string show(Span<Integer> sizes) {
  std::string text;
  for (const Integer& size : sizes) text += (text.empty() ? "" : ", ") + show(size);
  return "[" + text + "]";
}

std::string show(ScalarType dtype, Span<Integer> shape) {
  return name_of(dtype) + (shape.empty() ? "[()]" : show(shape));
}

std::string show(double number) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string show(const Value& value) {
  if (is_absent(value)) return "None";
  if (value.isTensor()) return show(value.toTensor().scalar_type(), shape_of(value.toTensor()));
  if (value.isDouble()) return show(value.toDouble());
  if (value.isString()) return "'" + value.toStringRef() + "'";
  if (value.isList()) {
    std::string text;
    for (const Value& item : value.toListRef()) text += (text.empty() ? "" : ", ") + show(item);
    return "[" + text + "]";
  }
  std::ostringstream text;
  text << value;
  return text.str();
}

std::string label(const Definition& op, int index, const Value& value, size_t item) {
  return op.values[index].name + (value.isList() ? "[" + std::to_string(item) + "]" : "");
}

void fail_to_fit(const char* label, const Value& given, const std::string& type) {
  throw RuleError(std::string(label) + " is " + show(given) + ", which doesn't fit the kernel's " +
                  type);
}

}  // namespace opgen
