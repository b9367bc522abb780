#include "runtime/plan_cache.h"

#include <algorithm>

#include "runtime/feeds.h"

namespace pullback::runtime {
namespace {

constexpr size_t kMostEntries = 64;
constexpr int kShapesBeforeSharing = 3;
constexpr int64_t kRunsBeforeOwnPlan = 8;
/// A step takes about 4 KB. A language model's training has thousands, and lengths of every kind.
constexpr int64_t kMostOwnSteps = 30'000;

/// The address alone would not do: a value of an overlay may be freed, and another take its place.
void write_value(std::vector<int64_t>& key, const ir::Value* value) {
  key.push_back(reinterpret_cast<std::intptr_t>(value));
  key.push_back(static_cast<int64_t>(value->node->id));
}

void write_key(std::vector<int64_t>& key, std::span<const Feed> feeds,
               std::span<const ir::Value* const> fetches, bool with_lengths) {
  key.clear();
  key.push_back(std::ssize(fetches));
  for (const ir::Value* value : fetches) write_value(key, value);
  for (const Feed& feed : feeds) {
    write_value(key, feed.value);
    key.push_back(static_cast<int64_t>(feed.datum.index()));
    const auto* array = std::get_if<Array>(&feed.datum);
    if (array == nullptr) continue;
    key.push_back(static_cast<int64_t>(array->dtype));
    key.push_back(static_cast<int64_t>(array->rank()));
    if (with_lengths) key.insert(key.end(), array->shape.begin(), array->shape.end());
  }
}

Plan build(const passes::Request& request, const ir::Backend& backend) {
  passes::Extract extract = passes::extract(request);
  extract.program = passes::resolve(std::move(extract.program), request.optimize, backend);
  if (request.optimize) extract.program = backend.lower(extract.program);
  return Plan(std::move(extract), backend);
}

}  // namespace

std::shared_ptr<CachedPlan> PlanCache::find(std::span<const Feed> feeds,
                                            std::span<const ir::Value* const> fetches,
                                            std::unique_lock<platform::Mutex>& lock) {
  write_key(key_, feeds, fetches, true);
  const auto found = std::ranges::find(entries_, key_, &Entry::key);
  const bool known = found != entries_.end();
  if (known && found->countdown == 0 && own_steps() >= kMostOwnSteps)
    found->countdown = kRunsBeforeOwnPlan;
  if (known && found->countdown-- != 0) {
    entries_.splice(entries_.begin(), entries_, found);
    return found->plan;
  }
  Entry entry = plan_for(feeds, fetches, known, lock);
  entries_.remove_if([&](const Entry& other) { return other.key == entry.key; });
  if (entries_.size() == kMostEntries) entries_.pop_back();
  return entries_.emplace_front(std::move(entry)).plan;
}

int64_t PlanCache::own_steps() const {
  int64_t total = 0;
  for (const Entry& entry : entries_) {
    if (entry.countdown < 0) total += entry.plan->plan.step_count;
  }
  return total;
}

PlanCache::Entry PlanCache::plan_for(std::span<const Feed> feeds,
                                     std::span<const ir::Value* const> fetches, bool own,
                                     std::unique_lock<platform::Mutex>& lock) {
  Entry entry{key_, nullptr, -1};
  Key kind;
  write_key(kind, feeds, fetches, false);
  if (families_.size() > kMostEntries) families_.clear();
  ShapeFamily family = families_[kind];
  lock.unlock();

  passes::Request request{graph_, {}, {fetches.begin(), fetches.end()}, changing_, optimize_};
  std::vector<size_t> positions;
  if (family.shared) {
    positions = family.shared->feeds;
  } else {
    ir::Values fed;
    for (const Feed& feed : feeds) fed.push_back(feed.value);
    const std::vector<bool> needed = passes::needed_feeds(graph_, fed, request.fetches);
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (needed[i]) positions.push_back(i);
    }
  }
  const bool shares = !own && (!optimize_ || family.members >= kShapesBeforeSharing);
  for (size_t i = 0; i < positions.size(); ++i) {
    const Feed& feed = feeds[positions[i]];
    const ir::Type type = checked_type(graph_, feed);
    if (i == family.widest.size()) family.widest.push_back(type);
    ir::Type wide = *ir::widen(family.widest[i], type);
    if (!optimize_ && type.kind == Kind::kArray && type.shape) {
      wide.shape = Dims(type.shape->size(), kUnknown);
    }
    if (std::exchange(family.widest[i], wide) != wide) family.shared = nullptr;
    request.feeds.push_back({feed.value, shares ? wide : type});
  }
  entry.plan = shares && family.shared
                   ? family.shared
                   : std::make_shared<CachedPlan>(CachedPlan{build(request, backend_), positions});
  if (shares) family.shared = entry.plan;
  if (shares && optimize_) entry.countdown = kRunsBeforeOwnPlan;
  family.members = std::min(family.members + 1, kShapesBeforeSharing);

  lock.lock();
  families_[kind] = std::move(family);
  return entry;
}

void PlanCache::clear() {
  entries_.clear();
  families_.clear();
}

}  // namespace pullback::runtime
