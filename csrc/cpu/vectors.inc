// One register of the instruction set that is being compiled.

template <class A>
struct Register {
  typedef A Type __attribute__((vector_size(kVectorBytes)));
};

template <class A>
using Vector = typename Register<A>::Type;

template <class A>
constexpr int kWidth = kVectorBytes / sizeof(A);

template <class A>
inline Vector<A> load(const A* source) {
  Vector<A> vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class A>
inline void store(A* target, Vector<A> vector) {
  std::memcpy(target, &vector, sizeof vector);
}

template <class A>
inline Vector<A> splat(A value) {
  return value - Vector<A>{};
}
