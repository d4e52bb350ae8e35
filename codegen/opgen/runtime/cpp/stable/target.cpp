#include <torch/csrc/stable/ops.h>

#include <stdexcept>

#include "marshal.h"
#include "numbers.h"
#include "stable_errors.h"
#include "tensors.h"

namespace opgen {
namespace {

bool is_strided(const Tensor& tensor) {
  int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  return layout == aoti_torch_layout_strided();
}

static_assert(sizeof(Integer) == sizeof(int64_t) && std::is_standard_layout_v<Integer>);

Span<Integer> as_integers(torch::headeronly::IntHeaderOnlyArrayRef sizes) {
  return {reinterpret_cast<const Integer*>(sizes.data()), sizes.size()};
}

Tensor view_of(const Tensor& tensor, const std::vector<int64_t>& sizes,
               const std::vector<int64_t>& strides) {
  AtenTensorHandle view = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(tensor.get(), sizes.size(), sizes.data(),
                                                        strides.data(), 0, &view));
  return Tensor(view);
}

// Before torch 2.13, the interface doesn't say why a call failed. Memory is the reason if the size
// alone, and the device alone, are no obstacle.
template <class Allocate>
Tensor allocating(Span<Integer> shape, ScalarType dtype, const Device& device,
                  const Allocate& allocate) {
  try {
    return allocate();
  } catch (const std::runtime_error& error) {
    if (last_stable_failure()) throw;
    const Sizes sizes(shape.begin(), shape.end());
    stable::empty(concrete(sizes), dtype, std::nullopt, Device(DeviceType::Meta));
    stable::empty({0}, dtype, std::nullopt, device);
    fail_out_of_memory(error.what());
  }
}

// A negative number counts down from the top of an unsigned dtype, as in torch's `fill_`.
double wrapped_round(int64_t value, ScalarType dtype) {
  const bool is_unsigned =
      dtype == ScalarType::Byte || dtype == ScalarType::UInt16 || dtype == ScalarType::UInt32;
  const int64_t count = is_unsigned ? int64_t{1} << (8 * bytes_in(dtype)) : 0;
  return static_cast<double>(-count < value && value < 0 ? value + count : value);
}

}  // namespace

void fail(const std::string& message) {
  throw std::runtime_error(message);
}

// Only the Python side can make this a NotImplementedError; it looks for the prefix.
[[noreturn]] void not_implemented(const char* message) {
  fail(std::string("not implemented: ") + message);
}

// Likewise for IndexError.
void fail_out_of_range(const std::string& message) {
  fail("out of range: " + message);
}

// Likewise for OutOfMemoryError.
void fail_out_of_memory(const std::string& message) {
  fail("out of memory: " + message);
}

void warn(const std::string& message) {
  aoti_torch_warn(__func__, __FILE__, __LINE__, message.c_str());
}

size_t bytes_in(ScalarType dtype) {
  return aoti_torch_dtype_element_size(stable::detail::to<int32_t>(stable::detail::from(dtype)));
}

Span<Integer> shape_of(const Tensor& tensor) {
  return as_integers(tensor.sizes());
}

Span<Integer> strides_of(const Tensor& tensor) {
  return is_strided(tensor) ? as_integers(tensor.strides()) : Span<Integer>();
}

Boolean contiguity_of(const Tensor& tensor) {
  return is_strided(tensor) && tensor.is_contiguous();
}

bool is_known_contiguous(const Tensor& tensor) {
  return !is_strided(tensor) || tensor.is_contiguous();
}

std::string name_of(ScalarType dtype) {
  constexpr const char* kNames[] = {"uint8",     "int8",      "int16",      "int32",
                                    "int64",     "float16",   "float32",    "float64",
                                    "complex32", "complex64", "complex128", "bool"};
  if (static_cast<size_t>(dtype) < std::size(kNames)) return kNames[static_cast<size_t>(dtype)];
  std::string name = torch::headeronly::toString(dtype);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name;
}

std::string name_of(const Device& device) {
  const std::string type = device.is_cpu()                     ? "cpu"
                           : device.is_cuda()                  ? "cuda"
                           : device.type() == DeviceType::Meta ? "meta"
                                                               : "another device";
  return device.has_index() ? type + ":" + std::to_string(device.index()) : type;
}

