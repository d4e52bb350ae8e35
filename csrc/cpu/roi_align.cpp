#include "../generated/kernels/roi_align.h"

#include "../generated/kernels/_roi_align_backward.h"
#include "pooling.h"

namespace opgen_vision::cpu {

void roi_align(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
               double spatial_scale, int64_t sampling_ratio, bool aligned, Tensor& output) {
  const AlignBinning binning{spatial_scale, sampling_ratio, aligned};
  average_pool("roi_align", input, boxes, binning, output);
}

void roi_align_backward(const Tensor& d_output, const Tensor& boxes, int64_t, int64_t, int64_t,
                        double spatial_scale, int64_t sampling_ratio, bool aligned,
                        Tensor& d_input) {
  const AlignBinning binning{spatial_scale, sampling_ratio, aligned};
  average_pool_backward("_roi_align_backward", d_output, boxes, binning, d_input);
}

}  // namespace opgen_vision::cpu
