#include "../generated/kernels/roi_align.h"

#include "../generated/kernels/_roi_align_backward.h"
#include "averaging.cuh"

namespace opgen_vision::cuda {
namespace {

// A block owns a square of the gradient in 32 channels, and collects from each box that reaches it.
// So nothing is added atomically, and each sum is made in one order. A lane takes a channel, and
// the warps share out the boxes.
template <class T, class A = Wide<T>>
struct Collect {
  static constexpr int kThreads = 128;
  static constexpr int kSide = 8;
  static constexpr int kBins = kWarp / 2;  // half of a warp weighs rows of bins, and half columns

  using Sums = A[kSide][kSide];
  struct alignas(16) Weights {
    A of_pixel[kSide];
  };
  struct Square {
    int64_t image, first_channel;
    int top, left;
  };

  int64_t blocks() const { return sizes.images * channel_runs * squares_y * squares_x; }

  __device__ void operator()() const {
    const unsigned row = blockIdx.x / squares_x, run = row / squares_y;
    const Square square{run / channel_runs, int64_t{run % channel_runs} * kWarp,
                        int(row % squares_y) * kSide, int(blockIdx.x % squares_x) * kSide};
    const int lane = threadIdx.x % kWarp;
    Sums sums = {};
    for (int64_t first = threadIdx.x - lane; first < sizes.boxes; first += kThreads) {
      const bool is_near = first + lane < sizes.boxes && may_reach(first + lane, square);
      for (unsigned near = __ballot_sync(kWholeWarp, is_near); near; near &= near - 1) {
        add_box(first + __ffs(near) - 1, square, sums);
      }
    }
    store(square, sums);
  }

  __device__ bool may_reach(int64_t index, const Square& square) const {
    const A* box = boxes + 5 * index;
    return checked_image_of(sizes, box) == square.image &&
           binning.may_reach(box[2], box[4], square.top, square.top + kSide - 1) &&
           binning.may_reach(box[1], box[3], square.left, square.left + kSide - 1);
  }

  __device__ void add_box(int64_t index, const Square& square, Sums& sums) const {
    __shared__ Weights weights_of_threads[kThreads];
    const int lane = threadIdx.x % kWarp;
    Weights* weights = weights_of_threads + threadIdx.x - lane;
    const bool is_row = lane < kBins;
    const unsigned bins_y = sizes.bins_y, bins_x = sizes.bins_x, bins = is_row ? bins_y : bins_x;
    const auto axis = sizes.axis(binning, boxes + 5 * index, is_row);
    const int64_t channel = smaller(square.first_channel + lane, sizes.channels - 1);
    const T* plane = d_output + (index * sizes.channels + channel) * sizes.bins();

    for (unsigned bin_y = 0; bin_y < bins_y; bin_y += kBins) {
      for (unsigned bin_x = 0; bin_x < bins_x; bin_x += kBins) {
        const unsigned bin = (is_row ? bin_y : bin_x) + lane % kBins;
        const bool is_inside =
            bin < bins && weigh(axis, bin, is_row ? square.top : square.left, weights[lane]);
        const unsigned inside = __ballot_sync(kWholeWarp, is_inside);
        __syncwarp();
        add_bins(plane + (bin_y * bins_x + bin_x), inside, weights, sums);
        __syncwarp();
      }
    }
  }

  // Returns whether the bin reads any of the pixels from `first` on.
  __device__ static bool weigh(const SampledAxis<A>& axis, int bin, int first, Weights& weights) {
    bool is_inside = false;
    weights = {};
    axis.for_each_tap(bin, [&](int pixel, A weight) {
      const auto place = unsigned(pixel - first);
      if (place < kSide) weights.of_pixel[place] += weight, is_inside = true;
    });
    return is_inside;
  }

  // `inside` has a bit for each row and column of bins. Weights of 0 are passed over, or an
  // infinite gradient would fill the square with NaN.
  __device__ void add_bins(const T* gradients, unsigned inside, const Weights* weights,
                           Sums& sums) const {
    if (inside >> kBins == 0) return;
    for (unsigned rows = inside % (1u << kBins); rows; rows &= rows - 1) {
      const int i = __ffs(rows) - 1;
      A line[kSide] = {};
      for (unsigned columns = inside >> kBins; columns; columns &= columns - 1) {
        const int j = __ffs(columns) - 1;
        const A gradient = gradients[i * int(sizes.bins_x) + j];
        const Weights along_x = weights[kBins + j];
        for (int x = 0; x < kSide; ++x) {
          if (along_x.of_pixel[x] != 0) line[x] += along_x.of_pixel[x] * gradient;
        }
      }
      const Weights along_y = weights[i];
#pragma unroll
      for (int y = 0; y < kSide; ++y) {
        if (along_y.of_pixel[y] == 0) continue;
        for (int x = 0; x < kSide; ++x) sums[y][x] += along_y.of_pixel[y] * line[x];
      }
    }
  }

  __device__ void store(const Square& square, const Sums& sums) const {
    constexpr int kPixels = kSide * kSide;
    __shared__ A totals[kWarp][kPixels + 1];  // an odd pitch spreads a warp over all banks
    for (unsigned warp = 0; warp < kThreads / kWarp; ++warp) {
      if (threadIdx.x / kWarp == warp) {
        A* own = totals[threadIdx.x % kWarp];
#pragma unroll
        for (int i = 0; i < kPixels; ++i) own[i] = sums[i / kSide][i % kSide] + (warp ? own[i] : 0);
      }
      __syncthreads();
    }
    const int pixel = threadIdx.x % kPixels;
    const int64_t y = square.top + pixel / kSide, x = square.left + pixel % kSide;
    if (y >= sizes.height || x >= sizes.width) return;
    const int channels = int(smaller<int64_t>(kWarp, sizes.channels - square.first_channel));
    T* first = d_input + (square.image * sizes.channels + square.first_channel) * sizes.pixels();
    for (int c = threadIdx.x / kPixels; c < channels; c += kThreads / kPixels) {
      first[c * sizes.pixels() + y * sizes.width + x] = T(totals[c][pixel]);
    }
  }

  Pooling sizes;
  AlignBinning binning;
  const T* d_output;
  const A* boxes;
  T* d_input;
  unsigned squares_x = divide_up(sizes.width, kSide);
  unsigned squares_y = divide_up(sizes.height, kSide);
  unsigned channel_runs = divide_up(sizes.channels, kWarp);
};

}  // namespace

void roi_align(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
               double spatial_scale, int64_t sampling_ratio, bool aligned, Tensor& output) {
  const AlignBinning binning{spatial_scale, sampling_ratio, aligned};
  average_pool("roi_align", input, boxes, binning, output);
}

void roi_align_backward(const Tensor& d_output, const Tensor& boxes, int64_t, int64_t, int64_t,
                        double spatial_scale, int64_t sampling_ratio, bool aligned,
                        Tensor& d_input) {
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  with_type(d_output, [&]<class T>(T) {
    const Collect<T> kernel{{"_roi_align_backward", d_input, d_output},
                            {spatial_scale, sampling_ratio, aligned},
                            values<T>(d_output),
                            values<Wide<T>>(corners),
                            mutable_values<T>(d_input)};
    launch(kernel.blocks(), kernel);
  });
}

}  // namespace opgen_vision::cuda
