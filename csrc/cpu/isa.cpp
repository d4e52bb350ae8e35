#include "isa.h"

#include <cstdlib>
#include <string_view>

namespace opgen_vision::cpu {
namespace {

Isa best_isa() {
#if defined(OPGEN_VISION_EMULATE_ISAS)
  return Isa::kAvx512;
#elif defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kPortable;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
  return has_avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kPortable;
#endif
}

}  // namespace

Isa isa() {
  const char* given = std::getenv("OPGEN_VISION_ISA");
  const std::string_view name = given ? given : "";
  if (name.empty()) return best_isa();
  if (name != "portable" && name != "avx2" && name != "avx512") {
    fail("OPGEN_VISION_ISA is '", given, "'; it must be portable, avx2 or avx512");
  }
  const Isa wanted = name == "avx512" ? Isa::kAvx512 : name == "avx2" ? Isa::kAvx2 : Isa::kPortable;
  if (wanted > best_isa()) fail("OPGEN_VISION_ISA is ", given, ", which this processor lacks");
  return wanted;
}

}  // namespace opgen_vision::cpu
