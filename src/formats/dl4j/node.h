#pragma once

#include <map>

#include "analysis/claims.h"
#include "formats/common/importer.h"
#include "formats/dl4j/example_shape.h"
#include "formats/dl4j/java_object.h"
#include "formats/layers/layers.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"

namespace pullback::dl4j {

using formats::Unsupported;

/// One of a layer's arrays, as it lies in the vector of all parameters.
struct ParameterSpec {
  enum Order : std::uint8_t { kRowMajor, kColumnMajor };
  enum Role : std::uint8_t {
    kLearned,
    kFixed,
    /// A batch norm's variance, of whose root the file holds the logarithm to base 10.
    kLogDeviation,
  };

  void freeze() { role = role == kLearned ? kFixed : role; }

  std::string name;
  Dims shape;
  Order order = kRowMajor;
  Role role = kLearned;
};

using ParameterSpecs = std::vector<ParameterSpec>;

/// What the importers of all vertices share.
struct NetworkValues {
  ir::Module& module;
  DType dtype;
  /// The network's inputs, normalised, and the results of the vertices so far.
  std::map<std::string, Tensor> values = {};
  std::map<std::string, Tensor> parameters = {};
  /// The number of examples, which the preprocessors of sequences need.
  Tensor batch = {};
};

/// What ends the name of the features that a layer multiplies by its weight.
inline constexpr const char* kFeaturesSuffix = "/input";

/// The name of an input or an output as the layers see it, within the normaliser.
inline std::string scaled_name(std::string_view name) {
  return fmt::format("{}{}/scaled", analysis::kScalingPrefix, name);
}

/// A layer, a vertex or a preprocessor with its operands, as its importer sees it.
struct Dl4jNode {
  /// Calls the importer. Throws `Unsupported`.
  [[nodiscard]] Tensor result() const;
  /// The same node for an object that this one holds.
  [[nodiscard]] Dl4jNode inner(const JavaObject& object, const Tensor& x) const;

  /// The only input.
  [[nodiscard]] const Tensor& input() const;
  /// The same, which must have this rank.
  [[nodiscard]] Tensor input(size_t rank) const;
  /// Fails unless there are `count` inputs.
  void require_inputs(size_t count) const;
  /// `x` behind the layer's dropout, which DL4J applies to a layer's input.
  [[nodiscard]] Tensor dropped(const Tensor& x) const;
  /// Names `x` as what the layer multiplies by its weight, so that a new head can take its place.
  [[nodiscard]] Tensor as_features(const Tensor& x) const;

  [[nodiscard]] Tensor parameter(std::string_view name) const;
  /// Undefined if the layer does without it.
  [[nodiscard]] Tensor optional_parameter(std::string_view name) const;
  [[nodiscard]] Tensor activated(const Tensor& x) const;

  NetworkValues* network;
  std::string_view vertex;
  std::string prefix;  ///< Of the names of its parameters.
  JavaObject settings;
  Tensors inputs;
  bool frozen = false;
  /// From a MaskZeroLayer: floats of [batch, steps], which are 1 for the steps that count.
  Tensor mask = {};
};

struct Dl4jImporter {
  std::string_view name;
  Tensor (*import)(const Dl4jNode&);
  /// What it needs of its inputs, given what is needed of its result. Null for nothing.
  ExampleShape (*takes)(const JavaObject&, const ExampleShape& gives) = nullptr;
  /// In the file's order. Null for none.
  ParameterSpecs (*parameters)(const JavaObject&) = nullptr;
  const ir::Op* op = nullptr;
};

using Importers = formats::ImporterTable<Dl4jImporter>;
void add_importers(Importers& table);

/// What an object's importer says. Both are empty for a class that has none.
ExampleShape shape_taken(const JavaObject& object, const ExampleShape& gives);
ParameterSpecs parameters_of(const JavaObject& object);

/// For a layer that keeps the shape of its input.
ExampleShape takes_what_it_gives(const JavaObject& object, const ExampleShape& gives);

/// The same, if it takes only batches of this rank.
template <size_t kRank>
ExampleShape takes_rank(const JavaObject& /*object*/, const ExampleShape& gives) {
  return gives.size() == kRank - 1 ? gives : ExampleShape(kRank - 1);
}

/// For a layer that takes any batch of this rank.
template <size_t kRank>
ExampleShape takes_any(const JavaObject& /*object*/, const ExampleShape& /*gives*/) {
  return ExampleShape(kRank - 1);
}

/// For a layer that takes any number of steps, each of "nIn" features.
ExampleShape takes_sequence(const JavaObject& layer, const ExampleShape& gives);

/// "W", of [inputs, outputs], and unless `has_bias` is false, "b". Each follows `prefix`.
ParameterSpecs dense_parameters(int64_t inputs, int64_t outputs, bool has_bias = true,
                                const std::string& prefix = {});

/// Whether a layer's format is NWC, NHWC or NDHWC. A wrapper without a format has its layer's.
bool has_channels_last(const JavaObject& object);

/// A view of `x` with its channels on axis 1, from the format of `object`; and back.
Tensor from_format(const JavaObject& object, const Tensor& x);
Tensor to_format(const JavaObject& object, const Tensor& x);

/// The field that marks a layer of 1.0.0-beta7, which otherwise looks like a later one.
inline constexpr const char* kBeforeM1 = "beforeM1";

/// Whether a layer's weights lie as they did before 1.0.0-M1, which reads two kinds differently.
bool predates_m1(const JavaObject& layer);

/// ND4J's layer norm has no epsilon. This one only keeps a constant row finite.
inline constexpr double kNormEpsilon = 1e-12;

/// The `p`-th root of a sum of powers, with a gradient of zero where that sum is zero.
Tensor root(const Tensor& total, double p);

}  // namespace pullback::dl4j
