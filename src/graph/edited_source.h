#pragma once

#include "graph/module.h"

namespace pullback::ir {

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
  /// Whether the file no longer describes the computation, so that saving must export it.
  bool restructured = false;
};

inline EditedSource edits_of(const Module& module) {
  const std::shared_ptr<const Source> source = module.source;
  if (const auto* edited = dynamic_cast<const EditedSource*>(source.get())) return *edited;
  EditedSource none;
  none.original = source;
  return none;
}

inline void mark_restructured(Module& module) {
  EditedSource edits = edits_of(module);
  edits.restructured = true;
  module.source = std::make_shared<EditedSource>(std::move(edits));
}

inline void set_metadata(Module& module, const std::string& key, const std::string& text) {
  EditedSource edits = edits_of(module);
  edits.added[key] = text;
  module.source = std::make_shared<EditedSource>(std::move(edits));
}

}  // namespace pullback::ir
