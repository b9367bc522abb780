// Daemon threads that are inside this module when Python exits. They stop where they are, as they
// do by themselves from Python 3.14 on.
#include "gil.h"

#include <unwind.h>

#include <chrono>
#include <thread>

namespace pullback::python {
namespace {

thread_local bool is_exiting_thread = false;

void stop_if_python_has_exited() {
  if (Py_IsInitialized() != 0 || is_exiting_thread) return;
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace

HoldGil::Admission::Admission() { stop_if_python_has_exited(); }

void watch_for_exit() {
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { is_exiting_thread = true; }));
}

// Python ends such a thread with `pthread_exit` wherever it next waits for the GIL: at the end of a
// run, or deep in a user's callback or in NumPy. That unwinds the stack, which aborts at a frame
// that is `noexcept` and elsewhere drops Python's objects without the GIL. The unwinder asks the
// personality routine before it touches a frame, and the linker sends this module's frames here.
using Personality = _Unwind_Reason_Code(int, _Unwind_Action, _Unwind_Exception_Class,
                                        _Unwind_Exception*, _Unwind_Context*);
extern "C" [[gnu::visibility("default")]] Personality __real___gxx_personality_v0;

extern "C" _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                           _Unwind_Exception_Class kind,
                                                           _Unwind_Exception* exception,
                                                           _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0) stop_if_python_has_exited();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}

}  // namespace pullback::python