std::ostream& operator<<(std::ostream& out, const Value& value) {
  if (value.is<bool>()) return out << (value.to<bool>() ? "True" : "False");
  return value.is<Device>() ? out << name_of(value.toDevice()) : out << value.toSymInt();
}

Tensor permuted(const Tensor& tensor, const std::vector<int64_t>& order) {
  std::vector<int64_t> sizes, strides;
  for (const int64_t dim : order) {
    sizes.push_back(tensor.size(dim));
    strides.push_back(tensor.stride(dim));
  }
  return view_of(tensor, sizes, strides);
}

Tensor expanded(const Tensor& tensor, const Sizes& shape) {
  const std::vector<int64_t> sizes = concrete(shape);
  std::vector<int64_t> strides(sizes.size());
  const size_t added = sizes.size() - tensor.dim();
  for (size_t i = added; i < sizes.size(); ++i) {
    if (tensor.size(i - added) == sizes[i]) strides[i] = tensor.stride(i - added);
  }
  return view_of(tensor, sizes, strides);
}

Tensor contiguous_copy(const Tensor& tensor) {
  const Span<Integer> shape = shape_of(tensor);
  const Tensor copy =
      allocate(Sizes(shape.begin(), shape.end()), tensor.scalar_type(), tensor.device());
  copy_into(copy, tensor);
  return copy;
}

Tensor allocate(const Sizes& shape, ScalarType dtype, const Device& device) {
  return allocating(shape, dtype, device,
                    [&] { return stable::empty(concrete(shape), dtype, std::nullopt, device); });
}

Tensor allocate_strided(const Sizes& shape, const Sizes& strides, ScalarType dtype,
                        const Device& device) {
  using stable::detail::from;
  return allocating(shape, dtype, device, [&] {
    std::array stack{from(concrete(shape)), from(concrete(strides)),     from(std::optional(dtype)),
                     from(std::nullopt),    from(std::optional(device)), from(std::nullopt)};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::empty_strided", "", stack.data(), TORCH_ABI_VERSION));
    return stable::detail::to<Tensor>(stack[0]);
  });
}

// `stable::empty_like` takes no options.
Tensor allocate_like(const Tensor& tensor, ScalarType dtype, const Device& device) {
  using stable::detail::from;
  return allocating(shape_of(tensor), dtype, device, [&] {
    std::array stack{from(tensor),       from(std::optional(dtype)),
                     from(std::nullopt), from(std::optional(device)),
                     from(std::nullopt), from(std::nullopt)};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::empty_like", "", stack.data(), TORCH_ABI_VERSION));
    return stable::detail::to<Tensor>(stack[0]);
  });
}

void fill_with(Tensor tensor, double value) {
  stable::fill_(tensor, value);
}

// `stable::fill_` takes a double, which can't hold every int64_t. The overload for a tensor reads a
// CPU number on the host, and passes it to the device's fill: nothing is copied to the device.
void fill_with(Tensor tensor, int64_t value) {
  using stable::detail::from;
  const ScalarType dtype = tensor.scalar_type();
  if (dtype != ScalarType::Long && dtype != ScalarType::UInt64) {
    return fill_with(tensor, wrapped_round(value, dtype));
  }
  const Tensor number = allocate({}, ScalarType::Long, Device(DeviceType::CPU));
  *static_cast<int64_t*>(number.mutable_data_ptr()) = value;
  std::array stack{from(tensor), from(number)};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::fill_", "Tensor", stack.data(), TORCH_ABI_VERSION));
  stable::detail::to<Tensor>(stack[0]);  // releases the result's handle
}

void fill_with_zeros(Tensor tensor) {
  stable::zero_(tensor);
}

void copy_into(Tensor target, const Tensor& source) {
  stable::copy_(target, source);
}

bool has_memory(const Tensor& tensor) {
  return is_strided(tensor) && tensor.device().type() != DeviceType::Meta;
}

uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

std::optional<int64_t> integer_in(const Scalar&) {
  return std::nullopt;
}

Value with_items(const Value&, const std::vector<Value>& items) {
  return {std::in_place, items};
}

Value tensor_list(const std::vector<Tensor>& tensors) {
  return to_value(tensors);
}

}  // namespace opgen
