// deform_conv2d's forward, where a thread multiplies a few rows as soon as it has gathered them.
// It calls deform_conv2d.inc, so it is included after that.
#pragma once

#include <algorithm>
#include <vector>

#include "../common/deformation.h"
#include "isa.h"
#include "tasks.h"
#include "transpose.h"

namespace opgen_vision::cpu {
namespace {

template <class A>
class FusedForward {
 public:
  // `weight` is [group][filter][tap and channel].
  FusedForward(const Deformation<A>& geometry, int64_t images, const Tensor& weight)
      : geometry_(geometry),
        weight_(values<A>(weight)),
        images_(images),
        groups_(weight.size(0)),
        filters_(weight.size(1)),
        depth_(weight.size(2)) {}

  // A library does better on other processors; where panels, blocks or threads would be idle; and
  // where the weight, which this packs, is larger than the columns.
  bool is_quicker() const {
    return isa_ != Isa::kPortable && 2 * filters_ >= panel_width_ &&
           2 * geometry_.plane() >= kRows && images_ * blocks_ >= thread_count(work()) &&
           images_ * geometry_.plane() >= filters_;
  }

  template <class T>
  void run(const A* bias, T* output) const {
    Scratch<A> memory;
    const A* panels = packed_weight(memory);
    const std::vector<A> outside(geometry_.group_channels);
    run_tasks<Scratch<A>>(images_ * blocks_, work(), [&](int64_t task, Scratch<A>& scratch) {
      const int64_t image = task / blocks_, pixel = task % blocks_ * kRows;
      Deformation<A> block = geometry_;
      block.first_row = image * block.plane() + pixel;
      block.rows = smaller(kRows, block.plane() - pixel);
      A* columns = scratch.reserve(groups_ * kRows * depth_);
      for (int64_t row = 0; row < block.rows; ++row) {
        CALL_WITH_ISA(isa_, gather_row(block, row, outside.data(), columns));
      }
      // The last tile reads these, and its sums of them are dropped.
      std::fill_n(columns + groups_ * block.rows * depth_, (kRows - block.rows) * depth_, A(0));
      multiply(columns, block.rows, panels, bias,
               output + image * groups_ * filters_ * block.plane() + pixel);
    });
  }

 private:
  static constexpr int64_t kRows = 48;  // whole tiles, for each instruction set
  static constexpr int64_t kWidestPanel = 128 / sizeof(A);

  int64_t work() const { return images_ * geometry_.plane() * groups_ * depth_ * filters_ / 16; }

  // [group][panel][tap and channel][filter of the panel]
  const A* packed_weight(Scratch<A>& memory) const {
    const int64_t count = divide_up(filters_, panel_width_), size = depth_ * panel_width_;
    A* panels = memory.reserve(groups_ * count * size);
    run_stateless_tasks(groups_ * count, groups_ * count * size, [&](int64_t panel) {
      const int64_t first = panel % count * panel_width_;
      const int64_t width = smaller(panel_width_, filters_ - first);
      if (width < panel_width_) std::fill_n(panels + panel * size, size, A(0));
      transpose(weight_ + (panel / count * filters_ + first) * depth_, depth_, 1, width, depth_,
                panels + panel * size, panel_width_);
    });
    return panels;
  }

  template <class T>
  void multiply(const A* columns, int64_t rows, const A* panel, const A* bias, T* output) const {
    alignas(64) A sums[kRows * kWidestPanel];
    for (int64_t group = 0; group < groups_; ++group, columns += rows * depth_) {
      for (int64_t first = 0; first < filters_; first += panel_width_) {
        const int64_t filter = group * filters_ + first;
        const int64_t width = smaller(panel_width_, filters_ - first);
        std::fill_n(sums, kRows * panel_width_, A(0));
        for (int64_t row = 0; bias && row < rows; ++row) {
          std::copy_n(bias + filter, width, sums + row * panel_width_);
        }
        CALL_WITH_ISA(isa_, add_product(columns, rows, panel, depth_, sums));
        transpose(sums, panel_width_, 1, rows, width, output + filter * geometry_.plane(),
                  geometry_.plane());
        panel += depth_ * panel_width_;
      }
    }
  }

  const Deformation<A>& geometry_;
  const A* const weight_;
  const int64_t images_, groups_, filters_, depth_;
  const int64_t blocks_ = divide_up(geometry_.plane(), kRows);  // in an image
  const Isa isa_ = isa();
  const int64_t panel_width_ = CALL_WITH_ISA(isa_, kTileColumns<A>);
};

}  // namespace
}  // namespace opgen_vision::cpu
