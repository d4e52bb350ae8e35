#include "../generated/kernels/ps_roi_pool.h"

#include "../generated/kernels/_ps_roi_pool_backward.h"
#include "averaging.cuh"

namespace opgen_vision::cuda {

void ps_roi_pool(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
                 double spatial_scale, Tensor& output) {
  const PixelBinning binning{spatial_scale, /*includes_end=*/false};
  average_pool("ps_roi_pool", input, boxes, binning, output);
}

void ps_roi_pool_backward(const Tensor& d_output, const Tensor& boxes, int64_t, int64_t, int64_t,
                          double spatial_scale, Tensor& d_input) {
  const PixelBinning binning{spatial_scale, /*includes_end=*/false};
  average_pool_backward("_ps_roi_pool_backward", d_output, boxes, binning, d_input);
}

}  // namespace opgen_vision::cuda
