// Does for a library with no Python the little of `_ops.py` that running a kernel needs.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include <algorithm>

#include "opgen/definition.h"

#pragma GCC visibility push(hidden)
namespace opgen {

struct Schema {
  const char* text;
  bool is_random = false;
  bool is_composite = false;         // so that the ops inside see autograd
  const char* stands_for = nullptr;  // the op that this is another name of
};

class Standalone {
 public:
  Standalone(const char* name_space, std::initializer_list<Schema> schemas) {
    // An exception would end the process, since this runs while the library is being loaded.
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
    library.def(std::move(parsed), tags);

    if (schema.stands_for) {
      auto other = std::make_unique<OtherName>(torch::jit::parseName(schema.stands_for));
      return impl(Key::CompositeImplicitAutograd, Function::makeFromBoxedFunctor(std::move(other)));
    }
    if (schema.is_composite) return;
    impl(Key::Autograd, torch::autograd::autogradNotImplementedFallback());
    if (mutates) impl(Key::ADInplaceOrView, Function::makeFromBoxedFunction<count_writes>());
    if (!has_tensor) impl(Key::BackendSelect, Function::makeFromBoxedFunction<pick_device>());
  }

  static void count_writes(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) {
    const auto& arguments = op.schema().arguments();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!op.schema().is_mutable({c10::SchemaArgType::input, i})) continue;
      torch::jit::peek(*stack, i, arguments.size()).visit([](const c10::IValue& value) {
        if (value.isTensor() && value.toTensor().defined()) {
          value.unsafeToTensorImpl()->bump_version();
        }
        return false;
      });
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
  // or leave out the returns that are arguments.
  struct OtherName final : c10::OperatorKernel {
    explicit OtherName(c10::OperatorName name) : name(std::move(name)) {}

    void operator()(const c10::OperatorHandle& self, c10::DispatchKeySet,
                    torch::jit::Stack* stack) {
      const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchema(name).value();
      torch::jit::drop(*stack, self.schema().arguments().size() - op.schema().arguments().size());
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
#pragma GCC visibility pop
