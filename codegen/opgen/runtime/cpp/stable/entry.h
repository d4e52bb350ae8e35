// How the dispatcher reaches a kernel through the stable C interface.
#pragma once

#include "conversions.h"
#include "op.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

using Boxed = void (*)(StableIValue* stack, uint64_t arguments, uint64_t returns);

void run_boxed(const Definition& op, Step step, StableIValue* stack);
void implement(const Definition& op, const char* key, Boxed function);

// The interface passes a kernel no state, so each gets a function and a variable of its own.
template <Step step>
void impl(Op& op, const char* key) {
  static const Definition* const definition = &op.definition();
  implement(*definition, key,
            [](StableIValue* stack, uint64_t, uint64_t) { run_boxed(*definition, step, stack); });
}

}  // namespace opgen
OPGEN_END_HIDDEN
