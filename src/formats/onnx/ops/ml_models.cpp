// The models of ai.onnx.ml: linear ones, support vector machines and trees. Where the specification
// is silent, as on classifiers with one score for two classes, they follow ONNX Runtime.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/forest.h"
#include "pullback/control.h"
#include "pullback/ops/special.h"

namespace pullback::onnx {
namespace {

using ops::Forest;

enum class PostTransform : std::uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform transform_of(const OnnxNode& node) {
  return static_cast<PostTransform>(
      node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Tensor transformed(const Tensor& scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::kNone:
      return scores;
    case PostTransform::kSoftmax:
      return softmax(scores);
    case PostTransform::kLogistic:
      return sigmoid(scores);
    case PostTransform::kSoftmaxZero:
      return where(equal(scores, 0), 0, softmax(where(equal(scores, 0), -HUGE_VAL, scores)));
    default:
      return std::numbers::sqrt2 * erfinv(2 * scores - 1);
  }
}

/// The input as a matrix of floats.
Tensor features(const OnnxNode& node) {
  const Tensor x = ops::as_matrix(node.input());
  return x.dtype() == DType::kFloat64 ? x : astype(x, DType::kFloat32);
}

Tensor weights(const OnnxNode& node, std::string_view name) {
  return astype(node.stored(name),
                node.input().dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32);
}

void require_entries(std::string_view name, size_t found, size_t count) {
  if (found != count) fail("attribute \"{}\" must have {} entries, not {}", name, count, found);
}

Tensor labels_of(const OnnxNode& node) {
  return node.one_of({"classlabels_strings", "classlabels_ints", "classlabels_int64s"});
}

Tensor regression(const OnnxNode& node, const Tensor& scores) {
  return astype(transformed(scores, transform_of(node)), DType::kFloat32);
}

OpOutputs classification(const OnnxNode& node, const Tensor& scores) {
  return {take(labels_of(node), argmax(scores, 1)), regression(node, scores)};
}

/// The scores of two classes, from the margin of the second.
Tensor both_sides(const Tensor& margin) { return concatenate({-margin, margin}, 1); }

/// With `tied`, the two rows of weights are each other's negatives. Both then get the same gradient
/// but for its sign, whichever score a loss reads, so training keeps them so.
Tensor linear_scores(const OnnxNode& node, int64_t count, std::string_view bias,
                     bool tied = false) {
  const auto rows = [&](const Tensor& x) { return tied ? (x - flip(x, 0)) * 0.5 : x; };
  const Tensor product =
      matmul(features(node), transpose(rows(reshape(weights(node, "coefficients"), {count, -1}))));
  return node.numbers(bias).empty() ? product : product + rows(weights(node, bias));
}

/// Whether the second half of a list is the negative of the first, as in scikit-learn's models of
/// two classes.
bool has_opposite_halves(const std::vector<float>& numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  return std::equal(numbers.begin(), middle, middle, numbers.end(),
                    [](float a, float b) { return a == -b; });
}

OpOutputs LinearRegressor(const OnnxNode& node) {
  return regression(node, linear_scores(node, node.count("targets", 1), "intercepts"));
}

OpOutputs LinearClassifier(const OnnxNode& node) {
  node.ignore("multi_class");  // It only records how the model was trained.
  const int64_t intercepts = std::ssize(node.numbers("intercepts"));
  const int64_t count = intercepts > 0 ? intercepts : labels_of(node).size();
  const bool tied = count == 2 && has_opposite_halves(node.numbers("coefficients")) &&
                    has_opposite_halves(node.numbers("intercepts"));
  const Tensor scores = linear_scores(node, count, "intercepts", tied);
  return classification(
      node, intercepts == 1 && labels_of(node).size() == 2 ? both_sides(scores) : scores);
}

/// The kernel of each row with each of the `count` vectors in an attribute.
Tensor kernels(const OnnxNode& node, std::string_view name, int64_t count) {
  std::vector<float> parameters = node.numbers("kernel_params");
  parameters.resize(3);
  const Tensor x = features(node);
  const Tensor vectors = reshape(weights(node, name), {count, -1});
  const size_t kind = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kind == 2) return exp(-parameters[0] * sum(square(expand_dims(x, 1) - vectors), 2));
  Tensor products = matmul(x, transpose(vectors));
  if (kind == 0) return products;
  const Tensor shifted = products * parameters[0] + parameters[1];
  return kind == 1 ? power(shifted, parameters[2]) : tanh(shifted);
}

OpOutputs SVMRegressor(const OnnxNode& node) {
  const int64_t count = node.count("n_supports", 0, 0);
  for (const std::string_view name : {"kernel_params", "kernel_type", "support_vectors"})
    node.ignore(name);
  const Tensor scores = count == 0 ? linear_scores(node, 1, "rho")
                                   : matmul(kernels(node, "support_vectors", count),
                                            expand_dims(weights(node, "coefficients"), 1)) +
                                         weights(node, "rho");
  return regression(node,
                    node.flag("one_class") ? where(scores > 0, ones_like(scores), -1) : scores);
}

/// The probability of each class, from `wins[row, i, j]`: that of i rather than j. This is the
/// iteration of Wu, Lin and Weng (2004), which stops where LIBSVM stops.
Tensor couple_pairs(const Tensor& wins, int64_t classes) {
  const Tensor losses = swapaxes(wins, 1, 2);
  const Tensor diagonal = sum(square(losses), 2, true);
  const Tensor identity = one_hot(arange(0, classes), classes, wins.dtype());
  const Tensor matrix = identity * diagonal - wins * losses;
  const auto residual = [&](const Tensor& p) {
    const Tensor image = matmul(matrix, p);
    return sum(p * image, 1, true) - image;
  };
  const auto is_open = [&](const Tensor& p) {
    return max(abs(residual(p)), 1, true) >= 0.005 / static_cast<double>(classes);
  };
  const auto sweep = [&](const Tensors& state) -> Tensors {
    Tensor p = state[0];
    const Tensor open = is_open(p);
    for (int64_t i = 0; i < classes; ++i) {
      const Tensor change = where(open, residual(p) / diagonal, 0) * slice(identity, i, i + 1, 1);
      p = (p + change) / (1 + sum(change, 1, true));
    }
    return {p, state[1] + 1};
  };
  const Tensors first = {ones_like(diagonal) / classes, scalar(0, DType::kInt64)};
  const auto goes_on = [&](const Tensors& state) {
    return any(is_open(state[0])) & (state[1] < 100);
  };
  return squeeze(while_loop(goes_on, sweep, first)[0], 2);
}

OpOutputs SVMClassifier(const OnnxNode& node) {
  const Shape counts = node.integers("vectors_per_class");
  const int64_t classes = labels_of(node).size();
  const bool has_probabilities = !node.numbers("prob_a").empty();
  for (const std::string_view name : {"prob_b", "support_vectors"}) node.ignore(name);
  if (classes < 2 && !counts.empty()) fail("it needs two classes, but has {}", classes);
  if (counts.empty())
    return classification(node,
                          kernels(node, "coefficients", classes) + take(weights(node, "rho"), 0));

  // Each pair of classes has a vote, from the vectors of both. A vector has a coefficient for each
  // class but its own. The file must hold as much before any table of that size is made.
  require_entries("vectors_per_class", counts.size(), classes);
  require_entries("rho", node.numbers("rho").size(), product({classes, classes - 1}) / 2);
  int64_t total = 0;
  for (const int64_t count : counts) {
    if (count < 0 || count > INT32_MAX) fail("a class cannot have {} vectors", count);
    total += count;
  }
  require_entries("coefficients", node.numbers("coefficients").size(),
                  product({classes - 1, total}));
  const Tensor pairs = argwhere(expand_dims(arange(0, classes), 1) < arange(0, classes));
  const Tensor first = take(pairs, 0, 1);
  const Tensor second = take(pairs, 1, 1);
  const Tensor ends = cumsum(Tensor::from(counts), 0);
  const Tensor products = kernels(node, "support_vectors", total);
  const Tensor owners =
      sum(astype(expand_dims(arange(0, total), 1) >= ends, DType::kInt64), 1, true);
  const Tensor coefficients =
      transpose(reshape(weights(node, "coefficients"), {classes - 1, total}));
  const Tensor scores =
      matmul(products, where(equal(owners, first), take(coefficients, second - 1, 1),
                             where(equal(owners, second), take(coefficients, first, 1), 0))) +
      weights(node, "rho");
  const Tensor labels =
      take(labels_of(node), argmax(sum(one_hot(where(scores > 0, first, second), classes), 1), 1));
  if (!has_probabilities)
    return {labels, regression(node, classes == 2 ? both_sides(scores) : scores)};

  const Tensor wins =
      clip(sigmoid(-(scores * weights(node, "prob_a") + weights(node, "prob_b"))), 1e-7, 1 - 1e-7);
  const Tensor blank = zeros(joined({size_of(scores, 0), classes * classes}), scores.dtype());
  const Tensor table = scatter(scatter(blank, first * classes + second, wins, 1),
                               second * classes + first, 1 - wins, 1);
  return {labels, regression(node, couple_pairs(reshape(table, {-1, classes, classes}), classes))};
}

/// A list of integers that has `count` entries, or if it may be missing, as many zeros.
Shape column(const OnnxNode& node, std::string_view name, size_t count, bool required = true) {
  Shape values = node.integers(name);
  if (values.empty() && !required) values.resize(count);
  require_entries(name, values.size(), count);
  return values;
}

/// A list of floats, or the tensor that stands for it. Empty if there is neither.
std::vector<double> reals(const OnnxNode& node, const std::string& name) {
  const std::string precise = name + "_as_tensor";
  if (!node.has(name) && !node.has(precise)) return {};
  return node.one_of({name, precise}).to_vector<double>();
}

Forest::Test test_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "",           "LEAF"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames) || name.empty())
    throw Unsupported(fmt::format("the mode \"{}\"", name));
  return static_cast<Forest::Test>(found - kNames);
}

