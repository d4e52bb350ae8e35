// Where each tap of a deformable convolution reads.
#pragma once

#include "tensors.h"

namespace opgen_vision {

// A point between four pixels: top left, top right, bottom left, bottom right.
template <class A>
struct Sample {
  HOST_DEVICE A weight(int corner) const { return along_y(corner) * along_x(corner); }
  HOST_DEVICE A slope_y(int corner) const {
    return corner & 2 ? along_x(corner) : -along_x(corner);
  }
  HOST_DEVICE A slope_x(int corner) const {
    return corner & 1 ? along_y(corner) : -along_y(corner);
  }
  HOST_DEVICE A along_y(int corner) const { return corner & 2 ? y : 1 - y; }
  HOST_DEVICE A along_x(int corner) const { return corner & 1 ? x : 1 - x; }

  int64_t pixels[4];  // in the whole batch; -1 outside the image
  A y, x;             // fractions
  A mask;
  int64_t mask_index;  // the offsets are at `offset_index` and one plane after it
  int64_t offset_index;
};

// A row is one output pixel of one image. `columns` holds a run of rows, as
// [group][row][tap][channel of the group], so that the rest is one batched matrix product.
template <class A>
struct Deformation {
  HOST_DEVICE int64_t taps() const { return kernel_height * kernel_width; }
  HOST_DEVICE int64_t plane() const { return output_height * output_width; }

  // `row` counts from the start of the run.
  HOST_DEVICE int64_t column_index(int64_t group, int64_t row, int64_t tap) const {
    return ((group * rows + row) * taps() + tap) * group_channels;
  }

  HOST_DEVICE Sample<A> sample(int64_t row, int64_t offset_group, int64_t tap) const {
    const int64_t image = (first_row + row) / plane();
    const int64_t pixel = (first_row + row) % plane();
    const int64_t slot = (image * offset_groups + offset_group) * taps() + tap;
    Sample<A> sample{{-1, -1, -1, -1}, 0, 0, 1, slot * plane() + pixel, 2 * slot * plane() + pixel};
    if (mask) sample.mask = mask[sample.mask_index];
    const A y = A(pixel / output_width * stride_y - padding_y + tap / kernel_width * dilation_y) +
                offset[sample.offset_index];
    const A x = A(pixel % output_width * stride_x - padding_x + tap % kernel_width * dilation_x) +
                offset[sample.offset_index + plane()];
    if (!(y >= -1 && y < A(height) && x >= -1 && x < A(width))) return sample;  // or NaN
    const int64_t top = int64_t(y) - (y < A(int64_t(y)));
    const int64_t left = int64_t(x) - (x < A(int64_t(x)));
    sample.y = y - A(top);
    sample.x = x - A(left);
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t i = top + corner / 2;
      const int64_t j = left + corner % 2;
      if (i >= 0 && i < height && j >= 0 && j < width) {
        sample.pixels[corner] = (image * height + i) * width + j;
      }
    }
    return sample;
  }

  // `products` has, for each corner, the sum over channels of its pixel times d_columns.
  HOST_DEVICE void store_gradients(const Sample<A>& sample, const A* products, A* d_offset,
                                   A* d_mask) const {
    A value = 0, slope_y = 0, slope_x = 0;
    for (int corner = 0; corner < 4; ++corner) {
      value += sample.weight(corner) * products[corner];
      slope_y += sample.slope_y(corner) * products[corner];
      slope_x += sample.slope_x(corner) * products[corner];
    }
    if (d_mask) d_mask[sample.mask_index] = value;
    if (d_offset) {
      d_offset[sample.offset_index] = sample.mask * slope_y;
      d_offset[sample.offset_index + plane()] = sample.mask * slope_x;
    }
  }

  const A* input;  // channels last
  const A* offset;
  const A* mask;  // or null
  int64_t channels, height, width;
  int64_t kernel_height, kernel_width, output_height, output_width;
  int64_t stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
  int64_t group_channels, offset_groups;
  int64_t first_row = 0, rows = 0;
};

}  // namespace opgen_vision
