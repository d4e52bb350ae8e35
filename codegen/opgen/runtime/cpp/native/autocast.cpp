// The fast path's Autocast kernel. autocast.py is what it must do.
#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <map>

#include "boxed.h"
#include "values.h"

// ATen/autocast_mode.h declares these too, and includes every op of ATen three times over.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace opgen {
namespace {

// A weight is cast once in an autocast block, as cast_cache.py explains.
struct CachedCast {
  Tensor weight;  // kept, so that no other tensor gets its address
  Tensor result;
  std::tuple<int64_t, int64_t, bool> state;

  auto state_now() const {
    return std::tuple(weight._version(), result._version(), at::GradMode::is_enabled());
  }
};
using CachedCasts = std::map<std::pair<const void*, ScalarType>, CachedCast>;

std::shared_ptr<CachedCasts> casts_of_block() {
  thread_local std::weak_ptr<CachedCasts> current;
  if (auto casts = current.lock()) return casts;
  const auto casts = std::make_shared<CachedCasts>();
  current = casts;
  // When the block ends, torch drops its own casts, and with them this leaf and its hook.
  const c10::impl::ForceDispatchKeyGuard no_modes(c10::default_included_set,
                                                  c10::default_excluded_set);
  const at::AutoGradMode grad_mode(true);
  const Tensor leaf = at::detail::empty_cpu({0}, ScalarType::Float);
  leaf.set_requires_grad(true);
  leaf.register_hook([casts](const Tensor&) {});
  at::autocast::cached_cast(at::autocast::get_autocast_dtype(DeviceType::CPU), leaf,
                            DeviceType::CPU);
  return casts;
}

Tensor cast_once(const Tensor& tensor, ScalarType dtype) {
  const bool is_weight = tensor.scalar_type() == ScalarType::Float && tensor.requires_grad() &&
                         tensor.is_leaf() && !tensor.is_view();
  if (!is_weight || !at::autocast::is_autocast_cache_enabled() ||
      c10::InferenceMode::is_enabled() || tensor.is_inference() ||
      c10::impl::tls_is_dispatch_key_included(DispatchKey::Tracer) ||
      c10::impl::tls_is_dispatch_key_included(DispatchKey::FuncTorchDynamicLayerFrontMode)) {
    return tensor.to(dtype);
  }
  const auto casts = casts_of_block();
  CachedCast& cached = (*casts)[{tensor.unsafeGetTensorImpl(), dtype}];
  if (!cached.result.defined() || cached.state != cached.state_now()) {
    cached = {tensor, tensor.to(dtype), {}};
    cached.state = cached.state_now();
  }
  return cached.result;
}

// An op's policy, under the autocast of one device.
struct Caster {
  bool is_castable(const Tensor& tensor) const {
    return tensor.device().type() == device &&
           std::ranges::find(fast.castable, tensor.scalar_type()) != fast.castable.end();
  }

  void cast(Value& value, ScalarType dtype) const {
    replace_tensors(value, [&](const Tensor& tensor, size_t) {
      if (!is_castable(tensor)) return tensor;
      return dtype == lower ? cast_once(tensor, dtype) : tensor.to(dtype);
    });
  }

  const FastPath& fast;
  DeviceType device;
  ScalarType lower = at::autocast::get_autocast_dtype(device);
};

ScalarType promoted_dtype(const Caster& caster, const Value* arguments) {
  std::optional<ScalarType> widest;
  for (const auto& [place, how] : caster.fast.casts) {
    if (how != Cast::promote) continue;
    for_each_tensor(arguments[place.index], [&](const Tensor& tensor, size_t) {
      if (!caster.is_castable(tensor)) return;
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
  const Caster caster{fast, key == DispatchKey::AutocastCPU ? DeviceType::CPU : DeviceType::CUDA};
  Value* arguments = arguments_on(stack, op);
  ScalarType arrived = ScalarType::Undefined;
  if (fast.output) {
    for_each_tensor(arguments[fast.output->index], [&](const Tensor& tensor, size_t) {
      if (caster.is_castable(tensor)) arrived = tensor.scalar_type();
    });
  }
  for (const Place place : fast.unless_given) {
    if (!arguments[place.index].isNone()) arrived = ScalarType::Undefined;
  }
  const ScalarType promoted = promoted_dtype(caster, arguments);
  for (const auto& [place, how] : fast.casts) {
    caster.cast(arguments[place.index], how == Cast::fp32      ? ScalarType::Float
                                        : how == Cast::promote ? promoted
                                                               : caster.lower);
  }

  handle.callBoxed(stack);

  for (const Place place : fast.restored) {
    if (arrived == ScalarType::Undefined) break;
    caster.cast(results_on(stack, op)[place.index - op.argument_count], arrived);
  }
}

}  // namespace opgen
