// A kernel here is a struct: its fields are the arguments, `kThreads` is the size of a block, and
// `operator()` is what each thread runs.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/macros.h>

#include "../common/tensors.h"

namespace opgen_vision::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = ~0u;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) run_thread(const Kernel kernel) {
  kernel();
}

// Keeps a pointer to global memory in registers, so that a 32-bit offset from it is one
// instruction. The compiler would otherwise redo the 64-bit sums behind it at each use.
template <class T>
__device__ T* pinned(T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

__device__ inline void add_atomically(float* sum, float value) {
  atomicAdd(sum, value);
}

// GPUs before sm_60 have no atomic addition of doubles.
__device__ inline void add_atomically(double* sum, double value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 600
  atomicAdd(sum, value);
#else
  // Bits are compared, since a NaN never equals itself.
  auto* bits = reinterpret_cast<unsigned long long*>(sum);
  unsigned long long expected, found = __double_as_longlong(*sum);
  do {
    expected = found;
    found = atomicCAS(bits, expected, __double_as_longlong(__longlong_as_double(expected) + value));
  } while (found != expected);
#endif
}

inline int current_device() {
  int device = 0;
  STD_CUDA_CHECK(cudaGetDevice(&device));
  return device;
}

// On the current stream of the current device, which opgen has set to the tensors'.
template <class Kernel>
void launch(int64_t blocks, const Kernel& kernel) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) fail("opgen_vision: the tensors are too large for one launch");
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(current_device(), &stream));
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(Kernel::kThreads);
  config.stream = static_cast<cudaStream_t>(stream);
  STD_CUDA_CHECK(cudaLaunchKernelEx(&config, run_thread<Kernel>, kernel));
}

}  // namespace opgen_vision::cuda
