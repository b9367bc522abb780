#include <algorithm>
#include <charconv>

#include "data/atomic_file.h"
#include "data/text.h"
#include "graph/access.h"
#include "guard.h"
#include "inputs.h"
#include "output.h"
#include "pullback/ops/elementwise.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"
#include "train/shuffle.h"
#include "train/stepper.h"

namespace pullback::cli {
namespace {

using runtime::StepProfile;

struct Arguments {
  Common common;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::string> fetches;
  std::optional<int64_t> batch_size;
  double seconds = 1;
  bool train = false;
  bool profile = false;
  int64_t top = 20;
  std::string trace;
};

Dims parse_shape(const std::string& text) {
  Dims shape;
  for (const std::string& part : data::split(text, ',')) {
    int64_t length = -1;
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, length).ptr != end || length < 0) {
      throw UsageError(fmt::format("--shape: \"{}\" is not a list of lengths such as 1,128", text));
    }
    shape.push_back(length);
  }
  return shape;
}

Dims shape_for(const ir::Module& module, const ir::Value* input, const Arguments& arguments) {
  for (const std::string& given : arguments.shapes) {
    const size_t sign = given.rfind('=');
    if (sign == std::string::npos) return parse_shape(given);
    if (module.at(given.substr(0, sign)) == input) return parse_shape(given.substr(sign + 1));
  }
  if (!input->type.shape)
    fail("the input {} declares no shape; give one with --shape", train::describe(input));
  Dims shape = *input->type.shape;
  if (!shape.empty() && (arguments.batch_size || shape[0] == kUnknown))
    shape[0] = arguments.batch_size.value_or(1);
  constexpr int64_t kUsualLength = 64;
  std::ranges::replace(shape, kUnknown, kUsualLength);
  return shape;
}

/// Random floats. Other types get ones, which are valid as ids, masks and counts.
Array made_up(const ir::Value* input, const Dims& shape) {
  if (input->type.kind != Kind::kArray || input->type.dtype == DType::kString) {
    fail("the input {} is {}; give it with -i", train::describe(input), to_string(input->type));
  }
  const Array values = Array::empty(DType::kFloat64, shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    values.as<double>()[i] = is_float(input->type.dtype)
                                 ? train::unit_interval(train::mix({static_cast<std::uint64_t>(i)}))
                                 : 1;
  }
  return clone(values, input->type.dtype);
}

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
                                 {"bytes", step.bytes / runs}}));
  }
  return list;
}

