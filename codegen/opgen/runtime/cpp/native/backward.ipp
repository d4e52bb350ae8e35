// The autograd node of every op: what it saves, and how it runs the formulas.
#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "compat.h"
#include "definition.h"
#include "formula.h"

namespace opgen {
namespace {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
namespace compiled = torch::dynamo::autograd;

// Null unless a formula uses dims. Held apart, since a small node is quicker to allocate.
using SharedBindings = std::shared_ptr<const Bindings>;

// What formulas know of a forward call, other than its tensors' values.
struct Record {
  struct Position {
    int index;
    unsigned item;
  };

  Small<Value, 6> values;  // a tensor is `true` here: present, and held elsewhere or not at all
  std::vector<std::optional<Metadata>> stand_ins;
  SharedBindings bindings;
  Small<Position, 4> saved_at;
};

Value without_tensors(const Value& value) {
  if (!value.isList()) return is_absent(value) ? Value() : Value(true);
  c10::impl::GenericList items(c10::AnyType::get());
  for (const Value& item : value.toListRef()) items.push_back(without_tensors(item));
  return items;
}

template <class Flags>
bool any_of(const std::vector<int>& places, const Flags& flags) {
  return std::any_of(places.begin(), places.end(), [&](int place) { return flags[place]; });
}

const Definition::Rule* rule_for(const std::vector<Definition::Rule>& rules, int target) {
  for (const auto& rule : rules) {
    if (std::find(rule.targets.begin(), rule.targets.end(), target) != rule.targets.end()) {
      return &rule;
    }
  }
  return nullptr;
}

variable_list differentiate(const Definition& op, const Record& record, const variable_list& saved,
                            const variable_list& grads, const std::vector<bool>& is_needed) {
  variable_list gradients(op.inputs.size());
  if (std::none_of(grads.begin(), grads.end(), [](const Tensor& grad) { return grad.defined(); })) {
    return gradients;
  }
  std::vector<Value> values(record.values.begin(), record.values.end());
  for (size_t i = 0; i < saved.size(); ++i) {
    Value& value = values[record.saved_at[i].index];
    if (value.isList()) {
      auto items = value.toList().copy();
      items.set(record.saved_at[i].item, saved[i]);
      value = std::move(items);
    } else {
      value = saved[i];
    }
  }
  Derivative call(op, values, record.bindings.get(), record.stand_ins);
  for (size_t i = 0; i < grads.size(); ++i) call.seeds[op.outputs[i]] = grads[i];
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    call.is_wanted[op.inputs[i]] = is_needed[i];
    if (is_needed[i] && !rule_for(op.derivatives, op.inputs[i])) {
      fail_unimplemented(op.name + ": the derivative for " + op.values[op.inputs[i]].name +
                         " is not implemented");
    }
  }

  const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
  naming_the_op(op, [&] {
    for (const auto& rule : op.derivatives) {
      if (any_of(rule.targets, call.is_wanted)) rule.formula(call);
    }
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!is_needed[i]) continue;
      gradients[i] = call.total(op.inputs[i]);
      // A term that was left out may have been the one with the full shape.
      if (record.stand_ins.empty() || !record.stand_ins[op.inputs[i]]) continue;
      const Sizes& shape = record.stand_ins[op.inputs[i]]->shape;
      if (!are_known_equal(shape, shape_of(gradients[i])) &&
          !at::is_expandable_to(shape, shape_of(gradients[i])) &&
          at::is_expandable_to(shape_of(gradients[i]), shape) && grads.size() > 1) {
        gradients[i] = expanded(gradients[i], shape);
      }
    }
  });
  return gradients;
}

// Has an edge for each of op.inputs, and takes a gradient for each of op.outputs.
class Backward final : public torch::autograd::Node {
 public:
  explicit Backward(const Definition& op) : op_(op) {}

  std::string name() const override { return op_.name + ".backward"; }