/// The trees of the two older ops, whose votes are in the attributes that begin with `prefix`.
/// Without a `target_count`, all votes are for one score.
Forest listed_forest(const OnnxNode& node, const std::string& prefix,
                     std::optional<int64_t> target_count) {
  node.ignore("nodes_hitrates");
  node.ignore("nodes_hitrates_as_tensor");
  const std::vector<std::string> modes = node.texts("nodes_modes");
  const size_t count = modes.size();
  const Shape trees = column(node, "nodes_treeids", count);
  const Shape ids = column(node, "nodes_nodeids", count);
  const Shape columns = column(node, "nodes_featureids", count);
  const Shape children[] = {column(node, "nodes_falsenodeids", count),
                            column(node, "nodes_truenodeids", count)};
  const Shape nan_passes = column(node, "nodes_missing_value_tracks_true", count, false);
  const std::vector<double> thresholds = reals(node, "nodes_values");
  require_entries("nodes_values", thresholds.size(), count);
  std::map<std::pair<int64_t, int64_t>, int64_t> positions;
  for (size_t i = 0; i < count; ++i) {
    const bool is_new = positions.emplace(std::pair(trees[i], ids[i]), i).second;
    if (!is_new) fail("tree {} has node {} twice", trees[i], ids[i]);
  }
  const auto position = [&](int64_t tree, int64_t id) {
    const auto found = positions.find({tree, id});
    if (found == positions.end()) fail("tree {} has no node {}", tree, id);
    return found->second;
  };

  const std::vector<double> amounts = reals(node, prefix + "_weights");
  const Shape vote_trees = column(node, prefix + "_treeids", amounts.size());
  const Shape vote_ids = column(node, prefix + "_nodeids", amounts.size());
  const Shape targets = column(node, prefix + "_ids", amounts.size());
  std::vector<std::vector<Forest::Vote>> votes(count);
  for (size_t i = 0; i < amounts.size(); ++i) {
    votes[position(vote_trees[i], vote_ids[i])].push_back(
        {target_count ? targets[i] : 0, amounts[i]});
  }

  Forest forest;
  forest.target_count = target_count.value_or(1);
  std::vector<bool> is_child(count);
  for (size_t i = 0; i < count; ++i) {
    Forest::Node added{test_named(modes[i]),
                       nan_passes[i] != 0,
                       columns[i],
                       thresholds[i],
                       {},
                       forest.votes.size(),
                       forest.votes.size() + votes[i].size()};
    for (size_t side = 0; side < 2 && added.test != Forest::Test::kLeaf; ++side) {
      added.children[side] = position(trees[i], children[side][i]);
      is_child[added.children[side]] = true;
    }
    forest.nodes.push_back(added);
    forest.votes.insert(forest.votes.end(), votes[i].begin(), votes[i].end());
  }
  // Pruning can leave nodes that nothing leads to. They are no trees of their own.
  std::set<int64_t> rooted;
  for (size_t i = 0; i < count; ++i) {
    if (!is_child[i] && rooted.insert(trees[i]).second)
      forest.roots.push_back(static_cast<int64_t>(i));
  }
  return forest;
}

