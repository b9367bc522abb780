#pragma once

#include <functional>
#include <map>

#include "formats/common/model_file.h"
#include "formats/tflite/model.h"

// The scales and zero points of a file's tensors, as values of its graph.
namespace pullback::tflite {

/// Levels with what they stand for: (values - zero) * scale.
struct QuantizedTensor {
  /// The levels less their zero point, as int32.
  [[nodiscard]] Tensor centered() const;

  Tensor values;
  /// Both broadcast against the levels. The scale is undefined for a tensor that is not quantised.
  Tensor scale = {};
  Tensor zero = {};  ///< Undefined for a constant whose zero points are all 0.
};

/// Whether a tensor holds levels. Converters also leave scales on floats.
bool has_levels(const TensorDef& tensor);
/// Whether the levels of two tensors mean the same.
bool have_one_grid(const TensorDef& a, const TensorDef& b);

/// Which of a subgraph's scales tuning may change. TFLite fixes some, such as that of a softmax,
/// and requires others to be equal, such as those around a pool.
class GridOwners {
 public:
  explicit GridOwners(const SubgraphDef& subgraph);

  /// The tensor that holds the scale of this one, and of all that must equal it.
  [[nodiscard]] int owner_of(int tensor) const { return owners_[static_cast<size_t>(tensor)]; }
  [[nodiscard]] bool is_fixed(int tensor) const {
    return fixed_[static_cast<size_t>(owner_of(tensor))];
  }

 private:
  int root_of(int tensor);

  std::vector<int> owners_;
  std::vector<bool> fixed_;
};

/// Adds scales and zero points to a graph: slots for those that may change, and else literals.
class Grids {
 public:
  Grids(ir::Module& module, const Model& model) : module_(module), model_(model) {}

  /// `values` with the scale and the zero point of a tensor of the file.
  QuantizedTensor of(TensorId id, const Tensor& values = {});

 private:
  [[nodiscard]] QuantizedTensor make(TensorId id, bool is_fixed) const;
  [[nodiscard]] QuantizedTensor make_blocks(TensorId id) const;

  ir::Module& module_;
  const Model& model_;
  std::map<size_t, GridOwners> owners_;
  std::map<TensorId, QuantizedTensor> made_;
};

struct GridChange {
  TensorId tensor;
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
};

/// The tensors whose scales or zero points are among the `changed` slots.
std::vector<GridChange> changed_grids(const Model& model, const formats::Weights& changed);

}  // namespace pullback::tflite
