#pragma once

#include <map>

#include "data/hdf5.h"
#include "formats/keras/model.h"

namespace pullback::keras {

/// All that a Keras file says, whichever its container.
struct KerasContents {
  KerasVersion version;
  /// Whether it is a .keras archive or folder, rather than a whole-model .h5 file.
  bool is_archive = false;
  /// The object with the model's "class_name" and "config".
  Json config;
  /// How the model was compiled, or null. An archive has that inside `config`, too.
  Json compilation;
  /// Without the optimizer's state.
  data::Hdf5File weights;
  /// An archive's other files, by their paths in it.
  std::map<std::string, std::string> files;
  /// The name of the first output, where a new head could not be called so.
  std::string output_name;
  /// The name of a new head's layer, whose weights go by the keys of `NewHead`.
  std::string head;

  /// `config` as it has been read and bound to `weights`.
  KerasLayer model;
};

/// One call of a layer, and for a model, one within it, and so on.
using CallPath = std::vector<LayerPort>;

/// What a value of the graph is in its file.
struct ValueSource {
  CallPath path;
  DType dtype;
  std::optional<Dims> shape;
  bool is_masked = false;
};

/// By the names of values.
using ValueSources = std::map<std::string, ValueSource, std::less<>>;

/// The losses in `compilation` that Pullback has too, as `analysis::kNamedLossesKey` holds them.
/// `outputs` are the names of the graph's.
std::string named_losses(const KerasContents& contents, const std::vector<std::string>& outputs);

/// How the names of the layers that hold a folded scaling begin.
inline constexpr std::string_view kScalingLayer = "pullback_scaling";

}  // namespace pullback::keras
