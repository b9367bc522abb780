#include <algorithm>
#include <cmath>

#include "analysis/batch_axes.h"
#include "analysis/classes.h"
#include "analysis/queries.h"
#include "data/arrays.h"
#include "data/write_png.h"
#include "dataset/examples.h"
#include "dataset/labels.h"
#include "ops/rules.h"
#include "platform/atomic_file.h"
#include "pullback/explain.h"
#include "pullback/ops/image.h"
#include "tasks/guard.h"
#include "tasks/inputs.h"
#include "tasks/options.h"
#include "tasks/results.h"
#include "tasks/text.h"

namespace pullback {
namespace tasks {
namespace {

/// What is explained, and the names that go with it.
struct Example {
  Feeds feeds;
  std::string place = {};
  std::vector<std::string> features = {};
  std::vector<std::string> classes = {};
  /// That of the targets, if the example comes from a table.
  dataset::ColumnScaling scaling = {};
  bool bgr = false;
};

Example read_example(const Graph& graph, const InputSources& sources, int64_t row, const Tensor& of,
                     const Monitor& monitor) {
  const Inputs inputs = read_inputs(graph, sources, {ir::value_of(of)}, true);
  const DataOptions options = sources.options();
  Example example{.classes = options.classes};
  const auto labels = dataset::known_labels(*ir::module_of(graph));
  if (example.classes.empty() && !labels.empty()) example.classes = labels[0].classes;
  if (!inputs.examples) {
    if (row != 0) bad_usage("{} chooses from a table or a folder of pictures", option("row"));
    for (const runtime::Feed& feed : feeds_for_run(graph, inputs.feeds, monitor)) {
      example.feeds.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
    }
    return example;
  }
  const Dataset data = load_unlabelled(inputs, graph, {of}, options, monitor);
  if (row >= data.size()) {
    fail("{}: there is no row {} among {}", dataset::name_of(*inputs.examples), row,
         counted(data.size(), "example"));
  }
  for (const dataset::LabelInfo& info : labels) {
    const bool explained = dataset::output_for(*ir::module_of(graph), info) == ir::value_of(of);
    if (!explained) continue;
    if (example.classes.empty()) example.classes = info.columns;
    if (options.scale != "none") example.scaling = info.scaling;
  }
  const dataset::Examples& examples = dataset::examples_of(data);
  require_complete(examples, row);
  if (examples.indivisible && row != 0)
    bad_usage("the model takes all rows as one example; leave out {}", option("row"));
  example.feeds =
      data.batch(examples.indivisible ? iota(data.size()).to_vector() : Shape{row}).feeds;
  if (examples.name && !examples.indivisible) example.place = examples.name(row);
  const Json::List& features = examples.preprocessing["features"].list();
  if (features.size() == 1) example.features = features[0]["columns"].texts();
  example.bgr = examples.are_pictures() && examples.preprocessing["pictures"]["bgr"].flag();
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
Explanation unscaled(Explanation found, const dataset::ColumnScaling& scaling) {
  if (scaling.empty()) return found;
  const int64_t target = found.targets.item<int64_t>() % std::ssize(scaling.scales);
  found.attributions = found.attributions * scaling.scales[target];
  for (Tensor* scores : {&found.scores, &found.baseline_scores}) {
    if (scores->defined()) *scores = *scores * scaling.scales[target] + scaling.offsets[target];
  }
  return found;
}

/// A binary model's one score speaks for its second class, and so against its first.
Explanation for_class(Explanation found, int64_t target, const std::string& method) {
  found.targets = zeros_like(found.targets) + target;
  if (target == 1) return found;
  if (method == "gradcam") fail("Grad-CAM of a model with one score shows only its second class");
  // The other methods give magnitudes.
  if (method == "integrated_gradients") found.attributions = -found.attributions;
  for (Tensor* scores : {&found.scores, &found.baseline_scores}) {
    if (scores->defined()) *scores = -*scores;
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
  platform::write_file(path, data::encode_png(ir::array_of(map)));
}

/// The attributions of `of` to `wrt`, by default its input, with a first axis for the examples.
Tensor with_examples_first(const Tensor& attributions, const Tensor& of, const Tensor& wrt) {
  const analysis::BatchAxes axes({ir::value_of(of)});
  const std::optional<size_t> axis =
      wrt.defined() ? axes.of(ir::value_of(wrt)) : axes.answer().value;
  if (attributions.rank() < 2) return attributions;
  return axis ? moveaxis(attributions, static_cast<int64_t>(*axis), 0)
              : expand_dims(attributions, 0);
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
                                     {"attribution", values[i] == 0 ? 0.0 : values[i]}}));
  }
  return features;
}

}  // namespace
}  // namespace tasks

using namespace tasks;

