// Every CUDA kernel here is a body that is called once for each index, with no shared memory.
//
// So a C++ compiler can build the same files: without nvcc, `launch` walks the whole grid on the
// host. That is how the kernels are tested where there is no GPU.
#pragma once

#include "../common/tensors.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/macros.h>
#define DEVICE __device__
#else
#define DEVICE
#endif

namespace opgen_vision::cuda {

constexpr int kThreadsPerBlock = 256;

template <class Body>
DEVICE void run_thread(int64_t block, int64_t thread, int64_t blocks, int64_t count,
                       const Body& body) {
  const int64_t step = blocks * kThreadsPerBlock;
  for (int64_t index = block * kThreadsPerBlock + thread; index < count; index += step) body(index);
}

#ifdef __CUDACC__

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock) run_grid(int64_t count, Body body) {
  run_thread(blockIdx.x, threadIdx.x, gridDim.x, count, body);
}

// On the current stream of the current device, which opgen has set to the tensors'.
template <class Body>
void launch(int64_t count, const Body& body) {
  if (count == 0) return;
  int device = 0;
  void* stream = nullptr;
  STD_CUDA_CHECK(cudaGetDevice(&device));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  const auto blocks = unsigned(smaller(divide_up(count, kThreadsPerBlock), int64_t{1} << 20));
  run_grid<<<blocks, kThreadsPerBlock, 0, static_cast<cudaStream_t>(stream)>>>(count, body);
  STD_CUDA_KERNEL_LAUNCH_CHECK();
}

template <class A>
DEVICE void atomic_add(A* target, A value) {
  atomicAdd(target, value);
}

// Products that are never fused into a following sum, and so round as they do on the CPU.
DEVICE inline float rounded_product(float a, float b) {
  return __fmul_rn(a, b);
}
DEVICE inline double rounded_product(double a, double b) {
  return __dmul_rn(a, b);
}

#else

// Few blocks, so that threads take several indices; backwards, so that no order is relied on.
template <class Body>
void launch(int64_t count, const Body& body) {
  const int64_t blocks = smaller(divide_up(count, kThreadsPerBlock), int64_t{3});
  for (int64_t id = blocks * kThreadsPerBlock; id-- > 0;) {
    run_thread(id / kThreadsPerBlock, id % kThreadsPerBlock, blocks, count, body);
  }
}

template <class A>
void atomic_add(A* target, A value) {
  *target += value;
}

template <class A>
A rounded_product(A a, A b) {
  return a * b;
}

#endif

}  // namespace opgen_vision::cuda
