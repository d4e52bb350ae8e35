#include "../generated/kernels/deform_conv2d.h"

#include "../common/deform_conv2d.h"
#include "../generated/kernels/_deform_conv2d_backward.h"
#include "launch.cuh"

namespace opgen_vision::cuda {
namespace {

// One tap of one row, in the channels of one offset group.
template <class A>
struct Point {
  __device__ bool is_inside(int corner) const { return corners[corner] >= 0; }

  Sample<A> sample;
  int64_t corners[4];    // where each one's channels start in the input; negative outside it
  A weights[4];          // with the mask
  int64_t first_column;  // of channel 0
  int first_channel, end_channel;
};

// A block works out where its points are. Then a team of neighbouring lanes takes each point, and
// shares out its channels.
template <class A>
struct SamplingKernel {
  static constexpr int kThreads = 256;
  static constexpr int kPoints = 32;

  HOST_DEVICE int64_t points() const {
    return geometry.rows * geometry.taps() * geometry.offset_groups;
  }

  // Every thread visits as many points as every other. Past the last, they have no channels.
  template <class Visit>
  __device__ void for_each_point(const Visit& visit) const {
    __shared__ Point<A> located[kPoints];
    if (threadIdx.x < kPoints) {
      located[threadIdx.x] = locate(int64_t{blockIdx.x} * kPoints + threadIdx.x);
    }
    __syncthreads();
    for (int i = threadIdx.x / team; i < kPoints; i += kThreads / team) visit(Point<A>(located[i]));
  }

  __device__ Point<A> locate(int64_t index) const {
    if (index >= points()) return {};
    const int64_t row = index % geometry.rows, tap = index / geometry.rows % geometry.taps();
    const int offset_group = int(index / geometry.rows / geometry.taps());
    Point<A> point{geometry.sample(row, offset_group, tap),
                   {},
                   {},
                   geometry.column_index(0, row, tap),
                   offset_group * shared_by,
                   (offset_group + 1) * shared_by};
    for (int corner = 0; corner < 4; ++corner) {
      point.corners[corner] = point.sample.pixels[corner] * geometry.channels;
      point.weights[corner] = point.sample.mask * point.sample.weight(corner);
    }
    return point;
  }

  // Calls `visit(pixel, column)` for this lane's channels. `pixel(corner)` is in `image`, which is
  // laid out as the input is.
  template <class Pixel, class Column, class Visit>
  __device__ void for_each_channel(const Point<A>& point, Pixel* image, Column* columns,
                                   const Visit& visit) const {
    Pixel* corners[4];
    for (int corner = 0; corner < 4; ++corner)
      corners[corner] = pinned(image + point.corners[corner]);
    columns = pinned(columns + point.first_column);
    const unsigned width = geometry.group_channels, end = point.end_channel;
#pragma unroll 1
    for (unsigned c = point.first_channel + (threadIdx.x & (team - 1)); c < end; c += team) {
      Column* column = columns + c;
      if (c >= width) column += c / width * between_groups;
      visit([&](int corner) -> Pixel& { return corners[corner][c]; }, *column);
    }
  }

  Deformation<A> geometry;
  int64_t between_groups = geometry.column_index(1, 0, 0) - geometry.group_channels;
  int shared_by = geometry.channels / geometry.offset_groups;
  // Eight lanes fill a memory sector, and a smaller team spreads its set-up over more channels.
  int team = shared_by > 128 ? 32 : shared_by > 32 ? 16 : 8;
};

template <class A, class Factor>
struct GatherColumns : SamplingKernel<A> {
  __device__ void operator()() const {
    this->for_each_point([&](const Point<A>& point) {
      this->for_each_channel(point, this->geometry.input, columns, [&](auto pixel, Factor& column) {
        A sum = 0;
        for (int corner = 0; corner < 4; ++corner) {
          sum += point.weights[corner] * (point.is_inside(corner) ? pixel(corner) : A(0));
        }
        store(column, sum);
      });
    });
  }

  __device__ void store(Factor& column, A value) const {
    const Factor rounded = value;
    column = rounded;
    if constexpr (!std::is_same_v<Factor, A>) {
      const int64_t to_remainder =
          this->geometry.rows * this->geometry.taps() * this->geometry.channels;
      (&column)[to_remainder] = std::isfinite(A(rounded)) ? value - A(rounded) : A(0);
    }
  }

