// Joins the encoder and the decoders of a model in several files into one graph.
#include <algorithm>
#include <map>

#include "analysis/decoder.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "formats/formats.h"
#include "formats/onnx/folder_weights.h"
#include "formats/onnx/model_folder.h"
#include "graph/rewrite.h"
#include "platform/paths.h"
#include "pullback/graph.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

namespace fs = std::filesystem;
using ir::Value;

struct LoadedPart {
  FolderPart part;
  std::shared_ptr<ir::Module> module;
  /// What the names of its values begin with in the joined graph.
  std::string_view prefix = analysis::kCachedDecoderPrefix;

  [[nodiscard]] bool is(std::string_view name) const { return part_name(part.name).role == name; }
};

LoadedPart load_part(const fs::path& folder, const fs::path& name, const LoadOptions& options) {
  const auto file = platform::MappedFile::open(folder / name, options.mmap);
  if (!formats::kOnnx.is_model(file->bytes())) fail("{}: this is not an ONNX model", file->path());
  const auto module = std::make_shared<ir::Module>();
  module->label = file->path();
  const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
  const auto source = formats::kOnnx.load(*module, file, options);
  module->source = source;
  if (module->outputs().empty()) fail("{}: it has no outputs", file->path());
  return {{name, std::static_pointer_cast<const OnnxFile>(source)}, module};
}

/// The files of the model, with the decoder that is trained first. Those with plain names are
/// preferred to a variant, such as the quantised one.
formats::Paths names_in(const fs::path& folder) {
  for (const fs::path inner : {"", "onnx"}) {
    std::map<std::string_view, std::map<std::string, fs::path>> files;  // By role and variant.
    std::map<std::string, std::string> mains;                           // One for each variant.
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / inner, ignored)) {
      const auto [role, variant] = part_name(entry.path());
      if (role.empty() || !entry.is_regular_file(ignored)) continue;
      const fs::path name = files[role][variant] = inner / entry.path().filename();
      if (role != kEncoderFile && role != kCachedDecoderFile) mains[variant] = name.string();
    }
    if (mains.empty()) continue;
    const std::string& variant = mains.begin()->first;
    if (!variant.empty() && mains.size() > 1) {
      fail(
          "{}: this folder holds several variants of a model, such as {} and {}; name a model in "
          "one file, or copy the files of one variant and the JSON files to a folder of their own",
          folder.string(), mains.begin()->second, mains.rbegin()->second);
    }
    formats::Paths names;
    const auto add = [&](std::string_view role) {
      const bool is_there = files[role].contains(variant);
      if (is_there) names.push_back(files[role][variant]);
      return is_there;
    };
    if (add(kDecoderFile) | add(kMergedDecoderFile)) {
      // People often quantise only the decoder, or only the encoder.
      const auto& encoders = files[kEncoderFile];
      if (!add(kEncoderFile) && (encoders.size() == 1 || encoders.contains("")))
        names.push_back(encoders.begin()->second);
      add(kCachedDecoderFile);
    } else {
      add(kWholeFile);
    }
    return names;
  }
  return {};
}

class PartJoiner {
 public:
  explicit PartJoiner(std::vector<LoadedPart>& parts) : parts_(parts), weights_(*parts[0].module) {
    parts[0].prefix = analysis::kDecoderPrefix;
    for (LoadedPart& other : std::span(parts).subspan(1)) {
      if (other.is(kEncoderFile)) {
        other.prefix = analysis::kEncoderPrefix;
        weights_.add_encoder(*other.module);
      } else {
        other.part.stray_weight = weights_.add_decoder(*other.module);
      }
    }
  }

  std::shared_ptr<ir::Module> join() {
    const ir::Scope top(joined_->root(), ir::Scope::kWithoutControl);
    if (const LoadedPart* encoder = find(kEncoderFile)) {
      states_ = copy(*encoder, encoder->prefix, "", analysis::kEncoderStates, false);
      source_mask_ = joined_->find("attention_mask");
    }
    const Value* logits = copy(parts_[0], analysis::kDecoderPrefix,
                               states_ != nullptr ? "decoder_" : "", "logits", false);
    joined_->set_outputs({logits});
    joined_->set_inputs(analysis::needed_inputs(*joined_, {logits}));
    const ir::Values inputs = joined_->inputs();
    const LoadedPart* cached = find(kCachedDecoderFile);
    if (cached == nullptr) cached = find(kMergedDecoderFile);
    if (cached != nullptr && cached->part.stray_weight.empty()) {
      const std::string prefix(analysis::kCachedDecoderPrefix);
      copy(*cached, prefix, prefix, prefix + "logits", true);
      joined_->set_inputs(inputs);
    }
    for (LoadedPart& part : parts_) note_places(part);
    return joined_;
  }

  analysis::Claims claims;

