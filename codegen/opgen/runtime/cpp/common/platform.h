// All that is particular to a compiler or a system. The other files are standard C++20.
// Not `#pragma once`: for `--library`, a kernel of a stable project includes two copies.
#ifndef OPGEN_PLATFORM_H
#define OPGEN_PLATFORM_H

// OPGEN_EXPORT keeps a symbol in the binary though nothing refers to it, and exports it.
//
// What stands between OPGEN_BEGIN_HIDDEN and OPGEN_END_HIDDEN is not exported, whatever the flags.
// Each package has a runtime of its own, and several may share a process.
#ifdef _WIN32
#define OPGEN_EXPORT __declspec(dllexport)
#define OPGEN_BEGIN_HIDDEN
#define OPGEN_END_HIDDEN
#else
#define OPGEN_EXPORT __attribute__((used, visibility("default")))
#define OPGEN_BEGIN_HIDDEN _Pragma("GCC visibility push(hidden)")
#define OPGEN_END_HIDDEN _Pragma("GCC visibility pop")
#endif

// Only GCC's OpenMP is sure to be the one that torch uses.
#if defined(_OPENMP) && (defined(__clang__) || defined(_MSC_VER))
#define OPGEN_HAS_OWN_OPENMP
#endif

#ifdef _WIN32
// A kernel's header may include windows.h, and rules call `min` and `max`.
#ifndef NOMINMAX
#define NOMINMAX
#endif

// As windows.h declares them. Its macros would take many names from kernels.
struct HINSTANCE__;
extern "C" {
__declspec(dllimport) HINSTANCE__* __stdcall GetModuleHandleA(const char*);
__declspec(dllimport) long long(__stdcall* __stdcall GetProcAddress(HINSTANCE__*, const char*))();
}
#else
#include <dlfcn.h>
#endif

OPGEN_BEGIN_HIDDEN
namespace opgen {

// A C function of the torch that is running, or null if that version lacks it.
inline void* find_in_torch(const char* name) {
#ifdef _WIN32
  return reinterpret_cast<void*>(GetProcAddress(GetModuleHandleA("torch_cpu.dll"), name));
#else
  return dlsym(RTLD_DEFAULT, name);
#endif
}

}  // namespace opgen
OPGEN_END_HIDDEN

#endif  // OPGEN_PLATFORM_H
