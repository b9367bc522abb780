#include "pullback/explain.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/feature_maps.h"
#include "analysis/input_scaling.h"
#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "autodiff/activity.h"
#include "dataset/micro_batches.h"
#include "dataset/preprocessing.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "graph/rewrite.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/grad.h"
#include "pullback/ops/random.h"

namespace pullback {
namespace {

Tensor wide(const Tensor& x) { return astype(x, DType::kFloat64); }

/// The points and weights of Gauss-Legendre quadrature on [0, 1].
std::vector<std::pair<double, double>> quadrature(int64_t count) {
  std::vector<std::pair<double, double>> rule;
  const auto n = static_cast<double>(count);
  for (int64_t i = 0; i < count; ++i) {
    double x = std::cos(std::numbers::pi * (static_cast<double>(i) + 0.75) / (n + 0.5));
    double slope = 0;
    for (int step = 0; step < 8; ++step) {  // Newton's method on the Legendre polynomial.
      double value = 1;
      double lower = 0;
      for (double k = 1; k <= n; ++k) {
        lower = std::exchange(value, ((2 * k - 1) * x * value - (k - 1) * lower) / k);
      }
      slope = n * (x * value - lower) / (x * x - 1);
      x -= value / slope;
    }
    rule.emplace_back((1 + x) / 2, 1 / ((1 - x * x) * slope * slope));
  }
  return rule;
}

Tensor value_for(const Graph& graph, const Key& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? graph[*name] : std::get<Tensor>(key);
}

Tensor only_float(const Graph& graph, const Feeds& feeds) {
  Tensors floats;
  for (const auto& feed : feeds) {
    const ir::Value* value = analysis::real_value(ir::value_of(value_for(graph, feed.first)));
    if (value->type.differentiable()) floats.push_back(ir::wrap(value));
  }
  if (floats.size() != 1) {
    fail("{} of the feeds hold floats, so say which value to attribute to (wrt)", floats.size());
  }
  return floats[0];
}

/// The value of `wrt` that the model's first layer sees as zeros.
Tensor default_baseline(const Tensor& wrt) {
  const ir::Module& module = *ir::module_of(wrt);
  for (const auto& [name, scaling] : dataset::folded_scaling(module).inputs) {
    if (module.find(name) == ir::value_of(wrt))
      return dataset::by_column(ir::value_of(wrt), scaling.offsets);
  }
  const std::optional<analysis::InputScaling> own = ir::value_of(wrt)->node->is(ops::kPlaceholder)
                                                        ? analysis::input_scaling(ir::value_of(wrt))
                                                        : std::nullopt;
  return own ? own->offset : scalar(0, DType::kFloat64);
}

/// A model's chosen scores and their gradient, at any value of `wrt`, for one micro-batch at a
/// time.
class ScoreFunction {
 public:
  /// It adds to the graph of `output` and `wrt`.
  ScoreFunction(const Tensor& output, Tensor wrt, const analysis::BatchAxes& axes,
                const ExplainOptions& options)
      : output_(output),
        wrt_(std::move(wrt)),
        cotangent_(ir::placeholder(*ir::module_of(output), ir::type_of(output))),
        gradient_(grad(output, {wrt_}, {.cotangent = cotangent_, .straight_through = true})[0]),
        session_(ir::wrap(ir::module_of(output)->shared_from_this()),
                 {.threads = options.threads,
                  .seed = options.seed,
                  .device = options.device,
                  .precision = options.precision}),
        axes_(axes),
        target_(options.target) {}

  /// Sets `point` and `targets` for these feeds.
  void start(const std::vector<runtime::Feed>& feeds) {
    feeds_.clear();
    for (const runtime::Feed& feed : feeds)
      feeds_.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
    const Tensors first = session_.run(feeds_, {output_, wrt_});
    const Tensor& all = first[0];
    if (all.size() == 0) fail("there is no score to explain");
    point = first[1];
    const auto axis_in = [&](const Tensor& value, const Tensor& data) {
      const std::optional<size_t> axis = axes_.of(ir::value_of(value));
      return axis && std::cmp_less(*axis, data.rank()) ? static_cast<int64_t>(*axis) : -1;
    };
    const int64_t in_output = axis_in(output_, all);
    const int64_t in_point = axis_in(wrt_, point);
    const bool has_rows = in_output >= 0 && in_point >= 0 &&
                          all.dim(in_output) == point.dim(in_point) &&
                          (point.rank() > 1 || all.rank() > 1);
    rows_ = has_rows ? point.dim(in_point) : 1;
    output_axis_ = has_rows ? in_output : 0;
    axis_ = has_rows ? in_point : 0;

    const Tensor table = rows(all, output_axis_);
    if (target_ && (*target_ < 0 || *target_ >= table.dim(1)))
      fail("there is no target {} among {} scores", *target_, table.dim(1));
    targets = target_ ? full(rows_, *target_, DType::kInt64) : argmax(table, 1);
    const Tensor mask = one_hot(targets, table.dim(1), output_.dtype());
    std::erase_if(feeds_, [&](const auto& feed) {
      return ir::value_of(std::get<Tensor>(feed.first)) == ir::value_of(wrt_);
    });
    feeds_.emplace_back(cotangent_,
                        moved(reshape(mask, moved(all, output_axis_, 0).shape()), 0, output_axis_));
  }

