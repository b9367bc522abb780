#pragma once

#include <optional>
#include <span>
#include <string>

#include "platform/once.h"

namespace pullback::platform {

/// A library that is loaded while the program runs, and stays loaded.
class SharedLibrary {
 public:
  /// The first of `names` that loads. Each is a path, or a name that the system's loader looks up.
  static std::optional<SharedLibrary> open(std::span<const std::string> names);

  /// The path or the name by which it was loaded.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Fails if the library has no such function.
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  [[nodiscard]] void* address_of(const char* function) const;

  void* handle_;
  std::string name_;
};

}  // namespace pullback::platform

/// The declared function `function` of a `SharedLibrary`, which is looked up at its first call.
#define PULLBACK_IMPORT(library, function) \
  ::pullback::platform::once([] { return (library).find<decltype(function)>(#function); })
