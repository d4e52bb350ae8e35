// A deformable convolution and its gradients, as matrix products over sampled columns.
//
// `Device` says how many bytes of columns to hold at once, and supplies three steps: `gather` fills
// the columns, `scatter` is its transpose, and `differentiate` gives the offsets' and mask's share.
#pragma once

#include <optional>

#include "deformation.h"

namespace opgen_vision {

template <class Device, class A>
class DeformConv2d {
 public:
  DeformConv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
               const std::optional<Tensor>& mask, IntArrayRef stride, IntArrayRef padding,
               IntArrayRef dilation)
      : dtype_(wide_dtype(input)),
        input_(channels_last(input)),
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
        weight_(stable::view(channels_last(weight), {groups_, filters_, depth_})) {}

  void forward(const std::optional<Tensor>& bias, Tensor& output) {
    Tensor sums = empty({rows_, groups_, filters_});
    while (next_run()) {
      Tensor run = run_of(sums);
      stable::copy_(run, stable::matmul(columns(), stable::transpose(weight_, 1, 2)));
    }
    if (bias) sums = sum(sums, stable::view(converted(*bias, dtype_), {groups_, filters_}));
    store_channels_last(sums, output);
  }

  // A gradient that is not wanted is undefined.
  void backward(const Tensor& d_output, Tensor& d_input, Tensor& d_offset, Tensor& d_weight,
                Tensor& d_mask) {
    Tensor d_rows = stable::view(channels_last(d_output), {rows_, groups_, filters_});
    Tensor input_sums = d_input.defined() ? zeros(input_.sizes()) : Tensor();
    Tensor weight_sums = d_weight.defined() ? zeros(weight_.sizes()) : Tensor();
    const bool moves_taps = d_offset.defined() || d_mask.defined();
    const Tensor offset_sums = wide_buffer(d_offset);
    const Tensor mask_sums = wide_buffer(d_mask);

    while (next_run()) {
      const Tensor run = run_of(d_rows);
      if (d_weight.defined()) {
        weight_sums = sum(weight_sums, stable::matmul(stable::transpose(run, 1, 2), columns()));
      }
      if (!d_input.defined() && !moves_taps) continue;
      const Tensor d_columns = stable::contiguous(stable::matmul(run, weight_));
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
    stable::copy_(view, stable::view(source, view.sizes()));
  }

  // The stable API has no `add`.
  static Tensor sum(const Tensor& a, const Tensor& b) { return stable::subtract(a, b, -1); }

  static A* or_null(const Tensor& tensor) {
    return tensor.defined() ? mutable_values<A>(tensor) : nullptr;
  }

  Tensor channels_last(const Tensor& tensor) const {
    return stable::contiguous(as_channels_last(converted(tensor, dtype_)));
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

  Tensor columns() {
    const int64_t count = groups_ * geometry_.rows * depth_;
    if (!buffer_.defined()) buffer_ = empty({count});  // the first run is the longest
    Device::gather(geometry_, mutable_values<A>(buffer_));
    return stable::view(stable::narrow(buffer_, 0, 0, count), {groups_, geometry_.rows, depth_});
  }

  ScalarType dtype_;
  Tensor input_;
  Tensor offset_;
  std::optional<Tensor> mask_;
  Deformation<A> geometry_;
  int64_t rows_, groups_, filters_, depth_;
  Tensor weight_;  // [group][filter][tap and channel]
  Tensor buffer_;
};

}  // namespace opgen_vision
