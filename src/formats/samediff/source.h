#pragma once

#include "formats/samediff/file.h"
#include "graph/module.h"
#include "tensor/mapped_file.h"

namespace pullback::samediff {

/// What a file says about training, by the names of values.
struct Training {
  std::vector<std::string> losses;
  std::vector<std::string> features;
  std::vector<std::string> labels;
  bool minimizes = true;
};

/// A loaded file. Saving copies it, and changes only the bytes of arrays.
///
/// Its metadata are "pullback.loss", "pullback.features" and "pullback.labels", each with a name a
/// line, and "pullback.save_note", which is what to tell a user who saves new weights.
class File : public ir::Source {
 public:
  explicit File(std::shared_ptr<const MappedFile> mapped);

  [[nodiscard]] const FlatGraph& graph() const { return graph_; }
  [[nodiscard]] const Training& training() const { return training_; }

  [[nodiscard]] std::string description() const override { return "SameDiff"; }
  void save(const std::string& path, const std::map<std::string, Array>& changed) const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;

 private:
  std::shared_ptr<const MappedFile> mapped_;
  FlatGraph graph_;
  Training training_;
};

}  // namespace pullback::samediff
