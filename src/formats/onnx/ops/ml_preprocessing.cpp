// The preprocessing ops of ai.onnx.ml.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/containers.h"
#include "ops/internal.h"
#include "ops/list.h"
#include "ops/strings.h"

namespace pullback::onnx {
namespace {

Tensor floats(const Tensor& x) { return astype(x, DType::kFloat32); }

/// The value for each element of `x` among `keys`.
Tensor translate(const Tensor& x, const Tensor& keys, const Tensor& values,
                 const Tensor& otherwise) {
  if (keys.size() != values.size())
    fail("it has {} keys but {} values", keys.size(), values.size());
  return take(concatenate({ravel(values), reshape(otherwise, 1)}),
              ops::find_keys(x, ir::array_of(keys)));
}

/// What a key that is not found becomes.
Tensor default_value(const OnnxNode& node, DType dtype) {
  const Tensor text = Tensor::from(std::vector{node.text("default_string", "_Unused")});
  const Tensor integer = scalar(node.integer("default_int64", -1), DType::kInt64);
  const Tensor number = scalar(node.number("default_float", -0.0), DType::kFloat32);
  if (node.has("default_tensor")) return astype(node.tensor("default_tensor"), dtype);
  return dtype == DType::kString ? text : astype(is_float(dtype) ? number : integer, dtype);
}

/// Maps strings to integers or integers to strings, whichever the input holds.
Tensor either_way(const OnnxNode& node, const Tensor& strings, const Tensor& integers) {
  const Tensor x = node.input();
  if (x.dtype() == DType::kString)
    return translate(x, strings, integers, default_value(node, DType::kInt64));
  return translate(x, integers, strings, default_value(node, DType::kString));
}

OpOutputs CategoryMapper(const OnnxNode& node) {
  return either_way(node, node.tensor("cats_strings"), node.tensor("cats_int64s"));
}

OpOutputs LabelEncoder(const OnnxNode& node) {
  if (node.has("classes_strings")) {
    const Tensor classes = node.tensor("classes_strings");
    return either_way(node, classes, arange(0, classes.size()));
  }
  const Tensor keys = node.one_of({"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"});
  const Tensor values =
      node.one_of({"values_tensor", "values_strings", "values_int64s", "values_floats"});
  return translate(node.input(), keys, values, default_value(node, values.dtype()));
}

OpOutputs OneHotEncoder(const OnnxNode& node) {
  const Tensor categories = node.one_of({"cats_strings", "cats_int64s"});
  Tensor found = ops::find_keys(astype(node.input(), categories.dtype()), ir::array_of(categories));
  if (!node.flag("zeros", true))
    found = ops::checked(found, found >= 0, "a value is not one of the categories");
  return one_hot(found, categories.size());
}

OpOutputs ArrayFeatureExtractor(const OnnxNode& node) {
  const Tensor x = node.input();
  return take(reshape(x, joined({ones(maximum(2 - early_rank(x), 0), DType::kInt64), shape_of(x)})),
              ravel(node.input(1)), -1);
}

OpOutputs Binarizer(const OnnxNode& node) {
  const Tensor x = node.input();
  return astype(astype(x, DType::kFloat64) > node.number("threshold", 0), x.dtype());
}

OpOutputs FeatureVectorizer(const OnnxNode& node) {
  const Shape widths = node.integers("inputdimensions");
  Tensors parts = node.inputs();
  if (widths.size() != parts.size()) fail("inputdimensions must have an entry for each input");
  for (size_t i = 0; i < parts.size(); ++i) {
    const Tensor rows =
        ops::once_ranked({floats(parts[i])}, DType::kFloat32, [](const Tensors& in) {
          return in[0].rank() < 2 ? ops::as_matrix(in[0]) : merge_from(in[0], 1);
        });
    parts[i] = pad(rows, {0, 0}, joined({0, widths[i] - size_of(rows, 1)}));
  }
  return concatenate(parts, 1);
}

OpOutputs Imputer(const OnnxNode& node) {
  const Tensor x = node.input();
  const Tensor number = scalar(node.number("replaced_value_float", 0), DType::kFloat32);
  const Tensor integer = scalar(node.integer("replaced_value_int64", 0), DType::kInt64);
  const Tensor missing = astype(is_float(x.dtype()) ? number : integer, x.dtype());
  const Tensor values =
      astype(node.one_of({"imputed_value_floats", "imputed_value_int64s"}), x.dtype());
  return where(equal(x, missing) | (isnan(x) & isnan(missing)), values, x);
}

OpOutputs Normalizer(const OnnxNode& node) {
  const Tensor x = floats(node.input());
  const size_t kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Tensor total = kind == 0 ? max(x, -1, true) : sum(kind == 1 ? abs(x) : square(x), -1, true);
  const Tensor divisor = where(equal(total, 0), 1, total);
  return x / (kind == 2 ? sqrt(divisor) : divisor);
}

OpOutputs Scaler(const OnnxNode& node) {
  Tensor y = node.input().dtype() == DType::kFloat64 ? node.input() : floats(node.input());
  if (node.has("offset")) y = y - astype(node.tensor("offset"), y.dtype());
  if (node.has("scale")) y = y * astype(node.tensor("scale"), y.dtype());
  return floats(y);
}

OpOutputs ZipMap(const OnnxNode& node) {
  const Tensor keys = node.one_of({"classlabels_strings", "classlabels_int64s"});
  return ops::map_new(ops::list_unstack(transpose(ops::as_matrix(node.input()))), keys);
}

/// A row that has each of `values` at its place, and `blank` elsewhere. Places outside it are
/// dropped.
Tensor dense_row(const Tensor& places, const Tensor& values, int64_t width, const Tensor& blank) {
  const Tensor kept = where((places >= 0) & (places < width), places, width);
  return expand_dims(slice(scatter(broadcast_to(blank, width + 1), kept, values), 0, width, 0), 0);
}

Tensor values_of(const Tensor& map) { return ops::list_stack(map, Tensor::from(Shape())); }

OpOutputs DictVectorizer(const OnnxNode& node) {
  const Tensor vocabulary = node.one_of({"string_vocabulary", "int64_vocabulary"});
  const Tensor places =
      ops::find_keys(ops::map_keys(node.input(), vocabulary.dtype()), ir::array_of(vocabulary));
  return dense_row(places, values_of(node.input()), vocabulary.size(),
                   zeros(Shape(), node.input().dtype()));
}

OpOutputs CastMap(const OnnxNode& node) {
  constexpr DType kTargets[] = {DType::kFloat32, DType::kInt64, DType::kString};
  const DType dtype = kTargets[node.choice("cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"})];
  const auto converted = [&](const Tensor& x) {
    if (x.dtype() == dtype) return x;
    if (dtype == DType::kString) return ops::format_numbers(x);
    return x.dtype() == DType::kString ? ops::parse_numbers(x, dtype) : astype(x, dtype);
  };
  const Tensor keys = ops::map_keys(node.input(), DType::kInt64);
  const Tensor values = converted(values_of(node.input()));
  const int64_t width = node.count("max_map", 1, 0);
  if (node.choice("map_form", {"DENSE", "SPARSE"}) == 0)
    return expand_dims(take(values, argsort(keys)), 0);
  return dense_row(keys, values, width, converted(scalar(0, DType::kFloat32)));
}

}  // namespace

void add_ml_preprocessing_importers(Importers& table) {
  table.add(kMlDomain, {
                           {"ArrayFeatureExtractor", ArrayFeatureExtractor, &ops::kTake},
                           {"Binarizer", Binarizer},
                           {"CastMap", CastMap},
                           {"CategoryMapper", CategoryMapper},
                           {"DictVectorizer", DictVectorizer},
                           {"FeatureVectorizer", FeatureVectorizer},
                           {"Imputer", Imputer},
                           {"LabelEncoder", LabelEncoder},
                           {"Normalizer", Normalizer},
                           {"OneHotEncoder", OneHotEncoder},
                           {"Scaler", Scaler},
                           {"ZipMap", ZipMap, &ops::kMapNew},
                       });
}

}  // namespace pullback::onnx
