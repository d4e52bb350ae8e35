// Hands each C++ kernel to the dispatcher. Python has defined the ops, and supplies every other
// key.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include "definition.h"
#include "entry.h"

namespace opgen {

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
  call.prepare();
  step(call);
  call.finish();
  for (int i = 0; i < op.result_count(); ++i) {
    stack[i] = box(call.results()[i], op.types[op.argument_count + i]);
  }
}

void implement(const Definition& op, Key key, Boxed function) {
  using stable::detail::StableLibrary;
  const char* name = key == Key::CPU    ? "CPU"
                     : key == Key::CUDA ? "CUDA"
                                        : "CompositeExplicitAutograd";
  // Like its op, a registration lives until the process ends.
  (new StableLibrary(StableLibrary::Kind::IMPL, op.name_space.c_str(), name, "ops.yaml", 0))
      ->impl(op.name.c_str(), function);
}

void register_ops() {
  static bool is_done = false;
  if (std::exchange(is_done, true)) return;
  for (Definition& definition : definitions()) {
    Op op(definition);
    definition.describe(op);
  }
}

}  // namespace opgen
