#pragma once

#include "formats/common/model_file.h"
#include "formats/dl4j/needed_shapes.h"
#include "formats/dl4j/normalizer.h"
#include "formats/dl4j/parameters.h"

namespace pullback::dl4j {

/// The elements of coefficients.bin, with what comes before them.
struct CoefficientFile {
  [[nodiscard]] std::string_view elements() const {
    return std::string_view(bytes).substr(header_size);
  }

  std::string bytes;
  size_t header_size = 0;
  data::Nd4jHeader header;
};

/// What ModelSerializer wrote. Saving copies it, with only the members replaced that have changed.
class Dl4jArchive : public formats::ModelFile {
 public:
  /// Whether `bytes` begin as such an archive does.
  static bool is_one(std::string_view bytes);

  /// Gives the coefficients to the caller, and does not keep them.
  Dl4jArchive(std::shared_ptr<const platform::MappedFile> mapped, CoefficientFile& coefficients);

  [[nodiscard]] const Dl4jNetwork& network() const { return *network_; }
  [[nodiscard]] const NeededShapes& shapes() const { return *shapes_; }
  [[nodiscard]] const ParameterLayout& layout() const { return layout_; }
  [[nodiscard]] const Dl4jNormalizer& normalizer() const { return normalizer_; }

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override {
    return ends_in(path, ".zip");
  }
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_scaling(
      const std::vector<formats::ValueScaling>& scalings) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_head(
      const formats::NewHead& head) const override;

 private:
  void set_network(Dl4jNetwork network);
  void check_normalizer();
  [[nodiscard]] std::string coefficients_with(const CoefficientFile& old,
                                              const formats::Weights& changed) const;
  [[nodiscard]] formats::Metadata entries_to_keep(formats::Metadata added) const;

  std::optional<Dl4jNetwork> network_;
  std::optional<NeededShapes> shapes_;
  /// In the order for a save. The offsets are those in the loaded file.
  ParameterLayout layout_;
  data::Nd4jHeader header_;
  Dl4jNormalizer normalizer_;
  formats::Metadata evidence_;
  bool has_new_head_ = false;
  bool has_new_normalizer_ = false;
};

}  // namespace pullback::dl4j
