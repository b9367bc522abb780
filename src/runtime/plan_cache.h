#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/executor.h"

namespace pullback::runtime {

/// A plan with the executors that are not in use.
struct CachedPlan {
  Plan plan;
  /// For each of the plan's parameters, the position of its feed.
  std::vector<size_t> feeds;
  std::vector<std::unique_ptr<Executor>> idle = {};
};

/// The most recent plans of a session, by fetches and by the types of the feeds.
///
/// The first few shapes of a kind of run each get a plan. Later ones share a plan that leaves the
/// varying axes unknown, until one of them has come often enough to deserve its own. So a stream of
/// ever-new lengths is not planned again and again.
class PlanCache {
 public:
  PlanCache(ir::Module& graph, const ir::Backend& backend, bool optimize, ir::Values changing)
      : graph_(graph), backend_(backend), optimize_(optimize), changing_(std::move(changing)) {}

  /// The caller holds `lock`, which is released while a plan is built.
  std::shared_ptr<CachedPlan> find(std::span<const Feed> feeds,
                                   std::span<const ir::Value* const> fetches,
                                   std::unique_lock<platform::Mutex>& lock);
  /// Forgets every plan.
  void clear();

 private:
  using Key = std::vector<int64_t>;
  struct Entry {
    Key key;
    std::shared_ptr<CachedPlan> plan;
    /// For a shared plan: the runs until this entry gets its own. Otherwise negative.
    int64_t countdown;
  };
  /// Runs that differ only in the lengths of axes.
  struct ShapeFamily {
    int members = 0;
    ir::Types widest;
    std::shared_ptr<CachedPlan> shared;
  };

  /// The steps of the plans that serve one shape each.
  [[nodiscard]] int64_t own_steps() const;
  Entry plan_for(std::span<const Feed> feeds, std::span<const ir::Value* const> fetches, bool own,
                 std::unique_lock<platform::Mutex>& lock);

  ir::Module& graph_;
  const ir::Backend& backend_;
  bool optimize_;
  ir::Values changing_;
  Key key_;
  std::list<Entry> entries_;  ///< The most recently used comes first.
  std::map<Key, ShapeFamily> families_;
};

}  // namespace pullback::runtime
