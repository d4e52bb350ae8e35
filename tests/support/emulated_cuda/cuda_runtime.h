// As much of CUDA as the kernels use, so that a C++ compiler builds them for the host.
#pragma once

#include <bit>
#include <cstring>

#include "block.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

using dim3 = emulated::Index;
inline const dim3& threadIdx = emulated::block.thread;
inline const dim3& blockIdx = emulated::block.index;

using cudaStream_t = void*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

enum { cudaDevAttrComputeCapabilityMajor };

inline int cudaGetDevice(int* device) {
  return *device = 0;
}

inline int cudaDeviceGetAttribute(int* major, int, int) {
  *major = 9;
  return 0;
}

inline int aoti_torch_get_current_cuda_stream(int, void**) {
  return 0;
}

template <class Kernel>
int cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*entry)(Kernel), Kernel kernel) {
  emulated::block.run_grid(config->gridDim.x, config->blockDim.x, [&] { entry(kernel); });
  return 0;
}

inline bool __syncthreads_or(bool value) {
  emulated::block.meet(emulated::Scope::block, value);
  return emulated::block.has_any;
}

inline void __syncthreads() {
  __syncthreads_or(false);
}

inline unsigned __ballot_sync(unsigned, bool value) {
  emulated::block.meet(emulated::Scope::warp, value);
  return emulated::block.ballot;
}

inline void __syncwarp() {
  __ballot_sync(~0u, false);
}

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  emulated::block.meet(emulated::Scope::warp, bits);
  std::memcpy(&value, &emulated::block.of_lanes[(threadIdx.x ^ distance) % 32], sizeof value);
  return value;
}

// As on sm_50, there is none for doubles.
inline void atomicAdd(float* target, float value) {
  *target += value;
}

inline unsigned long long atomicCAS(unsigned long long* target, unsigned long long expected,
                                    unsigned long long value) {
  unsigned long long found;
  std::memcpy(&found, target, sizeof found);
  if (found == expected) std::memcpy(target, &value, sizeof value);
  return found;
}

inline long long __double_as_longlong(double value) {
  return std::bit_cast<long long>(value);
}

inline double __longlong_as_double(long long bits) {
  return std::bit_cast<double>(bits);
}

inline int __ffs(unsigned bits) {
  return bits ? std::countr_zero(bits) + 1 : 0;
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

inline float __fmul_rn(float a, float b) {
  return a * b;
}

inline double __dmul_rn(double a, double b) {
  return a * b;
}
