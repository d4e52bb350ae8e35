// A deformable convolution and its gradients, as matrix products over sampled columns.
//
// `Device` says how many bytes of columns to hold at once, and supplies three steps: `gather` fills
// the columns, `scatter` is its transpose, and `differentiate` gives the offsets' and mask's share.
// Its `copy` moves the channels to the end, or back.
//
// Matrices are multiplied in `Factor`, and summed in at least float32. With half-precision factors,
// `gather` follows the columns with what their rounding left out, and both are multiplied.
#pragma once

#include <array>
#include <optional>

#include "deformation.h"

namespace opgen_vision {

template <class Device, class Factor, class A = Wide<Factor>>
class DeformConv2d {
  static constexpr int64_t kParts = std::is_same_v<Factor, A> ? 1 : 2;

 public:
  DeformConv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
               const std::optional<Tensor>& mask, IntArrayRef stride, IntArrayRef padding,
               IntArrayRef dilation)
      : dtype_(wide_dtype(input)),
        factor_dtype_(kParts == 1 ? dtype_ : input.scalar_type()),
        input_(channels_last(input, dtype_)),
        offset_(converted(offset, dtype_)),
        mask_(mask ? std::optional(converted(*mask, dtype_)) : std::nullopt),
        geometry_{values<A>(input_),
                  values<A>(offset_),
                  mask_ ? values<A>(*mask_) : nullptr,
                  input.size(1),
                  input.size(2),
                  input.size(3),
                  weight.size(2),
                  weight.size(3),
                  offset.size(2),
                  offset.size(3),
                  stride[0],
                  stride[1],
                  padding[0],
                  padding[1],
                  dilation[0],
                  dilation[1],
                  weight.size(1),
                  offset.size(1) / (2 * weight.size(2) * weight.size(3))},
        rows_(input.size(0) * geometry_.plane()),
        groups_(input.size(1) / weight.size(1)),
        filters_(weight.size(0) / groups_),
        depth_(geometry_.taps() * weight.size(1)),
        weight_(stable::view(channels_last(weight, factor_dtype_), {groups_, filters_, depth_})) {}

  const Deformation<A>& geometry() const { return geometry_; }
  const Tensor& weight() const { return weight_; }

  void forward(const std::optional<Tensor>& bias, Tensor& output) {
    Tensor sums = empty({rows_, groups_, filters_});
    while (next_run()) {
      Tensor run = run_of(sums);
      stable::copy_(run, with_columns([&](const Tensor& columns) {
                      return product(columns, stable::transpose(weight_, 1, 2));
                    }));
    }
    if (bias) sums = sum(sums, stable::view(converted(*bias, dtype_), {groups_, filters_}));
    store_channels_last(sums, output);
  }

  // A gradient that is not wanted is undefined.
  void backward(const Tensor& d_output, Tensor& d_input, Tensor& d_offset, Tensor& d_weight,
                Tensor& d_mask) {
    Tensor d_rows =
        stable::view(channels_last(d_output, factor_dtype_), {rows_, groups_, filters_});
    Tensor input_sums = d_input.defined() ? zeros(input_.sizes()) : Tensor();
    Tensor weight_sums = d_weight.defined() ? zeros(weight_.sizes()) : Tensor();
    const bool moves_taps = d_offset.defined() || d_mask.defined();
    const Tensor offset_sums = wide_buffer(d_offset);
    const Tensor mask_sums = wide_buffer(d_mask);

    while (next_run()) {
      const Tensor run = run_of(d_rows);
      if (d_weight.defined()) {
        weight_sums = sum(weight_sums, with_columns([&](const Tensor& columns) {
                            return product(stable::transpose(run, 1, 2), columns);
                          }));
      }
      if (!d_input.defined() && !moves_taps) continue;
      const Tensor d_columns = stable::contiguous(product(run, weight_));
      if (d_input.defined()) {
        Device::scatter(geometry_, values<A>(d_columns), mutable_values<A>(input_sums));
      }
      if (moves_taps) {
        Device::differentiate(geometry_, values<A>(d_columns), or_null(offset_sums),
                              or_null(mask_sums));
      }
    }
    if (d_input.defined()) store_channels_last(input_sums, d_input);
    if (d_weight.defined()) store_channels_last(weight_sums, d_weight);
    if (d_offset.defined()) stable::copy_(d_offset, offset_sums);
    if (d_mask.defined()) stable::copy_(d_mask, mask_sums);
  }

