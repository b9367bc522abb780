// Follows each weight forwards, to the ops in which it meets the data.
#include "transform/dense_weights.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/views.h"
#include "graph/access.h"

namespace pullback::transform {
namespace {

using ir::Node;
using ir::Value;

/// What has happened to a weight on its way to some value.
struct WeightPath {
  const Value* weight;
  /// The order of its axes, when they could last be told apart.
  Dims order;
  bool keeps_axes = true;
  /// Whether it has only been transposed and cast.
  bool is_whole = true;
};

bool is_number(const Value* value) {
  return value->type.is_static() && product(*value->type.shape) == 1;
}

WeightPath after(WeightPath path, const Node& node) {
  if (node.is(ops::kTranspose)) {
    const std::optional<Dims> axes = ir::known_ints(ir::wrap(node.inputs[1]));
    if (!axes || !path.keeps_axes) return {path.weight, path.order, false, false};
    const Dims before = std::exchange(path.order, normalize_axes(*axes, axes->size()));
    for (int64_t& axis : path.order) axis = before[axis];
    return path;
  }
  const ir::Type& result = node.output()->type;
  const bool same_shape = result.is_static() && result.shape == node.inputs[0]->type.shape;
  if (same_shape && (analysis::is_view(node) || node.is(ops::kBroadcastTo))) return path;
  path.is_whole = false;
  path.keeps_axes &=
      !node.op->has(ir::kReshapes) && result.shape && result.shape->size() == path.order.size();
  return path;
}

/// The columns are the last axes that together are as long as the operand's last one, or else the
/// last axis alone.
DenseWeight as_matrix(const WeightPath& path, const Value* operand) {
  const Dims& shape = *path.weight->type.shape;
  const std::optional<Dims>& read = operand->type.shape;
  int64_t columns = shape[path.order.back()];
  int64_t length = 1;
  for (size_t i = path.order.size() - 1; i > 0 && read && !read->empty(); --i) {
    length *= shape[path.order[i]];
    if (length == read->back()) columns = length;
  }
  return {shape, path.order, product(shape) / columns, columns, {}};
}

class WeightFollower {
 public:
  explicit WeightFollower(const ir::ValueSet& weights) : weights_(weights) {}

  void visit(const std::vector<const Node*>& nodes) {
    for (const Node* node : nodes) {
      if (node->is(ops::kStored)) {
        start(node->output());
      } else if (node->is(ops::kMatmul)) {
        multiply(*node);
      } else if (!node->regions.empty()) {
        visit_regions(*node);
      } else if (passes_on(*node)) {
        follow(*node);
      } else if (!analysis::reads_only_shape(*node)) {
        refuse(node->inputs);
      }
    }
  }

  /// These values are read in some other way than by a dense layer.
  void refuse(const ir::Values& values) {
    for (const Value* value : values) {
      for (const WeightPath& path : paths_to(value)) refused_.insert(path.weight);
    }
  }

  std::map<const Value*, DenseWeight> finish() {
    for (const Value* weight : indirect_) found_.at(weight).layers.clear();
    for (const Value* weight : refused_) found_.erase(weight);
    return std::move(found_);
  }

 private:
  [[nodiscard]] std::span<const WeightPath> paths_to(const Value* value) const {
    const auto found = paths_.find(value);
    return found == paths_.end() ? std::span<const WeightPath>() : found->second;
  }

  void start(const Value* stored) {
    const ir::Type& type = stored->type;
    if (weights_.contains(stored) && type.is_static() && type.shape->size() >= 2 &&
        product(*type.shape) > 0) {
      paths_[stored] = {{stored, iota(type.shape->size())}};
    }
  }

  /// A loop may carry its weights as state that never changes.
  void visit_regions(const Node& node) {
    for (const ir::Region* region : node.regions) {
      ir::Values changing = region->results;
      for (size_t i = region->parameters.size(); i-- > 0;) {
        const Value* result = region->results[i + 1];
        while (result->node->is(ops::kIdentity)) result = result->node->inputs[0];
        if (result != region->parameters[i]) {
          refuse({node.inputs[i + 1]});
          continue;
        }
        changing.erase(changing.begin() + static_cast<std::ptrdiff_t>(i) + 1);
        for (WeightPath path : paths_to(node.inputs[i + 1])) {
          path.is_whole = false;
          paths_[result].push_back(path);
          paths_[node.output(i)].push_back(path);
        }
      }
      visit(schedule(*region));
      refuse(changing);
    }
  }

  [[nodiscard]] bool passes_on(const Node& node) const {
    if (!node.output()->type.differentiable()) return false;
    if (node.is(ops::kConcatenate)) {
      return std::ranges::all_of(node.inputs,
                                 [&](const Value* part) { return paths_.contains(part); });
    }
    if (node.is(ops::kMultiply)) return std::ranges::any_of(node.inputs, is_number);
    // One matrix of a stack, rather than the rows of an embedding.
    if (node.is(ops::kDivide, ops::kTake)) return is_number(node.inputs[1]);
    return analysis::is_view(node) || node.is(ops::kSplit, ops::kSlice, ops::kBroadcastTo);
  }

  void follow(const Node& node) {
    std::vector<WeightPath> paths;
    for (const Value* input : node.inputs) {
      for (const WeightPath& path : paths_to(input)) {
        if (std::ranges::count(paths, path.weight, &WeightPath::weight) == 0)
          paths.push_back(after(path, node));
      }
    }
    if (paths.empty()) return;
    for (const Value& output : node.outputs) paths_[&output] = paths;
  }

  void multiply(const Node& node) {
    for (const size_t side : {0, 1}) {
      for (const WeightPath& path : paths_to(node.inputs[side])) {
        DenseWeight& weight =
            found_.try_emplace(path.weight, as_matrix(path, node.inputs[side])).first->second;
        weight.layers.push_back(&node);
        if (side == 0 || !path.is_whole || path.order.size() != 2 || path.order != weight.order)
          indirect_.insert(path.weight);
      }
    }
  }

  const ir::ValueSet& weights_;
  std::unordered_map<const Value*, std::vector<WeightPath>> paths_;
  std::map<const Value*, DenseWeight> found_;
  ir::ValueSet indirect_;
  ir::ValueSet refused_;
};

}  // namespace

std::map<const Value*, DenseWeight> dense_weights(ir::Module& module, const ir::ValueSet& weights) {
  WeightFollower follower(weights);
  const ir::Values outputs = module.outputs();
  follower.visit(schedule(module.root(), outputs));
  follower.refuse(outputs);
  return follower.finish();
}

bool has_lora_layers(const Graph& graph, const Tensors& weights, int64_t rank) {
  ir::ValueSet values;
  for (const Tensor& weight : weights) values.insert(ir::value_of(weight));
  return std::ranges::any_of(dense_weights(*ir::module_of(graph), values), [&](const auto& entry) {
    return std::min(entry.second.rows, entry.second.columns) > rank;
  });
}

}  // namespace pullback::transform
