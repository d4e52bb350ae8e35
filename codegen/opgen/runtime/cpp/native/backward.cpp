#include "backward.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "messages.h"
#include "values.h"

namespace opgen {
namespace {

namespace compiled = torch::dynamo::autograd;

bool is_needed(const FastPath::Formula& formula, const Flags& wanted) {
  return std::ranges::any_of(formula.targets, [&](Place target) { return wanted[target.index]; });
}

// `tensor_at(i)` gives the i-th saved tensor.
template <class Unpack>
variable_list differentiate(const FastPath& fast, const SavedCall& saved, const Unpack& tensor_at,
                            const variable_list& grads, const Flags& wanted) {
  variable_list gradients(fast.inputs.size());
  if (std::ranges::none_of(grads, &Tensor::defined)) return gradients;
  Small<Value, 12> values(saved.values.begin(), saved.values.end());
  for (size_t i = 0; i < saved.saved_at.size(); ++i) values[saved.saved_at[i]] = tensor_at(i);
  Derivative call(fast, values.data(), saved.bindings.get(), saved.shapes, grads, wanted);

  const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
  naming_the_op(fast.op, [&] {
    for (const auto& formula : fast.derivatives) {
      if (is_needed(formula, wanted)) formula.run(call);
    }
  });
  for (size_t i = 0; i < fast.inputs.size(); ++i) {
    const Place input = fast.inputs[i];
    if (!wanted[input.index]) continue;
    gradients[i] = call.take_sum(input);
    if (grads.size() == 1) continue;
    // A term that was left out may have been the one with the full shape.
    const Sizes& shape = saved.shapes[input.index]->shape;
    const auto given = gradients[i].sizes();
    if (at::are_expandable(given, C10_AS_INTARRAYREF_SLOW(shape))) {
      gradients[i] = gradients[i].expand(at::infer_size(given, C10_AS_INTARRAYREF_SLOW(shape)));
    }
  }
  return gradients;
}

}  // namespace

void Backward::save(Small<Value, 16>& values) {
  const Definition& op = fast_.op;
  call_.values.reserve(values.size());
  for (int i = 0; i < op.value_count(); ++i) {
    const Value& value = values[i];
    if (op.values[i].is(Op::kTensors)) {
      call_.values.push_back(is_absent(value) ? Value() : Value(true));
    } else {
      call_.values.push_back(value.isList() ? Value(value.toList().copy()) : value);
    }
  }
  const Flags wanted = wanted_inputs([&](size_t i) { return should_compute_output(i); });
  for (const auto& formula : fast_.derivatives) {
    if (is_needed(formula, wanted)) save_for(formula, values);
  }
  tensors_.reserve(call_.saved_at.size());
  for (const int index : call_.saved_at) {
    tensors_.emplace_back(values[index].toTensor(), /*is_output=*/index >= op.argument_count);
  }
  is_saved_ = true;
}

void Backward::release_variables() {
  const std::lock_guard lock(mutex_);
  for (SavedVariable& variable : tensors_) variable.reset_data();
}

void Backward::compiled_args(compiled::CompiledNodeArgs& args) const {
  check_is_saved();
  args.collect(fast_.op.name);
  for (const Value& value : call_.values) args.collect(value, /*nested=*/true);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    args.collect(call_.saved_at[i]);
    args.collect(tensors_[i], is_result(i));
  }
  // The traced function has these built in, so each value gets a graph of its own.
  std::string key;
  if (const Bindings* bindings = call_.bindings.get()) {
    for (const auto& single : bindings->singles) key += show(single.value) + ",";
    for (const auto& group : bindings->groups) key += group ? show(*group) : "-";
  }
  for (const auto& like : call_.shapes) {
    key += like ? show(like->dtype, like->shape) + show(like->strides) + like->device.str() : "-";
  }
  args.collect(key);
}

variable_list Backward::apply_with_saved(const variable_list& grads,
                                         compiled::SwapSavedVariables& swap) {
  swap.before(tensors_);
  std::vector<Value> arguments;
  for (size_t i = 0; i < tensors_.size(); ++i) arguments.emplace_back(unpack(i));
  const auto functional = [&fast = fast_, call = call_, wanted = wanted_now()](
                              const variable_list& incoming, const std::vector<Value>& boxed) {
    return differentiate(fast, call, [&](size_t i) { return boxed[i]; }, incoming, wanted);
  };
  const auto& compiler = compiled::getPyCompilerInterface();
  const auto function =
      compiler->bind_function(swap.get_py_compiler(), "OpgenBackward", functional,
                              std::vector<at::TypePtr>(arguments.size(), at::TensorType::get()),
                              /*is_custom_function=*/true, /*is_traceable=*/true);
  const auto output_metadata =
      compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
          compiled::get_input_metadata(next_edges()));
  auto gradients = compiler->call_function(swap.get_py_compiler(), "apply_functional", function,
                                           grads, arguments, output_metadata);
  swap.after(tensors_);
  return gradients;
}

void Backward::save_for(const FastPath::Formula& formula, Small<Value, 16>& values) {
  for (const auto [index] : formula.tensors) {
    if (!is_absent(values[index]) && std::ranges::count(call_.saved_at, index) == 0) {
      call_.saved_at.push_back(index);
    }
  }
  for (const auto [index] : formula.shapes) {
    call_.shapes.resize(values.size());
    if (!is_absent(values[index])) call_.shapes[index] = opgen::metadata(values[index].toTensor());
  }
  if (formula.dims && !call_.bindings) {
    Call call(fast_.op, values.data());
    call.bind();
    call_.bindings = std::make_shared<const Bindings>(call.bindings());
  }
}

// A written tensor has its history before anything is saved, which may fail.
void Backward::check_is_saved() const {
  if (!is_saved_) fail(fast_.op.name + ": can't differentiate a call that raised");
}

Tensor Backward::unpack(size_t i) {
  return is_result(i) ? tensors_[i].unpack(getptr()) : tensors_[i].unpack();
}

Flags Backward::wanted_now() const {
  return wanted_inputs([&](size_t i) { return task_should_compute_output(i); });
}

variable_list Backward::apply(variable_list&& grads) {
  const std::lock_guard lock(mutex_);
  check_is_saved();
  return differentiate(fast_, call_, [&](size_t i) { return unpack(i); }, grads, wanted_now());
}

}  // namespace opgen
