#include "runtime/runner.h"

#include <cmath>

#include "platform/system.h"
#include "runtime/arena.h"
#include "runtime/backends.h"
#include "runtime/feeds.h"
#include "runtime/plan_cache.h"
#include "tensor/budget.h"
#include "tensor/cache_heap.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tensor/heap.h"
#include "tensor/parallel.h"

namespace pullback::runtime {
namespace {

/// The memory of one run at a time.
struct Arenas {
  explicit Arenas(Device* on) {
    if (on != nullptr && on->allows_arenas()) device.emplace(on);
  }

  Arena host;
  std::optional<Arena> device;
};

/// Takes a pooled object, or makes one.
template <class T, class... Args>
std::unique_ptr<T> borrow(std::vector<std::unique_ptr<T>>& idle, const Args&... arguments) {
  if (idle.empty()) return std::make_unique<T>(arguments...);
  std::unique_ptr<T> last = std::move(idle.back());
  idle.pop_back();
  return last;
}

}  // namespace

struct Runner::State {
  State(std::shared_ptr<ir::Module> module, const SessionOptions& options,
        const ir::Values& changing)
      : graph(std::move(module)),
        options(options),
        seed(options.seed ? *options.seed : platform::random_seed()),
        backend(backend_for(options)),
        constants(ConstantPool::of(*graph, backend)),
        plans(*graph, backend, options.optimize, changing) {}

  /// A plan with an executor and an arena, which one run has to itself.
  class Lease {
   public:
    Lease(State& state, std::span<const Feed> feeds, std::span<const ir::Value* const> fetches)
        : state_(state) {
      std::unique_lock lock(state.mutex);
      cached = state.plans.find(feeds, fetches, lock);
      executor = borrow(cached->idle, cached->plan);
      arenas = borrow(state.arenas, state.backend.device());
      held = state.arena_bytes + executor->constant_bytes();
      backed_before_ = arenas->host.backed();
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      executor->clear(failed);
      // A run that found no room must not keep what it took from everyone else.
      if (failed && arenas->device) arenas->device.emplace(state_.backend.device());
      const std::lock_guard lock(state_.mutex);
      state_.arena_bytes += arenas->host.backed() - backed_before_;
      cached->idle.push_back(std::move(executor));
      state_.arenas.push_back(std::move(arenas));
    }

    std::shared_ptr<CachedPlan> cached;
    std::unique_ptr<Executor> executor;
    std::unique_ptr<Arenas> arenas;
    int64_t held;  ///< The memory that the session had when the run began.
    bool failed = true;

   private:
    State& state_;
    int64_t backed_before_;
  };

  struct Job {
    std::span<Feed> feeds;
    std::span<const ir::Value* const> fetches;
    bool in_place;
    bool writes;
    FunctionRef<void(std::span<Datum>)> use;
    const RunOptions& options;
  };

  void run(const Job& job) {
    const ThreadLimit threads(options.threads);
    while (!attempt(job)) {
      const std::lock_guard lock(mutex);
      plans.clear();
    }
  }

  /// False if a weight that the plan took for granted has changed.
  bool attempt(const Job& job) {
    Lease lease(*this, job.feeds, job.fetches);
    const MemoryBudget budget(options.memory_limit, lease.held);
    const std::vector<ir::Slot*>& variables = lease.cached->plan.extract.writes;
    std::unique_lock turn(graph->writer_mutex, std::defer_lock);
    if (job.writes || !variables.empty()) turn.lock();
    if (!lease.executor->bind(*graph, *constants)) return false;
    for (size_t i = 0; i < lease.cached->feeds.size(); ++i) {
      Feed& feed = job.feeds[lease.cached->feeds[i]];
      Feed taken{feed.value, std::move(feed.datum)};
      auto* array = std::get_if<Array>(&taken.datum);
      if (array != nullptr && array->device() != nullptr && array->device() != backend.device())
        *array = to_host(*array);
      conform(*graph, taken, lease.arenas->host);
      lease.executor->parameter(i) = std::move(taken.datum);
    }
    // A run has 2^32 streams to itself. An op with a seed of its own draws by the stream alone.
    const std::uint64_t run =
        job.options.seed ? *job.options.seed : runs.fetch_add(1, std::memory_order_relaxed);
    auto& [host, device] = *lease.arenas;
    Executor::Settings settings{
        {&host, job.options.seed.value_or(seed), run << 32, device ? &*device : nullptr},
        job.in_place ? &host : &recycling_heap(),
        options.time_limit,
        job.options};
    const std::span<Datum> results = lease.executor->run(settings);
    const std::span<Datum> assigned = results.subspan(job.fetches.size());
    for (Datum& value : assigned) value = detach(std::move(value));
    job.use(results.first(job.fetches.size()));
    if (!assigned.empty()) {
      const std::lock_guard lock(graph->state_mutex);
      for (size_t i = 0; i < assigned.size(); ++i) {
        graph->store(*variables[i], std::get<Array>(std::move(assigned[i])));
      }
    }
    lease.failed = false;
    return true;
  }

  std::shared_ptr<ir::Module> graph;
  SessionOptions options;
  std::uint64_t seed;
  std::atomic<std::uint64_t> runs = 0;
  const ir::Backend& backend;
  std::shared_ptr<ConstantPool> constants;
  platform::Mutex mutex;  ///< Guards what follows, and the plans' idle executors.
  std::vector<std::unique_ptr<Arenas>> arenas;
  int64_t arena_bytes = 0;
  PlanCache plans;
};

Runner::Runner(std::shared_ptr<ir::Module> module, const SessionOptions& options,
               const ir::Values& changing)
    : state_(std::make_unique<State>(std::move(module), options, changing)) {
  const ThreadLimit checked(options.threads);
  if (!(options.time_limit >= 0)) fail("a time limit cannot be {} s", options.time_limit);
  if (options.memory_limit < 0) fail("a memory limit cannot be {}", options.memory_limit);
}

Runner::~Runner() = default;

ir::Module& Runner::module() const { return *state_->graph; }

std::vector<Datum> Runner::run(std::span<Feed> feeds, std::span<const ir::Value* const> fetches,
                               const RunOptions& options) {
  std::vector<Datum> results;
  Device* device = options.keeps_on_device ? state_->backend.device() : nullptr;
  const auto keep = [&](std::span<Datum> values) {
    results.reserve(values.size());
    for (Datum& value : values) {
      const auto* array = std::get_if<Array>(&value);
      if (array != nullptr && device != nullptr && array->dtype != DType::kString) {
        results.emplace_back(array->device() == device ? clone(*array, {}, *device)
                                                       : migrate(contiguous(*array), *device));
        continue;
      }
      const bool is_cache = array != nullptr && is_returnable_cache(*array);
      results.push_back(is_cache ? std::move(value) : detach(std::move(value)));
    }
  };
  state_->run({feeds, fetches, false, false, keep, options});
  return results;
}

void Runner::run_in_place(std::span<Feed> feeds, std::span<const ir::Value* const> fetches,
                          bool writes, FunctionRef<void(std::span<Datum>)> use,
                          const RunOptions& options) {
  state_->run({feeds, fetches, true, writes, use, options});
}

}  // namespace pullback::runtime
