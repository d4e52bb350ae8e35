// Hands kernels to the dispatcher. Python defines the ops, and supplies every other key.
#include <torch/library.h>

#include "boxed.h"

namespace opgen {
namespace {

template <class Body>
class Boxed final : public c10::OperatorKernel {
 public:
  explicit Boxed(Body body) : body_(std::move(body)) {}

  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    body_(handle, keys, *stack);
  }

 private:
  Body body_;
};

template <class Body>
void add_kernel(const Definition& op, DispatchKey key, Body body) {
  // Like the ops, it lives until the process ends.
  static auto* library =
      new torch::Library(torch::Library::FRAGMENT, op.name_space(), std::nullopt, "ops.yaml", 0);
  auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed<Body>>(body));
  library->impl(op.registered_name.c_str(), torch::dispatch(key, std::move(kernel)));
}

}  // namespace

void implement(const Definition& op, const char* key, Step step) {
  const bool is_nondeterministic = std::ranges::count(op.nondeterministic, key) > 0;
  const auto run = [=, &op](auto&, auto, Stack& stack) {
    run_kernel(op, step, is_nondeterministic, stack);
  };
  add_kernel(op, c10::parseDispatchKey(key), run);
}

void FastPath::autocast(DispatchKey key) const {
  add_kernel(op, key, [this, key](auto& handle, auto, Stack& stack) {
    run_autocast(*this, key, handle, stack);
  });
}

void FastPath::autograd(DispatchKey key) const {
  add_kernel(op, key, [this](auto& handle, auto keys, Stack& stack) {
    run_autograd(*this, handle, keys, stack);
  });
}

void FastPath::count_writes(DispatchKey key) const {
  add_kernel(op, key, [this](auto& handle, auto keys, Stack& stack) {
    bump_versions(op, handle, keys, stack);
  });
}

std::vector<std::string> register_fast_path() {
  std::vector<std::string> names;
  for (Definition& op : definitions()) {
    if (const auto describe = std::exchange(op.describe_fast_path, nullptr)) {
      describe(*new FastPath(op));  // autograd graphs point into it until the process ends
      names.push_back(op.registered_name);
    }
  }
  return names;
}

}  // namespace opgen
