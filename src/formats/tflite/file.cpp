#include "formats/tflite/file.h"

#include <fmt/format.h>
#include <set>

#include <algorithm>

#include "analysis/pictures.h"
#include "data/arrays.h"
#include "data/storage.h"
#include "data/text.h"
#include "formats/tflite/bundle.h"
#include "formats/tflite/evidence.h"
#include "formats/tflite/head.h"
#include "formats/tflite/importers.h"
#include "formats/tflite/metadata_edits.h"
#include "formats/tflite/scaling.h"
#include "formats/tflite/weights.h"
#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

namespace fs = std::filesystem;
using data::Json;

/// Each of Pullback's keys is the name of an entry in the model's list of metadata.
constexpr std::string_view kOwnPrefix = "pullback.";

/// The key of the signature that was tuned, which then loads by default; empty if none is marked.
std::string_view tuned_signature(const Model& model) {
  const std::string_view mark = model.metadata_named(kTunedKey);
  return mark.empty() ? mark : mark.substr(1);
}

/// What training has stored is about the signature that it tuned.
bool has_tuned_another(const ChosenModel& chosen) {
  const std::string_view tuned = tuned_signature(chosen.model);
  return !tuned.empty() && tuned != chosen.signature.key;
}

formats::Metadata metadata_in(const ChosenModel& chosen) {
  const Model& model = chosen.model;
  formats::Metadata all = read_evidence(model, chosen.signature.subgraph);
  if (has_tuned_another(chosen)) return all;
  std::set<std::string_view> seen;
  size_t size = 0;
  for (const auto& [name, buffer] : model.metadata) {
    if (!name.starts_with(kOwnPrefix) || name == kTunedKey || !seen.insert(name).second) continue;
    const std::string_view text = model.buffers[buffer];
    size += text.size();
    if (size > model.bytes.size() || !data::is_utf8(name) || !data::is_utf8(text))
      fail("its metadata \"{}\" is damaged", data::printable(name));
    all[std::string(name)] = text;
  }
  return all;
}

}  // namespace

ChosenModel ChosenModel::in(const std::shared_ptr<const platform::MappedFile>& file,
                            std::string_view signature) {
  ChosenModel chosen;
  const auto parse = [&](std::string_view bytes, std::shared_ptr<const void> owner) {
    const Model& model = chosen.model = parse_model(bytes, std::move(owner));
    const std::string_view tuned = tuned_signature(model);
    const bool has_tuned = std::ranges::count(model.signatures, tuned, &LiteSignature::key) > 0;
    chosen.signature = choose_signature(model, signature.empty() && has_tuned ? tuned : signature);
  };
  if (is_model(file->bytes())) {
    parse(file->bytes(), file);
    return chosen;
  }
  const size_t colon = std::min(signature.rfind(':'), signature.size());
  const BundledModel member = choose_member(file->bytes(), signature.substr(0, colon));
  signature.remove_prefix(std::min(colon + 1, signature.size()));
  chosen.member = member.path;
  data::located(member.path.back(), [&] { parse(*member.bytes, member.bytes); });
  return chosen;
}

std::shared_ptr<const TfliteFile> TfliteFile::load(ir::Module& module,
                                                   std::shared_ptr<const platform::MappedFile> file,
                                                   ChosenModel chosen) {
  import_model(module, chosen.model, {.signature = std::string(chosen.signature.key)});
  return std::make_shared<TfliteFile>(std::move(file), std::move(chosen));
}

TfliteFile::TfliteFile(std::shared_ptr<const platform::MappedFile> file, ChosenModel chosen)
    : ModelFile(std::move(file), metadata_in(chosen)), chosen_(std::move(chosen)) {}

std::string TfliteFile::description() const {
  std::string text = "TFLite";
  if (!chosen_.member.empty())
    text += fmt::format(", {} of a bundle", fmt::join(chosen_.member, "/"));
  std::vector<std::string> others;
  for (const LiteSignature& signature : chosen_.model.signatures) {
    if (signature.key != chosen_.signature.key) others.emplace_back(signature.key);
  }
  if (!others.empty()) {
    text += fmt::format(", signature \"{}\" (also {})", chosen_.signature.key,
                        data::quoted_list(others));
  }
  return data::printable(text);
}

bool TfliteFile::suits(const fs::path& path) const {
  return ends_in(path, ".tflite") || (!chosen_.member.empty() && ends_in(path, ".task"));
}

