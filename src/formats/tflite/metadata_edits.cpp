#include "formats/tflite/metadata_edits.h"

#include <fmt/format.h>
#include <set>

#include <algorithm>
#include <cmath>

#include "formats/tflite/evidence.h"
#include "formats/tflite/metadata_schema.h"

namespace pullback::tflite {
namespace {

/// Every field of the tables that are opened here is an offset.
constexpr std::string_view kOffsets = "oooooooooooooooo";

FlatDraft union_of(auto type, FlatDraft value) {
  return FlatDraft().set(meta::kType, type).set_table(meta::kValue, std::move(value));
}

/// The description of the editor's subgraph, opened as far as its lists of tensors.
class DescriptionEdit {
 public:
  explicit DescriptionEdit(TfliteEditor& editor)
      : editor_(editor), bytes_(editor.metadata(meta::kEntry)) {
    const FlatTable root = meta::root_of(bytes_);
    old = meta::entry(root, meta::model::kSubgraphs, editor.subgraph());
    root_ = FlatDraft(root, kOffsets);
    if (!root.present()) root_.set_text(meta::model::kParserVersion, "1.0.0");
    root_.open_each(root, meta::model::kSubgraphs, FlatDraft::kept);
    std::vector<FlatDraft>& subgraphs = root_.tables(meta::model::kSubgraphs);
    subgraphs.resize(std::max(subgraphs.size(), editor.subgraph() + 1));
    subgraph = &(subgraphs[editor.subgraph()] = FlatDraft(old, kOffsets));
    // Readers want an entry for each input and output.
    const SubgraphDef& tensors = editor.model().subgraphs[editor.subgraph()];
    for (const auto& [slot, ports] : {std::pair(meta::subgraph::kInputs, tensors.inputs),
                                      std::pair(meta::subgraph::kOutputs, tensors.outputs)}) {
      subgraph->open_each(old, slot, FlatDraft::kept);
      std::vector<FlatDraft>& entries = subgraph->tables(slot);
      entries.resize(std::max(entries.size(), ports.size()));
    }
  }

  /// Opens an entry of the inputs or the outputs.
  FlatDraft& tensor(int slot, size_t index) {
    return subgraph->tables(slot)[index] = FlatDraft(meta::entry(old, slot, index), kOffsets);
  }

  /// Metadata of a kind that we do not know stays as it is.
  void commit() {
    if (bytes_.empty() || meta::root_of(bytes_).present())
      editor_.set_metadata(meta::kEntry, root_.finish(meta::kIdentifier, bytes_));
  }

  FlatTable old;
  FlatDraft* subgraph;

 private:
  TfliteEditor& editor_;
  std::string bytes_;
  FlatDraft root_;
};

/// The names of the files that the tensors in one list have, but for the one at `except`.
std::set<std::string_view> files_of(const FlatTable& subgraph, int slot, size_t except = SIZE_MAX) {
  std::set<std::string_view> names;
  const std::vector<FlatTable> tensors = subgraph.tables(slot);
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (const FlatTable& file : tensors[i].tables(meta::tensor::kFiles)) {
      if (i != except) names.insert(file.text(meta::file::kName));
    }
  }
  return names;
}

void remove_file(TfliteEditor& editor, std::string_view name) {
  if (editor.files)
    std::erase_if(*editor.files, [&](const auto& member) { return member.first == name; });
}

/// One number stands for all channels.
template <class T>
T of_channel(const std::vector<T>& numbers, size_t channel) {
  return numbers.empty() ? 0 : numbers[channel % numbers.size()];
}

}  // namespace

void describe_new_output(TfliteEditor& editor, std::string_view name) {
  DescriptionEdit edit(editor);
  if (!edit.old.present()) return;
  const std::set<std::string_view> of_inputs = files_of(edit.old, meta::subgraph::kInputs);
  for (const std::string_view file : files_of(edit.old, meta::subgraph::kOutputs)) {
    if (!of_inputs.contains(file)) remove_file(editor, file);
  }
  FlatDraft output;
  output.set_text(meta::tensor::kName, name)
      .set_table(meta::tensor::kContent, union_of(meta::Content::kFeature, {}));
  edit.subgraph->set_tables(meta::subgraph::kOutputs, {output});
  edit.subgraph->erase(meta::subgraph::kOutputUnits);
  edit.subgraph->erase(meta::subgraph::kOutputGroups);
  edit.commit();
}

