// The Autograd kernel of every op. It does what torch's generated kernels do for built-in ones,
// which is why torch.func can see through it.
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "compat.h"
#include "definition.h"
#include "formula.h"

namespace opgen {
namespace {

using torch::autograd::isDifferentiableType;

bool has_tangent(const Tensor& tensor) {
  return tensor._fw_grad(0).defined();
}

void redispatch(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      op.mutates ? c10::autograd_dispatch_keyset
                 : c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  handle.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

variable_list tensors_at(const std::vector<int>& places, Span<Value> values) {
  variable_list tensors;
  for (const int place : places) {
    for_each_tensor(values[place], [&](const Tensor& t, size_t) { tensors.push_back(t); });
  }
  return tensors;
}

bool has_floating_output(const Definition& op, Span<Value> values) {
  const variable_list outputs = tensors_at(op.outputs, values);
  return std::any_of(outputs.begin(), outputs.end(), [](const Tensor& tensor) {
    return isDifferentiableType(tensor.scalar_type());
  });
}

auto make_refusal(const Definition& op, const variable_list& inputs) {
  auto node =
      make_node<Refusal>(op.name + ".backward", op.name + ": the derivative is not implemented");
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  return node;
}

void refuse_gradients(const Definition& op, Span<Value> values) {
  const auto node = make_refusal(op, tensors_at(op.inputs, values));
  for (const Tensor& output : tensors_at(op.outputs, values)) {
    if (isDifferentiableType(output.scalar_type())) torch::autograd::set_history(output, node);
  }
}

void set_tangents(const Definition& op, Span<Value> values, const Bindings* bindings) {
  std::vector<Value> primals(values.begin(), values.end());
  for (int i = 0; i < op.argument_count; ++i) {
    if (!op.values[i].is(Op::kTensors)) continue;
    replace_tensors(primals[i], [](const Tensor& tensor, size_t) {
      return has_tangent(tensor) ? tensor._fw_primal(0) : tensor;
    });
  }
  const std::vector<std::optional<Metadata>> no_stand_ins;
  Derivative call(op, primals, bindings, no_stand_ins);
  for (const int input : op.inputs) {
    for_each_tensor(values[input], [&](const Tensor& tensor, size_t) {
      if (!has_tangent(tensor)) return;
      if (!op.values[input].is_covered_by_tangents) {
        fail_unimplemented(op.name + ": the forward-mode derivative for " + op.values[input].name +
                           " is not implemented");
      }
      call.seeds[input] = tensor._fw_grad(0);
    });
  }
  for (const int output : op.outputs) {
    if (is_absent(values[output])) continue;
    call.is_wanted[output] = isDifferentiableType(values[output].toTensor().scalar_type());
    if (call.is_wanted[output] && !rule_for(op.tangents, output)) {
      fail_unimplemented(op.name + ": the forward-mode derivative of " + op.values[output].name +
                         " is not implemented");
    }
  }

  const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
  for (const auto& rule : op.tangents) {
    if (any_of(rule.targets, call.is_wanted)) rule.formula(call);
  }
  variable_list taken;
  for (const Tensor& seed : call.seeds) {
    if (seed.defined()) taken.push_back(seed);
  }
  for (const int output : op.outputs) {
    if (!call.is_wanted[output]) continue;
    const Tensor& result = values[output].toTensor();
    Tensor tangent = call.total(output);
    // A later in-place op on the result changes its tangent, which must then be its own.
    const bool is_shared =
        tangent.is_view() ||
        std::any_of(taken.begin(), taken.end(), [&](auto& t) { return t.is_same(tangent); });
    if (!are_known_equal(tangent.sym_sizes(), result.sym_sizes())) {
      if (!at::is_expandable_to(tangent.sym_sizes(), result.sym_sizes())) {
        fail(op.name + ": the tangent of " + op.values[output].name + " must be " + show(result) +
             ", but its formula gave " + show(tangent));
      }
      tangent = tangent.expand_symint(result.sym_sizes()).clone(at::MemoryFormat::Contiguous);
    } else if (is_shared) {
      tangent = tangent.clone();
    }
    taken.push_back(tangent.to(result.scalar_type()));
    result._set_fw_grad(taken.back(), 0, /*is_inplace_op=*/false);
  }
}

// No formula covers a mutation, so whatever it writes loses its history to a node that raises.
void run_mutating(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                  Stack& stack, bool input_requires_grad) {
  const Value* arguments = arguments_on(stack, op);
  std::vector<Value> values(arguments, arguments + op.argument_count);
  variable_list written;
  for (int i = 0; i < op.argument_count; ++i) {
    if (!op.values[i].is(Op::kMutated)) continue;
    const bool is_input = std::find(op.inputs.begin(), op.inputs.end(), i) != op.inputs.end();
    for_each_tensor(values[i], [&](const Tensor& tensor, size_t) {
      if (at::GradMode::is_enabled() && isDifferentiableType(tensor.scalar_type()) &&
          (tensor.requires_grad() || (is_input && input_requires_grad))) {
        torch::autograd::check_inplace(tensor, /*requires_grad=*/true);
        written.push_back(tensor);
      }
    });
  }
  const variable_list inputs = tensors_at(op.inputs, values);
  std::vector<decltype(make_refusal(op, inputs))> nodes;
  for (const Tensor& tensor : written) {
    variable_list edges{tensor};  // a view's history expects the view's own edge first
    edges.insert(edges.end(), inputs.begin(), inputs.end());
    nodes.push_back(make_refusal(op, edges));
  }

  redispatch(op, handle, keys, stack);

  values.insert(values.end(), results_on(stack, op), stack.data() + stack.size());
  if (input_requires_grad) refuse_gradients(op, values);
  for (size_t i = 0; i < written.size(); ++i) torch::autograd::rebase_history(written[i], nodes[i]);
}

void run_autograd(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                  Stack& stack) {
  Value* arguments = arguments_on(stack, op);
  bool requires_grad = false;
  bool is_dual = false;
  for (const int input : op.inputs) {
    for_each_tensor(arguments[input], [&](const Tensor& tensor, size_t) {
      requires_grad |= tensor.requires_grad();
      is_dual |= has_tangent(tensor);
    });
  }
  requires_grad = requires_grad && at::GradMode::is_enabled();
  if (op.mutates) {
    for (int i = 0; i < op.argument_count; ++i) {
      if (!op.values[i].is(Op::kMutated)) continue;
      for_each_tensor(arguments[i], [&](const Tensor& t, size_t) { is_dual |= has_tangent(t); });
    }
    if (is_dual) fail_unimplemented(op.name + ": the forward-mode derivative is not implemented");
    return run_mutating(op, handle, keys, stack, requires_grad);
  }
  if ((!requires_grad && !is_dual) || op.outputs.empty()) {
    return redispatch(op, handle, keys, stack);
  }

  Small<Value, 16> values(arguments, arguments + op.argument_count);
  redispatch(op, handle, keys, stack);
  values.append(results_on(stack, op), stack.data() + stack.size());

  if (is_dual && op.tangents.empty() && has_floating_output(op, values)) {
    fail_unimplemented(op.name + ": the forward-mode derivative is not implemented");
  }
  if (requires_grad && op.derivatives.empty()) refuse_gradients(op, values);
  const bool needs_backward = requires_grad && !op.derivatives.empty();
  const bool needs_tangents = is_dual && !op.tangents.empty();

  const auto uses_dims = [](const std::vector<Definition::Rule>& rules) {
    return std::any_of(rules.begin(), rules.end(), [](auto& rule) { return rule.uses_dims; });
  };
  SharedBindings bindings;
  if ((needs_backward && uses_dims(op.derivatives)) || (needs_tangents && uses_dims(op.tangents))) {
    Call call(op, values.data());
    call.bind();
    bindings = std::make_shared<const Bindings>(call.bindings());
  }

  decltype(make_node<Backward>(op)) node;
  if (needs_backward) {
    node = make_node<Backward>(op);
    torch::autograd::edge_list edges;
    edges.reserve(op.inputs.size());
    for (const int input : op.inputs) {
      edges.push_back(is_absent(values[input])
                          ? torch::autograd::Edge()
                          : torch::autograd::impl::gradient_edge(values[input].toTensor()));
    }
    node->set_next_edges(std::move(edges));
    for (const int output : op.outputs) {
      const Value& result = values[output];
      if (!is_absent(result) && isDifferentiableType(result.toTensor().scalar_type())) {
        torch::autograd::set_history(result.toTensor(), node);
      } else {
        node->add_input_metadata(torch::autograd::Node::undefined_input());
      }
    }
  }
  if (needs_tangents) naming_the_op(op, [&] { set_tangents(op, values, bindings.get()); });
  // Last, since a saved result must have its history and its tangent.
  if (node) node->save(values, std::move(bindings));
}

// `_opgen_opaque(Tensor[] inputs, str why) -> Tensor` is a zero that refuses to be differentiated.
void make_opaque_zero(const OperatorHandle&, Stack* stack) {
  const Tensor first = torch::jit::peek(*stack, 0, 2).toListRef()[0].toTensor();
  torch::jit::drop(*stack, 2);
  stack->push_back(first.new_zeros({}, first.options().dtype(ScalarType::Float)));
}

void refuse_opaque_derivative(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
  const variable_list inputs = torch::jit::peek(*stack, 0, 2).toTensorVector();
  const std::string why = torch::jit::peek(*stack, 1, 2).toStringRef();
  if (std::any_of(inputs.begin(), inputs.end(), has_tangent)) fail_unimplemented(why);
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
  }
  if (torch::autograd::compute_requires_grad(inputs)) {
    const auto node = make_node<Refusal>("opgen::opaque", why);
    node->set_next_edges(torch::autograd::collect_next_edges(inputs));
    torch::autograd::set_history(stack->back().toTensor(), node);
  }
}

}  // namespace
}  // namespace opgen
