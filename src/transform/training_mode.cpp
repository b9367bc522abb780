#include "transform/training_mode.h"

#include <algorithm>
#include <map>

#include "analysis/parameters.h"
#include "data/option_names.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "graph/rewrite.h"
#include "ops/dropout.h"
#include "pullback/graph.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::transform {
namespace {

using analysis::BatchNormLayer;
using analysis::stored_behind;
using ir::Node;
using ir::Rewriter;
using ir::Value;

void drop_frozen(ir::Module& module, const ir::Values& scores, const ir::Values& parameters,
                 std::vector<BatchNormLayer>& norms) {
  const ir::Values usual = analysis::parameters_of(module, scores);
  const auto is_frozen = [&](const BatchNormLayer& norm) {
    bool could_train = false;
    for (const Value* weight : {stored_behind(norm.scale), stored_behind(norm.bias)}) {
      if (weight == nullptr) continue;
      if (std::ranges::count(parameters, weight) != 0) return false;
      could_train |= ir::slot_of(weight)->variable || std::ranges::count(usual, weight) != 0;
    }
    return could_train;
  };
  if (!std::ranges::all_of(norms, is_frozen)) std::erase_if(norms, is_frozen);
}

/// A file may hold equal tensors only once. A layer that is applied twice is no such case.
void require_own_statistics(const std::vector<BatchNormLayer>& norms,
                            const ir::Values& parameters) {
  std::map<const Value*, ir::Values> layer_of;
  for (const Value* parameter : parameters) layer_of[parameter];
  for (const BatchNormLayer& norm : norms) {
    layer_of[stored_behind(norm.scale)];
    layer_of[stored_behind(norm.bias)];
  }
  for (const BatchNormLayer& norm : norms) {
    for (const Value* statistic : {norm.mean, norm.variance}) {
      const ir::Values layer{norm.mean, norm.variance};
      if (layer_of.emplace(statistic, layer).first->second == layer && norm.mean != norm.variance)
        continue;
      fail("{} cannot update {}: it is a statistic of {}, and is also trained or used otherwise",
           option("train_norms"), describe(statistic), describe(*norm.node));
    }
  }
}

/// One copy of a graph's values in training mode.
class TrainingCopy {
 public:
  TrainingCopy(ir::Module& module, bool dropout, std::span<const BatchNormLayer> norms)
      : module_(module), dropout_(dropout) {
    for (const BatchNormLayer& norm : norms) norms_[norm.node] = &norm;
  }

  /// Only what follows a changed layer is copied. The rest is shared with the original.
  Tensors copy(const ir::Values& values, const ir::Values& fed) {
    Rewriter rewriter(module_, std::bind_front(&TrainingCopy::replace, this));
    const auto is_fed = [&](const Value* value) { return std::ranges::count(fed, value) != 0; };
    std::unordered_set<const Node*> changed;
    for (const Node* node : schedule(module_.root(), values, is_fed)) {
      bool changes = false;
      ir::for_each_nested({node}, [&](const Node& inner) {
        changes |= norms_.contains(&inner) || (dropout_ && analysis::is_dropout(inner));
      });
      node->for_each_dependency(
          [&](const Value* input) { changes |= changed.contains(input->node); });
      if (changes) {
        changed.insert(node);
      } else {
        for (const Value& output : node->outputs) rewriter.substitute(&output, ir::wrap(&output));
      }
    }
    for (const Value* value : fed) rewriter.substitute(value, ir::wrap(value));
    return rewriter.copy(module_.root(), values);
  }

  /// Zeros for a norm that was not reached.
  [[nodiscard]] Tensor sums_of(const BatchNormLayer& norm) const {
    const auto found = sums_.find(&norm);
    return found != sums_.end() ? found->second : no_sums(norm);
  }

 private:
  using Norms = std::vector<const BatchNormLayer*>;

  [[nodiscard]] Tensor no_sums(const BatchNormLayer& norm) const {
    const int64_t channels = module_.read(*ir::slot_of(norm.mean)).size();
    return ir::literal(module_, Array::zeros(DType::kFloat64, {3, channels}));
  }

  std::optional<Tensors> replace(Rewriter& rewriter, const Node& node, const Tensors& inputs) {
    if (const auto norm = norms_.find(&node); norm != norms_.end())
      return Tensors{normalize(rewriter, *norm->second)};
    if (dropout_ && node.is(ops::kIdleDropout)) {
      const random::Generator generator(ir::wrap(module_.shared_from_this()));
      const ir::Attributes& settings = node.attributes;
      return Tensors{ops::active_dropout(generator, inputs[0], settings.get<double>("rate"),
                                         static_cast<ops::NoiseKind>(settings.integer("kind")),
                                         settings.get<Dims>("shared_axes").to_vector())};
    }
    // The trainer's seed decides, even if the file has one, which would give each step one mask.
    if (is_reviving_ && node.is(ops::kRandomKey)) {
      const ir::Attributes unseeded = node.attributes.with("seeded", int64_t{0});
      return ir::outputs_of(ir::add_node(module_, ops::kRandomKey, inputs, unseeded));
    }
    if (const ir::Region* arm = dropout_ ? analysis::dropout_arm(node) : nullptr) {
      const bool was_reviving = std::exchange(is_reviving_, true);
      Tensors results = rewriter.inline_region(*arm);
      is_reviving_ = was_reviving;
      return results;
    }
    const Norms inner = norms_in(node.regions);
    if (inner.empty()) return std::nullopt;
    Tensors outputs = node.is(ops::kIf) ? branch(rewriter, node, inputs[0], inner)
                                        : loop(rewriter, node, inputs, inner);
    for (size_t i = 0; i < inner.size(); ++i) sums_[inner[i]] = outputs[node.outputs.size() + i];
    return outputs;
  }

