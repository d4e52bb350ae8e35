#include <ATen/autocast_mode.h>

#include "definition.h"

namespace opgen {
namespace {

// float64 is a choice of precision, and 8-bit floats mean nothing without their scales.
bool is_castable(const Tensor& tensor) {
  const ScalarType dtype = tensor.scalar_type();
  return dtype == ScalarType::Float || dtype == ScalarType::Half || dtype == ScalarType::BFloat16;
}

ScalarType widest_dtype(const Definition& op, const Value* arguments) {
  std::optional<ScalarType> widest;
  for (int i = 0; i < op.argument_count; ++i) {
    if (op.values[i].cast != Cast::promote) continue;
    for_each_tensor(arguments[i], [&](const Tensor& tensor, size_t) {
      if (!is_castable(tensor)) return;
      widest = widest.value_or(tensor.scalar_type()) == tensor.scalar_type() ? tensor.scalar_type()
                                                                             : ScalarType::Float;
    });
  }
  return widest.value_or(ScalarType::Float);
}

void run_autocast(const Definition& op, DeviceType device, const OperatorHandle& handle,
                  Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      at::autocast::get_autocast_dispatch_key_from_device_type(device));
  Value* arguments = arguments_on(stack, op);
  std::optional<ScalarType> arrived;
  if (op.restored_from >= 0) {
    for_each_tensor(arguments[op.restored_from], [&](const Tensor& tensor, size_t) {
      if (is_castable(tensor)) arrived = tensor.scalar_type();
    });
  }
  for (const int index : op.restored_unless_given) {
    if (!arguments[index].isNone()) arrived.reset();
  }
  const ScalarType widest = widest_dtype(op, arguments);
  for (int i = 0; i < op.argument_count; ++i) {
    const Cast cast = op.values[i].cast;
    if (cast == Cast::none) continue;
    const ScalarType dtype = cast == Cast::fp32      ? ScalarType::Float
                             : cast == Cast::promote ? widest
                                                     : at::autocast::get_autocast_dtype(device);
    replace_tensors(arguments[i], [&](const Tensor& tensor, size_t) {
      return is_castable(tensor) ? at::autocast::cached_cast(dtype, tensor, device) : tensor;
    });
  }

  handle.callBoxed(stack);

  Value* results = results_on(stack, op);
  for (int i = 0; arrived && i < op.result_count(); ++i) {
    if (!op.values[op.argument_count + i].is_restored) continue;
    replace_tensors(results[i], [&](const Tensor& tensor, size_t) {
      return is_castable(tensor) ? tensor.to(*arrived) : tensor;
    });
  }
}

}  // namespace
}  // namespace opgen
