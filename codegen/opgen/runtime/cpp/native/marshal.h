// Between the dispatcher's boxed values and the C++ types that kernels take and return.
#pragma once

#include "readers.h"

#if __has_include("stable_kernel.h")
#include "stable_kernel.h"
#define OPGEN_HAS_STABLE_KERNELS
#else
#include "aten_kernel.h"
#endif

OPGEN_BEGIN_HIDDEN
namespace opgen {

template <class T>
struct OptionalList {
  template <class View>
  operator std::optional<View>() const {
    return items ? std::optional<View>(View(*items)) : std::nullopt;
  }
  operator c10::OptionalArrayRef<T>() const {
    return items ? c10::OptionalArrayRef<T>(*items) : std::nullopt;
  }

  std::optional<std::vector<T>> items;
};

template <class T>
struct Reader {
  static T read(const Value& value) { return value.to<T>(); }
};

template <>
struct Reader<Tensor> {
  static Tensor read(const Value& value) { return value.isNone() ? Tensor() : value.toTensor(); }
};

// A composite kernel may be traced with symbolic sizes; taking one as a number specialises it.
template <>
struct Reader<int64_t> {
  static int64_t read(const Value& value) {
    return value.isInt() ? value.toInt() : value.toSymInt().guard_int(__FILE__, __LINE__);
  }
};

template <>
struct Reader<double> {
  static double read(const Value& value) {
    return value.isDouble() ? value.toDouble() : value.toSymFloat().guard_float(__FILE__, __LINE__);
  }
};

template <>
struct Reader<bool> {
  static bool read(const Value& value) {
    return value.isBool() ? value.toBool() : value.toSymBool().guard_bool(__FILE__, __LINE__);
  }
};

template <class T>
struct Reader<c10::List<T>> {
  static c10::List<T> read(const Value& value) {
    c10::List<T> items;
    for (const Value& item : value.toListRef()) items.push_back(Reader<T>::read(item));
    return items;
  }
};

template <class T>
const T& to_native(const T& given) {
  return given;
}

#ifdef OPGEN_HAS_STABLE_KERNELS
// A stable tensor's handle is a pointer to an at::Tensor, which it deletes.
template <>
struct Reader<torch::stable::Tensor> {
  static torch::stable::Tensor read(const Value& value) {
    auto* owned = new Tensor(Reader<Tensor>::read(value));
    return torch::stable::Tensor(reinterpret_cast<AtenTensorHandle>(owned));
  }
};

template <>
struct Reader<torch::stable::Device> {
  static torch::stable::Device read(const Value& value) {
    return torch::stable::Device(value.toDevice().type(), value.toDevice().index());
  }
};

inline Tensor to_native(const torch::stable::Tensor& tensor) {
  return tensor.get() ? *reinterpret_cast<const Tensor*>(tensor.get()) : Tensor();
}

inline Device to_native(const torch::stable::Device& device) {
  return Device(device.type(), static_cast<c10::DeviceIndex>(device.index()));
}
#endif

template <class T>
auto to_native(const std::vector<T>& given);

template <class T>
auto to_native(const std::optional<T>& given) {
  using Native = std::optional<std::decay_t<decltype(to_native(*given))>>;
  return given ? Native(to_native(*given)) : Native();
}

template <class T>
auto to_native(const std::vector<T>& given) {
  c10::List<std::decay_t<decltype(to_native(std::declval<const T&>()))>> items;
  for (const T& item : given) items.push_back(to_native(item));
  return items;
}

inline Value to_value(Tensor&& given) {
  return std::move(given);
}

template <class T>
Value to_value(const T& given) {
  return Value(to_native(given));
}

}  // namespace opgen
OPGEN_END_HIDDEN
