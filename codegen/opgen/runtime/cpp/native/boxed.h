// The boxed kernels that registry.cpp hands to the dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include "definition.h"
#include "entry.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

using c10::DispatchKeySet;
using c10::OperatorHandle;
using torch::jit::Stack;

inline Value* arguments_on(Stack& stack, const Definition& op) {
  return stack.data() + (stack.size() - op.argument_count);
}

inline Value* results_on(Stack& stack, const Definition& op) {
  return stack.data() + (stack.size() - op.result_count());
}

void run_autocast(const FastPath& fast, DispatchKey key, const OperatorHandle& handle,
                  Stack& stack);
void run_autograd(const FastPath& fast, const OperatorHandle& handle, DispatchKeySet keys,
                  Stack& stack);
void bump_versions(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                   Stack& stack);
void run_kernel(const Definition& op, Step step, bool is_nondeterministic, Stack& stack);

}  // namespace opgen
OPGEN_END_HIDDEN