Tensor plus_base(const Tensor& scores, const std::vector<double>& base) {
  return base.empty() ? scores : scores + astype(Tensor::from(base), scores.dtype());
}

OpOutputs TreeEnsembleRegressor(const OnnxNode& node) {
  Forest forest = listed_forest(node, "target", node.count("n_targets", 1));
  constexpr Forest::Aggregate kAggregates[] = {Forest::Aggregate::kSum, Forest::Aggregate::kAverage,
                                               Forest::Aggregate::kMin, Forest::Aggregate::kMax};
  forest.aggregate =
      kAggregates[node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
  return regression(node,
                    plus_base(ops::run_forest(features(node), forest), reals(node, "base_values")));
}

OpOutputs TreeEnsembleClassifier(const OnnxNode& node) {
  const int64_t classes = labels_of(node).size();
  const Shape voted = node.integers("class_ids");
  const bool has_one_score = classes == 2 && std::adjacent_find(voted.begin(), voted.end(),
                                                                std::not_equal_to()) == voted.end();
  const Forest forest =
      listed_forest(node, "class", has_one_score ? std::nullopt : std::optional(classes));
  const bool is_probability =
      transform_of(node) == PostTransform::kNone &&
      std::all_of(forest.votes.begin(), forest.votes.end(),
                  [](const Forest::Vote& vote) { return vote.weight >= 0; });
  std::vector<double> base = reals(node, "base_values");
  if (has_one_score && base.size() == 2) base.erase(base.begin());
  const Tensor scores = plus_base(ops::run_forest(features(node), forest), base);
  if (!has_one_score) return classification(node, scores);
  return classification(node,
                        is_probability ? concatenate({1 - scores, scores}, 1) : both_sides(scores));
}

template <class Enum>
Enum numbered(std::string_view name, int64_t value, Enum last) {
  if (value < 0 || value > static_cast<int64_t>(last))
    throw Unsupported(fmt::format("{}={}", name, value));
  return static_cast<Enum>(value);
}

OpOutputs TreeEnsemble(const OnnxNode& node) {
  node.ignore("nodes_hitrates");
  const auto modes = node.tensor("nodes_modes").to_vector<int64_t>();
  const auto thresholds = node.tensor("nodes_splits").to_vector<double>();
  const auto amounts = node.tensor("leaf_weights").to_vector<double>();
  const size_t count = modes.size();
  require_entries("nodes_splits", thresholds.size(), count);
  const Shape columns = column(node, "nodes_featureids", count);
  const Shape children[] = {column(node, "nodes_falsenodeids", count),
                            column(node, "nodes_truenodeids", count)};
  const Shape is_leaf[] = {column(node, "nodes_falseleafs", count),
                           column(node, "nodes_trueleafs", count)};
  const Shape nan_passes = column(node, "nodes_missing_value_tracks_true", count, false);
  const Shape targets = column(node, "leaf_targetids", amounts.size());

  Forest forest;
  forest.roots = node.integers("tree_roots");
  forest.members = reals(node, "membership_values");
  forest.target_count = node.count("n_targets", 1);
  forest.aggregate = numbered("aggregate_function", node.integer("aggregate_function", 1),
                              Forest::Aggregate::kMax);
  size_t member = 0;
  for (size_t i = 0; i < count; ++i) {
    Forest::Node added{numbered("nodes_modes", modes[i], Forest::Test::kMember), nan_passes[i] != 0,
                       columns[i], thresholds[i]};
    for (size_t side = 0; side < 2; ++side) {
      // The leaves are numbered on their own, and here follow the other nodes.
      const bool leads_to_leaf = is_leaf[side][i] != 0;
      const int64_t child = children[side][i];
      if (child < 0 || child >= (leads_to_leaf ? std::ssize(amounts) : std::ssize(modes))) {
        fail("the trees have no {} {}", leads_to_leaf ? "leaf" : "node", child);
      }
      added.children[side] = child + (leads_to_leaf ? std::ssize(modes) : 0);
    }
    if (added.test == Forest::Test::kMember) {  // Each set ends with NaN.
      added.begin = member;
      while (member < forest.members.size() && !std::isnan(forest.members[member])) ++member;
      added.end = member;
      member = std::min(member + 1, forest.members.size());
    }
    forest.nodes.push_back(added);
  }
  for (size_t i = 0; i < amounts.size(); ++i) {
    forest.nodes.push_back({.begin = i, .end = i + 1});
    forest.votes.push_back({targets[i], amounts[i]});
  }
  return transformed(
      ops::run_forest(node.input(), forest),
      numbered("post_transform", node.integer("post_transform", 0), PostTransform::kProbit));
}

}  // namespace

void add_ml_models_importers(Importers& table) {
  table.add(kMlDomain, {
                           {"LinearClassifier", LinearClassifier},
                           {"LinearRegressor", LinearRegressor},
                           {"SVMClassifier", SVMClassifier},
                           {"SVMRegressor", SVMRegressor},
                           {"TreeEnsemble", TreeEnsemble, &ops::kForest},
                           {"TreeEnsembleClassifier", TreeEnsembleClassifier, &ops::kForest},
                           {"TreeEnsembleRegressor", TreeEnsembleRegressor, &ops::kForest},
                       });
}

}  // namespace pullback::onnx
