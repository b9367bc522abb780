#include "platform/shared_library.h"

#include <dlfcn.h>

#include "pullback/error.h"

namespace pullback::platform {

std::optional<SharedLibrary> SharedLibrary::open(std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))
      return SharedLibrary(handle, name);
  }
  return std::nullopt;
}

void* SharedLibrary::address_of(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) throw Error(name_ + " is too old: it has no " + function);
  return address;
}

}  // namespace pullback::platform
