// An op's description, as the runtime keeps it.
#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "op.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

struct Definition {
  struct Entry {
    std::string name;
    unsigned flags = 0;
    size_t length = 0;
    const char* rule = nullptr;
    bool is_laid_out = false;
    Arrangement arrangement = {};
    int source = -1;  // the argument that a return is, or views

    bool is(Op::Flag flag) const { return (flags & flag) != 0; }
  };

  std::string name;  // ns::op.overload
  std::string registered_name;
  void (*describe)(Op&) = nullptr;
  void (*describe_fast_path)(FastPath&) = nullptr;

  std::vector<Entry> values;
  int argument_count = 0;
  int scratch_count = 0;  // of the last of `values`, which are not in the schema
  std::vector<std::string> types;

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
  std::vector<std::string> nondeterministic;                       // dispatch keys
  std::vector<std::pair<const char*, const char*>> built_kernels;  // of lists: key and name
  std::atomic<const Choice*> choice = nullptr;

  std::string name_space() const { return name.substr(0, name.find("::")); }
  int value_count() const { return static_cast<int>(values.size()) - scratch_count; }
  int result_count() const { return value_count() - argument_count; }
};

// Of every op in this binary.
std::deque<Definition>& definitions();
Definition* find_definition(const std::string& name);  // null if there is none

// Registers the kernels of this binary with torch, once.
void register_kernels();

}  // namespace opgen
OPGEN_END_HIDDEN