  [[nodiscard]] Tensor scores(const Tensor& x) const {
    return ravel(take_along_axis(rows(run(output_, x), output_axis_), expand_dims(targets, 1), 1));
  }
  [[nodiscard]] Tensor gradient(const Tensor& x) const { return wide(run(gradient_, x)); }
  /// Each example's elements as a row, of a value that is shaped like `point`.
  [[nodiscard]] Tensor rows(const Tensor& x) const { return rows(x, axis_); }
  /// A vector with an entry for each example, shaped to broadcast against `point`.
  [[nodiscard]] Tensor by_example(const Tensor& vector) const {
    return ops::with_trailing_axes(vector, std::max<int64_t>(point.rank() - 1 - axis_, 0));
  }

  Tensor point;
  Tensor targets;

 private:
  static Tensor moved(const Tensor& x, int64_t from, int64_t to) {
    return from == to ? x : moveaxis(x, from, to);
  }

  [[nodiscard]] Tensor rows(const Tensor& x, int64_t axis) const {
    return reshape(moved(x, axis, 0), {rows_, -1});
  }

  [[nodiscard]] Tensor run(const Tensor& fetch, const Tensor& x) const {
    Feeds feeds = feeds_;
    feeds.emplace_back(wrt_, x);
    return session_.run(feeds, {fetch})[0];
  }

  Tensor output_;
  Tensor wrt_;
  Tensor cotangent_;
  Tensor gradient_;
  Session session_;
  const analysis::BatchAxes& axes_;
  std::optional<int64_t> target_;
  Feeds feeds_;
  int64_t rows_ = 1;
  int64_t output_axis_ = 0;
  int64_t axis_ = 0;
};

Tensor integrated_gradients(const ScoreFunction& function, const Tensor& start,
                            const Tensor& change, std::optional<int64_t> steps) {
  const Tensor span = wide(function.point) - start;
  for (int64_t count = steps.value_or(32);; count *= 2) {
    Tensor total = zeros_like(span);
    for (const auto& [place, weight] : quadrature(count)) {
      total = total + weight * function.gradient(start + place * span);
    }
    total = total * span;
    const Tensor gap = abs(sum(function.rows(total), 1) - change);
    if (steps || count >= 1024 || all(gap <= 1e-3 * abs(change)).item<bool>()) return total;
  }
}

Tensor smoothgrad(const ScoreFunction& function, const ExplainOptions& options) {
  const Tensor x = wide(function.point);
  const Tensor spread = options.noise * (max(function.rows(x), 1) - min(function.rows(x), 1));
  const random::Generator generator(options.seed);
  const int64_t count = options.steps.value_or(32);
  Tensor total = zeros_like(x);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor noise = random::normal(generator, x.shape(), 0, 1, DType::kFloat64);
    total = total + abs(function.gradient(x + noise * function.by_example(spread)));
  }
  return total / count;
}

Tensor gradcam(const ScoreFunction& function, int64_t channel_axis) {
  if (function.point.rank() != 4) {
    fail("Grad-CAM needs a feature map with 4 axes, not {}",
         to_string(ir::type_of(function.point)));
  }
  const auto planes = [&](const Tensor& x) { return moveaxis(x, channel_axis, 1); };
  const Tensor weights = mean(planes(function.gradient(function.point)), {2, 3}, true);
  return relu(sum(weights * planes(wide(function.point)), 1));
}

Explanation explain_micro_batch(const ScoreFunction& function, const ExplainOptions& options,
                                const Tensor& baseline, int64_t channel_axis) {
  Explanation result{.targets = function.targets, .scores = function.scores(function.point)};
  if (options.method == "saliency") {
    result.attributions = abs(function.gradient(function.point));
  } else if (options.method == "smoothgrad") {
    result.attributions = smoothgrad(function, options);
  } else if (options.method == "gradcam") {
    result.attributions = gradcam(function, channel_axis);
  } else {
    const Tensor start = broadcast_to(wide(baseline), function.point.shape());
    result.baseline_scores = function.scores(start);
    const Tensor change = wide(result.scores) - wide(result.baseline_scores);
    result.attributions = integrated_gradients(function, start, change, options.steps);
  }
  result.attributions = astype(result.attributions, function.point.dtype());
  return result;
}

/// `explain`, once the options hold the output, `wrt` and the baseline.
Explanation explain_chosen(const Graph& graph, const Feeds& feeds, const ExplainOptions& options,
                           int64_t channel_axis) {
  Tensors copies{options.output, options.wrt};
  for (const auto& feed : feeds) copies.push_back(value_for(graph, feed.first));
  const std::shared_ptr<ir::Module> module = ir::copy_module(*ir::module_of(graph), {}, &copies);
  std::vector<runtime::Feed> given;
  for (size_t i = 0; i < feeds.size(); ++i)
    given.push_back({ir::value_of(copies[i + 2]), ir::datum_of(feeds[i].second)});
  const ir::Value* wrt = ir::value_of(copies[1]);
  const analysis::BatchAxes axes({ir::value_of(copies[0])});
  const dataset::MicroBatches micro_batches(given, axes);
  ScoreFunction function(copies[0], copies[1], axes, options);

  const size_t axis = axes.of(wrt).value_or(0);
  const Array& baseline = ir::array_of(options.baseline);
  std::vector<Explanation> parts;
  for (int64_t index = 0; index < micro_batches.count(); ++index) {
    function.start(micro_batches.feeds(index));
    const bool by_example = axis < baseline.rank() &&
                            std::cmp_equal(baseline.rank(), function.point.rank()) &&
                            baseline.shape[axis] == micro_batches.rows();
    parts.push_back(explain_micro_batch(
        function, options,
        ir::wrap(by_example ? micro_batches.padded_part(baseline, index, axis) : baseline),
        channel_axis));
  }
  const auto joined = [&](Tensor Explanation::*member, size_t along) {
    std::vector<Array> arrays;
    for (const Explanation& part : parts) {
      if (!(part.*member).defined()) return Tensor();
      arrays.push_back(ir::array_of(part.*member));
    }
    return ir::wrap(micro_batches.join(wrt, arrays, along));
  };
  return {joined(&Explanation::attributions, axis), joined(&Explanation::targets, 0),
          joined(&Explanation::scores, 0), joined(&Explanation::baseline_scores, 0)};
}

}  // namespace

