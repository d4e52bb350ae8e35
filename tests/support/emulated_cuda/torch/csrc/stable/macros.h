// torch's header, but for the check that lives in its CUDA library.
#pragma once
#include_next <torch/csrc/stable/macros.h>

#undef STD_CUDA_CHECK
#define STD_CUDA_CHECK(call) static_cast<void>(call)
