// Chooses an instruction set at run time. for_each_isa.h compiles the code for each.
#pragma once

#include <cstring>

#include "../common/tensors.h"

namespace opgen_vision::cpu {

enum class Isa { kPortable, kAvx2, kAvx512 };

// The best that this processor has, or what OPGEN_VISION_ISA names.
Isa isa();

template <class A>
using IntegerLike = std::conditional_t<sizeof(A) == 4, int32_t, int64_t>;

}  // namespace opgen_vision::cpu

#ifdef __x86_64__
#define CALL_WITH_ISA(chosen, ...)                \
  ((chosen) == Isa::kAvx512 ? avx512::__VA_ARGS__ \
   : (chosen) == Isa::kAvx2 ? avx2::__VA_ARGS__   \
                            : portable::__VA_ARGS__)
#else
#define CALL_WITH_ISA(chosen, ...) (static_cast<void>(chosen), portable::__VA_ARGS__)
#endif
