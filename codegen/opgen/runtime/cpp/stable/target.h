// The types that the rule engine stands on, from torch's stable C interface.
#pragma once

#ifndef TORCH_TARGET_VERSION
#error "abi: stable needs -DTORCH_TARGET_VERSION=0x020b000000000000 on every file"
#endif

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "concrete.h"
#include "stable_kernel.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

namespace stable = torch::stable;

using torch::headeronly::DeviceType;
using torch::headeronly::ScalarType;
using torch::stable::Device;
using torch::stable::Tensor;

template <class T, unsigned>
using Small = std::vector<T>;
template <class T>
using Span = std::span<const T>;
using Sizes = std::vector<Integer>;

// Never made: an op with one is refused.
struct Scalar {
  Float toSymFloat() const { return {}; }
};

// The part of c10::IValue that the rule engine uses. An enum is its integer.
class Value {
 public:
  using List = std::vector<Value>;

  Value() = default;
  Value(Tensor tensor) : held_(std::move(tensor)) {}
  template <class T>
  Value(std::in_place_t, T given) : held_(std::in_place_type<T>, std::move(given)) {}

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held_);
  }
  template <class T>
  const T& to() const {
    return std::get<T>(held_);
  }

  bool isNone() const { return is<std::monostate>(); }
  bool isTensor() const { return is<Tensor>(); }
  bool isList() const { return is<List>(); }
  bool isDouble() const { return is<double>(); }
  bool isString() const { return is<std::string>(); }
  const Tensor& toTensor() const { return to<Tensor>(); }
  Span<Value> toListRef() const { return to<List>(); }
  double toDouble() const { return to<double>(); }
  const std::string& toStringRef() const { return to<std::string>(); }
  Integer toSymInt() const { return to<int64_t>(); }
  ScalarType toScalarType() const { return static_cast<ScalarType>(to<int64_t>()); }
  const Device& toDevice() const { return to<Device>(); }

 private:
  std::variant<std::monostate, Tensor, int64_t, double, bool, std::string, Device, List> held_;
};

std::ostream& operator<<(std::ostream& out, const Value& value);

[[noreturn]] void fail(const std::string& message);
[[noreturn]] void fail_out_of_memory(const std::string& message);

}  // namespace opgen
OPGEN_END_HIDDEN