Explanation explain(const Graph& graph, const Feeds& feeds, const ExplainOptions& options) {
  const std::string& method = options.method;
  if (method != "saliency" && method != "integrated_gradients" && method != "smoothgrad" &&
      method != "gradcam") {
    fail(
        "there is no method \"{}\"; there are saliency, integrated_gradients, smoothgrad and "
        "gradcam",
        method);
  }
  if (options.steps.value_or(1) < 1) fail("an explanation cannot take {} steps", *options.steps);
  if (!(options.noise >= 0)) fail("the noise cannot be {}", options.noise);
  if (options.baseline.defined() && method != "integrated_gradients")
    fail("{} has no baseline", method);
  for (const Tensor& value : {options.output, options.wrt}) {
    if (value.defined() && ir::module_of(value) != ir::module_of(graph).get()) {
      fail("this {} is not a value of the graph that is explained", to_string(ir::type_of(value)));
    }
  }
  const ir::Scope temporary(ir::temporary_nodes(*ir::module_of(graph)));
  ExplainOptions chosen = options;
  chosen.output = options.output.defined()
                      ? analysis::unzipped(options.output)
                      : analysis::head_of(analysis::default_output(*ir::module_of(graph))).logits;
  const ir::Value* output = ir::value_of(chosen.output);
  int64_t channel_axis = 1;
  if (method == "gradcam") {
    const analysis::FeatureMaps maps = analysis::feature_maps(output);
    if (!chosen.wrt.defined() && maps.last == nullptr)
      fail("Grad-CAM needs a model with a 2-D convolution");
    if (!chosen.wrt.defined()) chosen.wrt = ir::wrap(maps.last);
    const auto known = maps.channel_axes.find(ir::value_of(chosen.wrt));
    if (known != maps.channel_axes.end()) channel_axis = known->second;
  }
  if (!chosen.wrt.defined()) chosen.wrt = only_float(graph, feeds);
  chosen.wrt = ir::wrap(analysis::real_value(ir::value_of(chosen.wrt)));
  if (!chosen.baseline.defined()) chosen.baseline = default_baseline(chosen.wrt);
  const ir::Value* wrt = ir::value_of(chosen.wrt);
  // An export's integers are read as they are, and not by way of their real values.
  if (chosen.wrt.name().ends_with(analysis::kRealSuffix) && !analysis::depends_on(output, {wrt}))
    fail("no gradient reaches {}; explain the model that this one was exported from",
         describe(wrt));
  const ir::Node* cut = analysis::cutting_nodes({output}, {wrt})[0];
  // The gradient passes straight through quantisers, so they cut nothing.
  if (cut != nullptr && !autodiff::Activity(*output->node->region, {output}, {wrt}, true)(output))
    fail("no gradient reaches {}: it is cut by {}", describe(wrt), describe(*cut));
  return explain_chosen(graph, feeds, chosen, channel_axis);
}

}  // namespace pullback
