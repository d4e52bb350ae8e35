// Which pixels each bin of a box reads, and with what weight.
//
// All four pooling ops are separable: a bin reads the product of some rows and some columns. So
// each is a `Binning` that gives one `Axis` for a box's rows and one for its columns.
//
// A plane's pixels and a box's bins are counted in 32 bits, which a GPU has instructions for.
#pragma once

#include "tensors.h"

namespace opgen_vision {

// Past 2^24 a float can't tell one pixel from the next. NaN fails this test too.
template <class A>
HOST_DEVICE bool is_usable(A low, A high) {
  return std::fabs(low) <= A(1 << 24) && std::fabs(high) <= A(1 << 24);
}

constexpr int kMostSamples = 1 << 30;  // along a bin; more would give the same average

// Evenly spaced samples, each shared between the two pixels beside it.
template <class A>
struct SampledAxis {
  template <class Visit>
  HOST_DEVICE void for_each_tap(int bin, const Visit& visit) const {
    const A origin = start + A(bin) * bin_size;
    int first = 0;
    int last = samples;
    // A huge box has millions of samples, of which only those near the image count.
    if (samples > 16 && bin_size != 0) {
      const A step = bin_size / A(samples);
      const A a = (A(-2) - origin) / step;
      const A b = (A(size) + 1 - origin) / step;
      first = int(smaller(larger(smaller(a, b) - 1, A(0)), A(kMostSamples)));
      last = smaller(samples, int(smaller(larger(larger(a, b) + 1, A(0)), A(kMostSamples))));
    }
    for (int i = first; i < last; ++i) {
      const A position = origin + (A(i) + A(0.5)) * bin_size / A(samples);
      if (position < -1 || position > A(size)) continue;
      const int low = position > 0 ? int(position) : 0;
      if (position <= 0 || low >= size - 1) {
        visit(smaller(low, size - 1), share);
      } else {
        const A fraction = position - A(low);
        visit(low, (1 - fraction) * share);
        visit(low + 1, fraction * share);
      }
    }
  }

  A start = 0;
  A bin_size = 0;
  A share = 0;
  int samples = 0;
  int size = 0;
};

struct PixelSpan {
  int first, end;
};

// Whole pixels, equally weighted.
template <class A>
struct PixelAxis {
  HOST_DEVICE PixelSpan span(int bin) const {
    return {larger(start + int(std::floor(A(bin) * bin_size)), 0),
            smaller(start + int(std::ceil(A(bin + 1) * bin_size)), limit)};
  }

  template <class Visit>
  HOST_DEVICE void for_each_tap(int bin, const Visit& visit) const {
    const auto [first, end] = span(bin);
    const A share = 1 / A(larger(end - first, 1));
    for (int pixel = first; pixel < end; ++pixel) visit(pixel, share);
  }

  int start = 0;
  A bin_size = 0;
  int limit = 0;
};

struct AlignBinning {
  template <class A>
  HOST_DEVICE SampledAxis<A> axis(A low, A high, int bins, int size) const {
    const A shift = aligned ? A(0.5) : A(0);
    low = low * A(scale) - shift;
    high = high * A(scale) - shift;
    if (!is_usable(low, high) || size == 0) return {};
    const A bin_size = (aligned ? high - low : larger(high - low, A(1))) / A(bins);
    const int samples = sampling_ratio > 0 ? int(smaller(sampling_ratio, int64_t{kMostSamples}))
                                           : int(std::ceil(bin_size));
    return {low, bin_size, 1 / A(larger(samples, 1)), samples, size};
  }

  // A quick test, which is true at least where the axis reads a pixel from `first` to `last`.
  template <class A>
  HOST_DEVICE bool may_reach(A low, A high, int first, int last) const {
    low *= A(scale), high *= A(scale);
    const A rounding = (std::fabs(low) + std::fabs(high) + 1) * A(1e-6);
    const A before = aligned ? A(1.5) : A(1), after = aligned ? A(0.5) : A(2);
    return smaller(low, high) - before - rounding <= A(last) &&
           larger(low, high) + after + rounding >= A(first);
  }

  double scale;
  int64_t sampling_ratio;
  bool aligned;
};

struct PixelBinning {
  template <class A>
  HOST_DEVICE PixelAxis<A> axis(A low, A high, int bins, int size) const {
    low = std::round(low * A(scale));
    high = std::round(high * A(scale));
    if (!is_usable(low, high)) return {};
    const int length = larger(int(high) - int(low) + includes_end, 1);
    return {int(low), A(length) / A(bins), includes_end ? size : size - 1};
  }

  double scale;
  // Without it, the last row and column of the box and of the image are left out.
  bool includes_end;
};

// The sizes of a pooling op.
struct Pooling {
  // `features` is the input or its gradient, and `pooled` the output or its gradient.
  Pooling(const char* op, const Tensor& features, const Tensor& pooled)
      : op(op),
        images(features.size(0)),
        input_channels(features.size(1)),
        height(features.size(2)),
        width(features.size(3)),
        boxes(pooled.size(0)),
        channels(pooled.size(1)),
        bins_y(pooled.size(2)),
        bins_x(pooled.size(3)),
        planes(input_channels == channels ? 1 : bins_y * bins_x) {
    if (height * width > INT32_MAX) {
      fail("opgen_vision::", op, ": input has ", height, " x ", width,
           " pixels, which is past the limit of 2^31");
    }
    if (bins() > INT32_MAX) {
      fail("opgen_vision::", op, ": output_size is ", bins_y, " x ", bins_x,
           ", which is past the limit of 2^31 bins");
    }
  }

  HOST_DEVICE int64_t bins() const { return bins_y * bins_x; }
  HOST_DEVICE int64_t pixels() const { return height * width; }

  HOST_DEVICE int64_t input_channel(int64_t channel, int64_t bin) const {
    return planes == 1 ? channel : channel * planes + bin;
  }

  // The rows of a box, or its columns.
  template <class Binning, class A>
  HOST_DEVICE auto axis(const Binning& binning, const A* box, bool is_row) const {
    return binning.axis(box[1 + is_row], box[3 + is_row], int(is_row ? bins_y : bins_x),
                        int(is_row ? height : width));
  }

  // The image that a box names, or -1 if there is no such image.
  template <class A>
  HOST_DEVICE int64_t image_of(const A* box) const {
    return box[0] >= 0 && double(box[0]) < double(images) ? int64_t(box[0]) : -1;
  }

  const char* op;
  int64_t images, input_channels, height, width;
  int64_t boxes, channels, bins_y, bins_x;
  int64_t planes;  // input channels for each output channel: 1, or one for each bin
};

}  // namespace opgen_vision
