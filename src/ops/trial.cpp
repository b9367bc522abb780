#include "ops/trial.h"

#include "graph/module.h"
#include "ops/internal.h"

namespace pullback::ops {
namespace {

thread_local int open_trials = 0;

struct Trial {
  Trial() { ++open_trials; }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() { --open_trials; }
};

}  // namespace

std::shared_ptr<ir::Module> graph_found_by(FunctionRef<Tensors()> body) {
  const Trial trial;
  Tensors results;
  if (auto affected = graph_affected_by([&] { results = body(); })) return affected;
  ir::Module* module = ir::common_module(results);
  return module != nullptr ? module->shared_from_this() : nullptr;
}

bool in_trial() { return open_trials > 0; }

}  // namespace pullback::ops