formats::Notes TfliteFile::save(const formats::Destination& to, const formats::Weights& changed,
                                const formats::Metadata& added) const {
  const bool bundles = !chosen_.member.empty() && data::extension_of(to.path) != ".tflite";
  std::string_view bytes = bundles ? main()->bytes() : chosen_.model.bytes;
  std::string rewritten;
  formats::Notes notes;
  data::located(to.path.string(), [&] {
    TfliteEditor editor(chosen_.model, chosen_.signature.subgraph);
    const bool has_new_graph = write_graph(editor, changed, notes);
    const bool has_new_metadata = write_metadata(editor, added);
    if (!has_new_metadata && !has_new_graph && !chosen_.has_new_head) return;
    const bool is_among_others = !chosen_.member.empty() || chosen_.model.signatures.size() > 1;
    if (is_among_others && (has_new_metadata || !has_tuned_another(chosen_)))
      editor.set_metadata(kTunedKey, fmt::format(":{}", chosen_.signature.key));
    rewritten = editor.finish();
    if (bundles) rewritten = with_member(main()->bytes(), chosen_.member, std::move(rewritten));
    bytes = rewritten;
  });
  formats::write_model(to, [&](platform::AtomicFile& file) { file.write(bytes); });
  return notes;
}

std::shared_ptr<const formats::ModelFile> TfliteFile::with_scaling(
    const std::vector<formats::ValueScaling>& scalings) const {
  const auto copy = std::make_shared<TfliteFile>(*this);
  for (const formats::ValueScaling& scaling : scalings) {
    if (!port_named(scaling.name, scaling.is_input) || scaling.scale.dtype != DType::kFloat32)
      return nullptr;
    copy->scalings_.push_back(scaling);
  }
  return copy;
}

std::shared_ptr<const formats::ModelFile> TfliteFile::load_with_head(
    ir::Module& module, const formats::NewHead& head, const formats::Weights& changed) const {
  TfliteEditor editor(chosen_.model, chosen_.signature.subgraph);
  formats::Notes ignored;
  write_graph(editor, changed, ignored);
  if (!add_head(editor, chosen_.signature, head)) return nullptr;
  const auto bytes = std::make_shared<const std::string>(editor.finish());
  ChosenModel chosen{.model = parse_model(*bytes, bytes), .member = chosen_.member};
  chosen.signature = choose_signature(chosen.model, chosen_.signature.key);
  chosen.has_new_head = true;
  return load(module, main(), std::move(chosen));
}

bool TfliteFile::write_graph(TfliteEditor& editor, const formats::Weights& changed,
                             formats::Notes& notes) const {
  const bool has_new_weights = write_weights(editor, changed, notes);
  for (const formats::ValueScaling& scaling : scalings_) {
    const auto& ports = scaling.is_input ? chosen_.signature.inputs : chosen_.signature.outputs;
    add_scaling(editor, ports[port_named(scaling.name, scaling.is_input).value()].tensor, scaling);
  }
  return has_new_weights || !scalings_.empty();
}

bool TfliteFile::write_metadata(TfliteEditor& editor, const formats::Metadata& added) const {
  formats::Metadata fresh = added;
  std::erase_if(fresh, [&](const auto& entry) { return entry.second == metadata(entry.first); });
  if (fresh.empty()) return false;
  for (const MetadataDef& entry : chosen_.model.metadata) {
    if (entry.name.starts_with(kOwnPrefix) && has_tuned_another(chosen_))
      editor.set_metadata(entry.name, "");
  }
  for (const auto& [key, text] : fresh) editor.set_metadata(key, text);
  const auto preparation = fresh.find(formats::kPreparationKey);
  if (preparation != fresh.end() && !preparation->second.empty())
    follow_preparation(editor, preparation->second);
  return true;
}

void TfliteFile::follow_preparation(TfliteEditor& editor, const std::string& preparation) const {
  const Json stored = Json::parse(preparation);
  const auto shape_of = [&](const LiteSignature::Port& port) {
    return chosen_.model.tensor({chosen_.signature.subgraph, port.tensor}).shape;
  };
  const auto& [key, subgraph, inputs, outputs] = chosen_.signature;
  for (const Json& labels : stored["labels"].list()) {
    const std::vector<std::string> classes = labels["classes"].texts();
    const std::string& name = labels["output"].text();
    const std::optional<size_t> output = name.empty() ? 0 : port_named(name, false);
    if (!output || *output >= outputs.size()) continue;
    const Dims shape = shape_of(outputs[*output]);
    if (!shape.empty() && shape.back() == std::ssize(classes))
      set_labels(editor, *output, classes, chosen_.has_new_head);
  }
  if (!stored["pictures"].is_null() && inputs.size() == 1 &&
      !read_evidence(chosen_.model, subgraph)[analysis::kPicturesKey].empty())
    set_normalization(editor, 0, data::recipe_from_json(stored["pictures"]).pixels);
}

std::optional<size_t> TfliteFile::port_named(std::string_view name, bool is_input) const {
  const LiteSignature& signature = chosen_.signature;
  const std::vector<LiteSignature::Port>& ports = is_input ? signature.inputs : signature.outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorId id{signature.subgraph, ports[i].tensor};
    if (name == ports[i].name || name == chosen_.model.tensor(id).name || name == value_name(id))
      return i;
  }
  return std::nullopt;
}

}  // namespace pullback::tflite
