// The functions through which choice.py reaches the C++ kernels' lists, under each target.
#pragma once

#include <Python.h>

#include "definition.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

// built_kernels(op): the dispatch key and the name of each.
inline PyObject* built_kernels_for_python(PyObject*, PyObject* arguments) {
  const char* name = nullptr;
  PyObject* built = PyArg_ParseTuple(arguments, "s", &name) ? PyList_New(0) : nullptr;
  const Definition* op = built ? find_definition(name) : nullptr;
  for (size_t i = 0; op && built && i < op->built_kernels.size(); ++i) {
    PyObject* pair = Py_BuildValue("ss", op->built_kernels[i].first, op->built_kernels[i].second);
    if (!pair || PyList_Append(built, pair) < 0) Py_CLEAR(built);
    Py_XDECREF(pair);
  }
  return built;
}

// choose_kernel(op, name, is_strict). An op with no C++ kernel is not in this binary.
inline PyObject* choose_kernel_for_python(PyObject*, PyObject* arguments) {
  const char* name = nullptr;
  const char* kernel = nullptr;
  int is_strict = 0;
  if (!PyArg_ParseTuple(arguments, "ssp", &name, &kernel, &is_strict)) return nullptr;
  if (Definition* op = find_definition(name)) choose_kernel(*op, {kernel, is_strict != 0});
  return Py_NewRef(Py_None);
}

}  // namespace opgen
OPGEN_END_HIDDEN