 private:
  [[nodiscard]] const LoadedPart* find(std::string_view name) const {
    const auto found = std::ranges::find_if(parts_, [&](const auto& one) { return one.is(name); });
    return found == parts_.end() ? nullptr : &*found;
  }

  void bind_if_free(const std::string& name, const Value* value) {
    if (joined_->find(name) == nullptr) joined_->bind(name, value);
  }

  Tensor copy_of_stored(const Value* stored) {
    const auto [original, transposed] = weights_.original_of(stored);
    const Value*& copied = stored_[original];
    if (copied == nullptr) {
      const LoadedPart& owner =
          *std::ranges::find_if(parts_, [&, value = original](const auto& one) {
            return one.module.get() == value->node->region->module;
          });
      const auto slot = std::make_shared<ir::Slot>(*ir::slot_of(original));
      slot->key.insert(0, owner.prefix);
      copied = ir::value_of(ir::stored(*joined_, slot, original->type, slot->value));
      bind_if_free(slot->key, copied);
    }
    return transposed ? transpose(ir::wrap(copied)) : ir::wrap(copied);
  }

  Tensor copy_of_input(const Value* input, const std::string& name, const std::string& prefix) {
    const Value* given = name == analysis::kEncoderStates   ? states_
                         : name == "encoder_attention_mask" ? source_mask_
                                                            : nullptr;
    if (given != nullptr) return astype(ir::wrap(given), input->type.dtype);
    Tensor fresh = ir::placeholder(*joined_, input->type);
    joined_->bind(prefix + name, ir::value_of(fresh));
    joined_->add_input(ir::value_of(fresh));
    return fresh;
  }

  /// Adds a file's nodes, and returns its first output. Of a merged decoder it takes the branch
  /// that `uses_cache` chooses.
  const Value* copy(const LoadedPart& part, std::string_view prefix,
                    const std::string& input_prefix, const std::string& output_name,
                    bool uses_cache) {
    ir::Module& source = *part.module;
    const Value* branch = source.find("use_cache_branch");
    ir::Rewriter copies(
        *joined_,
        [&](ir::Rewriter& rewriter, const ir::Node& node,
            const Tensors& /*inputs*/) -> std::optional<Tensors> {
          if (node.is(ops::kStored)) return Tensors{copy_of_stored(node.output())};
          if (!node.is(ops::kIf) || analysis::behind_views(node.inputs[0]) != branch)
            return std::nullopt;
          return rewriter.inline_region(*node.regions[uses_cache ? 0 : 1]);
        });
    for (const Value* input : source.inputs())
      copies.substitute(input, copy_of_input(input, source.name_of(input), input_prefix));
    const Value* result = ir::value_of(copies.copy(source.root(), source.outputs())[0]);
    joined_->bind(output_name, result);
    for (const auto& [name, value] : source.names()) {
      if (copies.reached(value))
        bind_if_free(std::string(prefix) + name, ir::value_of(copies[value]));
    }
    return result;
  }

  void note_places(LoadedPart& loaded) {
    const analysis::Claims own = analysis::claims_of(*loaded.module);
    for (const ir::Node* node : loaded.module->nodes()) {
      if (!node->is(ops::kStored)) continue;
      const auto [original, transposed] = weights_.original_of(node->output());
      const auto copied = stored_.find(original);
      if (copied == stored_.end()) continue;
      const std::string& key = ir::slot_of(copied->second)->key;
      const std::string& in_file = ir::slot_of(node->output())->key;
      loaded.part.places.emplace(key, FolderPart::Place{in_file, transposed});
      if (const auto claim = own.find(in_file); claim != own.end())
        claims.emplace(key, claim->second);
    }
  }

  std::vector<LoadedPart>& parts_;
  FolderWeights weights_;
  const std::shared_ptr<ir::Module> joined_ = std::make_shared<ir::Module>();
  /// The joined graph's stored values, by their originals.
  std::unordered_map<const Value*, const Value*> stored_;
  const Value* states_ = nullptr;
  const Value* source_mask_ = nullptr;
};

}  // namespace

std::optional<Graph> load_folder(const fs::path& folder, const LoadOptions& options) {
  std::vector<LoadedPart> loaded;
  for (const fs::path& name : names_in(folder)) loaded.push_back(load_part(folder, name, options));
  if (loaded.empty()) return std::nullopt;
  if (!options.signature.empty())
    fail("{}: this ONNX model has no signatures to choose from", folder.string());
  std::shared_ptr<ir::Module> module = loaded[0].module;
  analysis::Claims claims;
  if (loaded.size() > 1) {
    PartJoiner joiner(loaded);
    module = joiner.join();
    module->label = folder.string();
    claims = std::move(joiner.claims);
  }
  std::vector<FolderPart> parts;
  for (LoadedPart& one : loaded) parts.push_back(std::move(one.part));
  module->source = std::make_shared<const ModelFolder>(folder, std::move(parts), std::move(claims));
  return ir::wrap(module);
}

}  // namespace pullback::onnx
