// `capability()`. An op's file includes this, since the runtime is compiled without CUDA.
#pragma once

#ifdef OPGEN_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "call.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

inline int capability([[maybe_unused]] const Call& call) {
#ifdef OPGEN_WITH_CUDA
  if (!call.device().is_cuda()) return 0;
  int device = 0, major = 0, minor = 0;  // the call's device is the current one
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) != cudaSuccess) {
    throw RuleError(std::string("can't ask for the GPU's capability: ") +
                    cudaGetErrorString(cudaGetLastError()));
  }
  return 10 * major + minor;
#else
  return 0;
#endif
}

}  // namespace opgen
OPGEN_END_HIDDEN
