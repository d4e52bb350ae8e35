// Does for a library with no Python the little of `_ops.py` that running a kernel needs.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>
#include <torch/version.h>

#include <algorithm>
#include <utility>

#include "opgen/compat.h"
#include "opgen/definition.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

struct Schema {
  const char* text;
  bool is_random = false;
  bool is_composite = false;  // so that the ops inside see autograd
  bool is_outside_autograd = false;
  const char* stands_for = nullptr;  // the op that this is another name of
};

class Standalone {
 public:
  Standalone(const char* name_space, std::initializer_list<Schema> schemas) {
    // An exception would end the process, since this runs while the library is being loaded.
    if (aoti_torch_abi_version() != TORCH_ABI_VERSION) {
      TORCH_WARN("lib", name_space, ".so registers nothing, since it needs torch " TORCH_VERSION);
      return;
    }
    for (const Schema& schema : schemas) {
      const c10::OperatorName name = parse(name_space, schema).operator_name();
      if (c10::Dispatcher::singleton().findSchema(name)) {
        TORCH_WARN("lib", name_space, ".so registers nothing, since ", name, " is defined already");
        return;
      }
    }
    // Like the ops, it lives until the process ends.
    auto* library = new torch::Library(torch::Library::FRAGMENT, name_space, {}, "ops.yaml", 0);
    for (const Schema& schema : schemas) define(*library, parse(name_space, schema), schema);
    register_kernels();
  }

 private:
  using Key = c10::DispatchKey;
  using Function = torch::CppFunction;

  static c10::FunctionSchema parse(const std::string& name_space, const Schema& schema) {
    return torch::jit::parseSchema(name_space + "::" + schema.text);
  }

  static void define(torch::Library& library, c10::FunctionSchema parsed, const Schema& schema) {
    const std::string name = c10::toString(parsed.operator_name());
    const auto impl = [&](Key key, Function function) {
      library.impl(name.c_str(), torch::dispatch(key, std::move(function)));
    };
    const bool has_tensor = std::ranges::any_of(parsed.arguments(), [](const auto& argument) {
      return argument.type()->kind() == c10::TypeKind::TensorType;
    });
    const bool mutates = parsed.is_mutable();
    parsed.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
    std::vector<at::Tag> tags;
    if (schema.is_random) tags.push_back(at::Tag::nondeterministic_seeded);
    library.def(std::move(parsed), std::as_const(tags));

    if (schema.stands_for) {
      auto other = std::make_unique<OtherName>(torch::jit::parseName(schema.stands_for));
      return impl(Key::CompositeImplicitAutograd, Function::makeFromBoxedFunctor(std::move(other)));
    }
    if (schema.is_composite) return;
    impl(Key::Autograd, schema.is_outside_autograd
                            ? Function::makeFallthrough()
                            : Function::makeFromBoxedFunction<without_derivative>());
    if (mutates) impl(Key::ADInplaceOrView, Function::makeFromBoxedFunction<count_writes>());
    if (!has_tensor) impl(Key::BackendSelect, Function::makeFromBoxedFunction<pick_device>());
  }

  static std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
    std::vector<at::Tensor> found;
    value.visit([&](const c10::IValue& part) {
      if (part.isTensor() && part.toTensor().defined()) found.push_back(part.toTensor());
      return false;
    });
    return found;
  }

  // The tensors among a call's arguments: all, or only those that it mutates.
  static std::vector<at::Tensor> inputs(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                                        bool only_mutated) {
    std::vector<at::Tensor> found;
    const size_t count = op.schema().arguments().size();
    for (size_t i = 0; i < count; ++i) {
      if (only_mutated && !op.schema().is_mutable({c10::SchemaArgType::input, i})) continue;
      std::ranges::move(tensors_in(torch::jit::peek(stack, i, count)), std::back_inserter(found));
    }
    return found;
  }

  // Makes backward raise. torch's own such kernel overlooks a write to what is not returned.
  static void without_derivative(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                 torch::jit::Stack* stack) {
    namespace autograd = torch::autograd;
    const std::string& name = op.schema().name();
    const auto has_tangent = [](const at::Tensor& tensor) { return tensor._fw_grad(0).defined(); };
    const auto given = inputs(op, *stack, false), written = inputs(op, *stack, true);
    TORCH_CHECK_NOT_IMPLEMENTED(std::ranges::none_of(given, has_tangent),
                                "the forward-mode derivative for ", name, " is not implemented");
    const bool needs_grad =
        at::GradMode::is_enabled() && std::ranges::any_of(given, &at::Tensor::requires_grad);
    for (const at::Tensor& tensor : written) autograd::check_inplace(tensor, needs_grad);
    const auto edges = needs_grad ? autograd::collect_next_edges(given) : autograd::edge_list();
    {
      const at::AutoDispatchBelowAutograd guard;
      op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    }
    if (!needs_grad) return;
    auto changed = written;
    const auto& returns = op.schema().returns();
    for (size_t i = 0; i < returns.size(); ++i) {
      const c10::IValue& result = torch::jit::peek(*stack, i, returns.size());
      std::ranges::move(tensors_in(result), std::back_inserter(changed));
    }
    for (const at::Tensor& tensor : changed) {
      if (!autograd::isDifferentiableType(tensor.scalar_type())) continue;
      autograd::rebase_history(
          tensor, make_node<autograd::NotImplemented>(name, autograd::edge_list(edges)));
    }
  }

  static void count_writes(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) {
    for (const at::Tensor& tensor : inputs(op, *stack, true)) {
      tensor.unsafeGetTensorImpl()->bump_version();
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }

  // Without a tensor to dispatch on, the device argument picks the kernel.
  static void pick_device(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                          torch::jit::Stack* stack) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key::BackendSelect);
    if (keys.highestPriorityTypeId() == Key::Undefined) {
      const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
      const auto given = std::ranges::find_if(arguments, &c10::IValue::isDevice);
      const c10::Device device = given == arguments.end() ? c10::kCPU : given->toDevice();
      keys = c10::DispatchKeySet(c10::computeDispatchKey({}, {}, device));
    }
    op.redispatchBoxed(keys, stack);
  }

  // Compiled and saved programs call some ops by a second name, which may have one more argument,
  // or leave out the hidden ones, or the returns that are arguments.
  struct OtherName final : c10::OperatorKernel {
    explicit OtherName(c10::OperatorName name) : name(std::move(name)) {}

    void operator()(const c10::OperatorHandle& self, c10::DispatchKeySet,
                    torch::jit::Stack* stack) {
      const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchema(name).value();
      // A hidden argument holds a `needs_grad`, and this library has no derivatives.
      const size_t start = stack->size() - self.schema().arguments().size();
      stack->resize(start + op.schema().arguments().size(), c10::IValue(false));
      op.callBoxed(stack);
      const auto& returns = op.schema().returns();
      if (self.schema().returns().size() == returns.size()) return;
      const std::vector<c10::IValue> results = torch::jit::pop(*stack, returns.size());
      for (size_t i = 0; i < returns.size(); ++i) {
        if (!returns[i].alias_info()) stack->push_back(results[i]);
      }
    }

    c10::OperatorName name;
  };
};

}  // namespace opgen
OPGEN_END_HIDDEN
