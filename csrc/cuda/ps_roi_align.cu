#include "../generated/kernels/ps_roi_align.h"

#include "../generated/kernels/_ps_roi_align_backward.h"
#include "averaging.cuh"

namespace opgen_vision::cuda {

void ps_roi_align(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
                  double spatial_scale, int64_t sampling_ratio, Tensor& output) {
  const AlignBinning binning{spatial_scale, sampling_ratio, /*aligned=*/true};
  average_pool("ps_roi_align", input, boxes, binning, output);
}

void ps_roi_align_backward(const Tensor& d_output, const Tensor& boxes, int64_t, int64_t, int64_t,
                           double spatial_scale, int64_t sampling_ratio, Tensor& d_input) {
  const AlignBinning binning{spatial_scale, sampling_ratio, /*aligned=*/true};
  average_pool_backward("_ps_roi_align_backward", d_output, boxes, binning, d_input);
}

}  // namespace opgen_vision::cuda
