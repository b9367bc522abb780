#include "ops/forest.h"

#include "ops/rules.h"

namespace pullback::ops {
namespace {

const Op kForest({.name = "forest",
                  .attributes = {{"forest", kObject}},
                  .dtypes = kFloats,
                  .flags = kStopsGradient,
                  .infer = [](const Inference& in) -> Types {
                    const auto& forest = in.attributes.object<Forest>("forest");
                    const Dims shape = in.shape(0).value_or(Dims(2, kUnknown));
                    if (shape.size() != 2 ||
                        (shape[1] != kUnknown && shape[1] < forest.feature_count)) {
                      fail("the trees read rows of {} features, but got {}", forest.feature_count,
                           to_string(in.type(0)));
                    }
                    return {{in.common_dtype(), Dims{shape[0], forest.target_count}}};
                  }});

void require_below(std::string_view what, int64_t index, int64_t count) {
  if (index < 0 || index >= count) fail("a tree has the {} {}, which is out of range", what, index);
}

/// Nodes are taken away from the top down; any that stay lie on a cycle.
void require_acyclic(const std::vector<Forest::Node>& nodes) {
  std::vector<int64_t> parents(nodes.size());
  for (const Forest::Node& node : nodes) {
    if (node.test == Forest::Test::kLeaf) continue;
    for (const int64_t child : node.children) {
      require_below("node", child, std::ssize(nodes));
      ++parents[child];
    }
  }
  std::vector<size_t> free;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (parents[i] == 0) free.push_back(i);
  }
  for (size_t i = 0; i < free.size(); ++i) {
    const Forest::Node& node = nodes[free[i]];
    for (const int64_t child : node.children) {
      if (node.test != Forest::Test::kLeaf && --parents[child] == 0) free.push_back(child);
    }
  }
  if (free.size() != nodes.size()) fail("a tree has a cycle");
}

}  // namespace

Tensor run_forest(const Tensor& x, Forest forest) {
  require_below("number of targets", forest.target_count, INT32_MAX);
  require_acyclic(forest.nodes);
  for (const int64_t root : forest.roots) require_below("root", root, std::ssize(forest.nodes));
  for (const Forest::Vote& vote : forest.votes)
    require_below("target", vote.target, forest.target_count);
  for (const Forest::Node& node : forest.nodes) {
    if (node.test == Forest::Test::kLeaf) continue;
    require_below("feature", node.feature, INT32_MAX);
    forest.feature_count = std::max(forest.feature_count, node.feature + 1);
  }
  return kForest({x}, {{"forest", std::make_shared<Forest>(std::move(forest))}});
}

}  // namespace pullback::ops
