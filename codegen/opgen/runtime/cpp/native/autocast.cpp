// The fast path's Autocast kernel. autocast.py is what it must do.
#include <algorithm>

#include "boxed.h"
#include "values.h"

// ATen/autocast_mode.h declares this too, and includes every op of ATen three times over.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
}

namespace opgen {
namespace {

bool is_castable(const FastPath& fast, const Tensor& tensor) {
  return std::ranges::find(fast.castable, tensor.scalar_type()) != fast.castable.end();
}

void cast(const FastPath& fast, Value& value, ScalarType dtype) {
  replace_tensors(value, [&](const Tensor& tensor, size_t) {
    return is_castable(fast, tensor) ? tensor.to(dtype) : tensor;
  });
}

ScalarType promoted_dtype(const FastPath& fast, const Value* arguments) {
  std::optional<ScalarType> widest;
  for (const auto& [place, how] : fast.casts) {
    if (how != Cast::promote) continue;
    for_each_tensor(arguments[place.index], [&](const Tensor& tensor, size_t) {
      if (!is_castable(fast, tensor)) return;
      const ScalarType dtype = tensor.scalar_type();
      widest = widest.value_or(dtype) == dtype ? dtype : ScalarType::Float;
    });
  }
  return widest.value_or(ScalarType::Float);
}

}  // namespace

void run_autocast(const FastPath& fast, DispatchKey key, const OperatorHandle& handle,
                  Stack& stack) {
  const Definition& op = fast.op;
  const c10::impl::ExcludeDispatchKeyGuard guard(key);
  Value* arguments = arguments_on(stack, op);
  ScalarType arrived = ScalarType::Undefined;
  if (fast.output) {
    for_each_tensor(arguments[fast.output->index], [&](const Tensor& tensor, size_t) {
      if (is_castable(fast, tensor)) arrived = tensor.scalar_type();
    });
  }
  for (const Place place : fast.unless_given) {
    if (!arguments[place.index].isNone()) arrived = ScalarType::Undefined;
  }
  const ScalarType promoted = promoted_dtype(fast, arguments);
  const ScalarType lower = at::autocast::get_autocast_dtype(
      key == DispatchKey::AutocastCPU ? DeviceType::CPU : DeviceType::CUDA);
  for (const auto& [place, how] : fast.casts) {
    cast(fast, arguments[place.index],
         how == Cast::fp32      ? ScalarType::Float
         : how == Cast::promote ? promoted
                                : lower);
  }

  handle.callBoxed(stack);

  for (const Place place : fast.restored) {
    if (arrived == ScalarType::Undefined) break;
    cast(fast, results_on(stack, op)[place.index - op.argument_count], arrived);
  }
}

}  // namespace opgen
