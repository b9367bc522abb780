// Signals, random numbers, text and trees; and the ops that only our own domain can say.
#include <algorithm>

#include "formats/onnx/export/forms.h"
#include "formats/onnx/export/own.h"
#include "ops/forest.h"

namespace pullback::onnx {
namespace {

struct OwnOp {
  std::string_view name;
  size_t operands;
};

constexpr OwnOp kOwnOps[] = {
    {"betainc", 3},
    {"bitcast", 1},
    {"cholesky", 1},
    {"cofactors", 1},
    {"conv", 2},
    {"conv_transpose", 3},
    {"conv_weight_grad", 3},
    {"decode_characters", 1},
    {"decode_image", 1},
    {"eig", 1},
    {"eigh", 1},
    {"encode_characters", 2},
    {"erfinv", 1},
    {"gamma_quantile", 2},
    {"igamma", 2},
    {"igammac", 2},
    {"lgamma", 1},
    {"lu", 1},
    {"map_keys", 1},
    {"map_new", 2},
    {"pinv", 1},
    {"polygamma", 2},
    {"qr", 1},
    {"random_binomial", 3},
    {"random_key", 0},
    {"random_normal", 2},
    {"random_poisson", 2},
    {"random_uniform", 2},
    {"slogdet", 1},
    {"solve", 2},
    {"solve_triangular", 2},
    {"string_case", 1},
    {"string_hash", 1},
    {"string_replace", 1},
    {"string_tokens", 1},
    {"svd", 1},
    {"zeta", 2},
};

const OwnOp* find_own(std::string_view name) {
  const OwnOp* found = std::ranges::find(kOwnOps, name, &OwnOp::name);
  return found != std::end(kOwnOps) ? found : nullptr;
}

ir::Attribute read_own(const Node& node, const ir::AttributeSpec& spec) {
  switch (spec.kind) {
    case ir::AttributeKind::kFloat:
      return node.tensor(spec.name).item<double>();
    case ir::AttributeKind::kString:
      return node.text(spec.name);
    case ir::AttributeKind::kInts:
      return Dims(node.integers(spec.name));
    case ir::AttributeKind::kDType:
      return node.dtype(spec.name);
    default:
      return node.integer(spec.name);
  }
}

Outputs import_own(const Node& node) {
  if (node.opset() > kOwnVersion) throw Unsupported(fmt::format("version {}", node.opset()));
  const ir::Op& op = ir::op_named(node.op());
  const Tensors inputs = node.inputs();
  const size_t count = find_own(op.name)->operands;
  if (inputs.size() != count) fail("it takes {} inputs, not {}", count, inputs.size());
  ir::Attributes attributes;
  for (const ir::AttributeSpec& spec : op.attributes) {
    attributes = attributes.with(spec.name, read_own(node, spec));
  }
  return outputs_of(add_node(node.module(), op, inputs, attributes));
}

/// DFT scales its inverse, and wants one batch axis.
Form fourier_form(const Export& e) {
  const Tensor& x = e.input();
  const Tensor length = size_of(x, -2);
  const Tensor rows = reshape(x, ops::joined({prod(ops::shape_part(x, 0, -2)), length, 2}));
  const Tensor result =
      reshape(e.emit({"DFT", e.node.attributes}, {rows, Tensor(), index(1)}, ir::type_of(rows)),
              shape_of(x));
  return e.integer("inverse") != 0 ? result * astype(length, x.dtype()) : result;
}

Form suppression_form(const Export& e) {
  const auto single = [&](size_t i) { return astype(e.input(i), DType::kFloat32); };
  return e.emit({"NonMaxSuppression"},
                {single(0), single(1), ravel(e.input(4)), ravel(single(2)), ravel(single(3))});
}

/// A runtime's own generator stands in for a fresh key. A key that is computed must give the same
/// numbers every time, which only our op does.
Form draw(const Export& e, std::string_view type) {
  const ir::Node& key = *e.node.inputs[0]->node;
  if (!key.is("random_key")) return own_form(e);
  const auto numbers = [&](DType dtype, int64_t stream) {
    ir::Attributes attributes;
    if (key.attributes.flag("seeded")) {
      // The attribute is an f32, and draws with one seed would be equal.
      const auto seed = static_cast<std::uint64_t>(key.attributes.integer("seed"));
      attributes = {{"seed", static_cast<double>((seed * 7919 + 2 * key.id + stream) % 0xffffff)}};
    }
    return e.emit({type, attributes}, {zeros(e.input(1), dtype)}, {dtype, e.type().shape});
  };
  if (is_float(e.type().dtype)) return numbers(e.type().dtype, 0);
  const auto half = [&](int64_t stream) {
    return astype(numbers(DType::kFloat64, stream) * 0x1p32, DType::kInt64);
  };
  return astype(half(0) * (int64_t{1} << 32) + half(1), e.type().dtype);
}

Form text_cast_form(const Export& e) {
  return Operator{"Cast", {{"to", to_data_type(e.type().dtype)}}};
}

Form string_split_form(const Export& e) {
  const ir::Attributes cut{{"delimiter", e.node.attributes.get<std::string>("delimiter")}};
  const int64_t limit = e.integer("limit");
  return Operator{"StringSplit", limit < 0 ? cut : cut.with("maxsplit", limit)};
}

/// Of equal keys the last counts, so the earlier ones are left out.
Form find_keys_form(const Export& e) {
  const Tensor given = ir::wrap(e.node.attributes.get<Array>("keys"));
  if (given.size() == 0) return full(shape_of(e.input()), -1, DType::kInt64);
  DType dtype = DType::kString;
  if (given.dtype() != dtype) {
    dtype =
        is_float(given.dtype()) || is_float(e.input().dtype()) ? DType::kFloat64 : DType::kInt64;
  }
  const Tensor positions = (*e.node.op)({given}, e.node.attributes);
  const Tensor last = ravel(argwhere(equal(positions, arange(0, given.size()))));
  return e.emit({"LabelEncoder",
                 {{"keys_tensor", ir::array_of(astype(take(given, last), dtype))},
                  {"values_tensor", ir::array_of(last)},
                  {"default_tensor", Array::from_ints({-1})}},
                 kMlDomain},
                {astype(e.input(), dtype)});
}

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

const Exporters kOnFloats(Takes::kNumbers, {{"det", "Det"}, {"fourier", fourier_form}});

const Exporters kRare(
    Takes::kAll,
    {
        {"find_keys", find_keys_form},
        {"forest", forest_form},
        {"format_numbers", text_cast_form},
        {"non_max_suppression", suppression_form},
        {"parse_numbers", text_cast_form},
        {"random_normal", [](const Export& e) { return draw(e, "RandomNormalLike"); }},
        {"random_uniform", [](const Export& e) { return draw(e, "RandomUniformLike"); }},
        {"string_join", "StringConcat"},
        {"string_matches",
         [](const Export& e) -> Form {
           return Operator{"RegexFullMatch", e.node.attributes};
         }},
        {"string_split", string_split_form},
    });

}  // namespace

Importer find_own_importer(std::string_view name) {
  return find_own(name) != nullptr ? import_own : nullptr;
}

Form own_form(const Export& e) {
  if (find_own(e.node.op->name) == nullptr) fail("it has no exporter");
  ir::Attributes attributes = e.node.attributes;
  for (const ir::Attributes::Entry& entry : e.node.attributes.entries()) {
    if (const auto* number = std::get_if<double>(&entry.value)) {
      attributes = attributes.with(entry.name, Array::scalar(*number, DType::kFloat64));
    }
  }
  return Operator{e.node.op->name, attributes, kOwnDomain};
}

}  // namespace pullback::onnx
