// A matrix product for columns that are still in the cache. A library's would first copy them.

// A tile's sums fill three quarters of the registers.
constexpr int kTileRows = kVectorBytes == 64 ? 12 : 6;
template <class A>
constexpr int kTileColumns = 2 * kWidth<A>;

// sums[kTileRows][kTileColumns] += rows[kTileRows][depth] x panel[depth][kTileColumns]
template <class A>
void add_tile(const A* rows, int64_t row_stride, const A* panel, int64_t depth, A* sums) {
  Vector<A> tile[kTileRows][2] = {};
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, panel += kTileColumns<A>) {
    const Vector<A> left = load(panel), right = load(panel + kWidth<A>);
    for (int i = 0; i < kTileRows; ++i) {
      tile[i][0] += rows[i * row_stride + k] * left;
      tile[i][1] += rows[i * row_stride + k] * right;
    }
  }
  for (int i = 0; i < 2 * kTileRows; ++i, sums += kWidth<A>) {
    store(sums, load(sums) + tile[i / 2][i % 2]);
  }
}

// sums[count][kTileColumns] += rows[count][depth] x panel[depth][kTileColumns]. The last tile
// is whole, so it may read rows past `count`.
template <class A>
void add_product(const A* rows, int64_t count, const A* panel, int64_t depth, A* sums) {
  constexpr int64_t kStep = (16 << 10) / sizeof(A) / kTileColumns<A>;  // stays in the first cache
  for (int64_t k = 0; k < depth; k += kStep) {
    for (int64_t i = 0; i < count; i += kTileRows) {
      add_tile(rows + i * depth + k, depth, panel + k * kTileColumns<A>, smaller(kStep, depth - k),
               sums + i * kTileColumns<A>);
    }
  }
}
