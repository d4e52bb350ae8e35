#include <deque>

#include "definition.h"

namespace opgen {
namespace {

// Never destroyed: the dispatcher and autograd graphs point into it until the process ends.
std::deque<Definition>& definitions() {
  static auto* all = new std::deque<Definition>;
  return *all;
}

std::vector<int> indices(Places places) {
  std::vector<int> result;
  for (const Place& place : places) result.push_back(place.index);
  return result;
}

}  // namespace

Registration::Registration(const char* name_space, const char* schema, void (*describe)(Op&)) {
  Definition& definition = definitions().emplace_back();
  definition.name_space = name_space;
  definition.schema = schema;
  definition.name =
      definition.name_space + "::" + definition.schema.substr(0, definition.schema.find('('));
  definition.describe = describe;
}

void Op::arguments(std::initializer_list<Parameter> parameters) {
  returns(parameters);
  definition_.argument_count = definition_.value_count();
  for (const auto& entry : definition_.values) definition_.mutates |= entry.is(kMutated);
}

void Op::returns(std::initializer_list<Parameter> parameters) {
  for (const Parameter& parameter : parameters) {
    definition_.values.push_back({parameter.name, parameter.flags, parameter.length});
  }
}

void Op::returns_argument(Place result, Place argument) {
  definition_.values[result.index].source = argument.index;
}

void Op::types(std::initializer_list<const char*> names) {
  definition_.types.assign(names.begin(), names.end());
}

void Op::tags(std::initializer_list<const char*> names) {
  definition_.tags.assign(names.begin(), names.end());
}

void Op::variables(int singles, int groups) {
  definition_.single_count = singles;
  definition_.group_count = groups;
  definition_.dtypes.resize(singles);
}

void Op::dtypes(DType variable, std::initializer_list<ScalarType> allowed) {
  definition_.dtypes[variable.index] = allowed;
}

void Op::rule(Place place, const char* text, Layout layout) {
  definition_.values[place.index].rule = text;
  definition_.values[place.index].arrives_contiguous = layout == Layout::contiguous;
}

void Op::bind(Step step, bool has_computed_dims) {
  definition_.bind = step;
  definition_.has_computed_dims = has_computed_dims;
}

void Op::require(Step step) {
  definition_.require = step;
}

void Op::plan(Step step) {
  definition_.plan = step;
}

void Op::structured() {
  definition_.is_structured = true;
}

void Op::kernel(Key key, Step step) {
  definition_.kernels.push_back({key, Definition::Kernel::kCpp, step});
  definition_.is_implicit |= key == Key::CompositeImplicitAutograd;
}

void Op::python_kernel(Key key) {
  definition_.kernels.push_back({key, Definition::Kernel::kPython});
  definition_.is_implicit |= key == Key::CompositeImplicitAutograd;
}

void Op::kernel_not_built(Key key) {
  definition_.kernels.push_back({key, Definition::Kernel::kNotBuilt});
}

void Op::nondeterministic(Key key) {
  for (auto& kernel : definition_.kernels) kernel.is_nondeterministic |= kernel.key == key;
}

void Op::cast(Place argument, Cast cast) {
  definition_.values[argument.index].cast = cast;
  definition_.has_autocast = true;
}

void Op::restore_dtype(Places results, Place argument, Places unless_given) {
  definition_.restored_unless_given = indices(unless_given);
  for (const Place& result : results) definition_.values[result.index].is_restored = true;
  definition_.restored_from = argument.index;
  definition_.has_autocast = true;
}

void Op::differentiable(Places inputs, Places results) {
  definition_.inputs = indices(inputs);
  definition_.outputs = indices(results);
}

void Op::derivative(Places inputs, Formula formula, Uses uses) {
  definition_.most_saved += uses.tensors.size();
  definition_.derivatives.push_back(
      {indices(inputs), formula, indices(uses.tensors), indices(uses.shapes), uses.dims});
}

void Op::tangent(Places results, Formula formula, bool uses_dims) {
  definition_.tangents.push_back({indices(results), formula, {}, {}, uses_dims});
}

void Op::tangents_cover(Places inputs) {
  for (const Place& input : inputs) definition_.values[input.index].is_covered_by_tangents = true;
}

void Op::has_opaque_results() {
  definition_.has_opaque_results = true;
}

}  // namespace opgen
