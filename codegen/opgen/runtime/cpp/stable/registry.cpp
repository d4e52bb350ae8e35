// Hands each C++ kernel to the dispatcher. Python defines the ops, and supplies every other key.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include "boxing.h"
#include "definition.h"
#include "entry.h"
#include "messages.h"
#include "stable_errors.h"

namespace opgen {
namespace {

struct NoGradGuard {
  NoGradGuard() { aoti_torch_grad_mode_set_enabled(false); }
  ~NoGradGuard() { aoti_torch_grad_mode_set_enabled(was_enabled); }

  const bool was_enabled = aoti_torch_grad_mode_is_enabled();
};

}  // namespace

void run_boxed(const Definition& op, Step step, StableIValue* stack) {
  std::vector<Value> arguments;
  arguments.reserve(op.argument_count);
  for (int i = 0; i < op.argument_count; ++i) arguments.push_back(unbox(stack[i], op.types[i]));
  Call call(op, arguments.data());
  naming_the_op(op, [&] { call.check(); });

  std::optional<stable::accelerator::DeviceGuard> device_guard;
  if (!call.device().is_cpu() && call.device().has_index()) {
    device_guard.emplace(call.device().index());
  }
  const NoGradGuard grad_guard;
  try {
    naming_the_op(op, [&] {
      call.prepare();
      step(call);
    });
    call.finish();
  } catch (const std::bad_alloc& error) {
    fail_out_of_memory(error.what());
  } catch (const std::runtime_error& error) {
    if (is_stable_call_out_of_memory(error)) fail_out_of_memory(last_stable_failure());
    throw;
  }
  for (int i = 0; i < op.result_count(); ++i) {
    stack[i] = box(call.results()[i], op.types[op.argument_count + i]);
  }
}

void implement(const Definition& op, const char* key, Boxed function) {
  using stable::detail::StableLibrary;
  // Like its op, a registration lives until the process ends.
  (new StableLibrary(StableLibrary::Kind::IMPL, op.name_space().c_str(), key, "ops.yaml", 0))
      ->impl(op.registered_name.c_str(), function);
}

}  // namespace opgen
