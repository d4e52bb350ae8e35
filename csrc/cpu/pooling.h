// The CPU kernels that the four pooling ops share.
#pragma once

#include "../common/regions.h"

namespace opgen_vision::cpu {

template <class Binning>
void average_pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
                  Tensor& output);

template <class Binning>
void average_pool_backward(const char* op, const Tensor& d_output, const Tensor& boxes,
                           const Binning& binning, Tensor& d_input);

// `argmax` may be null.
void max_pool(const char* op, const Tensor& input, const Tensor& boxes, const PixelBinning& binning,
              Tensor& output, const Tensor* argmax);

}  // namespace opgen_vision::cpu
