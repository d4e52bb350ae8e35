// The three steps, for one row. `outside` stands for every pixel beyond the image's edge.

#include "products.inc"

template <class A>
void gather_row(const Deformation<A>& geometry, int64_t row, const A* outside, A* columns) {
  for (Segments<A> at(geometry, row, 0, geometry.channels); at.next();) {
    const A* pixels[4];
    A weights[4];
    for (int corner = 0; corner < 4; ++corner) {
      pixels[corner] = at.pixel(geometry.input, corner, outside);
      weights[corner] = at.sample.mask * at.sample.weight(corner);
    }
    A* __restrict target = columns + at.column;
    for (int64_t i = 0; i < at.length; ++i) {
      target[i] = weights[0] * pixels[0][i] + weights[1] * pixels[1][i] +
                  weights[2] * pixels[2][i] + weights[3] * pixels[3][i];
    }
  }
}

template <class A>
void scatter_row(const Deformation<A>& geometry, int64_t row, int64_t first_channel,
                 int64_t last_channel, const A* d_columns, A* d_input) {
  for (Segments<A> at(geometry, row, first_channel, last_channel); at.next();) {
    const A* source = d_columns + at.column;
    for (int corner = 0; corner < 4; ++corner) {
      A* __restrict target = at.template pixel<A>(d_input, corner, nullptr);
      const A weight = at.sample.mask * at.sample.weight(corner);
      for (int64_t i = 0; target && i < at.length; ++i) target[i] += weight * source[i];
    }
  }
}

template <class A>
A dot(const A* a, const A* b, int64_t length) {
  Vector<A> sums = {};
  A sum = 0;
  int64_t i = 0;
  for (; i + kWidth<A> <= length; i += kWidth<A>) sums += load(a + i) * load(b + i);
  for (int lane = 0; i > 0 && lane < kWidth<A>; ++lane) sum += sums[lane];
  for (; i < length; ++i) sum += a[i] * b[i];
  return sum;
}

template <class A>
void differentiate_row(const Deformation<A>& geometry, int64_t row, const A* d_columns, A* d_offset,
                       A* d_mask) {
  A products[4] = {};
  for (Segments<A> at(geometry, row, 0, geometry.channels); at.next();) {
    for (int corner = 0; corner < 4; ++corner) {
      const A* pixel = at.template pixel<const A>(geometry.input, corner, nullptr);
      if (pixel) products[corner] += dot(pixel, d_columns + at.column, at.length);
    }
    if (at.ends_sample()) {
      geometry.store_gradients(at.sample, products, d_offset, d_mask);
      for (A& product : products) product = 0;
    }
  }
}
