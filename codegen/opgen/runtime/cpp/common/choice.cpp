// choice.py has the same words.
#include "choice.h"

#include <mutex>
#include <set>

#include "definition.h"
#include "tensors.h"

namespace opgen {
namespace {

bool takes(const Candidate& kernel, const Call& call, std::string* why = nullptr) {
  return kernel.run && (!kernel.fits || kernel.fits(call, why));
}

std::string why_not(const Candidate& kernel, const Call& call) {
  std::string why = "is not in this build";
  takes(kernel, call, &why);
  return why;
}

}  // namespace

void run_first_fit(Call& call, std::span<const Candidate> kernels) {
  if (const Choice* choice = call.op().choice.load(std::memory_order_acquire)) {
    const auto chosen = std::ranges::find_if(
        kernels, [&](const Candidate& one) { return choice->name == one.name; });
    if (chosen != kernels.end() && takes(*chosen, call)) return chosen->run(call);
    if (choice->is_strict) {
      throw RuleError("the kernel " + choice->name + " was chosen, but it " +
                      (chosen == kernels.end() ? "is not for " + name_of(call.device())
                                               : why_not(*chosen, call)));
    }
  }
  for (const Candidate& kernel : kernels) {
    if (takes(kernel, call)) return kernel.run(call);
  }
  std::string message = "no kernel fits this call on " + name_of(call.device()) + ":";
  for (const Candidate& kernel : kernels) {
    message += std::string("\n  ") + kernel.name + " " + why_not(kernel, call);
  }
  throw RuleError(message);
}

void choose_kernel(Definition& op, const Choice& choice) {
  // Another thread may still be reading an earlier one, so none is ever freed.
  static auto* known = new std::set<Choice>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  op.choice = choice.name.empty() ? nullptr : &*known->insert(choice).first;
}

}  // namespace opgen
