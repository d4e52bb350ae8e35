// Runs a grid one block at a time, with a fibre for each thread.
//
// A thread runs until it must wait for others, and a warp until it must wait for the block. So
// where a barrier is missing, one thread is as far ahead of another as it can be. With
// EMULATED_CUDA_ORDER=backwards, the other one is.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace emulated {

enum class Scope { warp, block, grid };  // a thread that has ended waits for the grid

struct Index {
  unsigned x;
};

class Block {
 public:
  void run_grid(unsigned blocks, unsigned threads, std::function<void()> body) {
    const char* order = std::getenv("EMULATED_CUDA_ORDER");
    is_backwards_ = order && std::string_view(order) == "backwards";
    failed_assertion_ = nullptr;
    threads_ = threads;
    body_ = std::move(body);
    for (unsigned i = 0; i < threads; ++i) fibres_[i].has_started = false;
    for (unsigned i = 0; i < blocks; ++i) {
      index.x = in_order(i, blocks);
      while (run_to_barrier() == Scope::block) continue;
    }
  }

  void meet(Scope scope, uint64_t value) {
    Fibre& fibre = fibres_[thread.x];
    fibre.scope = scope, fibre.value = value;
    if (_setjmp(fibre.place) == 0) _longjmp(scheduler_, 1);
  }

  // A failed assert ends the grid, and its launch raises.
  [[noreturn]] void fail(const char* assertion) {
    failed_assertion_ = assertion;
    _longjmp(scheduler_, 1);
  }

  Index index = {}, thread = {};
  // What the threads brought to their last meeting.
  uint64_t of_lanes[32] = {};
  unsigned ballot = 0;
  bool has_any = false;

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  struct Fibre {
    jmp_buf place;
    bool has_started;
    std::unique_ptr<char[]> stack;
    Scope scope;
    uint64_t value;
  };

  static void run_thread();

  // A context only starts a fibre, since each swap of contexts is a system call.
  __attribute__((noinline)) void resume(Fibre& fibre) {
    if (_setjmp(scheduler_) != 0) return;
    if (fibre.has_started) _longjmp(fibre.place, 1);
    fibre.has_started = true;
    if (!fibre.stack) fibre.stack.reset(new char[kStackBytes]);
    getcontext(&start_);
    start_.uc_stack = {fibre.stack.get(), 0, kStackBytes};
    makecontext(&start_, run_thread, 0);
    setcontext(&start_);
  }

  unsigned in_order(unsigned i, unsigned count) const { return is_backwards_ ? count - 1 - i : i; }

  Scope run_to_barrier() {
    for (unsigned i = 0; i < threads_ / 32; ++i) {
      while (run_warp(32 * in_order(i, threads_ / 32)) == Scope::warp) continue;
    }
    has_any = false;
    for (unsigned i = 0; i < threads_; ++i) has_any |= fibres_[i].value != 0;
    return common_scope(0, threads_);
  }

  Scope run_warp(unsigned first) {
    for (unsigned i = 0; i < 32; ++i) {
      thread.x = first + in_order(i, 32);
      resume(fibres_[thread.x]);
      if (failed_assertion_) {
        throw std::runtime_error(std::string("device-side assert: ") + failed_assertion_);
      }
    }
    ballot = 0;
    for (unsigned lane = 0; lane < 32; ++lane) {
      of_lanes[lane] = fibres_[first + lane].value;
      ballot |= unsigned{of_lanes[lane] != 0} << lane;
    }
    return common_scope(first, 32);
  }

  Scope common_scope(unsigned first, unsigned count) const {
    for (unsigned i = first; i < first + count; ++i) {
      if (fibres_[i].scope != fibres_[first].scope) {
        throw std::logic_error("some threads miss a barrier that others wait at");
      }
    }
    return fibres_[first].scope;
  }

  Fibre fibres_[1024] = {};
  jmp_buf scheduler_ = {};
  ucontext_t start_ = {};
  std::function<void()> body_;
  const char* failed_assertion_ = nullptr;
  unsigned threads_ = 0;
  bool is_backwards_ = false;
};

inline Block block;

inline void Block::run_thread() {
  while (true) {
    block.body_();
    block.meet(Scope::grid, 0);
  }
}

}  // namespace emulated
