// How a generated file describes its op.
#pragma once

#include "call.h"
#include "choice.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

class FastPath;

class Op {
 public:
  explicit Op(Definition& definition) : definition_(definition) {}

  const Definition& definition() const { return definition_; }

  // Every argument and return, in the schema's order.
  struct Parameter {
    const char* name;
    unsigned flags = 0;
    size_t length = 0;  // that a list must have, if not 0
  };
  enum Flag : unsigned {
    kTensors = 1,
    kMutated = 2,
    kOptional = 4,
    kDevice = 8,
    kDType = 16,
    kHostOk = 32,
    kTakesNone = 64,  // a list that is empty for None
    kOptionalItems = 128,
    kPadded = 256,  // a result that may have gaps between its runs
  };
  void inner_name(const char* name);  // under which it is registered, if not its own
  void arguments(std::initializer_list<Parameter> parameters);
  void returns(std::initializer_list<Parameter> parameters);
  void scratch(std::initializer_list<Parameter> parameters);
  void returns_argument(Place result, Place argument);
  void types(std::initializer_list<const char*> names);  // where boxed values don't carry theirs

  void variables(int singles, int groups);
  void dtypes(DType variable, std::initializer_list<ScalarType> allowed);
  void rule(Place place, const char* text);
  void rule(Place input, const char* text, Arrangement arrangement);  // in which the kernel gets it
  void bind(Step step, bool has_computed_dims = false);
  void require(Step step);
  void plan(Step step);

  void structured();
  void implicit();
  void nondeterministic(const char* key);
  void kernels(const char* key, std::span<const Candidate> listed);

 private:
  Definition& definition_;
};

// Adds an op, as `ns::op.overload`, to those whose kernels are registered when the module is
// imported. Python defines its schema.
struct Registration {
  Registration(const char* name, void (*describe)(Op&),
               void (*describe_fast_path)(FastPath&) = nullptr);
};

}  // namespace opgen
OPGEN_END_HIDDEN
