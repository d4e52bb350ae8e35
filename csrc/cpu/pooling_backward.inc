// Adds the gradients of a run of one box's bins, laid out as [bin][lane], to a packed block.

template <class A, int Lanes>
void spread_bins(const Pooling& sizes, const Taps<A>& taps, int64_t box, int64_t first_bin,
                 int64_t bins, const A* tile, Packed<A, Lanes> block) {
  for (int64_t bin = first_bin; bin < first_bin + bins; ++bin, tile += Lanes) {
    const auto columns = taps.columns(box, bin % sizes.bins_x);
    for (const Tap<A>& row : taps.rows(box, bin / sizes.bins_x)) {
      for (const Tap<A>& column : columns) {
        A* pixel = block.at(row.index, column.index);
        const A weight = row.weight * column.weight;
        if constexpr (Lanes == 1) {
          *pixel += weight * *tile;
        } else {
          for (int lane = 0; lane < Lanes; lane += kWidth<A>) {
            store(pixel + lane, load(pixel + lane) + weight * load(tile + lane));
          }
        }
      }
    }
  }
}
