#include "runtime/backends.h"

#include <map>
#include <mutex>

#include "graph/rounding_backend.h"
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

const ir::Backend& backend_for(const SessionOptions& options) {
  if (options.precision != "float32" && options.precision != "bfloat16")
    fail(R"(the precision is "{}", but must be "float32" or "bfloat16")", options.precision);
  const ir::Backend& backend = backend_for(options.device);
  const bool rounds = options.precision == "bfloat16" && options.optimize;
  return rounds && &backend == &ir::cpu_backend() ? ir::rounding_cpu_backend() : backend;
}

void register_backend(const ir::Backend& backend) {
  BackendTable& known = table();
  const std::lock_guard lock(known.mutex);
  if (!known.by_name.emplace(backend.name(), &backend).second)
    fail("there is a device called \"{}\" already", backend.name());
}

}  // namespace pullback::runtime
