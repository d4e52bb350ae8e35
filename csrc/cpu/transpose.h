// Copies a matrix into its transpose, which is how channels get to be last and back.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace opgen_vision::cpu {

// Four rows of four 32-bit values, by shuffles that every processor has.
inline void transpose_square(const void* source, int64_t source_stride, void* target,
                             int64_t target_stride) {
  typedef float Four __attribute__((vector_size(16)));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  Four rows[4];
  for (int i = 0; i < 4; ++i) {
    std::memcpy(rows + i, static_cast<const char*>(source) + 4 * i * source_stride, sizeof(Four));
  }
  const Four a = low(rows[0], rows[2]), b = low(rows[1], rows[3]);
  const Four c = high(rows[0], rows[2]), d = high(rows[1], rows[3]);
  const Four columns[4] = {low(a, b), high(a, b), low(c, d), high(c, d)};
  for (int i = 0; i < 4; ++i) {
    std::memcpy(static_cast<char*>(target) + 4 * i * target_stride, columns + i, sizeof(Four));
  }
}

// target[column * target_stride + row] = source[row * row_stride + column * column_stride]
template <class From, class To>
void transpose(const From* source, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, To* __restrict target, int64_t target_stride) {
  constexpr bool kIsShuffled = std::is_same_v<From, To> && sizeof(To) == 4;
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    const From* from = source + row * row_stride;
    int64_t column = 0;
    for (; kIsShuffled && column_stride == 1 && column + 4 <= columns; column += 4) {
      transpose_square(from + column, row_stride, target + column * target_stride + row,
                       target_stride);
    }
    for (; column < columns; ++column) {
      To* to = target + column * target_stride + row;
      for (int i = 0; i < 4; ++i) to[i] = To(from[i * row_stride + column * column_stride]);
    }
  }
  for (; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      target[column * target_stride + row] = To(source[row * row_stride + column * column_stride]);
    }
  }
}

}  // namespace opgen_vision::cpu
