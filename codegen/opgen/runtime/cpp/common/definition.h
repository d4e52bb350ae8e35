// An op's description, as the runtime keeps it.
#pragma once

#include <string>
#include <vector>

#include "op.h"

#pragma GCC visibility push(hidden)
namespace opgen {

struct Definition {
  struct Entry {
    std::string name;
    unsigned flags = 0;
    size_t length = 0;
    const char* rule = nullptr;
    bool arrives_contiguous = false;
    int source = -1;  // the argument that a return is, or views
    Cast cast = Cast::none;
    bool is_restored = false;
    bool is_covered_by_tangents = false;

    bool is(Op::Flag flag) const { return (flags & flag) != 0; }
  };

  struct Kernel {
    enum Kind { kCpp, kPython, kNotBuilt };

    Key key;
    Kind kind;
    Step step = nullptr;
    bool is_nondeterministic = false;
  };

  struct Rule {
    std::vector<int> targets;
    Formula formula;
    std::vector<int> tensors;
    std::vector<int> shapes;
    bool uses_dims;
  };

  std::string name_space;
  std::string schema;
  std::string name;  // ns::op.overload
  void (*describe)(Op&) = nullptr;

  std::vector<Entry> values;
  int argument_count = 0;
  std::vector<std::string> types;
  std::vector<std::string> tags;

  int single_count = 0;
  int group_count = 0;
  std::vector<std::vector<ScalarType>> dtypes;  // by variable; empty allows any
  Step bind = nullptr;
  Step require = nullptr;
  Step plan = nullptr;
  bool has_computed_dims = false;
  bool is_structured = false;
  bool is_implicit = false;
  bool mutates = false;
  std::vector<Kernel> kernels;

  bool has_autocast = false;
  int restored_from = -1;
  std::vector<int> restored_unless_given;

  std::vector<int> inputs;   // differentiable
  std::vector<int> outputs;  // likewise
  std::vector<Rule> derivatives;
  size_t most_saved = 0;
  std::vector<Rule> tangents;
  bool has_opaque_results = false;

  int value_count() const { return static_cast<int>(values.size()); }
  int result_count() const { return value_count() - argument_count; }
};

// Registers every op of this binary with torch, once.
void register_ops();

}  // namespace opgen
#pragma GCC visibility pop