  // `values` are the arguments, then the results.
  void save(Span<Value> values, SharedBindings bindings) {
    record_.bindings = std::move(bindings);
    saved_.reserve(op_.most_saved);
    record_.values.reserve(values.size());
    for (int i = 0; i < op_.value_count(); ++i) {
      record_.values.push_back(op_.values[i].is(Op::kTensors) ? without_tensors(values[i])
                                                              : unshared(values[i]));
    }
    Small<bool, 16> is_needed(values.size());
    for (size_t i = 0; i < op_.inputs.size(); ++i) {
      is_needed[op_.inputs[i]] = should_compute_output(i);
    }
    Small<bool, 16> is_saved(values.size());
    for (const auto& rule : op_.derivatives) {
      if (!any_of(rule.targets, is_needed)) continue;
      for (const int index : rule.tensors) {
        if (!std::exchange(is_saved[index], true)) save_tensors(index, values[index]);
      }
      for (const int index : rule.shapes) {
        if (is_absent(values[index])) continue;
        record_.stand_ins.resize(values.size());
        record_.stand_ins[index] = opgen::metadata(values[index].toTensor());
      }
    }
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (SavedVariable& variable : saved_) variable.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(op_.name);
    for (const Value& value : record_.values) args.collect(value, /*nested=*/true);
    for (size_t i = 0; i < saved_.size(); ++i) {
      args.collect(record_.saved_at[i].index);
      args.collect(saved_[i], record_.saved_at[i].index >= op_.argument_count);
    }
    // The traced function has these built in, so each value gets a graph of its own.
    std::string key;
    if (const Bindings* bindings = record_.bindings.get()) {
      for (const auto& single : bindings->singles) key += show(single.value) + ",";
      for (const auto& group : bindings->groups) key += group ? show(*group) : "-";
    }
    for (const auto& like : record_.stand_ins) {
      key += like ? show(like->dtype, like->shape) + show(like->strides) + like->device.str() : "-";
    }
    args.collect(key);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables& swap) override {
    swap.before(saved_);
    const variable_list saved = unpack();
    const std::vector<Value> arguments(saved.begin(), saved.end());
    const auto functional = [&op = op_, record = record_, is_needed = needed()](
                                const variable_list& seeds, const std::vector<Value>& boxed) {
      variable_list tensors;
      for (const Value& value : boxed) tensors.push_back(value.toTensor());
      return differentiate(op, record, tensors, seeds, is_needed);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const auto function =
        compiler->bind_function(swap.get_py_compiler(), "OpgenBackward", functional,
                                std::vector<at::TypePtr>(saved.size(), at::TensorType::get()),
                                /*is_custom_function=*/true, /*is_traceable=*/true);
    const auto output_metadata =
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    auto gradients = compiler->call_function(swap.get_py_compiler(), "apply_functional", function,
                                             grads, arguments, output_metadata);
    swap.after(saved_);
    return gradients;
  }

 private:
  static Value unshared(const Value& value) {
    return value.isList() ? Value(value.toList().copy()) : value;
  }

  void save_tensors(int index, const Value& value) {
    for_each_tensor(value, [&](const Tensor& tensor, size_t item) {
      saved_.emplace_back(tensor, /*is_output=*/index >= op_.argument_count);
      record_.saved_at.push_back({index, static_cast<unsigned>(item)});
    });
  }

  variable_list unpack() {
    variable_list tensors;
    for (size_t i = 0; i < saved_.size(); ++i) {
      const bool is_output = record_.saved_at[i].index >= op_.argument_count;
      tensors.push_back(is_output ? saved_[i].unpack(getptr()) : saved_[i].unpack());
    }
    return tensors;
  }

  std::vector<bool> needed() const {
    std::vector<bool> flags;
    for (size_t i = 0; i < op_.inputs.size(); ++i) flags.push_back(task_should_compute_output(i));
    return flags;
  }

  variable_list apply(variable_list&& grads) override {
    const std::lock_guard lock(mutex_);
    return differentiate(op_, record_, unpack(), grads, needed());
  }

  const Definition& op_;
  Record record_;
  std::vector<SavedVariable> saved_;
};

// Stands where there is no formula, and raises if a gradient arrives.
class Refusal final : public torch::autograd::Node {
 public:
  Refusal(std::string name, std::string message)
      : name_(std::move(name)), message_(std::move(message)) {}

  std::string name() const override { return name_; }

  void compiled_args(compiled::CompiledNodeArgs& args) const override { args.collect(message_); }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables&) override {
    return apply(variable_list(grads));
  }

 private:
  variable_list apply(variable_list&& grads) override {
    for (const Tensor& grad : grads) {
      if (grad.defined()) fail_unimplemented(message_);
    }
    return variable_list(num_outputs());
  }

  std::string name_;
  std::string message_;
};

}  // namespace
}  // namespace opgen
