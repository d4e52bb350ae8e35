// Marks each box of some blocks that the box in `slot` overlaps by more than the threshold.

template <class A>
void suppress(Blocks<A>& blocks, int64_t slot, std::span<const int64_t> near, A threshold) {
  const Block<A>& own = blocks[slot / kBlockSize];
  const int lane = slot % kBlockSize;
  const Vector<A> x1 = splat(own.x1[lane]), y1 = splat(own.y1[lane]);
  const Vector<A> x2 = splat(own.x2[lane]), y2 = splat(own.y2[lane]);
  const Vector<A> area = splat(own.area[lane]), zero = {};
  for (const int64_t index : near) {
    Block<A>& block = blocks[index];
    for (int i = 0; i < kBlockSize; i += kWidth<A>) {
      const Vector<A> left = load(block.x1 + i), top = load(block.y1 + i);
      const Vector<A> right = load(block.x2 + i), bottom = load(block.y2 + i);
      const Vector<A> width = (right < x2 ? right : x2) - (left > x1 ? left : x1);
      const Vector<A> height = (bottom < y2 ? bottom : y2) - (top > y1 ? top : y1);
      const Vector<A> shared = (width > zero ? width : zero) * (height > zero ? height : zero);
      const Vector<A> overlap = shared / (area + load(block.area + i) - shared);
      store(block.is_suppressed + i, load(block.is_suppressed + i) | (overlap > threshold));
    }
  }
}
