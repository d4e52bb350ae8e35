// The dispatcher's kernels below autograd.
#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "boxed.h"
#include "messages.h"
#include "stable_errors.h"
#include "values.h"

#ifdef OPGEN_HAS_OWN_OPENMP
#include <ATen/Parallel.h>
#include <omp.h>
#endif

namespace opgen {
namespace {

constexpr DispatchKeySet kLazy({DispatchKey::Conjugate, DispatchKey::Negative,
                                DispatchKey::ZeroTensor});

void alert_not_deterministic(const Definition& op) {
  if (!at::globalContext().deterministicAlgorithms()) return;
  const std::string message = op.name + " does not have a deterministic implementation," +
                              " but torch.use_deterministic_algorithms(True) is set";
  if (!at::globalContext().deterministicAlgorithmsWarnOnly()) fail(message);
  TORCH_WARN(message);
}

bool is_shared(const Tensor& tensor) {
  if (tensor.use_count() > 1) return true;
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (!storage) return false;
  // Memory that torch didn't allocate, as from `from_blob`, may have an owner that it can't count.
  return storage.use_count() > 1 || (!storage.resizable() && has_memory(tensor));
}

// Make each result a tensor of its own, or autograd would write history on a shared one.
void own_results(Call& call) {
  const Definition& op = call.op();
  for (int i = 0; i < op.result_count(); ++i) {
    const auto& entry = op.values[op.argument_count + i];
    if (entry.source >= 0 && call.has({entry.source})) continue;
    Value& result = call.results()[i];
    for_each_tensor(result, [&](const Tensor& tensor, size_t item) {
      if (!is_shared(tensor) && !tensor.is_conj() && !tensor.is_neg()) return;
      const Tensor copy =
          entry.is(Op::kPadded)
              ? tensor.new_empty_strided_symint(tensor.sym_sizes(), tensor.sym_strides())
                    .copy_(tensor)
              : tensor.clone();
      if (result.isList()) return result.toList().set(item, copy);
      result = copy;
    });
  }
}

void run_step(Call& call, Step step) {
#ifdef OPGEN_HAS_OWN_OPENMP
  // torch's OpenMP may be another, and at::parallel_reduce has room only for torch's threads.
  omp_set_num_threads(at::get_num_threads());
#endif
  try {
    naming_the_op(call.op(), [&] {
      call.prepare();
      step(call);
    });
    call.finish();
    if (!call.op().is_implicit) own_results(call);
  } catch (const std::bad_alloc& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  } catch (const std::exception& error) {
    if (is_stable_call_out_of_memory(error)) {
      C10_THROW_ERROR(OutOfMemoryError, last_stable_failure());
    }
    // Only the allocators of accelerators raise this class themselves.
    const auto* torchs = dynamic_cast<const c10::Error*>(&error);
    const std::string message = torchs ? torchs->msg() : error.what();
    if (message.find("DefaultCPUAllocator: ") == std::string::npos) throw;
    C10_THROW_ERROR(OutOfMemoryError, message);
  }
}

}  // namespace

void run_kernel(const Definition& op, Step step, bool is_nondeterministic, Stack& stack) {
  Call call(op, arguments_on(stack, op));
  naming_the_op(op, [&] { call.check(); });
  if (is_nondeterministic) alert_not_deterministic(op);
  if (op.is_implicit) {
    run_step(call, step);  // the ops inside are its meaning, so autograd and autocast see them
  } else {
    // Without a tensor argument, no Autograd kernel has excluded its keys.
    const c10::impl::ExcludeDispatchKeyGuard key_guard(
        c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    // A dispatch mode has excluded these, and the kernel's own lazy tensors would lose their sign.
    std::optional<c10::impl::ForceDispatchKeyGuard> lazy_guard;
    if (const auto local = c10::impl::tls_local_dispatch_key_set();
        local.excluded_.has_any(kLazy)) {
      lazy_guard.emplace(local.included_, local.excluded_ - kLazy);
    }
    const at::NoGradGuard grad_guard;
    c10::OptionalDeviceGuard device_guard;
    if (!call.device().is_cpu()) device_guard.reset_device(call.device());
    run_step(call, step);
  }
  torch::jit::drop(stack, op.argument_count);
  for (Value& result : call.results()) stack.push_back(std::move(result));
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

}  // namespace opgen
