// Why a call of torch's stable C interface failed. Such a call returns only a code, which torch's
// headers turn into a std::runtime_error.
#pragma once

#include <exception>

#include "platform.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// torch's own message for this thread's last failed call. Null before torch 2.13, which keeps none.
const char* last_stable_failure();

// Whether `error` comes from such a call, and torch says that memory ran out in it.
bool is_stable_call_out_of_memory(const std::exception& error);

}  // namespace opgen
OPGEN_END_HIDDEN
