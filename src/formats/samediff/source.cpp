#include "formats/samediff/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "data/storage.h"
#include "tensor/fail.h"

namespace pullback::samediff {
namespace {

/// Metadata follows the FlatBuffer, where ND4J never looks: its text, that text's length in 8
/// bytes, and this.
constexpr std::string_view kTrailerMark = "PULLBACK";

/// The FlatBuffer and the metadata in a file.
std::pair<std::string_view, std::string_view> split_trailer(std::string_view bytes) {
  std::uint64_t length = 0;
  const size_t fixed = sizeof(length) + kTrailerMark.size();
  if (bytes.size() < fixed || !bytes.ends_with(kTrailerMark)) return {bytes, {}};
  bytes.remove_suffix(fixed);
  std::memcpy(&length, bytes.data() + bytes.size(), sizeof(length));
  if (length > bytes.size()) fail("the metadata at its end is longer than the file");
  return {bytes.substr(0, bytes.size() - length), bytes.substr(bytes.size() - length)};
}

std::string trailer_for(std::string packed) {
  const std::uint64_t length = packed.size();
  if (length == 0) return packed;
  return packed.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(kTrailerMark);
}

std::vector<std::string> names_under(const nlohmann::json& config, const char* key) {
  std::vector<std::string> names;
  const auto list = config.find(key);
  if (list == config.end() || !list->is_array()) return names;
  for (const nlohmann::json& name : *list) {
    if (name.is_string()) names.push_back(name.get<std::string>());
  }
  return names;
}

/// The placeholders that ND4J's own loss ops take as their labels.
std::vector<std::string> labels_of_loss_ops(const FlatGraph& graph) {
  std::vector<ValueId> ids;
  for (const FlatNode& node : graph.nodes) {
    if (node.op.find("_loss") == std::string_view::npos || node.inputs.size() < 2) continue;
    const bool come_first = node.op.starts_with("sparse") || node.op.starts_with("ctc");
    ids.push_back(come_first ? node.inputs.front() : node.inputs.back());
  }
  std::ranges::sort(ids);
  std::vector<std::string> names;
  for (const FlatVariable& variable : graph.variables) {
    if (variable.kind == VariableKind::kPlaceholder &&
        std::ranges::binary_search(ids, variable.id)) {
      names.emplace_back(variable.name);
    }
  }
  return names;
}

TrainingConfig read_training(const FlatGraph& graph) {
  TrainingConfig training{.losses = {graph.losses.begin(), graph.losses.end()}};
  if (graph.training_config.empty()) {
    training.labels = labels_of_loss_ops(graph);
    return training;
  }
  const auto config = nlohmann::json::parse(graph.training_config, nullptr, false);
  if (!config.is_object()) fail("its training configuration is not a JSON object");
  if (training.losses.empty()) training.losses = names_under(config, "lossVariables");
  training.features = names_under(config, "dataSetFeatureMapping");
  training.labels = names_under(config, "dataSetLabelMapping");
  const auto minimize = config.find("minimize");
  training.minimizes = minimize == config.end() || *minimize != false;
  return training;
}

}  // namespace

SameDiffFile::SameDiffFile(std::shared_ptr<const platform::MappedFile> mapped)
    : ModelFile(std::move(mapped)) {
  std::string_view packed;
  data::located(main()->path(), [&] {
    std::tie(buffer_, packed) = split_trailer(main()->bytes());
    graph_ = parse(buffer_);
    training_ = read_training(graph_);
  });
  unpack_metadata(packed, formats::side_files_of(main()->path()));
}

formats::Notes SameDiffFile::save(const formats::Destination& to, const formats::Weights& changed,
                                  const formats::Metadata& added) const {
  std::string bytes(buffer_);
  for (const FlatVariable& variable : graph_.variables) {
    const auto values = changed.find(std::string(variable.name));
    if (values == changed.end() || !variable.array) continue;
    data::located(fmt::format("{}: variable \"{}\"", to.path.string(), variable.name), [&] {
      const std::string patch = variable.array->bytes_for(values->second);
      if (patch.empty()) return;
      bytes.replace(variable.array->bytes.data() - buffer_.data(), patch.size(), patch);
    });
  }
  // The updater's moments belong to the old weights. With an empty list, ND4J starts afresh.
  if (!changed.empty() && !graph_.updater_states.empty()) {
    constexpr size_t kLength = sizeof(std::uint32_t);
    bytes.replace(graph_.updater_states.data() - buffer_.data() - kLength, kLength, kLength, '\0');
  }
  formats::Notes notes;
  bytes += trailer_for(pack_metadata(added, formats::side_files_of(to.path), notes));
  formats::write_model(to, [&](platform::AtomicFile& file) { file.write(bytes); });
  return notes;
}

std::string SameDiffFile::metadata(const std::string& key) const {
  if (key == formats::kLossKey && training_.minimizes)
    return fmt::to_string(fmt::join(training_.losses, "\n"));
  if (key == formats::kLabelsKey) return fmt::to_string(fmt::join(training_.labels, "\n"));
  return ModelFile::metadata(key);
}

}  // namespace pullback::samediff
