// A process may exit while another of its threads is inside the library, as Python's daemon threads
// are. That thread still reads the ops, the kernel tables and other statics, so none is destroyed.

/// Where the linker sends this library's requests to destroy a static at exit.
extern "C" [[gnu::visibility("hidden")]] int __wrap___cxa_atexit(void (*)(void*), void*, void*) {
  return 0;
}
