#include "stable_errors.h"

#include <string_view>

namespace opgen {

// Looked up by name, since a stable binary also runs on versions of torch that lack the function.
const char* last_stable_failure() {
  void* const function = find_in_torch("torch_exception_get_what_without_backtrace");
  return function ? reinterpret_cast<const char* (*)()>(function)() : nullptr;
}

bool is_stable_call_out_of_memory(const std::exception& error) {
  const auto contains = [](std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
  };
  // For any other error, torch's message is that of an earlier failure.
  if (!contains(error.what(), " API call failed at ")) return false;
  const char* reason = last_stable_failure();
  // torch keeps no class, so these are the words of its allocators, and of `new`.
  return reason && (contains(reason, "out of memory") ||
                    contains(reason, "DefaultCPUAllocator: ") || contains(reason, "bad_alloc"));
}

}  // namespace opgen
