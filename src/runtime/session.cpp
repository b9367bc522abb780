#include "pullback/session.h"

#include <algorithm>

#include "graph/access.h"
#include "graph/module.h"
#include "ops/writes.h"
#include "pullback/graph.h"
#include "runtime/feeds.h"
#include "runtime/runner.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

using runtime::value_for;

Tensors run_values(runtime::Runner& runner, const Feeds& feeds, const ir::Values& fetches,
                   const runtime::RunOptions& options = {}) {
  std::vector<runtime::Feed> given = runtime::resolve(runner.module(), feeds);
  Tensors results;
  for (Datum& result : runner.run(given, fetches, options))
    results.push_back(ir::wrap(std::move(result)));
  return results;
}

void check_destination(const ir::Module& graph, const ir::Value* value, const Datum& result,
                       const Array& destination) {
  const auto* array = std::get_if<Array>(&result);
  const bool fits = array != nullptr && array->shape == destination.shape &&
                    array->dtype != DType::kString &&
                    (array->dtype == destination.dtype ||
                     (is_float(array->dtype) && is_float(destination.dtype)));
  if (fits) return ops::require_writable(destination);
  const std::string name = graph.name_of(value);
  fail("cannot write {}, which is {}, into {}", name.empty() ? "a result" : '"' + name + '"',
       to_string(ir::type_of(result)), describe(destination));
}

}  // namespace

Session::Session(const Graph& graph, const SessionOptions& options)
    : runner_(std::make_shared<runtime::Runner>(ir::module_of(graph), options)) {}

Tensors Session::run(const Feeds& feeds, const std::vector<Key>& fetches) const {
  ir::Values values;
  values.reserve(fetches.size());
  for (const Key& key : fetches) values.push_back(value_for(runner_->module(), key));
  return run_values(*runner_, feeds, values);
}

Tensors Session::run(const Feeds& feeds) const {
  return run_values(*runner_, feeds, runner_->module().outputs());
}

void Session::run_into(const Feeds& feeds, const Feeds& results) const {
  // Kept between calls for their memory. A user's op may call a session in turn, so they are taken.
  thread_local std::vector<runtime::Feed> spare_feeds;
  thread_local ir::Values spare_fetches;
  ir::Values fetches = std::move(spare_fetches);
  const ir::Module& graph = runner_->module();
  std::vector<runtime::Feed> given = runtime::resolve(graph, feeds, std::move(spare_feeds));
  for (const auto& result : results) fetches.push_back(value_for(graph, result.first));
  runner_->run_in_place(given, fetches, false, [&](std::span<Datum> values) {
    for (size_t i = 0; i < values.size(); ++i) {
      check_destination(graph, fetches[i], values[i], ir::array_of(results[i].second));
    }
    runtime::deliver(values, [&](size_t i) { return ir::array_of(results[i].second); });
  });
  given.clear();
  fetches.clear();
  spare_feeds = std::move(given);
  spare_fetches = std::move(fetches);
}

std::vector<StepProfile> profile(const Session& session, const Feeds& feeds,
                                 const std::vector<Key>& fetches) {
  runtime::Runner& runner = ir::runner_of(session);
  ir::Values values = fetches.empty() ? runner.module().outputs() : ir::Values();
  for (const Key& key : fetches) values.push_back(value_for(runner.module(), key));
  run_values(runner, feeds, values);
  std::vector<StepProfile> steps;
  run_values(runner, feeds, values, {.profile = &steps});
  std::erase_if(steps, [](const StepProfile& step) { return step.calls == 0; });
  std::ranges::stable_sort(steps, std::greater(), &StepProfile::seconds);
  return steps;
}

runtime::Runner& detail::Access::runner(const Session& session) { return *session.runner_; }

runtime::Runner& ir::runner_of(const Session& session) { return detail::Access::runner(session); }

}  // namespace pullback
