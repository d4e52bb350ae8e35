#include "definition.h"

#include <algorithm>
#include <utility>

namespace opgen {

// Never destroyed: the dispatcher and autograd graphs point into it until the process ends.
std::deque<Definition>& definitions() {
  static auto* all = new std::deque<Definition>;
  return *all;
}

Definition* find_definition(const std::string& name) {
  const auto found = std::ranges::find(definitions(), name, &Definition::name);
  return found == definitions().end() ? nullptr : &*found;
}

Registration::Registration(const char* name, void (*describe)(Op&),
                           void (*describe_fast_path)(FastPath&)) {
  Definition& definition = definitions().emplace_back();
  definition.name = definition.registered_name = name;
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

void Op::inner_name(const char* name) {
  definition_.registered_name = name;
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

void Op::rule(Place place, const char* text) {
  definition_.values[place.index].rule = text;
}

void Op::rule(Place input, const char* text, Arrangement arrangement) {
  rule(input, text);
  definition_.values[input.index].is_laid_out = true;
  definition_.values[input.index].arrangement = std::move(arrangement);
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

void Op::kernels(const char* key, std::span<const Candidate> listed) {
  for (const Candidate& kernel : listed) {
    if (kernel.run) definition_.built_kernels.emplace_back(key, kernel.name);
  }
}

}  // namespace opgen
