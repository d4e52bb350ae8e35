#include "messages.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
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

// As Python prints it. A build for macOS before 13.3 has no std::to_chars for a double.
std::string show(double number) {
  if (!std::isfinite(number)) return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  const auto written = [&](auto notation, int decimals) {
    std::ostringstream text;
    text << notation << std::setprecision(decimals) << number;
    return text.str();
  };
  const auto is_exact = [&](const std::string& text) {
    double read = 0;
    return std::istringstream(text) >> read && read == number;
  };
  int decimals = 0;
  while (decimals < 16 && !is_exact(written(std::scientific, decimals))) ++decimals;
  const std::string text = written(std::scientific, decimals);
  const int exponent = std::stoi(text.substr(text.find('e') + 1));
  if (exponent < -4 || exponent >= 16) return text;
  return written(std::fixed, std::max(decimals - exponent, 1));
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
