#pragma once

#include "formats/model_file.h"
#include "formats/samediff/file.h"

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
/// line.
class File : public formats::ModelFile {
 public:
  explicit File(std::shared_ptr<const platform::MappedFile> mapped);

  [[nodiscard]] const FlatGraph& graph() const { return graph_; }
  [[nodiscard]] const Training& training() const { return training_; }

  [[nodiscard]] std::string description() const override { return "SameDiff"; }
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override {
    return ends_in(path, ".fb");
  }
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;

 private:
  FlatGraph graph_;
  Training training_;
};

}  // namespace pullback::samediff
