#include "bindings.h"
#include "data/text.h"
#include "gil.h"
#include "pullback/error.h"

namespace {

/// A message may quote a damaged file, and ends up in a terminal.
template <class Thrown>
void raise_printable(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Thrown& caught) {
    PyErr_SetString(static_cast<PyObject*>(type), pullback::data::printable(caught.what()).c_str());
  }
}

}  // namespace

void pullback::python::warn(const std::string& text) {
  if (PyErr_WarnEx(PyExc_UserWarning, data::printable(text).c_str(), 1) < 0)
    throw nb::python_error();
}

NB_MODULE(_core, module) {
  using namespace pullback::python;

  // A graph that a user's global still holds at exit is no leak.
  nb::set_leak_warnings(false);
  // What is defined here takes the package's name, under which users know it.
  const nb::object name = module.attr("__name__");
  module.attr("__name__") = "pullback";
  module.attr("__version__") = PULLBACK_VERSION;

  const nb::exception<pullback::Error> error(module, "Error");
  error.attr("__doc__") = "Bad input. The message names the file, the node or line, and the cause.";
  const nb::exception<pullback::Interrupted> interrupted(module, "Interrupted", error);
  interrupted.attr("__doc__") = "A run passed its session's time limit. No variable has changed.";

  // The last is tried first.
  nb::register_exception_translator(raise_printable<pullback::Error>, error.ptr());
  nb::register_exception_translator(raise_printable<pullback::Interrupted>, interrupted.ptr());

  watch_for_exit();
  bind_tensor(module);
  bind_graph(module);
  bind_session(module);
  bind_indexing(module);
  bind_ndarray(module);
  bind_numpy_forms(module);
  bind_random(module);
  bind_control(module);
  bind_functions(module);  // After the types, whose own forms of a function are tried first.
  bind_state(module);
  bind_derivatives(module);
  bind_registry(module);
  bind_optim(module);
  bind_data(module);
  bind_train(module);
  bind_explain(module);
  module.attr("__name__") = name;
}
