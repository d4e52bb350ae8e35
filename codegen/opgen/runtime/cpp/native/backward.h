// The fast path's autograd node: what it saves, and how it runs the formulas.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "definition.h"
#include "formula.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

using Flags = Small<bool, 16>;  // by place

// What formulas know of a forward call, other than its tensors' values.
struct SavedCall {
  Small<Value, 6> values;  // a tensor is `true` here: present, and held elsewhere or not at all
  SavedShapes shapes;
  std::shared_ptr<const Bindings> bindings;  // apart, since a small node is quicker to allocate
  Small<int, 4> saved_at;
};

// Has an edge for each differentiable input, and takes a gradient for each such result.
class Backward final : public torch::autograd::Node {
 public:
  explicit Backward(const FastPath& fast) : fast_(fast) {}

  std::string name() const override { return fast_.op.name + "Backward"; }

  // `values` are the arguments, then the results.
  void save(Small<Value, 16>& values);
  void release_variables() override;
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override;
  variable_list apply_with_saved(const variable_list& grads,
                                 torch::dynamo::autograd::SwapSavedVariables& swap) override;

 private:
  void save_for(const FastPath::Formula& formula, Small<Value, 16>& values);
  void check_is_saved() const;

  bool is_result(size_t saved) const { return call_.saved_at[saved] >= fast_.op.argument_count; }

  Tensor unpack(size_t i);

  template <class IsWanted>
  Flags wanted_inputs(const IsWanted& is_wanted) const {
    Flags wanted(fast_.op.argument_count);
    for (size_t i = 0; i < fast_.inputs.size(); ++i) wanted[fast_.inputs[i].index] = is_wanted(i);
    return wanted;
  }

  Flags wanted_now() const;
  variable_list apply(variable_list&& grads) override;

  const FastPath& fast_;
  SavedCall call_;
  std::vector<SavedVariable> tensors_;
  bool is_saved_ = false;
};

}  // namespace opgen
OPGEN_END_HIDDEN
