#pragma once

#include "graph/module.h"
#include "tensor/fail.h"

namespace pullback::ir {

/// The source of a graph that no file describes. It only carries metadata: `Graph::save` exports.
class Restructured final : public Source {
 public:
  explicit Restructured(std::shared_ptr<const Source> original) : original(std::move(original)) {}

  [[nodiscard]] std::string description() const override {
    return original ? original->description() + ", changed" : "built in code";
  }

  void save(const std::string& path,
            const std::map<std::string, Array>& /*changed*/) const override {
    fail("{}: the graph is no longer that of its file, and can only be exported", path);
  }

  [[nodiscard]] std::string metadata(const std::string& key) const override {
    if (const auto found = added.find(key); found != added.end()) return found->second;
    return original ? original->metadata(key) : "";
  }

  [[nodiscard]] std::shared_ptr<const Source> with_metadata(
      const std::string& key, const std::string& text) const override {
    auto source = std::make_shared<Restructured>(*this);
    source->added[key] = text;
    return source;
  }

  std::shared_ptr<const Source> original;  ///< Null for a graph built in code.
  std::map<std::string, std::string> added;
};

/// Makes `save` export the graph, with the metadata that it has and any that is added later.
inline void mark_restructured(Module& module) {
  if (dynamic_cast<const Restructured*>(module.source.load().get()) == nullptr) {
    module.source = std::make_shared<Restructured>(module.source);
  }
}

}  // namespace pullback::ir
