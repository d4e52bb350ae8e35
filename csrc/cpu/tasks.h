// Threads and memory for the CPU kernels.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <new>

#include "../common/tensors.h"

namespace opgen_vision::cpu {

// Below about this many arithmetic steps, waking a thread costs more than it saves.
constexpr int64_t kWorkPerThread = 1 << 15;

inline int64_t thread_count(int64_t work) {
  return smaller<int64_t>(stable::get_num_threads(), 1 + work / kWorkPerThread);
}

// Memory that a thread reuses from task to task. It starts on a cache line, and is not cleared.
template <class T>
class Scratch {
 public:
  T* reserve(int64_t count) {
    if (count > capacity_) {
      data_.reset();
      data_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<T, Free> data_;
  int64_t capacity_ = 0;
};

// Calls `run(task, state)` for each task. A thread takes the next one when it is free, and keeps
// one `State`.
template <class State, class Run>
void run_tasks(int64_t count, int64_t work, const Run& run) {
  std::atomic<int64_t> next = 0;
  const auto worker = [&](int64_t, int64_t) {
    State state;
    for (int64_t task = next++; task < count; task = next++) run(task, state);
  };
  const int64_t threads = smaller(count, thread_count(work));
  threads > 1 ? stable::parallel_for(0, threads, 1, worker) : worker(0, 1);
}

template <class Run>
void run_stateless_tasks(int64_t count, int64_t work, const Run& run) {
  struct Nothing {};
  run_tasks<Nothing>(count, work, [&](int64_t task, Nothing&) { run(task); });
}

template <class T>
void prefetch(const T* first, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(first + i);
}

// Faulting in a large fresh tensor, 4 KiB at a time, can take longer than computing it.
inline void prefer_huge_pages([[maybe_unused]] const Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  const uintptr_t first = (start + kPage - 1) / kPage * kPage;
  const uintptr_t last = (start + tensor.numel() * tensor.element_size()) / kPage * kPage;
  if (first + kPage < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace opgen_vision::cpu
