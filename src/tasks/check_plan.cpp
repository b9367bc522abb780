#include "pullback/check_plan.h"

#include <algorithm>
#include <cmath>

#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/made_up_feeds.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback {
namespace tasks {
namespace {

using ir::Value;

bool holds_numbers(const Value* value) {
  return value->type.kind == Kind::kArray && !value->type.optional &&
         value->type.dtype != DType::kString;
}

struct Distance {
  double absolute = 0;
  double relative = 0;  ///< As a share of the reference's largest finite element.
};

/// Infinite if the shapes differ, or the places of what is not finite.
Distance distance_between(const Array& found, const Array& reference) {
  if (found.shape != reference.shape) return {INFINITY, INFINITY};
  const Array ours = clone(found, DType::kFloat64);
  const Array exact = clone(reference, DType::kFloat64);
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    const double a = ours.as<double>()[i];
    const double b = exact.as<double>()[i];
    if (std::isfinite(b)) size = std::max(size, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    error = std::isnan(a - b) ? INFINITY : std::max(error, std::abs(a - b));
  }
  return {error, error == 0 ? 0 : error / size};
}

class PlanChecker {
 public:
  PlanChecker(const Graph& graph, const std::vector<runtime::Feed>& feeds,
              const CheckPlanOptions& options)
      : graph_(graph), exact_(graph.astype(DType::kFloat64)), options_(options) {
    for (const runtime::Feed& feed : feeds) {
      const auto* array = std::get_if<Array>(&feed.datum);
      const bool widens = array != nullptr && feed.value->type.differentiable();
      feeds_.emplace_back(ir::wrap(feed.value).name(), ir::wrap(feed.datum));
      wide_feeds_.emplace_back(ir::wrap(feed.value).name(),
                               ir::wrap(widens ? clone(*array, DType::kFloat64) : feed.datum));
    }
  }

  /// Each run starts from the file's own state, since it may assign to variables.
  [[nodiscard]] std::vector<Distance> distances(const std::vector<std::string>& names) const {
    const std::vector<Key> keys(names.begin(), names.end());
    const Tensors found = Session(graph_.clone(), {.threads = options_.threads,
                                                   .device = options_.device,
                                                   .precision = options_.precision})
                              .run(feeds_, keys);
    const Tensors exact = Session(exact_.clone(), {.threads = options_.threads, .optimize = false})
                              .run(wide_feeds_, keys);
    std::vector<Distance> all;
    for (size_t i = 0; i < names.size(); ++i)
      all.push_back(distance_between(ir::array_of(found[i]), ir::array_of(exact[i])));
    return all;
  }

  /// A value that diverges although its operands do not, among those that `last` is computed from.
  /// Fetching a value keeps it from being fused, so few are fetched at a time.
  [[nodiscard]] const Value* first_to_diverge(const Value* last) const {
    for (;;) {
      // An error, once made, usually stays, so bisection mostly finds its start.
      const ir::Values earlier = named_before(last, false);
      const auto first = std::ranges::partition_point(
          earlier, [&](const Value* value) { return !diverges(value); });
      if (first != earlier.end()) {
        last = *first;
        continue;
      }
      const ir::Values operands = named_before(last, true);
      const auto culprit =
          std::ranges::find_if(operands, [&](const Value* value) { return diverges(value); });
      if (culprit == operands.end()) return last;
      last = *culprit;
    }
  }

 private:
  [[nodiscard]] bool diverges(const Value* value) const {
    const auto [entry, is_new] = verdicts_.try_emplace(value);
    if (is_new)
      entry->second = distances({ir::wrap(value).name()})[0].relative > options_.tolerance;
    return entry->second;
  }

  /// The named values that `last` is computed from, in order; or only the `nearest` of them.
  [[nodiscard]] ir::Values named_before(const Value* last, bool nearest) const {
    ir::Module& module = *ir::module_of(graph_);
    ir::Values named;
    const auto counts = [&](const Value* value) {
      return value != last && !value->node->inputs.empty() && holds_numbers(value) &&
             !module.name_of(value).empty();
    };
    const auto is_boundary = [&](const Value* value) { return nearest && counts(value); };
    for (const ir::Node* node : schedule(module.root(), {last}, is_boundary)) {
      node->for_each_dependency([&](const Value* value) {
        if (counts(value)) named.push_back(value);
      });
    }
    std::ranges::sort(named, {},
                      [](const Value* value) { return std::pair(value->node->id, value->index); });
    named.erase(std::ranges::unique(named).begin(), named.end());
    return named;
  }

  const Graph& graph_;
  const Graph exact_;
  const CheckPlanOptions& options_;
  Feeds feeds_;
  Feeds wide_feeds_;
  mutable std::unordered_map<const Value*, bool> verdicts_;
};

}  // namespace
}  // namespace tasks

using namespace tasks;

Outcome check_plan(const Graph& graph, const CheckPlanOptions& options, const Monitor& monitor) {
  check_options(options);
  ir::Values fetches = without_names(fetched_values(graph, options.fetch));
  std::erase_if(fetches, [](const Value* value) {
    return !holds_numbers(value) || ir::wrap(value).name().empty();
  });
  if (fetches.empty()) fail("{}: no output with a name holds numbers", name_of(graph));
  std::vector<std::string> names;
  for (const Value* value : fetches) names.push_back(ir::wrap(value).name());
  const PlanChecker checker(
      graph, given_or_made_up(graph, options.feed, {options.shape}, fetches, monitor), options);
  const std::vector<Distance> distances = checker.distances(names);

  Json::List outputs;
  TextRows table{{"output", "largest error", "of its largest value"}};
  for (size_t i = 0; i < names.size(); ++i) {
    const auto [absolute, relative] = distances[i];
    outputs.push_back(Json::object({{"name", names[i]},
                                    {"error", absolute},
                                    {"relative_error", relative},
                                    {"diverges", relative > options.tolerance}}));
    table.push_back({names[i], fmt::format("{:.2g}", absolute), fmt::format("{:.1e}", relative)});
  }
  const auto worst = std::ranges::max_element(distances, {}, &Distance::relative);
  Json json = Json::object({{"outputs", outputs}, {"first_to_diverge", Json()}});
  std::string verdict =
      fmt::format("all are within {:g} of the plain plan in float64\n", options.tolerance);
  if (worst->relative > options.tolerance) {
    const Value* first = checker.first_to_diverge(fetches[worst - distances.begin()]);
    json.set("first_to_diverge",
             Json::object({{"value", ir::wrap(first).name()}, {"node", describe(*first->node)}}));
    verdict = fmt::format(
        "the first value to be further than {:g} from the plain plan in float64 is {}, from {}\n",
        options.tolerance, describe(first), describe(*first->node));
  }
  return {columns_text(table, "<>") + printable(verdict), json_line(json)};
}

Options options_of(CheckPlanOptions& options) {
  return {threads_option(options.threads),
          device_option(options.device),
          precision_option(options.precision),
          {"feed", &options.feed, "[NAME=]FILE|VALUE", "Data for an input (default: made up)"},
          {"shape", &options.shape, "[NAME=]N,N...",
           "The shape of made-up data (default: open axes are 64)"},
          fetch_option(options.fetch),
          {"tolerance", &options.tolerance, "X",
           "The error that counts, as a share of the largest value", 0}};
}

}  // namespace pullback