  Factor* columns;
};

template <class A>
struct ScatterColumns : SamplingKernel<A> {
  __device__ void operator()() const {
    this->for_each_point([&](const Point<A>& point) {
      this->for_each_channel(point, d_input, d_columns, [&](auto pixel, A gradient) {
        for (int corner = 0; corner < 4; ++corner) {
          if (point.is_inside(corner))
            add_atomically(&pixel(corner), point.weights[corner] * gradient);
        }
      });
    });
  }

  const A* d_columns;
  A* d_input;
};

template <class A>
struct Differentiate : SamplingKernel<A> {
  __device__ void operator()() const {
    this->for_each_point([&](const Point<A>& point) {
      A products[4] = {};
      this->for_each_channel(point, this->geometry.input, d_columns, [&](auto pixel, A gradient) {
        for (int corner = 0; corner < 4; ++corner) {
          if (point.is_inside(corner)) products[corner] += gradient * pixel(corner);
        }
      });
      for (int distance = this->team / 2; distance > 0; distance /= 2) {
        for (A& product : products) product += __shfl_xor_sync(kWholeWarp, product, distance);
      }
      if (threadIdx.x % this->team == 0 && point.first_channel < point.end_channel) {
        this->geometry.store_gradients(point.sample, products, d_offset, d_mask);
      }
    });
  }

  const A* d_columns;
  A* d_offset;
  A* d_mask;
};

struct Steps {
  static constexpr int64_t kColumnBytes = 64 << 20;

  template <class A>
  static void copy(Tensor& target, const Tensor& source) {
    stable::copy_(target, source);
  }

  template <class Kernel>
  static void launch_over_points(const Kernel& kernel) {
    if (kernel.geometry.channels > INT32_MAX) {
      fail("opgen_vision::deform_conv2d: input has more than 2^31 channels");
    }
    launch(divide_up(kernel.points(), Kernel::kPoints), kernel);
  }

  template <class A, class Factor>
  static void gather(const Deformation<A>& geometry, Factor* columns) {
    launch_over_points(GatherColumns<A, Factor>{{geometry}, columns});
  }

  template <class A>
  static void scatter(const Deformation<A>& geometry, const A* d_columns, A* d_input) {
    launch_over_points(ScatterColumns<A>{{geometry}, d_columns, d_input});
  }

  template <class A>
  static void differentiate(const Deformation<A>& geometry, const A* d_columns, A* d_offset,
                            A* d_mask) {
    launch_over_points(Differentiate<A>{{geometry}, d_columns, d_offset, d_mask});
  }
};

// Calls `body` with a value of the type that the matrices are multiplied in.
template <class Body>
void with_factor_type(const Tensor& input, const Body& body) {
  int major = 0;
  STD_CUDA_CHECK(
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current_device()));
  const bool has_tensor_cores = major >= (input.scalar_type() == ScalarType::BFloat16 ? 8 : 7);
  has_tensor_cores ? with_type(input, body) : with_wide_type(input, body);
}

}  // namespace

void deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
                   const std::optional<Tensor>& bias, IntArrayRef stride, IntArrayRef padding,
                   IntArrayRef dilation, const std::optional<Tensor>& mask, Tensor& output) {
  with_factor_type(input, [&]<class Factor>(Factor) {
    DeformConv2d<Steps, Factor>(input, offset, weight, mask, stride, padding, dilation)
        .forward(bias, output);
  });
}

void deform_conv2d_backward(const Tensor& d_output, const Tensor& input, const Tensor& offset,
                            const Tensor& weight, const std::optional<Tensor>& mask,
                            IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                            std::array<bool, 4> /*needs*/, Tensor& d_input, Tensor& d_offset,
                            Tensor& d_weight, Tensor& d_mask) {
  with_factor_type(input, [&]<class Factor>(Factor) {
    DeformConv2d<Steps, Factor>(input, offset, weight, mask, stride, padding, dilation)
        .backward(d_output, d_input, d_offset, d_weight, d_mask);
  });
}

}  // namespace opgen_vision::cuda
