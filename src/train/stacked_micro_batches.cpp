// Training a graph with a fixed batch size on all micro-batches of a larger batch at once.
#include <algorithm>

#include "graph/all_ops.h"
#include "graph/builder.h"
#include "pullback/compose.h"
#include "pullback/derivatives.h"
#include "pullback/grad.h"
#include "pullback/ops/reduce.h"
#include "train/trainer.h"

namespace pullback::train {
namespace {

/// Whether each micro-batch must have a run of its own, for its random numbers or its effects.
/// Norms that train need the micro-batches together, so with those all share one larger draw.
bool needs_own_runs(ir::Module& module, const ir::Value* loss, const ir::Values& fed,
                    bool trains_norms) {
  const auto is_fed = [&](const ir::Value* value) { return std::ranges::count(fed, value) != 0; };
  bool found = false;
  for_each_nested(schedule(module.root(), {loss}, is_fed), [&](const ir::Node& node) {
    const bool draws =
        node.op->has(ir::kUnique) && !node.op->has(ir::kStructural) && !node.is(ops::kNoOp);
    // A placeholder here lacks its feed, and an unstacked run gives the clearer error for that.
    found |= (draws && !trains_norms) || node.op->has(ir::kEffect) || node.is(ops::kPlaceholder);
  });
  return found;
}

}  // namespace

const TrainerImpl::Stacked& TrainerImpl::stacked_for(const Program& one,
                                                     const std::vector<runtime::Feed>& feeds,
                                                     const std::vector<bool>& cut) {
  ir::Values fed;
  for (const runtime::Feed& feed : feeds) fed.push_back(feed.value);
  for (const Stacked& known : stacked_) {
    bool same = known.one == &one && known.fed == fed;
    for (size_t i = 0; same && i < fed.size(); ++i) same = cut[i] == (known.inputs[i] != fed[i]);
    if (same) return known;
  }
  const ir::Scope owner(overlay_);
  const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
  Stacked stacked{&one, fed, fed};
  Tensors rows;
  for (size_t i = 0; i < fed.size(); ++i) {
    if (!cut[i]) continue;
    ir::Type type = fed[i]->type;
    if (type.shape) type.shape->insert(0, kUnknown);
    stacked.inputs[i] = ir::value_of(rows.emplace_back(ir::placeholder(*module, type)));
  }
  const ir::Value* loss = one.fetches[parameters.size()];
  const std::span<const ir::Value* const> sums = std::span(one.fetches).last(mode.norms().size());
  const bool has_checks = one.fetches.size() > parameters.size() + 1 + sums.size();
  if (!has_checks && !needs_own_runs(*module, loss, fed, !sums.empty())) {
    std::vector<Key> wanted{ir::wrap(loss)};
    for (const ir::Value* value : sums) wanted.emplace_back(ir::wrap(value));
    const auto loss_of = [&](const Tensors& micro_batches) {
      Feeds given;
      auto one_batch = micro_batches.begin();
      for (size_t i = 0; i < fed.size(); ++i)
        given.emplace_back(ir::wrap(fed[i]), cut[i] ? *one_batch++ : ir::wrap(fed[i]));
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (one.wrt[i] != parameters[i])
          given.emplace_back(ir::wrap(one.wrt[i]), ir::wrap(one.wrt[i]));
      }
      return call(ir::wrap(module), given, wanted);
    };
    const Tensors results = vmap(loss_of, rows);
    const Tensor total = mean(results[0]);
    for (const Tensor& gradient : grad(total, ir::wrap(one.wrt)))
      stacked.fetches.push_back(ir::value_of(gradient));
    stacked.fetches.push_back(ir::value_of(total));
    for (const Tensor& shares : std::span(results).subspan(1))
      stacked.fetches.push_back(ir::value_of(sum(shares, 0)));
  }
  return stacked_.emplace_back(std::move(stacked));
}

std::optional<TrainerImpl::Run> TrainerImpl::stack(const dataset::ResolvedBatch& batch,
                                                   const dataset::MicroBatches& micro_batches,
                                                   const std::vector<eval::Targets>& targets) {
  if (micro_batches.whole() || micro_batches.rows() % micro_batches.length() != 0 ||
      sum_count() > 1)
    return std::nullopt;
  const Program& one = program_for(targets, false);
  if (one.loss_scale != nullptr) return std::nullopt;
  std::vector<runtime::Feed> feeds = batch.feeds;
  std::vector<bool> cut;
  for (const runtime::Feed& feed : feeds) cut.push_back(micro_batches.cut_axis(feed).has_value());
  for (size_t i = 0; i < targets.size(); ++i) {
    one.loss_graphs[i]->add_feeds(targets[i].labels, targets[i].weights, feeds);
  }
  cut.resize(feeds.size(), true);
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (!cut[i]) continue;
    auto& array = std::get<Array>(feeds[i].datum);
    const ir::Type& type = feeds[i].value->type;
    const size_t axis = i < batch.feeds.size() ? *micro_batches.cut_axis(feeds[i]) : 0;
    if (array.rank() == 0 || array.shape[axis] != micro_batches.rows()) return std::nullopt;
    Dims shape = array.shape;
    shape[axis] = micro_batches.length();
    // A feed that does not fit is left to the unstacked run, whose error names the input.
    const bool same_kind =
        array.dtype == type.dtype || (is_float(array.dtype) && is_float(type.dtype));
    if (!same_kind || !ir::compatible(type.shape, shape)) return std::nullopt;
    shape.insert(axis, micro_batches.count());
    array = dataset::with_axis_moved(array.reshaped(shape), axis, 0);
  }
  const Stacked& stacked = stacked_for(one, feeds, cut);
  if (stacked.fetches.empty()) return std::nullopt;
  for (size_t i = 0; i < feeds.size(); ++i) feeds[i].value = stacked.inputs[i];
  return Run{std::move(feeds), &stacked.fetches};
}

}  // namespace pullback::train
