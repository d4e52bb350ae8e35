// Hands each op to the dispatcher, with a kernel for every key that its description calls for.
#include <torch/library.h>

#include "compat.h"
#include "definition.h"

namespace opgen {
namespace {

template <class Body>
class Boxed final : public c10::OperatorKernel {
 public:
  explicit Boxed(Body body) : body_(std::move(body)) {}

  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    body_(handle, keys, *stack);
  }

 private:
  Body body_;
};

template <class Body>
void implement(torch::Library& library, const Definition& op, DispatchKey key, Body body) {
  auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed<Body>>(body));
  library.impl(op.name.c_str(), torch::dispatch(key, std::move(kernel)));
}

DispatchKey dispatch_key(Key key) {
  constexpr DispatchKey kKeys[] = {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::Meta,
                                   DispatchKey::CompositeImplicitAutograd,
                                   DispatchKey::CompositeExplicitAutograd};
  return kKeys[static_cast<int>(key)];
}

void register_kernels(torch::Library& library, const Definition& op) {
  const bool has_fallback = std::any_of(op.kernels.begin(), op.kernels.end(), [](auto& kernel) {
    return kernel.key == Key::CompositeExplicitAutograd;
  });
  for (const Definition::Kernel& kernel : op.kernels) {
    if (kernel.kind == Definition::Kernel::kCpp) {
      const auto run = [&op, &kernel](auto&, auto, Stack& stack) { run_kernel(op, kernel, stack); };
      implement(library, op, dispatch_key(kernel.key), run);
      if (op.is_implicit) implement(library, op, DispatchKey::FuncTorchBatchedDecomposition, run);
    } else if (kernel.kind == Definition::Kernel::kNotBuilt && !has_fallback) {
      implement(library, op, dispatch_key(kernel.key), [&op](auto&, auto, Stack&) {
        fail_unimplemented(op.name + " was built without CUDA. Build again with OPGEN_CUDA=on");
      });
    }
  }
}

void register_op(torch::Library& library, const Definition& op) {
  std::vector<at::Tag> tags;
  for (const std::string& name : op.tags) {
    if (const auto tag = find_tag(name)) tags.push_back(*tag);
  }
  const c10::FunctionSchema schema = torch::schema(op.schema.c_str());
  library.def(c10::FunctionSchema(schema), std::as_const(tags));
  register_kernels(library, op);

  if (op.has_autocast) {
    for (const DeviceType device : {DeviceType::CPU, DeviceType::CUDA}) {
      implement(library, op, at::autocast::get_autocast_dispatch_key_from_device_type(device),
                [&op, device](auto& handle, auto, Stack& stack) {
                  run_autocast(op, device, handle, stack);
                });
    }
  }
  if (op.is_implicit) return;

  const auto add = [&](DispatchKey key, auto* run) {
    implement(library, op, key, [&op, run](auto& handle, DispatchKeySet keys, Stack& stack) {
      run(op, handle, keys, stack);
    });
  };
  add(DispatchKey::Autograd, run_autograd);
  if (op.mutates) add(DispatchKey::ADInplaceOrView, bump_versions);
  const auto& parameters = schema.arguments();
  if (std::none_of(parameters.begin(), parameters.end(), [](const c10::Argument& parameter) {
        return parameter.type()->kind() == c10::TypeKind::TensorType;
      })) {
    add(DispatchKey::BackendSelect, select_backend);
  }
}

}  // namespace

void register_ops() {
  // A fragment, so that hand-registered ops can share the namespace. It lives until the end.
  static torch::Library* library = nullptr;
  if (library || definitions().empty()) return;
  library = new torch::Library(torch::Library::FRAGMENT, definitions().front().name_space,
                               std::nullopt, "ops.yaml", 0);
  bool needs_opaque = false;
  for (Definition& definition : definitions()) {
    Op op(definition);
    definition.describe(op);
    register_op(*library, definition);
    needs_opaque |= definition.has_opaque_results;
  }
  if (needs_opaque) {
    using torch::CppFunction;
    library->def("_opgen_opaque(Tensor[] inputs, str why) -> Tensor", {at::Tag::pt2_compliant_tag});
    library->impl("_opgen_opaque",
                  torch::dispatch(DispatchKey::CompositeExplicitAutograd,
                                  CppFunction::makeFromBoxedFunction<make_opaque_zero>()));
    library->impl("_opgen_opaque",
                  torch::dispatch(DispatchKey::Autograd,
                                  CppFunction::makeFromBoxedFunction<refuse_opaque_derivative>()));
  }
}

}  // namespace opgen
