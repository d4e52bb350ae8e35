// The types and tensor operations that the rule engine stands on, from torch's C++ library.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string>

#include "platform.h"

#define OPGEN_HAS_ATEN

OPGEN_BEGIN_HIDDEN
namespace opgen {

using Tensor = at::Tensor;
using Value = c10::IValue;
using Integer = c10::SymInt;
using Float = c10::SymFloat;
using Boolean = c10::SymBool;
using c10::Device;
using c10::DeviceType;
using c10::Scalar;
using c10::ScalarType;

template <class T, unsigned N>
using Small = c10::SmallVector<T, N>;
template <class T>
using Span = c10::ArrayRef<T>;
using Sizes = c10::SymDimVector;

[[noreturn]] void fail(const std::string& message);

}  // namespace opgen
OPGEN_END_HIDDEN
