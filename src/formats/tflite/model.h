#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/flatbuffer.h"
#include "pullback/dtype.h"
#include "tensor/dims.h"

// A TFLite file as plain structs. Every index in them has been checked, except those in options.
// Their views point into the file.
namespace pullback::tflite {

using formats::FlatTable;

/// The file's codes for the types that have no `DType`.
enum class TensorType : std::int8_t {
  kComplex64 = 8,
  kComplex128 = 11,
  kResource = 13,
  kVariant = 14,
};

/// Empty for the four above, and for a code that is newer than this reader.
std::optional<DType> dtype_for(TensorType type);
/// Empty if TFLite has no such type.
std::optional<TensorType> type_for(DType dtype);
/// Such as "float32" or "resource".
std::string type_name(TensorType type);

/// Stands for an optional operand that is left out.
inline constexpr int kNoTensor = -1;

/// value = (level - zero point) * scale.
struct TensorQuantization {
  /// One, or one for each index of `axis`. None if the tensor is not quantised, or is in blocks.
  std::vector<float> scales;
  /// As many as `scales`.
  std::vector<int64_t> zero_points;
  int axis = 0;

  /// Scales that lie in tensors of the same subgraph, one for each `size` elements of the last
  /// axis.
  struct Blocks {
    int scales;
    int zero_points;  ///< May be `kNoTensor`.
    int size;
  };
  std::optional<Blocks> blocks;
  /// Whether the file describes the levels in some other way, which we cannot read.
  bool unknown = false;
};

/// The tensor is stored as a tree with a level for each axis, and then one for each axis of a
/// block.
struct Sparsity {
  struct Level {
    bool dense;
    int size;  ///< If it is dense.
    /// If not: where each parent's children start among `indices`, as in the CSR format.
    std::vector<int> segments;
    std::vector<int> indices;
  };
  std::vector<int> traversal_order;
  /// The tensor's axis for each axis of a block.
  std::vector<int> block_map;
  std::vector<Level> levels;
};

struct TensorDef {
  /// May be empty, or shared with other tensors.
  std::string_view name;
  TensorType type;
  /// Before any resizing. Empty for a scalar, and also if the rank is unknown.
  Dims shape;
  /// `shape`, with -1 for the axes that the converter left open.
  Dims signature;
  /// False for an unknown rank, but also for the scalars of older files.
  bool has_rank;
  /// The state of a recurrent op. It starts at zero, and lasts from one run to the next.
  bool is_variable;
  size_t buffer;
  /// The buffer's bytes; empty unless the tensor is a constant. See tensors.h.
  std::string_view data;
  TensorQuantization quantization;
  std::optional<Sparsity> sparsity;

  [[nodiscard]] std::optional<DType> dtype() const { return dtype_for(type); }
  /// An empty constant has no bytes, and so looks like a tensor that nothing computes.
  [[nodiscard]] bool is_constant() const { return !data.empty(); }
  [[nodiscard]] bool is_quantized() const {
    return !quantization.scales.empty() || quantization.blocks || quantization.unknown;
  }
};

struct OperatorDef {
  /// A builtin's name in the schema, such as "CONV_2D", or a custom op's own.
  std::string_view name;
  bool is_custom;
  int version;
  std::vector<int> inputs;  ///< Of the subgraph's tensors; may hold `kNoTensor`.
  std::vector<int> outputs;
  std::vector<int> intermediates;
  /// The builtin options, from whichever of the schema's two unions has them; may be absent.
  FlatTable options;
  /// Their place in that union, plus `kSecondOptions` in the second; 0 if they are absent.
  int options_type;
  /// A FlexBuffer for most custom ops, and a C struct for some.
  std::string_view custom_options;
};

inline constexpr int kSecondOptions = 256;

struct SubgraphDef {
  std::string_view name;
  std::vector<TensorDef> tensors;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<OperatorDef> operators;  ///< In the order in which they run.
};

struct LiteSignature {
  struct Port {
    std::string_view name;
    int tensor;
  };
  std::string_view key;
  size_t subgraph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct MetadataDef {
  std::string_view name;
  size_t buffer;
};

struct TensorId {
  size_t subgraph;
  int index;

  auto operator<=>(const TensorId&) const = default;
};

struct Model {
  std::string_view bytes;
  /// Keeps `bytes` alive.
  std::shared_ptr<const void> owner;
  std::string_view description;
  std::vector<SubgraphDef> subgraphs;  ///< At least one.
  /// Each one's bytes, whether they lie in the FlatBuffer or after it.
  std::vector<std::string_view> buffers;
  std::vector<LiteSignature> signatures;
  std::vector<MetadataDef> metadata;

  [[nodiscard]] const TensorDef& tensor(TensorId id) const {
    return subgraphs[id.subgraph].tensors[static_cast<size_t>(id.index)];
  }
  /// The bytes of the metadata with this name; empty if there is none.
  [[nodiscard]] std::string_view metadata_named(std::string_view name) const;
};

bool is_model(std::string_view bytes);

Model parse_model(std::string_view bytes, std::shared_ptr<const void> owner);

/// The signature called `key`, or if that is empty the serving one, or else the first subgraph's.
/// A file without signatures gets one for its first subgraph, with the tensors' own names. The
/// ports are in the order of the subgraph's inputs and outputs.
LiteSignature choose_signature(const Model& model, std::string_view key);

}  // namespace pullback::tflite
