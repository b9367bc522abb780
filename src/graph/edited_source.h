#pragma once

#include "graph/module.h"

namespace pullback::ir {

/// From a value's name in a file to its name in a graph.
using KeptNames = std::map<std::string, std::string, std::less<>>;

/// A graph's source, with what has changed since it was loaded besides the weights.
struct EditedSource final : Source {
  [[nodiscard]] std::string description() const override {
    if (!original) return "built in code";
    return original->description() + (restructured ? ", changed" : "");
  }

  [[nodiscard]] std::string metadata(const std::string& key) const override {
    if (const auto found = added.find(key); found != added.end()) return found->second;
    return original ? original->metadata(key) : "";
  }

  std::shared_ptr<const Source> original;  ///< Null for a graph built in code.
  std::map<std::string, std::string> added;
  /// By key, why a file beside the model that should have filled it could not be read.
  std::map<std::string, std::string> unreadable;
  /// Whether the file no longer describes the whole computation.
  bool restructured = false;
  /// The values that the graph still computes with the file's nodes, so that a save can keep those.
  /// An input of the file counts even if new nodes now compute it. Null stands for all values, each
  /// under its own name.
  std::shared_ptr<const KeptNames> kept;
};

inline EditedSource edits_of(const Module& module) {
  const std::shared_ptr<const Source> source = module.source;
  if (const auto* edited = dynamic_cast<const EditedSource*>(source.get())) return *edited;
  EditedSource none;
  none.original = source;
  return none;
}

/// By default, none of the file's nodes is kept.
inline void mark_restructured(
    Module& module, std::shared_ptr<const KeptNames> kept = std::make_shared<KeptNames>()) {
  EditedSource edits = edits_of(module);
  edits.restructured = true;
  edits.kept = std::move(kept);
  module.source = std::make_shared<EditedSource>(std::move(edits));
}

/// For a graph whose values have other dtypes than the file's, which new nodes could not read.
inline void mark_retyped(Module& module) {
  EditedSource edits = edits_of(module);
  edits.kept = std::make_shared<KeptNames>();
  module.source = std::make_shared<EditedSource>(std::move(edits));
}

inline void set_metadata(Module& module, const std::string& key, const std::string& text) {
  EditedSource edits = edits_of(module);
  edits.added[key] = text;
  module.source = std::make_shared<EditedSource>(std::move(edits));
}

}  // namespace pullback::ir
