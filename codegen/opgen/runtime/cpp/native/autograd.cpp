// The fast path's Autograd kernel. It does what torch's generated kernels do for built-in ops,
// which is why torch.func can see through it. Any other call goes to the Python kernel.
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "backward.h"
#include "boxed.h"
#include "compat.h"
#include "values.h"

namespace opgen {
namespace {

void redispatch(const Definition& op, const OperatorHandle& handle, DispatchKeySet keys,
                Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      op.mutates ? c10::autograd_dispatch_keyset
                 : c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  handle.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

bool has_formula(const FastPath& fast, int input) {
  return std::ranges::any_of(fast.derivatives, [&](const FastPath::Formula& formula) {
    return std::ranges::count(formula.targets, input, &Place::index) > 0;
  });
}

bool is_below(const Value& value, int64_t limit) {
  if (value.isInt()) return -limit < value.toInt() && value.toInt() < limit;
  if (value.isList()) {
    return std::ranges::all_of(value.toListRef(),
                               [&](auto& item) { return is_below(item, limit); });
  }
  if (!value.isTensor() || is_absent(value)) return true;
  const Tensor& tensor = value.toTensor();
  return tensor.numel() < limit &&
         std::ranges::all_of(tensor.sizes(), [&](auto n) { return n < limit; });
}

// An op that mutates has formulas here only if it writes one tensor, which is its first input.
bool is_plain_write(const FastPath& fast, const Value* arguments) {
  const int written = fast.inputs[0].index;
  if (is_absent(arguments[written])) return false;
  const Tensor& tensor = arguments[written].toTensor();
  bool is_plain = !tensor.retains_grad() && (!tensor.is_view() || fast.outputs.size() == 1);
  for (int i = 0; i < fast.op.argument_count; ++i) {
    for_each_tensor(arguments[i], [&](const Tensor& other, size_t) {
      is_plain = is_plain && other.has_storage() && (i == written || !other.is_alias_of(tensor));
    });
  }
  return is_plain;
}

bool reads_old_value(const FastPath& fast, const Value* arguments) {
  const auto is_wanted = [&](Place target) {
    return !is_absent(arguments[target.index]) &&
           arguments[target.index].toTensor().requires_grad();
  };
  return std::ranges::any_of(fast.derivatives, [&](const FastPath::Formula& formula) {
    return std::ranges::count(formula.tensors, fast.inputs[0].index, &Place::index) > 0 &&
           std::ranges::any_of(formula.targets, is_wanted);
  });
}

enum class Route { kNoHistory, kHistory, kPython };

Route choose_route(const FastPath& fast, DispatchKeySet keys, const Value* arguments) {
  if (keys.has(DispatchKey::Python)) return Route::kPython;  // as in all tracing
  const Definition& op = fast.op;
  if (op.mutates && keys.has(DispatchKey::FuncTorchDynamicLayerBackMode)) {
    return Route::kPython;  // which returns the very tensor that torch.func gave it
  }
  if (fast.is_outside_autograd) return Route::kNoHistory;
  Route route = Route::kNoHistory;
  const auto look_at = [&](int index) {
    for_each_tensor(arguments[index], [&](const Tensor& tensor, size_t) {
      if (!tensor.unsafeGetTensorImpl()->autograd_meta()) return;
      if (tensor._fw_grad(0).defined()) {
        route = Route::kPython;
      } else if (tensor.requires_grad() && at::GradMode::is_enabled()) {
        route = std::max(route, has_formula(fast, index) ? Route::kHistory : Route::kPython);
      }
    });
  };
  for (const Place input : fast.inputs) look_at(input.index);
  for (int i = 0; op.mutates && i < op.argument_count; ++i) {
    if (op.values[i].is(Op::kMutated)) look_at(i);
  }
  if (route == Route::kHistory && op.mutates && !is_plain_write(fast, arguments)) {
    return Route::kPython;
  }
  for (int i = 0; fast.integer_limit && route == Route::kHistory && i < op.argument_count; ++i) {
    if (!is_below(arguments[i], fast.integer_limit)) return Route::kPython;
  }
  return route;
}

}  // namespace

void run_autograd(const FastPath& fast, const OperatorHandle& handle, DispatchKeySet keys,
                  Stack& stack) {
  const Definition& op = fast.op;
  const Value* arguments = arguments_on(stack, op);
  const Route route = choose_route(fast, keys, arguments);
  if (route == Route::kPython) return handle.callBoxedForDispatchKey(DispatchKey::Autograd, stack);
  if (route == Route::kNoHistory) return redispatch(op, handle, keys, stack);

  Small<Value, 16> values(arguments, arguments + op.argument_count);
  Tensor written;
  if (op.mutates) {
    written = values[fast.inputs[0].index].toTensor();
    torch::autograd::check_inplace(written, /*requires_grad=*/true);
  }
  torch::autograd::edge_list edges;
  edges.reserve(fast.inputs.size());
  for (const Place input : fast.inputs) {
    const Value& given = values[input.index];
    const bool is_tensor = given.isTensor() && !is_absent(given);
    edges.push_back(is_tensor ? torch::autograd::impl::gradient_edge(given.toTensor())
                              : torch::autograd::Edge());
  }
  if (op.mutates && reads_old_value(fast, arguments))
    values[fast.inputs[0].index] = written.clone();
  redispatch(op, handle, keys, stack);
  values.append(results_on(stack, op), stack.data() + stack.size());

  const auto node = make_node<Backward>(fast);
  node->set_next_edges(std::move(edges));
  for (const Place output : fast.outputs) {
    const Value& result = values[output.index];
    if (is_absent(result) ||
        !torch::autograd::isDifferentiableType(result.toTensor().scalar_type())) {
      node->add_input_metadata(torch::autograd::Node::undefined_input());
    } else if (output.index < op.argument_count) {
      torch::autograd::impl::rebase_history(written, {node, node->add_input_metadata(written)});
    } else {
      torch::autograd::set_history(result.toTensor(), node);
    }
  }
  node->save(values);  // last, since a saved result must have its history
}

}  // namespace opgen