void set_labels(TfliteEditor& editor, size_t output, const std::vector<std::string>& labels,
                bool always) {
  DescriptionEdit edit(editor);
  const FlatTable old = meta::entry(edit.old, meta::subgraph::kOutputs, output);
  std::string name(meta::label_file(old));
  const std::string* text = editor.files ? find_member(*editor.files, name) : nullptr;
  if (text != nullptr ? lines_of(*text) == labels : !always) return;

  const std::set<std::string_view> shared = files_of(edit.old, meta::subgraph::kOutputs, output);
  std::vector<FlatDraft> files(1);
  for (const FlatTable& file : old.tables(meta::tensor::kFiles)) {
    const auto type = file.number<meta::FileType>(meta::file::kType);
    if (type != meta::FileType::kAxisLabels && type != meta::FileType::kCalibration) {
      files.push_back(FlatDraft::kept(file));
    } else if (!shared.contains(file.text(meta::file::kName))) {
      remove_file(editor, file.text(meta::file::kName));
    }
  }
  if (!editor.files) editor.files.emplace();
  if (name.empty()) name = "labels.txt";
  while (find_member(*editor.files, name) != nullptr) name.insert(0, "new_");
  std::string lines;
  for (std::string label : labels) {
    std::ranges::replace(label, '\n', ' ');
    lines += label + '\n';
  }
  editor.files->emplace_back(name, lines);
  files[0].set_text(meta::file::kName, name).set(meta::file::kType, meta::FileType::kAxisLabels);

  std::vector<FlatDraft> units;
  for (const FlatTable& unit : old.tables(meta::tensor::kUnits)) {
    if (unit.number<meta::Unit>(meta::kType) != meta::Unit::kCalibration)
      units.push_back(FlatDraft::kept(unit));
  }
  edit.tensor(meta::subgraph::kOutputs, output)
      .set_tables(meta::tensor::kFiles, std::move(files))
      .set_tables(meta::tensor::kUnits, std::move(units));
  edit.commit();
}

void set_normalization(TfliteEditor& editor, size_t input, const data::PixelScaling& pixels) {
  DescriptionEdit edit(editor);
  const FlatTable old = meta::entry(edit.old, meta::subgraph::kInputs, input);
  const FlatTable stated = meta::unit_among(old, meta::tensor::kUnits, meta::Unit::kNormalization);
  if (!stated.present()) return;

  // The metadata's numbers are in the units of bytes.
  const double step = (pixels.range[1] - pixels.range[0]) / 255;
  std::vector<float> means;
  std::vector<float> deviations;
  bool differs = false;
  for (size_t channel = 0; channel < std::max(pixels.mean.size(), pixels.std.size()); ++channel) {
    means.push_back(
        static_cast<float>((of_channel(pixels.mean, channel) - pixels.range[0]) / step));
    deviations.push_back(static_cast<float>(of_channel(pixels.std, channel) / step));
    const float error = std::abs(means.back() - of_channel(stated.numbers<float>(0), channel)) +
                        std::abs(deviations.back() - of_channel(stated.numbers<float>(1), channel));
    differs |= error > 1e-4F * std::abs(deviations.back());
  }
  if (!differs) return;

  std::vector<FlatDraft> units;
  for (const FlatTable& unit : old.tables(meta::tensor::kUnits)) {
    const auto kind = unit.number<meta::Unit>(meta::kType);
    units.push_back(
        kind == meta::Unit::kNormalization
            ? union_of(kind, FlatDraft().set_numbers(0, means).set_numbers(1, deviations))
            : FlatDraft::kept(unit));
  }
  edit.tensor(meta::subgraph::kInputs, input)
      .set_tables(meta::tensor::kUnits, std::move(units))
      .erase(meta::tensor::kStats);
  edit.commit();
}

}  // namespace pullback::tflite
