// How a generated file describes its op. Everything that acts on the description is in runtime.cpp.
#pragma once

#include "call.h"

#pragma GCC visibility push(hidden)
namespace opgen {

class Derivative;

using Step = void (*)(Call&);
using Formula = void (*)(Derivative&);
using Places = std::initializer_list<Place>;

enum class Key { CPU, CUDA, Meta, CompositeImplicitAutograd, CompositeExplicitAutograd };
enum class Cast { none, fp32, lower_precision, promote };
enum class Layout { contiguous, strided };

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
  enum Flag : unsigned { kTensors = 1, kMutated = 2, kOptional = 4, kDevice = 8, kDType = 16 };
  void arguments(std::initializer_list<Parameter> parameters);
  void returns(std::initializer_list<Parameter> parameters);
  void returns_argument(Place result, Place argument);
  void types(std::initializer_list<const char*> names);  // where boxed values don't carry theirs
  void tags(std::initializer_list<const char*> names);

  void variables(int singles, int groups);
  void dtypes(DType variable, std::initializer_list<ScalarType> allowed);
  void rule(Place place, const char* text, Layout layout = Layout::strided);
  void bind(Step step, bool has_computed_dims = false);
  void require(Step step);
  void plan(Step step);
  void structured();

  void kernel(Key key, Step step);
  void python_kernel(Key key);
  void kernel_not_built(Key key);
  void nondeterministic(Key key);

  void cast(Place argument, Cast cast);
  void restore_dtype(Places results, Place argument, Places unless_given = {});

  struct Uses {
    Places tensors = {};
    Places shapes = {};
    bool dims = false;
  };
  void differentiable(Places inputs, Places results);
  void derivative(Places inputs, Formula formula, Uses uses);
  void tangent(Places results, Formula formula, bool uses_dims = false);
  void tangents_cover(Places inputs);
  void has_opaque_results();

 private:
  Definition& definition_;
};

// Adds an op to those that are registered when the module is imported.
struct Registration {
  Registration(const char* name_space, const char* schema, void (*describe)(Op&));
};

}  // namespace opgen
#pragma GCC visibility pop
