#include "pullback/session.h"

#include "graph/access.h"
#include "graph/module.h"
#include "pullback/graph.h"
#include "runtime/runner.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

const ir::Value* value_for(const ir::Module& graph, const Key& key) {
  if (const auto* name = std::get_if<std::string>(&key)) return graph.at(*name);
  const auto& tensor = std::get<Tensor>(key);
  if (ir::module_of(tensor) != &graph) {
    fail("this {} is not a value of the graph that is run", to_string(ir::type_of(tensor)));
  }
  return ir::value_of(tensor);
}

Tensors run_values(runtime::Runner& runner, const Feeds& feeds, const ir::Values& fetches) {
  std::vector<runtime::Feed> given;
  given.reserve(feeds.size());
  for (const auto& [key, data] : feeds) {
    given.push_back({value_for(runner.module(), key), ir::datum_of(data)});
  }
  Tensors results;
  for (Datum& result : runner.run(given, fetches)) results.push_back(ir::wrap(std::move(result)));
  return results;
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

runtime::Runner& detail::Access::runner(const Session& session) { return *session.runner_; }

runtime::Runner& ir::runner_of(const Session& session) { return detail::Access::runner(session); }

}  // namespace pullback
