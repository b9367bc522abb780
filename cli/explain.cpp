#include "pullback/explain.h"

#include <algorithm>
#include <cmath>

#include "data/arrays.h"
#include "data/atomic_file.h"
#include "data/write_png.h"
#include "data_flags.h"
#include "guard.h"
#include "inputs.h"
#include "ops/rules.h"
#include "output.h"
#include "pullback/ops/image.h"
#include "results.h"
#include "train/examples.h"

namespace pullback::cli {
namespace {

struct Arguments : RunFlags {
  DataFlags data;
  std::string method = "integrated_gradients";
  std::string of;
  std::string wrt;
  std::string target;
  std::string baseline;
  std::optional<int64_t> steps;
  double noise = ExplainOptions().noise;
  int64_t row = 0;
  int64_t top = 10;
};

/// What is explained, and the names that go with it.
struct Example {
  Feeds feeds;
  std::string place = {};
  std::vector<std::string> features = {};
  std::vector<std::string> classes = {};
  /// That of the targets, if the example comes from a table.
  train::Scaling scaling = {};
  bool bgr = false;
};

Example read_example(const Graph& graph, const Arguments& arguments, const Tensor& of) {
  const Inputs inputs = read_inputs(graph, arguments.inputs, {ir::value_of(of)}, true);
  const DataOptions options = arguments.data.options();
  Example example{.classes = options.classes};
  const auto labels = train::remembered_labels(train::remembered_by(*ir::module_of(graph)));
  if (example.classes.empty() && !labels.empty()) example.classes = labels[0].classes;
  if (inputs.data.empty()) {
    if (arguments.row != 0) throw UsageError("--row chooses from a table or a folder of pictures");
    for (const runtime::Feed& feed : feeds_for_run(graph, inputs.feeds)) {
      example.feeds.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
    }
    return example;
  }
  const Dataset data = load_unlabelled(inputs, graph, {of}, options);
  if (arguments.row >= data.size()) {
    fail("{}: there is no row {} among {}", inputs.data, arguments.row,
         counted(data.size(), "example"));
  }
  for (const train::LabelFacts& facts : labels) {
    const bool explained = train::output_for(*ir::module_of(graph), facts) == ir::value_of(of);
    if (!explained || facts.scaling.empty() || options.scale == "none") continue;
    example.classes = facts.columns;
    example.scaling = facts.scaling;
  }
  example.feeds = data.batch({arguments.row}).feeds;
  const train::Examples& examples = train::examples_of(data);
  if (examples.name) example.place = examples.name(arguments.row);
  const Json::List& features = examples.preparation["features"].list();
  if (features.size() == 1) example.features = features[0]["columns"].texts();
  example.bgr = examples.are_pictures() && examples.preparation["pictures"]["bgr"].flag();
  return example;
}

std::optional<int64_t> target_of(const std::string& text, const std::vector<std::string>& classes) {
  if (text.empty()) return std::nullopt;
  const auto named = std::ranges::find(classes, text);
  if (named != classes.end()) return named - classes.begin();
  if (text.size() > 18 || text.find_first_not_of("0123456789") != std::string::npos) {
    fail("the target \"{}\" is neither a number nor the name of a class", text);
  }
  return std::stoll(text);
}

Tensor read_baseline(const std::string& text) {
  if (text.empty()) return {};
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return *end == '\0' ? scalar(number, DType::kFloat64) : read_array(text);
}

/// One example's explanation in its target's own units.
Explanation unscaled(Explanation found, const train::Scaling& scaling) {
  if (scaling.empty()) return found;
  const int64_t target = found.targets.item<int64_t>() % std::ssize(scaling.scales);
  found.attributions = found.attributions * scaling.scales[target];
  for (Tensor* scores : {&found.scores, &found.baseline_scores}) {
    if (scores->defined()) *scores = *scores * scaling.scales[target] + scaling.offsets[target];
  }
  return found;
}

void write_heat_map(const Example& example, const Tensor& attributions, const std::string& path) {
  const auto is_picture = [](const auto& feed) { return feed.second.rank() == 4; };
  const auto feed = std::ranges::find_if(example.feeds, is_picture);
  if (feed == example.feeds.end()) fail("{}: a heat map needs a model that takes pictures", path);
  Tensor picture = take(feed->second, 0);
  if (example.bgr) picture = flip(picture, picture.dim(0) == 3 ? 0 : 2);
  Tensor map = heat_map(picture, take(attributions, 0));
  constexpr int64_t kSmallestShown = 224;
  const int64_t zoom = divide_up(kSmallestShown, std::max(map.dim(0), map.dim(1)));
  map = resize(map, {map.dim(0) * zoom, map.dim(1) * zoom}, {0, 1},
               {.interpolation = Interpolation::kNearest});
  data::write_file(path, data::encode_png(ir::array_of(map)));
}

/// The first example's elements with the largest attributions.
Json::List ranked(const Example& example, const Tensor& attributions, int64_t count) {
  const Tensor own = attributions.rank() > 1 ? take(attributions, 0) : attributions;
  const std::vector<double> values = own.to_vector<double>();
  Json::List features;
  for (const int64_t i :
       slice(argsort(abs(ravel(own)), 0, true), 0, count, 0).to_vector<int64_t>()) {
    Dims place(own.rank(), 0);
    for (int64_t axis = own.rank(), rest = i; axis-- > 0; rest /= own.dim(axis)) {
      place[axis] = rest % own.dim(axis);
    }
    const bool is_named = example.features.size() == values.size();
    features.push_back(Json::object({{"feature", is_named ? example.features[i] : list_text(place)},
                                     {"attribution", values[i]}}));
  }
  return features;
}

void run(const Arguments& arguments) {
  const Graph graph = arguments.common.load();
  const auto value = [&](const std::string& name) { return name.empty() ? Tensor() : graph[name]; };
  const Tensor of =
      arguments.of.empty() ? train::default_output(*ir::module_of(graph)) : graph[arguments.of];
  const bool paints = data::extension_of(arguments.output) == ".png";
  if (!paints) check_result_name(arguments.output, 1);
  data::OutputGuard guard = guard_of(graph, arguments.data.files(arguments.inputs));
  guard.protect({arguments.baseline});
  guard.claim(arguments.output);
  const Example example = read_example(graph, arguments, of);
  const ExplainOptions options{.method = arguments.method,
                               .output = value(arguments.of),
                               .target = target_of(arguments.target, example.classes),
                               .wrt = value(arguments.wrt),
                               .baseline = read_baseline(arguments.baseline),
                               .steps = arguments.steps,
                               .noise = arguments.noise,
                               .seed = static_cast<std::uint64_t>(arguments.seed.value_or(0)),
                               .threads = arguments.common.threads};
  const Explanation found = unscaled(explain(graph, example.feeds, options), example.scaling);
  if (paints) {
    write_heat_map(example, found.attributions, arguments.output);
  } else if (!arguments.output.empty()) {
    Results results;
    results.add("attributions", ir::datum_of(found.attributions));
    return deliver(results, arguments.output, arguments.common.json);
  }

  if (found.scores.size() > 1) note("this is the first example; -o FILE.npy writes all of them");
  const auto first = [](const Tensor& x) { return take(x, 0).item<double>(); };
  const auto target = take(found.targets, 0).item<int64_t>();
  const std::string name = target < std::ssize(example.classes) ? example.classes[target] : "";
  Json summary = Json::object(
      {{"method", arguments.method}, {"target", target}, {"score", first(found.scores)}});
  if (!name.empty()) summary.set("class", name);
  std::string line =
      fmt::format("{}{}score {}{} is {:.6g}", example.place, example.place.empty() ? "" : ": ",
                  target, name.empty() ? "" : " (" + name + ")", first(found.scores));
  if (found.baseline_scores.defined()) {
    const double total = first(sum(reshape(found.attributions, {found.scores.size(), -1}), 1));
    summary.set("baseline_score", first(found.baseline_scores));
    summary.set("total", total);
    line += fmt::format(", and {:.6g} at the baseline; the attributions add up to {:.6g}",
                        first(found.baseline_scores), total);
  }
  summary.set(
      paints ? "path" : "features",
      paints ? Json(arguments.output) : Json(ranked(example, found.attributions, arguments.top)));
  if (arguments.common.json) return print_json(summary);
  print("{}\n", line);
  if (paints) return print("wrote {}\n", arguments.output);
  Table rows;
  for (const Json& feature : summary["features"].list()) {
    rows.push_back(
        {feature["feature"].text(), fmt::format("{:+.6g}", feature["attribution"].number())});
  }
  print_table(rows);
  if (found.attributions.rank() > 2) note("-o FILE.png paints a heat map over a picture");
}

}  // namespace

void add_explain(Command& program) {
  static Arguments arguments;
  Command command =
      program.add("explain", "Say which pixels or features make a model give its score",
                  "  pullback explain resnet.onnx -i cat.jpg --method gradcam -o heat.png\n"
                  "  pullback explain tuned.onnx -i table.csv --row 3\n"
                  "  pullback explain model.onnx -i x.npy --target 2 -o attributions.npy");
  arguments.add_to(command, "A picture, a table, arrays or a value",
                   "Write a .png heat map, or the attributions as an array");
  command.option("--method", arguments.method, "NAME", "How to attribute")
      .one_of({"saliency", "integrated_gradients", "smoothgrad", "gradcam"});
  command.option("--row", arguments.row, "N", "Which example of a table or folder, from 0")
      .at_least(0);
  command.option("--of", arguments.of, "NAME", "The scores (default: the output's logits)");
  command.option("--target", arguments.target, "N|CLASS", "Which score (default: the largest)");
  command.option("--wrt", arguments.wrt, "NAME",
                 "What to attribute to (default: the input, or the last feature map)");
  command.option("--baseline", arguments.baseline, "FILE|X",
                 "Where integrated gradients start (default: 0)");
  command.option("--steps", arguments.steps, "N", "Points on the path, or noisy copies")
      .at_least(1);
  command.option("--noise", arguments.noise, "X", "SmoothGrad's, as a share of the input's range")
      .at_least(0);
  command.option("--top", arguments.top, "N", "How many features to list").at_least(1);
  arguments.data.add_to(command, false);
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
