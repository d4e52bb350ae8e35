// One box of a packed block. Results go to tiles laid out as [bin][lane].

template <class A>
void average_box(const Pooling& sizes, const Taps<A>& taps, int64_t box, Packed<A> block, A* tile) {
  constexpr int kVectors = kLanes<A> / kWidth<A>;
  for (int64_t i = 0; i < sizes.bins_y; ++i) {
    const auto rows = taps.rows(box, i);
    for (int64_t j = 0; j < sizes.bins_x; ++j, tile += kLanes<A>) {
      const auto columns = taps.columns(box, j);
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
}

template <class A>
void max_box(const Pooling& sizes, const Taps<A>& taps, int64_t box, Packed<A> block, A* tile,
             IntegerLike<A>* argmax) {
  using Index = IntegerLike<A>;
  constexpr int kVectors = kLanes<A> / kWidth<A>;
  for (int64_t i = 0; i < sizes.bins_y; ++i) {
    const auto rows = taps.rows(box, i);
    for (int64_t j = 0; j < sizes.bins_x; ++j, tile += kLanes<A>, argmax += kLanes<A>) {
      const auto columns = taps.columns(box, j);
      Vector<A> best[kVectors];
      Vector<Index> where[kVectors];
      for (int v = 0; v < kVectors; ++v) {
        best[v] = splat<A>(rows.empty() || columns.empty() ? 0 : -INFINITY);
        where[v] = splat<Index>(-1);
      }
      for (const Tap<A>& row : rows) {
        for (const Tap<A>& column : columns) {
          const A* pixel = block.at(row.index, column.index);
          const Vector<Index> here = splat<Index>(row.index * sizes.width + column.index);
          for (int v = 0; v < kVectors; ++v) {
            const Vector<A> value = load(pixel + v * kWidth<A>);
            where[v] = value > best[v] ? here : where[v];
            best[v] = value > best[v] ? value : best[v];
          }
        }
      }
      for (int v = 0; v < kVectors; ++v) {
        store(tile + v * kWidth<A>, best[v]);
        store(argmax + v * kWidth<A>, where[v]);
      }
    }
  }
}