void print_ranking(const std::vector<StepProfile>& steps, double runs, size_t top,
                   const std::string& file) {
  double total = 0;
  for (const StepProfile& step : steps) total += step.seconds;
  Table table;
  for (const StepProfile& step : std::span(steps).first(std::min(top, steps.size()))) {
    const std::string origin = step.origin.substr(step.origin.starts_with(file) ? file.size() : 0);
    table.push_back({fmt::format("{:.1f}%", 100 * step.seconds / total),
                     duration(step.seconds / runs), speed_of(step), step.op, step.types, origin});
  }
  print_table(table, ">>><");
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

using Call = std::function<void(const runtime::RunOptions&)>;

Call prepare(const Graph& graph, const Arguments& arguments, const ir::Values& fetches,
             const std::vector<runtime::Feed>& feeds) {
  const int threads = arguments.common.threads;
  if (!arguments.train) {
    const auto runner =
        std::make_shared<runtime::Runner>(ir::module_of(graph), SessionOptions{threads});
    return [=](const runtime::RunOptions& options) {
      std::vector<runtime::Feed> given = feeds;
      train::run_in_slices(*runner, given, fetches, options);
    };
  }
  // At a rate of zero, every step does the same work.
  const Tensor scores = train::head_of(ir::wrap(fetches[0])).logits;
  const Trainer trainer(graph, [](const Tensor& y, const Tensor&) { return square(y); },
                        optim::Adam(0.0), {.output = scores, .threads = threads});
  return [=](const runtime::RunOptions& options) {
    train::Step step{feeds};
    train::stepper_of(trainer).step(step, options);
  };
}

void run(const Arguments& arguments) {
  const Stopwatch loading;
  const Graph graph = arguments.common.load();
  const double load_seconds = loading.seconds();
  guard_of(graph, arguments.inputs).claim(arguments.trace);
  ir::Module& module = *ir::module_of(graph);
  const ir::Values fetches = without_names(fetched_values(graph, arguments.fetches));
  std::vector<runtime::Feed> feeds =
      feeds_for_run(graph, read_inputs(graph, arguments.inputs, fetches, false).feeds);
  ir::Values fed;
  for (const runtime::Feed& feed : feeds) fed.push_back(feed.value);
  for (const ir::Value* input : train::needed_inputs(module, fetches, fed)) {
    feeds.push_back({input, made_up(input, shape_for(module, input, arguments))});
  }

  const Call call = prepare(graph, arguments, fetches, feeds);
  const Stopwatch planning;
  call({});
  const double first_seconds = planning.seconds();
  const std::vector<double> times = time_calls([&] { call({}); }, arguments.seconds);
  const double median = times[times.size() / 2];
  const double slow = times[times.size() * 9 / 10];
  std::vector<StepProfile> steps;
  double runs = 0;
  if (arguments.profile || !arguments.trace.empty()) {
    runs = static_cast<double>(
        time_calls([&] { call({.profile = &steps}); }, arguments.seconds).size());
    std::erase_if(steps, [](const StepProfile& step) { return step.calls == 0; });
  }
  if (!arguments.trace.empty()) data::write_file(arguments.trace, to_trace(steps, runs));
  rank(steps);

  const ThreadLimit limit(arguments.common.threads);
  Json::List inputs;
  Table table;
  for (const runtime::Feed& feed : feeds) {
    inputs.push_back(describe_json(module.name_of(feed.value), ir::type_of(feed.datum)));
    table.push_back(
        {"input", module.name_of(feed.value) + ": " + to_string(ir::type_of(feed.datum))});
  }
  if (arguments.common.json) {
    Json json = Json::object({{"inputs", inputs},
                              {"threads", thread_count()},
                              {"load_seconds", load_seconds},
                              {"first_seconds", first_seconds},
                              {"runs", times.size()},
                              {"median_seconds", median},
                              {"least_seconds", times[0]},
                              {"p90_seconds", slow}});
    if (arguments.profile) json.set("steps", profile_json(steps, runs));
    return print_json(json);
  }
  print("{}: {} on {}\n", module.label,
        counted(std::ssize(times), arguments.train ? "training step" : "run"),
        counted(thread_count(), "thread"));
  table.push_back({"load", duration(load_seconds)});
  table.push_back({"first", duration(first_seconds)});
  table.push_back({"median", fmt::format("{} (least {}, 90% within {})", duration(median),
                                         duration(times[0]), duration(slow))});
  print_table(table);
  if (!arguments.profile) return;
  print("\nBy op\n");
  print_ranking(by_op(steps), runs, arguments.top, "");
  print("\nThe slowest of {}\n", counted(std::ssize(steps), "step"));
  print_ranking(steps, runs, arguments.top, module.label + ": ");
}

}  // namespace

void add_bench(Command& program) {
  static Arguments arguments;
  Command command =
      program.add("bench", "Time a model, and find where the time goes",
                  "  pullback bench model.onnx --threads 1\n"
                  "  pullback bench bert.onnx --shape 1,128 --profile\n"
                  "  pullback bench model.onnx --train --batch-size 32 --trace trace.json");
  command.common(arguments.common);
  command.option("-i,--feed", arguments.inputs, "[NAME=]FILE|VALUE",
                 "Data for an input (default: made up)");
  command.option("--shape", arguments.shapes, "[NAME=]N,N...",
                 "The shape of made-up data (default: open axes are 64)");
  command.option("--batch-size", arguments.batch_size, "N", "Its first axis (default: 1)")
      .at_least(1);
  command.option("--fetch", arguments.fetches, "NAME", "A value to compute (default: the outputs)");
  command.option("--seconds", arguments.seconds, "X", "How long to measure").at_least(0);
  command.flag("--train", arguments.train, "Time a step of Adam instead");
  command.flag("--profile", arguments.profile, "Rank the plan's steps, with GFLOP/s or GB/s");
  command.option("--top", arguments.top, "N", "The rows of each ranking").at_least(1);
  command.option("--trace", arguments.trace, "FILE", "Write a mean run as a Chrome trace");
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
