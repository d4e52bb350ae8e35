// The dispatcher's kernels below autograd.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "definition.h"

namespace opgen {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::OperatorHandle;
using torch::jit::Stack;

Value* arguments_on(Stack& stack, const Definition& op) {
  return stack.data() + (stack.size() - op.argument_count);
}

Value* results_on(Stack& stack, const Definition& op) {
  return stack.data() + (stack.size() - op.result_count());
}

void run_kernel(const Definition& op, const Definition::Kernel& kernel, Stack& stack) {
  Call call(op, arguments_on(stack, op));
  naming_the_op(op, [&] { call.check(); });
  if (kernel.is_nondeterministic) at::globalContext().alertNotDeterministic(op.name);

  // The ops inside an implicit composite are its meaning, so they see autocast as the caller's do.
  const c10::impl::ExcludeDispatchKeyGuard autocast_guard(
      op.is_implicit ? DispatchKeySet() : c10::autocast_dispatch_keyset);
  const auto run = [&] {
    call.prepare();
    kernel.step(call);
    call.finish();
  };
  if (call.device().is_cpu() || op.is_implicit) {
    run();
  } else {
    const c10::DeviceGuard device_guard(call.device());
    run();
  }

  torch::jit::drop(stack, op.argument_count);
  for (Value& result : call.results()) stack.push_back(std::move(result));
}

// Without a tensor to dispatch on, the device argument picks the kernel.
void select_backend(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                    Stack& stack) {
  keys = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  if (keys.highestPriorityTypeId() == DispatchKey::Undefined) {
    const Value* arguments = arguments_on(stack, op);
    std::optional<Device> device;
    for (int i = 0; i < op.argument_count && !device; ++i) {
      if (op.values[i].is(Op::kDevice)) device = arguments[i].toOptional<Device>();
    }
    keys = DispatchKeySet(c10::computeDispatchKey(std::nullopt, std::nullopt, device));
  }
  handle.redispatchBoxed(keys, &stack);
}

void bump_versions(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                   Stack& stack) {
  // Before the kernel, so that one which fails half way still counts as a write.
  const Value* arguments = arguments_on(stack, op);
  for (int i = 0; i < op.argument_count; ++i) {
    if (!op.values[i].is(Op::kMutated)) continue;
    for_each_tensor(arguments[i], [](const Tensor& tensor, size_t) {
      tensor.unsafeGetTensorImpl()->bump_version();
    });
  }
  const at::AutoDispatchBelowADInplaceOrView guard;
  handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

}  // namespace
}  // namespace opgen
