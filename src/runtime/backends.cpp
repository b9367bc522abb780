#include "runtime/backends.h"

#include <map>
#include <mutex>

#include "graph/gpu_backend.h"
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

const ir::Backend& backend_named(std::string_view device, bool rounds) {
  if (const ir::Backend* gpu = ir::gpu_backend(device, rounds)) return *gpu;
  if (rounds && device == ir::cpu_backend().name()) return ir::rounding_cpu_backend();
  BackendTable& known = table();
  const std::lock_guard lock(known.mutex);
  const auto found = known.by_name.find(device);
  if (found != known.by_name.end()) return *found->second;
  fail(R"(the device is "{}", but must be "cpu", "cuda", "opencl" or one of those two with a )"
       R"(number, as in "cuda:1")",
       device);
}

}  // namespace

const ir::Backend& backend_for(std::string_view device) { return backend_named(device, false); }

const ir::Backend& backend_for(const SessionOptions& options) {
  if (options.precision != "float32" && options.precision != "bfloat16")
    fail(R"(the precision is "{}", but must be "float32" or "bfloat16")", options.precision);
  return backend_named(options.device, options.precision == "bfloat16" && options.optimize);
}

void register_backend(const ir::Backend& backend) {
  BackendTable& known = table();
  const std::lock_guard lock(known.mutex);
  if (!known.by_name.emplace(backend.name(), &backend).second)
    fail("there is a device called \"{}\" already", backend.name());
}

}  // namespace pullback::runtime
