// Tree ensembles.
#include <algorithm>
#include <limits>
#include <map>

#include "formats/onnx/export/exporters.h"
#include "formats/onnx/node.h"
#include "graph/all_ops.h"
#include "ops/forest.h"

namespace pullback::onnx {
namespace {

/// The columns of a TreeEnsembleRegressor.
class Trees {
 public:
  explicit Trees(const ops::Forest& forest) : forest_(forest) {
    for (const int64_t root : forest.roots) {
      add_tree(root);
      ++tree_;
    }
  }

  [[nodiscard]] ir::Attributes attributes() const {
    constexpr const char* kAggregates[] = {"AVERAGE", "SUM", "MIN", "MAX"};
    const auto doubles = [](const std::vector<double>& values) {
      return Array::from(values.data(), DType::kFloat64, {std::ssize(values)});
    };
    return {{"aggregate_function", kAggregates[static_cast<size_t>(forest_.aggregate)]},
            {"n_targets", forest_.target_count},
            {"nodes_treeids", Dims(trees_)},
            {"nodes_nodeids", Dims(numbers_)},
            {"nodes_featureids", Dims(features_)},
            {"nodes_modes", Array::from_strings(modes_, {std::ssize(modes_)})},
            {"nodes_values_as_tensor", doubles(thresholds_)},
            {"nodes_missing_value_tracks_true", Dims(nan_passes_)},
            {"nodes_falsenodeids", Dims(children_[0])},
            {"nodes_truenodeids", Dims(children_[1])},
            {"target_treeids", Dims(vote_trees_)},
            {"target_nodeids", Dims(vote_nodes_)},
            {"target_ids", Dims(targets_)},
            {"target_weights_as_tensor", doubles(weights_)}};
  }

 private:
  using Test = ops::Forest::Test;

  /// A test for membership becomes one node for each member.
  [[nodiscard]] int64_t width(int64_t i) const {
    const ops::Forest::Node& node = forest_.nodes[i];
    return node.test == Test::kMember ? std::max<int64_t>(1, node.end - node.begin) : 1;
  }

  void add_tree(int64_t root) {
    std::map<int64_t, int64_t> numbers{{root, 0}};
    int64_t count = width(root);
    Shape order{root};
    for (size_t next = 0; next < order.size(); ++next) {
      const ops::Forest::Node& node = forest_.nodes[order[next]];
      int64_t children[2] = {};
      for (size_t side = 0; side < 2 && node.test != Test::kLeaf; ++side) {
        const int64_t child = node.children[side];
        if (numbers.emplace(child, count).second) {
          order.push_back(child);
          count += width(child);
        }
        children[side] = numbers[child];
      }
      const int64_t first = numbers[order[next]];
      for (int64_t i = 0, last = width(order[next]) - 1; i <= last; ++i) {
        add_node(node, first + i, i, i < last ? first + i + 1 : children[0], children[1]);
      }
    }
  }

  void add_node(const ops::Forest::Node& node, int64_t number, size_t member, int64_t if_false,
                int64_t if_true) {
    constexpr const char* kModes[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                      "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_EQ",  "LEAF"};
    double threshold = node.threshold;
    if (node.test == Test::kMember) {
      threshold = node.begin < node.end ? forest_.members[node.begin + member]
                                        : std::numeric_limits<double>::quiet_NaN();
    }
    trees_.push_back(tree_);
    numbers_.push_back(number);
    features_.push_back(node.feature);
    modes_.emplace_back(kModes[static_cast<size_t>(node.test)]);
    thresholds_.push_back(threshold);
    nan_passes_.push_back(node.nan_passes ? 1 : 0);
    children_[0].push_back(if_false);
    children_[1].push_back(if_true);
    for (size_t i = node.begin; node.test == Test::kLeaf && i < node.end; ++i) {
      vote_trees_.push_back(tree_);
      vote_nodes_.push_back(number);
      targets_.push_back(forest_.votes[i].target);
      weights_.push_back(forest_.votes[i].weight);
    }
  }

  const ops::Forest& forest_;
  int64_t tree_ = 0;
  Shape trees_, numbers_, features_, nan_passes_, children_[2], vote_trees_, vote_nodes_, targets_;
  std::vector<std::string> modes_;
  std::vector<double> thresholds_, weights_;
};

Form forest_form(const Export& e) {
  const ops::Forest forest = ops::forest_of(e.node.attributes);
  const Trees trees(forest);
  if (e.type().dtype == DType::kFloat64) {
    e.notes.insert("the votes of a tree ensemble are rounded to float32");
  }
  return astype(e.emit({"TreeEnsembleRegressor", trees.attributes(), kMlDomain},
                       {astype(e.input(), DType::kFloat64)}, {DType::kFloat32, e.type().shape}),
                e.type().dtype);
}

}  // namespace

void add_tree_ensemble_exporters(ExporterTable& table) {
  table.add(Takes::kAll, {{ops::kForest, forest_form}});
}

}  // namespace pullback::onnx
