// The code that all ops share. It is one translation unit because torch's headers are slow to
// compile; each part may use those before it.

// clang-format off
#include "target.ipp"
#include "numbers.ipp"
#include "definition.ipp"
#include "values.ipp"
#include "inputs.ipp"
#include "items.ipp"
#include "overlap.ipp"
#include "layouts.ipp"
#include "results.ipp"
#include "backend.ipp"
#include "autocast.ipp"
#include "formula.ipp"
#include "backward.ipp"
#include "autograd.ipp"
#include "registry.ipp"
// clang-format on
