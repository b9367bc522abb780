#pragma once

#include <set>

#include "formats/keras/edits.h"

// What the edits of a model are made of. A port is the JSON that names a tensor.
namespace pullback::keras {

/// By the name of a new layer, the values of its weights.
using FreshWeights = std::map<std::string, std::vector<Array>>;

/// `old` with the model in `config`. Keras matches weights to layers by their order, which it works
/// out from the graph, so this sorts the layers likewise and moves their weights.
std::optional<KerasContents> rearranged(const KerasContents& old, const Json& config,
                                        Json compilation, const FreshWeights& fresh);

/// `first` says where the layer's calls are counted from.
Json port_json(const KerasLayer& model, const LayerPort& port, size_t KerasLayer::*first);

/// `contents` with the value at `path` as the only output, and no longer compiled.
std::optional<KerasContents> cut_at(const KerasContents& contents, const CallPath& path);

/// Whether this Keras has the layers Normalization, Rescaling and Resizing as they are today.
inline bool has_preprocessing(const KerasVersion& version) {
  return version.major > 2 || (version.major == 2 && version.minor >= 6);
}

/// Adds layers to the outermost model's entry.
class ModelSurgeon {
 public:
  explicit ModelSurgeon(const KerasContents& contents);

  /// `stem`, with a number if that is taken.
  std::string new_name(const std::string& stem);

  /// Adds a layer at the end that reads the tensor `port`, and returns its own port.
  Json append(const std::string& class_name, const std::string& name, const Json& settings,
              const Json& port, const ValueSource& type);
  /// Adds a layer between an input and all that read it.
  void insert_after_input(const std::string& class_name, const std::string& name, Json settings,
                          const ValueSource& input);
  void redirect_output(const Json& from, const Json& to);
  /// Makes `port` the only output.
  void end_in(const Json& port);

  [[nodiscard]] const Json& entry() const { return entry_; }

 private:
  [[nodiscard]] Json layer_entry(const std::string& class_name, const std::string& name,
                                 Json settings, const Json& port, const ValueSource& type) const;

  const KerasContents& contents_;
  Json entry_;
  bool is_sequential_;
  std::set<std::string> names_;
};

}  // namespace pullback::keras
