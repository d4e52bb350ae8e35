// Compiles the file that ISA_BODY names once for each instruction set, in a namespace of its name.
//
// The copies have internal linkage and the file keeps its baseline flags. With per-file flags the
// linker may pick a shared template's AVX2 copy for every caller.
//
// OPGEN_VISION_EMULATE_ISAS keeps each copy's vector width but not its instructions, so that tests
// can run all of them anywhere.
#include "isa.h"

#define ISA_PRAGMA(...) _Pragma(#__VA_ARGS__)
#if defined(OPGEN_VISION_EMULATE_ISAS)
#define BEGIN_ISA(features) ISA_PRAGMA(GCC diagnostic ignored "-Wpsabi")
#define END_ISA
#elif defined(__clang__)
#define BEGIN_ISA(features) \
  ISA_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_ISA ISA_PRAGMA(clang attribute pop)
#else
#define BEGIN_ISA(features) ISA_PRAGMA(GCC push_options) ISA_PRAGMA(GCC target(features))
#define END_ISA ISA_PRAGMA(GCC pop_options)
#endif

// clang-format off
namespace opgen_vision::cpu {
namespace {

namespace portable {
constexpr int kVectorBytes = 16;
#include "vectors.inc"
#include ISA_BODY
}  // namespace portable

#ifdef __x86_64__
BEGIN_ISA("avx2,fma")
namespace avx2 {
constexpr int kVectorBytes = 32;
#include "vectors.inc"
#include ISA_BODY
}  // namespace avx2
END_ISA

BEGIN_ISA("avx512f,avx512dq,fma")
namespace avx512 {
constexpr int kVectorBytes = 64;
#include "vectors.inc"
#include ISA_BODY
}  // namespace avx512
END_ISA
#endif

}  // namespace
}  // namespace opgen_vision::cpu
// clang-format on
