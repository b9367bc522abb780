#include "ops/forest.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

// The trees are tables of f64, with a row for each node or vote and a column for each field.
constexpr int64_t kNodeColumns = 8;
constexpr int64_t kVoteColumns = 2;

template <class... Fields>
void add_row(std::vector<double>& table, Fields... fields) {
  (table.push_back(static_cast<double>(fields)), ...);
}

Array as_table(const std::vector<double>& values, int64_t columns) {
  return Array::from(values.data(), DType::kFloat64, {std::ssize(values) / columns, columns});
}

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

const Op kForest({.name = "forest",
                  .attributes = {{"nodes", kArray},
                                 {"votes", kArray},
                                 {"members", kArray},
                                 {"roots", kInts},
                                 {"features", kInt},
                                 {"targets", kInt},
                                 {"aggregate", kInt}},
                  .dtypes = kFloats,
                  .flags = kStopsGradient,
                  .infer = [](const Inference& in) -> Types {
                    const int64_t features = in.attributes.integer("features");
                    const Dims shape = in.shape(0).value_or(Dims(2, kUnknown));
                    if (shape.size() != 2 || (shape[1] != kUnknown && shape[1] < features)) {
                      fail("the trees read rows of {} features, but got {}", features,
                           to_string(in.type(0)));
                    }
                    return {{in.common_dtype(), Dims{shape[0], in.attributes.integer("targets")}}};
                  }});

Tensor run_forest(const Tensor& x, const Forest& forest) {
  std::vector<double> nodes;
  std::vector<double> votes;
  int64_t last_feature = -1;
  for (const Forest::Node& node : forest.nodes) {
    add_row(nodes, node.test, node.nan_passes, node.feature, node.threshold, node.children[0],
            node.children[1], node.begin, node.end);
    if (node.test != Forest::Test::kLeaf) last_feature = std::max(last_feature, node.feature);
  }
  for (const Forest::Vote& vote : forest.votes) add_row(votes, vote.target, vote.weight);
  const Attributes attributes = {{"nodes", as_table(nodes, kNodeColumns)},
                                 {"votes", as_table(votes, kVoteColumns)},
                                 {"members", as_table(forest.members, 1)},
                                 {"roots", Dims(forest.roots)},
                                 {"features", std::min<int64_t>(last_feature, INT32_MAX) + 1},
                                 {"targets", forest.target_count},
                                 {"aggregate", static_cast<int64_t>(forest.aggregate)}};
  forest_of(attributes);
  return kForest({x}, attributes);
}

Forest forest_of(const Attributes& attributes) {
  const auto table = [&](std::string_view name) { return ir::wrap(attributes.get<Array>(name)); };
  Forest forest{.roots = attributes.get<Dims>("roots").to_vector(),
                .members = table("members").to_vector<double>(),
                .target_count = attributes.integer("targets"),
                .aggregate = static_cast<Forest::Aggregate>(attributes.integer("aggregate"))};
  require_below("number of targets", forest.target_count, INT32_MAX);
  auto reals = table("votes").to_vector<double>();
  auto whole = table("votes").to_vector<int64_t>();
  for (size_t i = 0; i + kVoteColumns <= whole.size(); i += kVoteColumns) {
    require_below("target", whole[i], forest.target_count);
    forest.votes.push_back({whole[i], reals[i + 1]});
  }
  reals = table("nodes").to_vector<double>();
  whole = table("nodes").to_vector<int64_t>();
  for (size_t i = 0; i + kNodeColumns <= whole.size(); i += kNodeColumns) {
    const int64_t* row = &whole[i];
    const Forest::Node node{static_cast<Forest::Test>(row[0]),
                            row[1] != 0,
                            row[2],
                            reals[i + 3],
                            {row[4], row[5]},
                            static_cast<size_t>(row[6]),
                            static_cast<size_t>(row[7])};
    const bool is_leaf = node.test == Forest::Test::kLeaf;
    if (!is_leaf) require_below("feature", node.feature, attributes.integer("features"));
    if (is_leaf || node.test >= Forest::Test::kMember) {
      require_below("entry", row[7],
                    (is_leaf ? std::ssize(forest.votes) : std::ssize(forest.members)) + 1);
      require_below("entry", row[6], row[7] + 1);
    }
    forest.nodes.push_back(node);
  }
  for (const int64_t root : forest.roots) require_below("root", root, std::ssize(forest.nodes));
  require_acyclic(forest.nodes);
  return forest;
}

}  // namespace pullback::ops
