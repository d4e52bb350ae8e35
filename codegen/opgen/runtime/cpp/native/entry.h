// How an op's file hands its kernels, and its fast path, to the dispatcher.
#pragma once

#include <optional>
#include <vector>

#include "conversions.h"
#include "op.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

using c10::DispatchKey;

void implement(const Definition& op, const char* key, Step step);

template <Step step>
void impl(Op& op, const char* key) {
  implement(op.definition(), key, step);
}

class Derivative;

enum class Cast { fp32, lower_precision, promote };

// Autocast and autograd in C++. The Python runtime has both too, and serves whatever these don't.
class FastPath {
 public:
  explicit FastPath(const Definition& op) : op(op) {}

  // Each registers a kernel, which acts on the fields below.
  void autocast(DispatchKey key) const;
  void autograd(DispatchKey key) const;
  void count_writes(DispatchKey key) const;

  const Definition& op;

  std::vector<ScalarType> castable;
  std::vector<std::pair<Place, Cast>> casts;
  std::vector<Place> restored;  // the results that get back the dtype of `output`
  std::optional<Place> output;
  std::vector<Place> unless_given;  // the arguments that choose their dtype instead

  struct Formula {
    std::vector<Place> targets;
    void (*run)(Derivative&);
    std::vector<Place> tensors = {};  // whose values it reads
    std::vector<Place> shapes = {};   // the tensors of which it reads only the metadata
    bool dims = false;
  };
  bool is_outside_autograd = false;
  std::vector<Place> inputs;   // differentiable
  std::vector<Place> outputs;  // likewise
  std::vector<Formula> derivatives;
  // If not 0, a formula's arithmetic is exact only while no size or integer argument reaches this.
  int64_t integer_limit = 0;
};

// Returns the names of the ops that have one.
std::vector<std::string> register_fast_path();

}  // namespace opgen
OPGEN_END_HIDDEN
