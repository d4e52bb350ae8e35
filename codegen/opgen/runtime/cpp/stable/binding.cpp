// The Python module, whose import registers the kernels.
#ifndef Py_LIMITED_API  // which torch.utils.cpp_extension may have set
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#include "choice_binding.h"
#include "definition.h"

PyMODINIT_FUNC PyInit__opgen_C() {
  static PyMethodDef methods[] = {
      {"built_kernels", opgen::built_kernels_for_python, METH_VARARGS, nullptr},
      {"choose_kernel", opgen::choose_kernel_for_python, METH_VARARGS, nullptr},
      {nullptr, nullptr, 0, nullptr}};
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_opgen_C", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
  try {
    opgen::register_kernels();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
    return nullptr;
  }
  return PyModule_Create(&module);
}
