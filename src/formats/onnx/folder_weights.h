#pragma once

#include <unordered_map>
#include <vector>

#include "graph/module.h"

namespace pullback::onnx {

/// Finds the stored values that are one weight in the files of a model. Exporters give them other
/// names in each file, and may transpose them, so it is their elements that tell.
class FolderWeights {
 public:
  /// The value that stands for a weight in all files.
  struct Original {
    const ir::Value* value;
    bool transposed = false;
  };

  explicit FolderWeights(const ir::Module& decoder);

  /// An encoder shares only its table of tokens.
  void add_encoder(const ir::Module& encoder);
  /// Another form of the decoder shares everything. Returns the key of a weight that it does not
  /// share, if any.
  std::string add_decoder(ir::Module& decoder);

  /// A value that no other file has is its own original.
  [[nodiscard]] Original original_of(const ir::Value* stored) const;

 private:
  /// The first decoder's values with the elements of `stored`.
  [[nodiscard]] std::vector<Original> equals_of(const ir::Value* stored) const;

  std::unordered_map<std::string, ir::Values> by_fingerprint_;
  std::unordered_map<const ir::Value*, Original> originals_;
};

}  // namespace pullback::onnx
