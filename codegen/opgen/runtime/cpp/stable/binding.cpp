// The Python module, whose import registers the kernels.
#ifndef Py_LIMITED_API  // which torch.utils.cpp_extension may have set
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#include "definition.h"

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
