#include "pullback/benchmark.h"

#include <algorithm>

#include "graph/access.h"
#include "platform/atomic_file.h"
#include "pullback/ops/elementwise.h"
#include "tasks/guard.h"
#include "tasks/inputs.h"
#include "tasks/made_up_feeds.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"
#include "train/trainer.h"

namespace pullback {
namespace tasks {
namespace {

/// The seconds that each call takes, shortest first, over about `seconds`.
std::vector<double> time_calls(const std::function<void()>& call, double seconds) {
  std::vector<double> times;
  for (const Stopwatch total; times.size() < 3 || total.seconds() < seconds;) {
    const Stopwatch one;
    call();
    times.push_back(one.seconds());
  }
  std::ranges::sort(times);
  return times;
}

std::string speed_of(const StepProfile& step) {
  if (step.seconds <= 0 || step.flops + step.bytes <= 0) return "";
  return step.flops > 0 ? fmt::format("{:.1f} GFLOP/s", step.flops / step.seconds / 1e9)
                        : fmt::format("{:.1f} GB/s", step.bytes / step.seconds / 1e9);
}

/// One mean run, in the format of chrome://tracing and Perfetto.
std::string to_trace(const std::vector<StepProfile>& steps, double runs) {
  Json::List events;
  double start = 0;
  for (const StepProfile& step : steps) {
    const double micros = step.seconds / runs * 1e6;
    const Json details =
        Json::object({{"origin", step.origin}, {"types", step.types}, {"speed", speed_of(step)}});
    events.push_back(Json::object({{"name", step.op},
                                   {"ph", "X"},
                                   {"pid", 1},
                                   {"tid", 1},
                                   {"ts", start},
                                   {"dur", micros},
                                   {"args", details}}));
    start += micros;
  }
  return Json::object({{"traceEvents", events}}).dump();
}

Json::List profile_json(const std::vector<StepProfile>& steps, double runs) {
  Json::List list;
  for (const StepProfile& step : steps) {
    list.push_back(Json::object({{"op", step.op},
                                 {"origin", step.origin},
                                 {"types", step.types},
                                 {"calls", static_cast<double>(step.calls) / runs},
                                 {"seconds", step.seconds / runs},
                                 {"flops", step.flops / runs},
                                 {"bytes", step.bytes / runs},
                                 {"device", step.device},
                                 {"uploaded", static_cast<double>(step.uploaded) / runs},
                                 {"downloaded", static_cast<double>(step.downloaded) / runs}}));
  }
  return list;
}

std::string ranking_text(const std::vector<StepProfile>& steps, double runs, size_t top,
                         const std::string& file) {
  double total = 0;
  for (const StepProfile& step : steps) total += step.seconds;
  TextRows table;
  for (const StepProfile& step : std::span(steps).first(std::min(top, steps.size()))) {
    const std::string origin = step.origin.substr(step.origin.starts_with(file) ? file.size() : 0);
    table.push_back({fmt::format("{:.1f}%", 100 * step.seconds / total),
                     duration(step.seconds / runs), speed_of(step), step.op, step.types, origin});
  }
  return columns_text(table, ">>><");
}

/// The steps that copy between the host and a GPU, such as those that fall back to the CPU.
std::string transfers_text(const std::vector<StepProfile>& steps, double runs) {
  TextRows table;
  const auto bytes = [&](int64_t all, std::string_view way) {
    return fmt::format("{:.0f} bytes {}", static_cast<double>(all) / runs, way);
  };
  for (const StepProfile& step : steps) {
    if (step.uploaded + step.downloaded == 0) continue;
    table.push_back({bytes(step.uploaded, "up"), bytes(step.downloaded, "down"), step.device,
                     step.op, step.types});
  }
  return table.empty() ? "" : "\nTransfers\n" + columns_text(table, ">>");
}

void rank(std::vector<StepProfile>& steps) {
  std::ranges::stable_sort(steps, std::greater(), &StepProfile::seconds);
}

std::vector<StepProfile> by_op(const std::vector<StepProfile>& steps) {
  std::vector<StepProfile> sums;
  for (const StepProfile& step : steps) {
    const auto found = std::ranges::find(sums, step.op, &StepProfile::op);
    StepProfile& sum = found != sums.end() ? *found : sums.emplace_back(StepProfile{step.op});
    sum.types = counted(++sum.calls, "step");
    sum.seconds += step.seconds;
    sum.flops += step.flops;
    sum.bytes += step.bytes;
  }
  rank(sums);
  return sums;
}

using TimedCall = std::function<void(const runtime::RunOptions&)>;

TimedCall prepare(const Graph& graph, const BenchmarkOptions& options, const ir::Values& fetches,
                  const std::vector<runtime::Feed>& feeds) {
  const int threads = options.threads;
  if (!options.train) {
    const auto runner = std::make_shared<runtime::Runner>(
        ir::module_of(graph),
        SessionOptions{
            .threads = threads, .device = options.device, .precision = options.precision});
    return [=, axes = analysis::BatchAxes(fetches)](const runtime::RunOptions& run) {
      std::vector<runtime::Feed> given = feeds;
      dataset::run_in_micro_batches(*runner, given, fetches, axes, run);
    };
  }
  // At a rate of zero, every step does the same work.
  const Tensor scores = analysis::head_of(ir::wrap(fetches[0])).logits;
  const Trainer trainer(graph, [](const Tensor& y, const Tensor&) { return square(y); },
                        optim::Adam(0.0),
                        {.output = scores,
                         .threads = threads,
                         .device = options.device,
                         .precision = options.precision});
  return [=](const runtime::RunOptions& run) {
    dataset::ResolvedBatch step{feeds};
    train::impl_of(trainer).step(step, run);
  };
}

}  // namespace
}  // namespace tasks

using namespace tasks;

Outcome benchmark(const std::function<Graph()>& load, const BenchmarkOptions& options,
                  const Monitor& monitor) {
  check_options(options);
  const Stopwatch loading;
  const Graph graph = load();
  const double load_seconds = loading.seconds();
  guard_of(graph, options.feed).claim(options.trace);
  ir::Module& module = *ir::module_of(graph);
  const ir::Values fetches = without_names(fetched_values(graph, options.fetch));
  const std::vector<runtime::Feed> feeds =
      given_or_made_up(graph, options.feed, {options.shape, options.batch_size}, fetches, monitor);

  const TimedCall call = prepare(graph, options, fetches, feeds);
  const Stopwatch planning;
  call({});
  const double first_seconds = planning.seconds();
  const std::vector<double> times = time_calls([&] { call({}); }, options.seconds);
  const double median = times[times.size() / 2];
  const double slow = times[times.size() * 9 / 10];
  std::vector<StepProfile> steps;
  double runs = 0;
  if (options.profile || !options.trace.empty()) {
    runs =
        static_cast<double>(time_calls([&] { call({.profile = &steps}); }, options.seconds).size());
    std::erase_if(steps, [](const StepProfile& step) { return step.calls == 0; });
  }
  if (!options.trace.empty()) platform::write_file(options.trace, to_trace(steps, runs));
  rank(steps);

  const ThreadLimit limit(options.threads);
  Json::List inputs;
  TextRows table;
  for (const runtime::Feed& feed : feeds) {
    inputs.push_back(describe_json(module.name_of(feed.value), ir::type_of(feed.datum)));
    table.push_back(
        {"input", module.name_of(feed.value) + ": " + to_string(ir::type_of(feed.datum))});
  }
  Json json = Json::object({{"inputs", inputs},
                            {"threads", thread_count()},
                            {"load_seconds", load_seconds},
                            {"first_seconds", first_seconds},
                            {"runs", times.size()},
                            {"median_seconds", median},
                            {"least_seconds", times[0]},
                            {"p90_seconds", slow}});
  table.push_back({"load", duration(load_seconds)});
  table.push_back({"first", duration(first_seconds)});
  table.push_back({"median", fmt::format("{} (least {}, 90% within {})", duration(median),
                                         duration(times[0]), duration(slow))});
  std::string text =
      fmt::format("{}: {} on {}\n{}", name_of(graph),
                  counted(std::ssize(times), options.train ? "training step" : "run"),
                  counted(thread_count(), "thread"), columns_text(table));
  if (options.profile) {
    json.set("steps", profile_json(steps, runs));
    text += fmt::format("\nBy op\n{}\nThe slowest of {}\n{}",
                        ranking_text(by_op(steps), runs, options.top, ""),
                        counted(std::ssize(steps), "step"),
                        ranking_text(steps, runs, options.top, module.label + ": "));
    text += transfers_text(steps, runs);
  }
  return {printable(text), json_line(json)};
}

Options options_of(BenchmarkOptions& options) {
  return {threads_option(options.threads),
          device_option(options.device),
          precision_option(options.precision),
          {"feed", &options.feed, "[NAME=]FILE|VALUE", "Data for an input (default: made up)"},
          {"shape", &options.shape, "[NAME=]N,N...",
           "The shape of made-up data (default: open axes are 64)"},
          {"batch_size", &options.batch_size, "N", "Its first axis (default: 1)", 1},
          fetch_option(options.fetch),
          {"seconds", &options.seconds, "X", "How long to measure", 0},
          {"train", &options.train, "", "Time a step of Adam instead"},
          {"profile", &options.profile, "", "Rank the plan's steps, with GFLOP/s or GB/s"},
          {"top", &options.top, "N", "The rows of each ranking", 1},
          {"trace", &options.trace, "FILE", "Write a mean run as a Chrome trace"}};
}

}  // namespace pullback
