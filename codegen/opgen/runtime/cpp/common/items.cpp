// `each`: rules that see one item of their lists at a time. `items_of` in checks.py does the same.
#include <utility>

#include "definition.h"

namespace opgen {

void Call::for_each_item(Places inputs, std::initializer_list<Mention> variables, Places results,
                         Step step) {
  Small<Value, 8> lists;
  const Definition::Entry* first = nullptr;
  size_t count = 0;
  for (const Place input : inputs) {
    const auto& entry = op_.values[input.index];
    lists.push_back(value(input));
    const size_t length = lists.back().toListRef().size();
    if (length == 0 && entry.is(Op::kTakesNone)) continue;
    if (!first) {
      first = &entry;
      count = length;
    } else if (length != count) {
      fail(op_.name + ": " + entry.name + " must be as long as " + first->name + ", " +
           std::to_string(count) + ", but has " + std::to_string(length));
    }
  }

  std::vector<std::vector<Plan>> planned(results.size());
  for (size_t item = 0; item < count; ++item) {
    item_ = item;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto items = lists[i].toListRef();
      slot(inputs.begin()[i].index) = items.empty() ? Value() : items[item];
    }
    step(*this);
    for (size_t i = 0; i < results.size(); ++i) {
      planned[i].push_back(std::exchange(plan_of(results.begin()[i]), {}));
    }
    for (const Mention& variable : variables) {
      if (variable.kind == Mention::kGroup) {
        bindings_.groups[variable.index].reset();
      } else {
        bindings_.singles[variable.index] = {};
      }
    }
  }

  item_.reset();
  for (size_t i = 0; i < inputs.size(); ++i) slot(inputs.begin()[i].index) = std::move(lists[i]);
  for (size_t i = 0; i < results.size(); ++i) {
    Plan& plan = plan_of(results.begin()[i]);
    plan.kind = Plan::kItems;
    plan.items = std::move(planned[i]);
  }
}

}  // namespace opgen
