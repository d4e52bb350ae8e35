// The Python module. It calls the dispatcher directly when every argument has exactly the type
// that the schema names, and leaves anything else to torch.ops.

// Otherwise pybind11's GIL guard brings in its whole type registry, which takes seconds to compile.
#ifndef PYBIND11_SIMPLE_GIL_MANAGEMENT
#define PYBIND11_SIMPLE_GIL_MANAGEMENT
#endif

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>

#include <vector>

#include "choice_binding.h"
#include "definition.h"
#include "entry.h"

namespace opgen {
namespace {

using c10::TypeKind;

struct ArgumentType {
  TypeKind kind;
  bool is_optional = false;
  bool is_list = false;
  size_t length = 0;
  c10::TypePtr element;
};

struct Binding {
  c10::OperatorHandle handle;
  std::vector<ArgumentType> arguments;
  PyObject* fallback;
  bool has_plain_returns;
  torch::jit::Stack spare = {};  // saves an allocation; the GIL guards it
};

ArgumentType type_of(const c10::Argument& argument) {
  ArgumentType expected{};
  c10::TypePtr type = argument.real_type();
  if (type->kind() == TypeKind::OptionalType) {
    expected.is_optional = true;
    type = type->containedType(0);
  }
  if (type->kind() == TypeKind::ListType) {
    expected.is_list = true;
    expected.length = argument.N().value_or(0);
    type = type->containedType(0);
  }
  expected.kind = type->kind();
  expected.element =
      expected.kind == TypeKind::SymIntType ? c10::TypePtr(c10::IntType::get()) : type;
  return expected;
}

bool read_integer(PyObject* object, int64_t& number) {
  int overflow = 0;
  if (!PyLong_CheckExact(object)) return false;
  number = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
}

bool read_single(PyObject* object, TypeKind kind, Value& value) {
  int64_t integer = 0;
  switch (kind) {
    case TypeKind::TensorType:
      if (!THPVariable_CheckExact(object)) return false;
      value = THPVariable_Unpack(object);
      return true;
    case TypeKind::IntType:
    case TypeKind::SymIntType:
      if (!read_integer(object, integer)) return false;
      value = integer;
      return true;
    case TypeKind::FloatType:
    case TypeKind::NumberType:
      if (PyFloat_CheckExact(object)) {
        value = PyFloat_AS_DOUBLE(object);
        return true;
      }
      if (!read_integer(object, integer)) return false;
      value = kind == TypeKind::FloatType ? Value(static_cast<double>(integer)) : Value(integer);
      return true;
    case TypeKind::BoolType:
      value = object == Py_True;
      return PyBool_Check(object);
    case TypeKind::ScalarTypeType:
      if (!THPDtype_Check(object)) return false;
      value = reinterpret_cast<THPDtype*>(object)->scalar_type;
      return true;
    case TypeKind::StringType:
      if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_ASCII(object)) return false;
      value = std::string(static_cast<const char*>(PyUnicode_DATA(object)),
                          PyUnicode_GET_LENGTH(object));
      return true;
    default:
      return false;
  }
}

bool read(PyObject* object, const ArgumentType& expected, Value& value) {
  if (object == Py_None) return expected.is_optional;
  if (!expected.is_list) return read_single(object, expected.kind, value);
  const bool is_sequence = PyList_CheckExact(object) || PyTuple_Check(object);
  const size_t count = is_sequence ? PySequence_Fast_GET_SIZE(object) : expected.length;
  if (!is_sequence && count == 0) return false;
  c10::impl::GenericList items(expected.element);
  items.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    Value item;
    if (!read_single(is_sequence ? PySequence_Fast_GET_ITEM(object, i) : object, expected.kind,
                     item)) {
      return false;
    }
    items.push_back(std::move(item));
  }
  value = std::move(items);
  return true;
}

bool is_plain_return(const c10::Argument& result) {
  const TypeKind kind = type_of(result).kind;
  return kind == TypeKind::TensorType ||
         (!type_of(result).is_list &&
          (kind == TypeKind::FloatType || kind == TypeKind::BoolType || kind == TypeKind::IntType));
}

PyObject* to_python(const Value& value);

