#include "pullback/explain.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_set>

#include "analysis/queries.h"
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

/// A vector with an entry for each example, shaped to broadcast against `x`.
Tensor by_example(const Tensor& vector, const Tensor& x) {
  return ops::with_trailing_axes(vector, std::max<int64_t>(x.rank() - 1, 0));
}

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
    const Tensor value = value_for(graph, feed.first);
    if (ir::type_of(value).differentiable()) floats.push_back(value);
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
  return scalar(0, DType::kFloat64);
}

/// The last value before the pooling that has the channels of the last convolution.
Tensor last_feature_map(const Tensor& output) {
  const ir::Value* of = ir::value_of(output);
  const ir::Value* found = nullptr;
  const ir::Value* convolved = nullptr;
  std::unordered_set<const ir::Node*> downstream;  // Of `convolved`, with its own node.
  for (const ir::Node* node : schedule(*of->node->region, {of})) {
    node->for_each_dependency([&](const ir::Value* input) {
      if (downstream.contains(input->node)) downstream.insert(node);
    });
    const ir::Type& type = node->output()->type;
    if (!type.differentiable() || !type.shape || type.shape->size() != 4) continue;
    const Dims& shape = *type.shape;
    const bool first = shape[2] != 1 || shape[3] != 1;
    if (node->is(ops::kConv) && first) {
      convolved = node->output();
      downstream = {node};
    }
    if (convolved == nullptr) continue;
    const int64_t channels = (*convolved->type.shape)[1];
    const bool is_map =
        shape[1] == channels ? first : shape[3] == channels && (shape[1] != 1 || shape[2] != 1);
    if (is_map && downstream.contains(node)) found = node->output();
  }
  if (found == nullptr) fail("Grad-CAM needs a model with a 2-D convolution");
  return ir::wrap(found);
}

/// Whether a feature map was moved to NHWC since the convolution that made it.
bool has_channels_last(const ir::Value* value) {
  while (!value->node->is(ops::kConv) && !value->node->is(ops::kTranspose)) {
    const ir::Values& inputs = value->node->inputs;
    const auto image = std::ranges::find_if(inputs, [](const ir::Value* input) {
      return input->type.shape && input->type.shape->size() == 4 && !input->node->is(ops::kStored);
    });
    if (image == inputs.end()) return false;
    value = *image;
  }
  return value->node->is(ops::kTranspose) && value->node->inputs[1]->content == Dims{0, 2, 3, 1};
}

/// The chosen scores and their gradient, at any value of `wrt`.
class ScoreFunction {
 public:
  ScoreFunction(const Graph& graph, const Feeds& feeds, const Tensor& output, const Tensor& wrt,
                const ExplainOptions& options)
      : values_(all_values(graph, feeds, output, wrt)),
        graph_(ir::wrap(ir::copy_module(*ir::module_of(graph), {}, &values_))),
        session_(graph_, {.threads = options.threads, .seed = options.seed}) {
    for (size_t i = 0; i < feeds.size(); ++i) feeds_.emplace_back(values_[i + 2], feeds[i].second);
    const Tensors first = session_.run(feeds_, {values_[0], values_[1]});
    point = first[1];
    const bool has_rows = first[0].rank() > 0 && point.rank() > 0 &&
                          first[0].dim(0) == point.dim(0) &&
                          (point.rank() > 1 || first[0].rank() > 1);
    rows_ = has_rows ? point.dim(0) : 1;
    if (first[0].size() == 0) fail("there is no score to explain");
    const Tensor table = reshape(first[0], {rows_, -1});
    if (options.target && (*options.target < 0 || *options.target >= table.dim(1))) {
      fail("there is no target {} among {} scores", *options.target, table.dim(1));
    }
    targets = options.target ? full(rows_, *options.target, DType::kInt64) : argmax(table, 1);
    const Tensor mask = one_hot(targets, table.dim(1), output.dtype());
    scores_ = ravel(take_along_axis(reshape(values_[0], {rows_, -1}), expand_dims(targets, 1), 1));
    gradient_ = grad(values_[0], {values_[1]}, {reshape(mask, first[0].shape())})[0];
    std::erase_if(feeds_, [&](const auto& feed) {
      return ir::value_of(std::get<Tensor>(feed.first)) == ir::value_of(values_[1]);
    });
  }

  [[nodiscard]] Tensor scores(const Tensor& x) const { return run(scores_, x); }
  [[nodiscard]] Tensor gradient(const Tensor& x) const { return wide(run(gradient_, x)); }
  /// Each example's elements as a row.
  [[nodiscard]] Tensor rows(const Tensor& x) const { return reshape(x, {rows_, -1}); }

  Tensor point;
  Tensor targets;

 private:
  static Tensors all_values(const Graph& graph, const Feeds& feeds, const Tensor& output,
                            const Tensor& wrt) {
    Tensors values{output, wrt};
    for (const auto& feed : feeds) values.push_back(value_for(graph, feed.first));
    return values;
  }

  [[nodiscard]] Tensor run(const Tensor& fetch, const Tensor& x) const {
    Feeds feeds = feeds_;
    feeds.emplace_back(values_[1], x);
    return session_.run(feeds, {fetch})[0];
  }

  Tensors values_;
  Graph graph_;
  Session session_;
  Feeds feeds_;
  int64_t rows_ = 1;
  Tensor scores_;
  Tensor gradient_;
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
    total = total + abs(function.gradient(x + noise * by_example(spread, x)));
  }
  return total / count;
}

Tensor gradcam(const ScoreFunction& function, bool channels_last) {
  if (function.point.rank() != 4) {
    fail("Grad-CAM needs a feature map with 4 axes, not {}",
         to_string(ir::type_of(function.point)));
  }
  const auto planes = [&](const Tensor& x) { return channels_last ? moveaxis(x, 3, 1) : x; };
  const Tensor weights = mean(planes(function.gradient(function.point)), {2, 3}, true);
  return relu(sum(weights * planes(wide(function.point)), 1));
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
  const Tensor output =
      options.output.defined()
          ? options.output
          : analysis::head_of(analysis::default_output(*ir::module_of(graph))).logits;
  Tensor wrt = options.wrt;
  if (!wrt.defined())
    wrt = method == "gradcam" ? last_feature_map(output) : only_float(graph, feeds);
  if (const ir::Node* cut =
          analysis::cutting_nodes({ir::value_of(output)}, {ir::value_of(wrt)})[0]) {
    fail("no gradient reaches {}: it is cut by {}", describe(ir::value_of(wrt)), describe(*cut));
  }

  const ScoreFunction function(graph, feeds, output, wrt, options);
  Explanation result{.targets = function.targets, .scores = function.scores(function.point)};
  if (method == "saliency") {
    result.attributions = abs(function.gradient(function.point));
  } else if (method == "smoothgrad") {
    result.attributions = smoothgrad(function, options);
  } else if (method == "gradcam") {
    result.attributions = gradcam(function, has_channels_last(ir::value_of(wrt)));
  } else {
    const Tensor baseline = options.baseline.defined() ? options.baseline : default_baseline(wrt);
    const Tensor start = broadcast_to(wide(baseline), function.point.shape());
    result.baseline_scores = function.scores(start);
    const Tensor change = wide(result.scores) - wide(result.baseline_scores);
    result.attributions = integrated_gradients(function, start, change, options.steps);
  }
  result.attributions = astype(result.attributions, wrt.dtype());
  return result;
}

}  // namespace pullback
