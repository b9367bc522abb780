#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx/exporter_habits.h"
#include "formats/onnx/model_editor.h"

namespace pullback::onnx {

/// A parameter that the exporter merged with an initialiser, because their values were equal.
struct MergedWeight {
  std::string name;
  const TensorProto* original;
  /// Where the file names the original in its stead.
  std::vector<NodeInput> reads;
  /// Whether the one read is by an Identity node whose output is `name`.
  bool is_alias;
};

/// Where the initialisers of a file are not one to one with the parameters of its source model.
/// The importer gives each parameter one stored value, and saving puts those back.
class SharedWeights {
 public:
  explicit SharedWeights(const ModelProto& model);

  [[nodiscard]] const std::vector<MergedWeight>& merged() const { return merged_; }
  /// By each initialiser that is the transpose of another: that other.
  [[nodiscard]] const std::map<const TensorProto*, const TensorProto*>& tied() const {
    return tied_;
  }
  /// What the exporter's habits say about the weights, the merged ones too.
  [[nodiscard]] const analysis::Claims& claims() const { return claims_; }

  /// Writes the merged weights that `changed` sets apart from their originals, and the transposes
  /// of the tied ones. Returns the rest of `changed`. Call it after any removal of nodes.
  formats::Weights write(ModelEditor& editor, formats::Weights changed) const;

  /// The claims that a save of `changed` must add, so that the saved file has the parameters that
  /// `module` had when it was loaded.
  [[nodiscard]] analysis::Claims claims_to_save(ir::Module& module,
                                                const formats::Weights& changed) const;

 private:
  void find_ties(const ExporterHabits& habits);
  void find_aliases(const ExporterHabits& habits, const TensorProto& tensor);
  void split_reads(const ExporterHabits& habits, const TensorProto& tensor,
                   std::set<std::string, std::less<>>& taken);
  [[nodiscard]] bool is_uniform(const TensorProto& tensor) const;

  const ModelProto& model_;
  std::vector<MergedWeight> merged_;
  std::map<const TensorProto*, const TensorProto*> tied_;
  analysis::Claims claims_;
};

}  // namespace pullback::onnx