template <bool kIsTuple>
PyObject* to_sequence(Span<Value> values) {
  THPObjectPtr sequence(kIsTuple ? PyTuple_New(values.size()) : PyList_New(values.size()));
  if (!sequence) return nullptr;
  for (size_t i = 0; i < values.size(); ++i) {
    PyObject* item = to_python(values[i]);
    if (!item) return nullptr;
    PySequence_Fast_ITEMS(sequence.get())[i] = item;
  }
  return sequence.release();
}

PyObject* to_python(const Value& value) {
  if (value.isTensor()) return THPVariable_Wrap(value.toTensor());
  if (value.isList()) return to_sequence<false>(value.toListRef());
  if (value.isDouble()) return PyFloat_FromDouble(value.toDouble());
  if (value.isBool()) return PyBool_FromLong(value.toBool());
  if (value.isNone()) Py_RETURN_NONE;
  return PyLong_FromLongLong(Reader<int64_t>::read(value));
}

PyObject* call(PyObject* self, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  auto& binding = *static_cast<Binding*>(PyCapsule_GetPointer(self, nullptr));
  bool is_direct = binding.has_plain_returns && !at::impl::torch_function_mode_enabled() &&
                   static_cast<size_t>(count) == binding.arguments.size();
  // These outlive the call: dropping a tensor's last C++ reference would need the GIL.
  Small<Value, 12> arguments(count);
  for (Py_ssize_t i = 0; is_direct && i < count; ++i) {
    is_direct = read(objects[i], binding.arguments[i], arguments[i]);
  }
  if (!is_direct) return PyObject_Vectorcall(binding.fallback, objects, count, nullptr);

  torch::jit::Stack stack = std::move(binding.spare);
  stack.assign(arguments.begin(), arguments.end());
  {
    const pybind11::gil_scoped_release no_gil;
    binding.handle.callBoxed(stack);
  }
  PyObject* result = stack.empty()         ? Py_NewRef(Py_None)
                     : stack.size() > 1    ? to_sequence<true>(stack)
                     : stack[0].isTensor() ? THPVariable_Wrap(std::move(stack[0]).toTensor())
                                           : to_python(stack[0]);
  stack.clear();
  binding.spare = std::move(stack);
  return result;
  END_HANDLE_TH_ERRORS
}

PyMethodDef call_method = {"call",
                           reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                           METH_FASTCALL, nullptr};

PyObject* bind(PyObject*, PyObject* arguments) {
  HANDLE_TH_ERRORS
  const char* name = nullptr;
  const char* overload = nullptr;
  PyObject* fallback = nullptr;
  if (!PyArg_ParseTuple(arguments, "ssO", &name, &overload, &fallback)) return nullptr;
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  const auto& returns = handle.schema().returns();
  // Like its op, a binding lives until the process ends.
  auto* binding = new Binding{handle,
                              {},
                              Py_NewRef(fallback),
                              std::all_of(returns.begin(), returns.end(), is_plain_return)};
  for (const auto& argument : handle.schema().arguments()) {
    binding->arguments.push_back(type_of(argument));
  }
  const THPObjectPtr capsule(PyCapsule_New(binding, nullptr, nullptr));
  return capsule ? PyCFunction_New(&call_method, const_cast<PyObject*>(capsule.get())) : nullptr;
  END_HANDLE_TH_ERRORS
}

PyObject* register_fast_path(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  THPObjectPtr names(PyList_New(0));
  for (const std::string& name : opgen::register_fast_path()) {
    const THPObjectPtr text(PyUnicode_FromString(name.c_str()));
    if (!names || !text || PyList_Append(names.get(), const_cast<PyObject*>(text.get())) < 0)
      return nullptr;
  }
  return names.release();
  END_HANDLE_TH_ERRORS
}

PyMethodDef methods[] = {
    {"register_fast_path", register_fast_path, METH_NOARGS, "Returns the ops that are on it."},
    {"bind", bind, METH_VARARGS, "bind(name, overload, fallback): a function that calls the op."},
    {"built_kernels", built_kernels_for_python, METH_VARARGS, nullptr},
    {"choose_kernel", choose_kernel_for_python, METH_VARARGS, nullptr},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef module = {
    PyModuleDef_HEAD_INIT, "_opgen_C", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace opgen

PyMODINIT_FUNC PyInit__opgen_C() {
  HANDLE_TH_ERRORS
  opgen::register_kernels();
  return PyModule_Create(&opgen::module);
  END_HANDLE_TH_ERRORS
}
