#include "definition.h"

#include <utility>

namespace opgen {

// Never destroyed: the dispatcher and autograd graphs point into it until the process ends.
std::deque<Definition>& definitions() {
  static auto* all = new std::deque<Definition>;
  return *all;
}

Registration::Registration(const char* name, void (*describe)(Op&),
                           void (*describe_fast_path)(FastPath&)) {
  Definition& definition = definitions().emplace_back();
  definition.name = name;
  definition.describe = describe;
  definition.describe_fast_path = describe_fast_path;
}

void register_kernels() {
  static bool is_done = false;
  if (std::exchange(is_done, true)) return;
  for (Definition& definition : definitions()) {
    Op op(definition);
    definition.describe(op);
  }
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

void Op::scratch(std::initializer_list<Parameter> parameters) {
  returns(parameters);
  definition_.scratch_count = static_cast<int>(parameters.size());
}

void Op::returns_argument(Place result, Place argument) {
  definition_.values[result.index].source = argument.index;
}

void Op::types(std::initializer_list<const char*> names) {
  definition_.types.assign(names.begin(), names.end());
}

void Op::variables(int singles, int groups) {
  definition_.single_count = singles;
  definition_.group_count = groups;
  definition_.dtypes.resize(singles);
}

void Op::dtypes(DType variable, std::initializer_list<ScalarType> allowed) {
  definition_.dtypes[variable.index] = allowed;
}

void Op::rule(Place place, const char* text, Layout layout, std::initializer_list<int64_t> order) {
  definition_.values[place.index].order = order;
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

void Op::implicit() {
  definition_.is_implicit = true;
}

void Op::nondeterministic(const char* key) {
  definition_.nondeterministic.push_back(key);
}

}  // namespace opgen
