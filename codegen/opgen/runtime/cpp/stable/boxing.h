// Between the dispatcher's StableIValues, which carry no type, and the rule engine's values.
#pragma once

#include <torch/csrc/stable/stableivalue_conversions.h>

#include <string_view>

#include "target.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

Value unbox(StableIValue boxed, std::string_view type);  // takes what `boxed` owns
StableIValue box(const Value& value, std::string_view type);

}  // namespace opgen
OPGEN_END_HIDDEN