 private:
  static Tensor as_channels_last(const Tensor& tensor) {
    return stable::transpose(stable::transpose(tensor, 1, 2), 2, 3);
  }

  static void store_channels_last(const Tensor& source, const Tensor& target) {
    Tensor view = as_channels_last(target);
    Device::template copy<A>(view, stable::view(source, view.sizes()));
  }

  // The stable API has no `add`.
  static Tensor sum(const Tensor& a, const Tensor& b) { return stable::subtract(a, b, -1); }

  static A* or_null(const Tensor& tensor) {
    return tensor.defined() ? mutable_values<A>(tensor) : nullptr;
  }

  static Tensor product(const Tensor& a, const Tensor& b) {
    if constexpr (kParts == 1) return stable::matmul(a, b);
    using stable::detail::from;
    std::array<StableIValue, 3> stack{from(a), from(b), from(ScalarType::Float)};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::bmm", "dtype", stack.data(), TORCH_ABI_VERSION));
    return stable::detail::to<Tensor>(stack[0]);
  }

  static Tensor channels_last(const Tensor& tensor, ScalarType dtype) {
    const Tensor view = as_channels_last(tensor);
    if (view.scalar_type() == dtype && view.is_contiguous()) return view;
    Tensor copy = stable::new_empty(view, view.sizes(), dtype);
    Device::template copy<A>(copy, view);
    return copy;
  }

  Tensor empty(IntArrayRef shape) const { return stable::new_empty(input_, shape); }
  Tensor zeros(IntArrayRef shape) const { return stable::new_zeros(input_, shape); }

  Tensor wide_buffer(const Tensor& target) const {
    return !target.defined() || target.scalar_type() == dtype_ ? target : empty(target.sizes());
  }

  bool next_run() {
    const int64_t row_bytes = groups_ * depth_ * int64_t{sizeof(A)};
    const int64_t most = larger(Device::kColumnBytes / row_bytes, int64_t{256});
    geometry_.first_row += geometry_.rows;
    const int64_t rest = rows_ - geometry_.first_row;
    geometry_.rows = rest > 0 ? divide_up(rest, divide_up(rest, most)) : 0;
    return rest > 0;
  }

  // From [row][group][filter] to the current run's [group][row][filter].
  Tensor run_of(Tensor& rows) const {
    return stable::transpose(stable::narrow(rows, 0, geometry_.first_row, geometry_.rows), 0, 1);
  }

  // The current run's, as [part][group][row][tap and channel].
  Tensor columns() {
    const int64_t rows = geometry_.rows, count = kParts * groups_ * rows * depth_;
    // The first run is the longest.
    if (!buffer_.defined()) buffer_ = stable::new_empty(input_, {count}, factor_dtype_);
    Device::gather(geometry_, mutable_values<Factor>(buffer_));
    const std::array shape{kParts, groups_, rows, depth_};
    return stable::view(stable::narrow(buffer_, 0, 0, count), shape);
  }

  // The sum of `multiply(part)` over the parts of the columns.
  template <class Multiply>
  Tensor with_columns(const Multiply& multiply) {
    const Tensor parts = columns();
    const Tensor first = multiply(stable::select(parts, 0, 0));
    return kParts == 1 ? first : sum(first, multiply(stable::select(parts, 0, 1)));
  }

  ScalarType dtype_, factor_dtype_;
  Tensor input_;
  Tensor offset_;
  std::optional<Tensor> mask_;
  Deformation<A> geometry_;
  int64_t rows_, groups_, filters_, depth_;
  Tensor weight_;  // [group][filter][tap and channel]
  Tensor buffer_;
};

}  // namespace opgen_vision
