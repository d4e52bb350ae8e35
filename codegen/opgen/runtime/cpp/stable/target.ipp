#include <torch/csrc/stable/ops.h>

#include <stdexcept>

#include "marshal.h"
#include "target.h"

namespace opgen {

void fail(const std::string& message) {
  throw std::runtime_error(message);
}

// Only the Python side can make this a NotImplementedError; it looks for the prefix.
[[noreturn]] void not_implemented(const char* message) {
  fail(std::string("not implemented: ") + message);
}

namespace {

namespace stable = torch::stable;

bool is_strided(const Tensor& tensor) {
  int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  return layout == aoti_torch_layout_strided();
}

static_assert(sizeof(Integer) == sizeof(int64_t) && std::is_standard_layout_v<Integer>);

Span<Integer> as_integers(torch::headeronly::IntHeaderOnlyArrayRef sizes) {
  return {reinterpret_cast<const Integer*>(sizes.data()), sizes.size()};
}

std::vector<int64_t> as_numbers(const Sizes& sizes) {
  std::vector<int64_t> numbers;
  for (const Integer& size : sizes) numbers.push_back(size.known);
  return numbers;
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

Tensor expanded(const Tensor& tensor, const Sizes& shape) {
  const std::vector<int64_t> sizes = as_numbers(shape);
  std::vector<int64_t> strides(sizes.size());
  const size_t added = sizes.size() - tensor.dim();
  for (size_t i = added; i < sizes.size(); ++i) {
    if (tensor.size(i - added) == sizes[i]) strides[i] = tensor.stride(i - added);
  }
  AtenTensorHandle view = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(tensor.get(), sizes.size(), sizes.data(),
                                                        strides.data(), 0, &view));
  return Tensor(view);
}

// The interface doesn't say why a call failed, and these have no other reason to.
template <class Allocate>
Tensor or_out_of_memory(const Allocate& allocate) {
  try {
    return allocate();
  } catch (const std::runtime_error& error) {
    fail(std::string("out of memory: ") + error.what());
  }
}

Tensor made_contiguous(const Tensor& tensor) {
  return or_out_of_memory([&] { return stable::contiguous(tensor); });
}

Tensor allocate(const Sizes& shape, ScalarType dtype, const Device& device) {
  return or_out_of_memory(
      [&] { return stable::empty(as_numbers(shape), dtype, std::nullopt, device); });
}

Tensor allocate_like(const Tensor& tensor) {
  return or_out_of_memory([&] { return stable::empty_like(tensor); });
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

std::optional<int64_t> integer_in(const Scalar&) {
  return std::nullopt;
}

Value with_items(const Value&, const std::vector<Value>& items) {
  return {std::in_place, items};
}

Value tensor_list(const std::vector<Tensor>& tensors) {
  return to_value(tensors);
}

}  // namespace
}  // namespace opgen