  Tensor normalize(const Rewriter& rewriter, const BatchNormLayer& norm) {
    const Tensor& x = rewriter[norm.input];
    const auto vector = [&](const Tensor& value) { return astype(ravel(value), x.dtype()); };
    const Tensor mean = vector(ir::wrap(norm.mean));
    const auto operand = [&](const Value* value, double otherwise) {
      return broadcast_to(value != nullptr ? vector(rewriter[value]) : scalar(otherwise, x.dtype()),
                          shape_of(mean));
    };
    const auto moved = [](const Tensor& value, int64_t from, int64_t to) {
      return from == to ? value : moveaxis(value, from, to);
    };
    const Tensors outputs =
        ops::kTrainingNorm.apply({moved(x, norm.axis, 1), operand(norm.scale, 1),
                                  operand(norm.bias, 0), mean, vector(ir::wrap(norm.variance))},
                                 {{"epsilon", norm.epsilon}});
    sums_[&norm] = outputs[1];
    return moved(outputs[0], 1, norm.axis);
  }

  [[nodiscard]] Norms norms_in(const std::vector<ir::Region*>& regions) const {
    Norms found;
    for (const ir::Region* region : regions) {
      for_each_nested(schedule(*region), [&](const Node& node) {
        if (norms_.contains(&node)) found.push_back(norms_.at(&node));
      });
    }
    return found;
  }

  /// The sums leave a branch as more results, which are zero for the arm that is not taken.
  Tensors branch(Rewriter& rewriter, const Node& node, const Tensor& predicate,
                 const Norms& inner) {
    const auto arm = [&](const ir::Region& region) {
      for (const BatchNormLayer* norm : inner) sums_.erase(norm);
      Tensors results = rewriter.inline_region(region);
      for (const BatchNormLayer* norm : inner) results.push_back(sums_of(*norm));
      return results;
    };
    return ir::build_if(
        module_, predicate, [&] { return arm(*node.regions[0]); },
        [&] { return arm(*node.regions[1]); });
  }

  /// A loop adds the sums of its steps up, in more state.
  Tensors loop(Rewriter& rewriter, const Node& node, const Tensors& inputs, const Norms& inner) {
    Tensors first(inputs.begin() + 1, inputs.end());
    const auto own = std::ssize(first);
    for (const BatchNormLayer* norm : inner) first.push_back(no_sums(*norm));
    return ir::build_while(module_, inputs[0], first, [&](const Tensors& state) {
      Tensors next = rewriter.inline_region(*node.regions[0], {state.begin(), state.begin() + own});
      for (size_t i = 0; i < inner.size(); ++i) next.push_back(state[own + i] + sums_of(*inner[i]));
      return next;
    });
  }

  ir::Module& module_;
  bool dropout_;
  bool is_reviving_ = false;
  std::unordered_map<const Node*, const BatchNormLayer*> norms_;
  /// Each lies in the innermost region that is being built around its norm.
  std::unordered_map<const BatchNormLayer*, Tensor> sums_;
};

}  // namespace

TrainingMode::TrainingMode(ir::Module& module, const ir::Values& scores,
                           const ir::Values& parameters, bool dropout, bool train_norms)
    : module_(&module) {
  if (!dropout && !train_norms) return;
  for_each_nested(schedule(module.root(), scores), [&](const Node& node) {
    if (dropout && analysis::is_dropout(node)) ++dropouts_;
    const std::optional<BatchNormLayer> norm =
        train_norms ? analysis::batch_norm_at(node) : std::nullopt;
    if (norm) norms_.push_back(*norm);
  });
  const std::string model = module.label.empty() ? "the graph" : module.label;
  if (dropout && dropouts_ == 0) {
    fail(
        "{} has no dropout for {} to switch on; most exporters leave it out of a model for "
        "inference",
        model, option("dropout"));
  }
  if (!train_norms) return;
  if (norms_.empty()) {
    fail(
        "{} has no batch norm with stored statistics for {} to train; exporters often fold them "
        "into the weights",
        model, option("train_norms"));
  }
  drop_frozen(module, scores, parameters, norms_);
  require_own_statistics(norms_, parameters);
}

Tensors TrainingMode::apply(const ir::Values& values, const ir::Values& fed,
                            bool batch_statistics) const {
  if (changes_nothing()) return ir::wrap(values);
  TrainingCopy copy(*module_, dropouts_ > 0,
                    std::span(norms_).first(batch_statistics ? norms_.size() : 0));
  Tensors results = copy.copy(values, fed);
  for (const BatchNormLayer& norm : norms_) results.push_back(copy.sums_of(norm));
  return results;
}

}  // namespace pullback::transform
