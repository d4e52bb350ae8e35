// torch's header, but for the check that lives in its CUDA library, and the end of a failed assert.
#pragma once
#include_next <torch/csrc/stable/macros.h>

#include <cassert>  // which must declare `__assert_fail` before that is a macro

#undef STD_CUDA_CHECK
#define STD_CUDA_CHECK(call) static_cast<void>(call)

#define __assert_fail(assertion, ...) emulated::block.fail(assertion)
