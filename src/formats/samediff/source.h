#pragma once

#include "formats/common/model_file.h"
#include "formats/samediff/flat_graph.h"

namespace pullback::samediff {

/// What a file says about training, by the names of values.
struct TrainingConfig {
  std::vector<std::string> losses;
  std::vector<std::string> features;
  std::vector<std::string> labels;
  bool minimizes = true;
};

/// A loaded file. Saving copies it, and changes only arrays, updater state and metadata.
class SameDiffFile : public formats::ModelFile {
 public:
  explicit SameDiffFile(std::shared_ptr<const platform::MappedFile> mapped);

  [[nodiscard]] const FlatGraph& graph() const { return graph_; }
  [[nodiscard]] const TrainingConfig& training() const { return training_; }

  [[nodiscard]] std::string description() const override { return "SameDiff"; }
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override {
    return ends_in(path, ".fb");
  }
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;

 private:
  std::string_view buffer_;  ///< The file without its metadata.
  FlatGraph graph_;
  TrainingConfig training_;
};

}  // namespace pullback::samediff
