// The code that all ops share, and the Python module whose import registers them. Each part may use
// those before it.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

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
#include "boxing.ipp"
#include "registry.ipp"
// clang-format on

PyMODINIT_FUNC PyInit__opgen_C() {
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_opgen_C", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  try {
    opgen::register_kernels();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
    return nullptr;
  }
  return PyModule_Create(&module);
}
