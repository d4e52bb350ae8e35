#include "../generated/kernels/deform_conv2d.h"

#include "../common/deform_conv2d.h"
#include "../generated/kernels/_deform_conv2d_backward.h"
#include "launch.cuh"

namespace opgen_vision::cuda {
namespace {

template <class A>
DEVICE int64_t column_of(const Deformation<A>& geometry, int64_t row, int64_t tap,
                         int64_t channel) {
  const int64_t group = channel / geometry.group_channels;
  return geometry.column_index(group, row, tap) + channel - group * geometry.group_channels;
}

// One value of the columns. Neighbouring threads take neighbouring channels.
template <class A>
struct Cell {
  DEVICE Cell(const Deformation<A>& geometry, int64_t index) : channel(index % geometry.channels) {
    const int64_t tap = index / geometry.channels % geometry.taps();
    const int64_t row = index / geometry.channels / geometry.taps();
    column = column_of(geometry, row, tap, channel);
    sample = geometry.sample(row, channel * geometry.offset_groups / geometry.channels, tap);
  }

  int64_t channel, column;
  Sample<A> sample;
};

template <class A>
struct GatherColumns {
  DEVICE void operator()(int64_t index) const {
    const Cell<A> cell(geometry, index);
    A sum = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t pixel = cell.sample.pixels[corner];
      if (pixel < 0) continue;
      sum += cell.sample.weight(corner) * geometry.input[pixel * geometry.channels + cell.channel];
    }
    columns[cell.column] = cell.sample.mask * sum;
  }

  Deformation<A> geometry;
  A* columns;
};

template <class A>
struct ScatterColumns {
  DEVICE void operator()(int64_t index) const {
    const Cell<A> cell(geometry, index);
    const A gradient = cell.sample.mask * d_columns[cell.column];
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t pixel = cell.sample.pixels[corner];
      if (pixel < 0) continue;
      atomic_add(d_input + pixel * geometry.channels + cell.channel,
                 cell.sample.weight(corner) * gradient);
    }
  }

  Deformation<A> geometry;
  const A* d_columns;
  A* d_input;
};

template <class A>
struct Differentiate {
  DEVICE void operator()(int64_t index) const {
    const int64_t row = index % geometry.rows;
    const int64_t tap = index / geometry.rows % geometry.taps();
    const int64_t offset_group = index / geometry.rows / geometry.taps();
    const int64_t shared_by = geometry.channels / geometry.offset_groups;
    const Sample<A> sample = geometry.sample(row, offset_group, tap);
    A products[4] = {};
    for (int64_t c = offset_group * shared_by; c < (offset_group + 1) * shared_by; ++c) {
      const A gradient = d_columns[column_of(geometry, row, tap, c)];
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t pixel = sample.pixels[corner];
        if (pixel >= 0)
          products[corner] += gradient * geometry.input[pixel * geometry.channels + c];
      }
    }
    geometry.store_gradients(sample, products, d_offset, d_mask);
  }

  Deformation<A> geometry;
  const A* d_columns;
  A* d_offset;
  A* d_mask;
};

struct Steps {
  static constexpr int64_t kColumnBytes = 256 << 20;

  template <class A>
  static void gather(const Deformation<A>& geometry, A* columns) {
    launch(geometry.rows * geometry.taps() * geometry.channels,
           GatherColumns<A>{geometry, columns});
  }

  template <class A>
  static void scatter(const Deformation<A>& geometry, const A* d_columns, A* d_input) {
    launch(geometry.rows * geometry.taps() * geometry.channels,
           ScatterColumns<A>{geometry, d_columns, d_input});
  }

  template <class A>
  static void differentiate(const Deformation<A>& geometry, const A* d_columns, A* d_offset,
                            A* d_mask) {
    launch(geometry.rows * geometry.taps() * geometry.offset_groups,
           Differentiate<A>{geometry, d_columns, d_offset, d_mask});
  }
};

}  // namespace

void deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
                   const std::optional<Tensor>& bias, IntArrayRef stride, IntArrayRef padding,
                   IntArrayRef dilation, const std::optional<Tensor>& mask, Tensor& output) {
  with_wide_type(input, [&]<class A>(A) {
    DeformConv2d<Steps, A>(input, offset, weight, mask, stride, padding, dilation)
        .forward(bias, output);
  });
}

void deform_conv2d_backward(const Tensor& d_output, const Tensor& input, const Tensor& offset,
                            const Tensor& weight, const std::optional<Tensor>& mask,
                            IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                            std::array<bool, 4> /*needs*/, Tensor& d_input, Tensor& d_offset,
                            Tensor& d_weight, Tensor& d_mask) {
  with_wide_type(input, [&]<class A>(A) {
    DeformConv2d<Steps, A>(input, offset, weight, mask, stride, padding, dilation)
        .backward(d_output, d_input, d_offset, d_weight, d_mask);
  });
}

}  // namespace opgen_vision::cuda
