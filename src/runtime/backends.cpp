#include "runtime/backends.h"

#include <map>
#include <mutex>

#include "platform/mutex.h"
#include "platform/once.h"
#include "tensor/fail.h"

namespace pullback::runtime {
namespace {

struct BackendTable {
  platform::Mutex mutex;
  std::map<std::string_view, const ir::Backend*> by_name{
      {ir::cpu_backend().name(), &ir::cpu_backend()}};
};

BackendTable& table() {
  return platform::once([] { return BackendTable(); });
}

}  // namespace

const ir::Backend& backend_for(std::string_view device) {
  BackendTable& known = table();
  const std::lock_guard lock(known.mutex);
  if (const auto found = known.by_name.find(device); found != known.by_name.end())
    return *found->second;
  std::string names;
  for (const auto& entry : known.by_name)
    names += fmt::format("{}\"{}\"", names.empty() ? "" : " or ", entry.first);
  fail("the device is \"{}\", but must be {}", device, names);
}

void register_backend(const ir::Backend& backend) {
  BackendTable& known = table();
  const std::lock_guard lock(known.mutex);
  if (!known.by_name.emplace(backend.name(), &backend).second)
    fail("there is a device called \"{}\" already", backend.name());
}

}  // namespace pullback::runtime