Outcome attribute(const Graph& graph, const Data& data, const AttributeOptions& options,
                  const Monitor& monitor) {
  check_options(options);
  const InputSources sources{data, options.data, options.feed, options.classes};
  const auto value = [&](const std::string& name) { return name.empty() ? Tensor() : graph[name]; };
  const Tensor of = options.of.empty() ? analysis::default_output(*ir::module_of(graph))
                                       : analysis::unzipped(graph[options.of]);
  const bool paints = data::extension_of(options.out) == ".png";
  if (!paints) check_result_name(options.out, 1);
  data::OutputGuard guard = guard_of(graph, sources.files());
  guard.protect({options.baseline});
  guard.claim(options.out);
  const Example example = read_example(graph, sources, options.row, of, monitor);
  const std::optional<int64_t> wanted = target_of(options.target, example.classes);
  const bool is_binary =
      example.classes.size() == 2 && analysis::class_count(ir::value_of(of)) == 1;
  if (is_binary && wanted > 1) fail("there is no target {} among 2 classes", *wanted);
  const ExplainOptions how{.method = options.method,
                           .output = value(options.of),
                           .target = is_binary ? 0 : wanted,
                           .wrt = value(options.wrt),
                           .baseline = read_baseline(options.baseline),
                           .steps = options.steps,
                           .noise = options.noise.value_or(ExplainOptions().noise),
                           .seed = static_cast<std::uint64_t>(options.seed.value_or(0)),
                           .threads = options.threads,
                           .precision = options.precision,
                           .device = options.device};
  Explanation found = unscaled(explain(graph, example.feeds, how), example.scaling);
  if (is_binary) found = for_class(found, wanted.value_or(1), options.method);
  if (paints) {
    write_heat_map(example, found.attributions, options.out);
  } else if (!options.out.empty()) {
    const Results results = delivered({{{"attributions", found.attributions}}}, options.out);
    Outcome outcome;
    results.write_text([&](std::string_view text) { outcome.text += text; });
    results.write_json([&](std::string_view text) { outcome.json += text; });
    return outcome;
  }

  if (options.method != "gradcam")
    found.attributions = with_examples_first(found.attributions, of, how.wrt);
  if (found.scores.size() > 1)
    note(monitor, fmt::format("this is the first example; {} with a .npy file writes all of them",
                              option("out")));
  const auto first = [](const Tensor& x) { return take(x, 0).item<double>(); };
  const auto target = take(found.targets, 0).item<int64_t>();
  const std::string name = target < std::ssize(example.classes) ? example.classes[target] : "";
  Json summary = Json::object(
      {{"method", options.method}, {"target", target}, {"score", first(found.scores)}});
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
  summary.set(paints ? "path" : "features",
              paints ? Json(options.out) : Json(ranked(example, found.attributions, options.top)));
  if (paints)
    return {printable(fmt::format("{}\nwrote {}\n", line, options.out)), json_line(summary)};
  TextRows rows;
  for (const Json& feature : summary["features"].list()) {
    rows.push_back(
        {feature["feature"].text(), fmt::format("{:+.6g}", feature["attribution"].number())});
  }
  if (found.attributions.rank() > 3) {
    note(monitor,
         fmt::format("{} with a .png file paints a heat map over a picture", option("out")));
  }
  return {printable(line) + '\n' + columns_text(rows), json_line(summary)};
}

Options options_of(AttributeOptions& options) {
  Options all{
      threads_option(options.threads),
      device_option(options.device),
      precision_option(options.precision),
      {"feed", &options.feed, "[NAME=]FILE|VALUE", "A picture, a table, arrays or a value"},
      {"out", &options.out, "FILE", "Write a .png heat map, or the attributions as an array"},
      seed_option(options.seed),
      {"method",
       &options.method,
       "NAME",
       "How to attribute",
       {},
       {"saliency", "integrated_gradients", "smoothgrad", "gradcam"}},
      {"row", &options.row, "N", "Which example of a table or folder, from 0", 0},
      {"of", &options.of, "NAME", "The scores (default: the output's logits)"},
      {"target", &options.target, "N|CLASS", "Which score (default: the largest)"},
      {"wrt", &options.wrt, "NAME",
       "What to attribute to (default: the input, or the last feature map)"},
      {"baseline", &options.baseline, "FILE|X",
       "Where integrated gradients start (default: 0, after scaling)"},
      {"steps", &options.steps, "N", "Points on the path, or noisy copies", 1},
      {"noise", &options.noise, "X",
       fmt::format("SmoothGrad's, as a share of the input's range (default: {})",
                   ExplainOptions().noise),
       0},
      {"top", &options.top, "N", "How many features to list", 1}};
  add_reading_options(all, options.data, options.classes, false);
  return all;
}

}  // namespace pullback
