#include "../generated/kernels/deform_conv2d.h"

#include <vector>

#include "../common/deform_conv2d.h"
#include "../generated/kernels/_deform_conv2d_backward.h"
#include "isa.h"
#include "segments.h"
#include "tasks.h"
#include "transpose.h"

#define ISA_BODY "deform_conv2d.inc"
#include "for_each_isa.h"
#include "fused_forward.h"

namespace opgen_vision::cpu {
namespace {

struct Steps {
  static constexpr int64_t kColumnBytes = 4 << 20;  // stays in the cache until it is multiplied

  // Both are [N, H, W, C]. torch is slow to copy between that and a dense [N, C, H, W].
  template <class A>
  static void copy(Tensor& target, const Tensor& source) {
    const auto is_planar = [](const Tensor& tensor) {
      return stable::transpose(stable::transpose(tensor, 2, 3), 1, 2).is_contiguous();
    };
    const bool gathers = target.is_contiguous();
    if (source.numel() < kWorkPerThread || source.scalar_type() != target.scalar_type() ||
        !is_planar(gathers ? source : target)) {
      return void(stable::copy_(target, source));
    }
    constexpr int64_t kPixels = 64;
    const int64_t pixels = source.size(1) * source.size(2), channels = source.size(3);
    const int64_t blocks = divide_up(pixels, kPixels);
    const A* from = values<A>(source);
    A* to = mutable_values<A>(target);
    run_stateless_tasks(source.size(0) * blocks, source.numel(), [&](int64_t task) {
      const int64_t start = task / blocks * pixels * channels, first = task % blocks * kPixels;
      const int64_t planar = start + first, packed = start + first * channels;
      const int64_t count = smaller(kPixels, pixels - first);
      gathers ? transpose(from + planar, pixels, 1, channels, count, to + packed, channels)
              : transpose(from + packed, channels, 1, count, channels, to + planar, pixels);
    });
  }

  template <class A, class Run>
  static void for_each_row(const Deformation<A>& geometry, const Run& run) {
    const int64_t grain = divide_up(kWorkPerThread, 4 * geometry.taps() * geometry.channels);
    stable::parallel_for(0, geometry.rows, grain, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) run(row);
    });
  }

  template <class A>
  static void gather(const Deformation<A>& geometry, A* columns) {
    const std::vector<A> outside(geometry.group_channels);
    for_each_row(geometry, [&, chosen = isa()](int64_t row) {
      CALL_WITH_ISA(chosen, gather_row(geometry, row, outside.data(), columns));
    });
  }

  // Threads own channels, so that each sum is made in one order.
  template <class A>
  static void scatter(const Deformation<A>& geometry, const A* d_columns, A* d_input) {
    constexpr int64_t kLine = 16;
    const Isa chosen = isa();
    stable::parallel_for(0, divide_up(geometry.channels, kLine), 1, [&](int64_t from, int64_t to) {
      const int64_t last = smaller(to * kLine, geometry.channels);
      for (int64_t row = 0; row < geometry.rows; ++row) {
        CALL_WITH_ISA(chosen, scatter_row(geometry, row, from * kLine, last, d_columns, d_input));
      }
    });
  }

  template <class A>
  static void differentiate(const Deformation<A>& geometry, const A* d_columns, A* d_offset,
                            A* d_mask) {
    for_each_row(geometry, [&, chosen = isa()](int64_t row) {
      CALL_WITH_ISA(chosen, differentiate_row(geometry, row, d_columns, d_offset, d_mask));
    });
  }
};

}  // namespace

void deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
                   const std::optional<Tensor>& bias, IntArrayRef stride, IntArrayRef padding,
                   IntArrayRef dilation, const std::optional<Tensor>& mask, Tensor& output) {
  with_wide_type(input, [&]<class A>(A) {
    DeformConv2d<Steps, A> convolution(input, offset, weight, mask, stride, padding, dilation);
    const FusedForward<A> fused(convolution.geometry(), input.size(0), convolution.weight());
    if (!fused.is_quicker()) return convolution.forward(bias, output);
    const auto wide_bias = bias ? std::optional(converted(*bias, wide_dtype(input))) : std::nullopt;
    with_type(output, [&]<class T>(T) {
      if constexpr (std::is_same_v<Wide<T>, A>) {
        fused.run(bias ? values<A>(*wide_bias) : nullptr, mutable_values<T>(output));
      }
    });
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

}  // namespace opgen_vision::cpu
