// One row of a box's bins, from a packed block. Results go to tiles laid out as [bin][lane].

template <class A>
void average_bins(const Pooling& sizes, const Taps<A>& taps, int64_t box, int64_t bin_y,
                  Packed<A> block, A* tile) {
  constexpr int kVectors = kLanes<A> / kWidth<A>;
  const auto rows = taps.rows(box, bin_y);
  for (int64_t bin_x = 0; bin_x < sizes.bins_x; ++bin_x, tile += kLanes<A>) {
    const auto columns = taps.columns(box, bin_x);
    Vector<A> sums[kVectors] = {};
    for (const Tap<A>& row : rows) {
      for (const Tap<A>& column : columns) {
        const A* pixel = block.at(row.index, column.index);
        const A weight = row.weight * column.weight;
        for (int v = 0; v < kVectors; ++v) sums[v] += weight * load(pixel + v * kWidth<A>);
      }
    }
    for (int v = 0; v < kVectors; ++v) store(tile + v * kWidth<A>, sums[v]);
  }
}

template <bool kHasArgmax, class A>
void max_bins(const Pooling& sizes, const Taps<A>& taps, int64_t box, int64_t bin_y,
              Packed<A> block, A* tile, IntegerLike<A>* argmax) {
  using Index = IntegerLike<A>;
  constexpr int kVectors = kLanes<A> / kWidth<A>;
  const auto rows = taps.rows(box, bin_y);
  const int64_t width = sizes.width;
  for (int64_t bin_x = 0; bin_x < sizes.bins_x; ++bin_x, tile += kLanes<A>) {
    const auto columns = taps.columns(box, bin_x);
    Vector<A> best[kVectors];
    Vector<Index> where[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      best[v] = splat<A>(rows.empty() || columns.empty() ? 0 : -INFINITY);
      where[v] = splat<Index>(-1);
    }
    for (const Tap<A>& row : columns.empty() ? columns : rows) {
      const A* pixel = block.at(row.index, columns[0].index);  // the others follow it
      Vector<Index> here = splat<Index>(row.index * width + columns[0].index);
      for (size_t i = 0; i < columns.size(); ++i, pixel += kLanes<A>, here += 1) {
        for (int v = 0; v < kVectors; ++v) {
          const Vector<A> value = load(pixel + v * kWidth<A>);
          where[v] = value > best[v] ? here : where[v];
          best[v] = value > best[v] ? value : best[v];
        }
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      store(tile + v * kWidth<A>, best[v]);
      if (kHasArgmax) store(argmax + bin_x * kLanes<A> + v * kWidth<A>, where[v]);
    }
  }
}
