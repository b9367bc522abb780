#include "formats/onnx/shared_weights.h"

#include <algorithm>

#include "analysis/parameters.h"
#include "analysis/patterns.h"
#include "formats/onnx/tensors.h"
#include "tensor/mapped_array.h"

namespace pullback::onnx {
namespace {

using analysis::Claim;
using enum ExporterHabits::ExporterKind;

/// The bytes of a matrix.
struct RawMatrix {
  explicit RawMatrix(const TensorProto& tensor)
      : bytes(*tensor.raw),
        rows(static_cast<size_t>(tensor.shape[0])),
        columns(static_cast<size_t>(tensor.shape[1])),
        width(item_size(to_dtype(tensor.data_type))) {}

  [[nodiscard]] std::string_view at(size_t row, size_t column) const {
    return {bytes.data() + (row * columns + column) * width, width};
  }

  /// The same for a matrix and for its transpose.
  [[nodiscard]] std::string fingerprint() const {
    const size_t side = std::min(rows, columns);
    return fmt::format("{} {} {}{}", side, bytes.size(), at(side / 2, side / 2),
                       at(rows - 1, columns - 1));
  }

  [[nodiscard]] bool is_transpose_of(const RawMatrix& other) const {
    // Equal bytes mean a uniform or a symmetric matrix, which is no sign of a tie.
    if (rows != other.columns || width != other.width || bytes == other.bytes) return false;
    constexpr size_t kStrip = 32;  // So that both sides read whole cache lines.
    for (size_t first = 0; first < columns; first += kStrip) {
      for (size_t i = 0; i < rows; ++i) {
        for (size_t j = first; j < std::min(first + kStrip, columns); ++j) {
          if (at(i, j) != other.at(j, i)) return false;
        }
      }
    }
    return true;
  }

  std::string_view bytes;
  size_t rows;
  size_t columns;
  size_t width;
};

bool is_raw_matrix(const TensorProto& tensor) {
  return holds_floats(tensor) && tensor.shape.size() == 2 && tensor.shape[0] > 1 &&
         tensor.shape[1] > 1 && tensor.raw && tensor.raw->size() == raw_size(tensor);
}

/// `path` without the digits that follow any of `marks`.
std::string without_numbers(std::string_view path, std::string_view marks) {
  std::string rest;
  for (size_t i = 0; i < path.size(); ++i) {
    const size_t end = std::min(path.find_first_not_of("0123456789", i + 1), path.size());
    if (marks.find(path[i]) != std::string_view::npos && end > i + 1) {
      i = end - 1;
    } else {
      rest += path[i];
    }
  }
  return rest;
}

/// Whether two paths lead to the same place in different members of a list of layers. A module
/// that is called again gets a suffix such as "_1" instead.
bool are_siblings(std::string_view a, std::string_view b) {
  const auto path = [](std::string_view name, std::string_view marks) {
    return without_numbers("/" + std::string(name), marks);
  };
  return path(a, "_") != path(b, "_") && path(a, "_./") == path(b, "_./");
}

/// What the reads of one uniform parameter have in common: they belong to the same matrix, as the
/// steps of an unrolled recurrence do. A read with no matrix near it shares this with no other.
std::string layer_of(const ExporterHabits& habits, const NodeInput& read) {
  constexpr int kFarthest = 3;
  const NodeProto* node = read.node;
  for (int steps = 0; node != nullptr && !node->inputs.empty() && steps < kFarthest; ++steps) {
    const bool is_layer = node->op == "MatMul" || node->op == "Gemm" || node->op == "Conv";
    if (is_layer && node->inputs.size() > 1) {
      if (node->inputs[1] == read.name()) break;
      return fmt::format("{} {} {} {}", read.node->op, read.index, steps, node->inputs[1]);
    }
    node = habits.producer(node->inputs[0] == read.name() ? node->inputs.back() : node->inputs[0]);
  }
  return fmt::format("{} {}", static_cast<const void*>(read.node), read.index);
}

}  // namespace

SharedWeights::SharedWeights(const ModelProto& model) : model_(model) {
  const ExporterHabits habits(model);
  claims_ = habits.claims();
  find_ties(habits);
  if (habits.exporter() == kUnknown) return;
  std::set<std::string, std::less<>> taken;
  for (const GraphProto& graph : model.graphs) {
    for (const TensorProto* tensor : graph.initializers) taken.emplace(tensor->name);
    for (const ValueInfo& input : graph.inputs) taken.emplace(input.name);
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) taken.emplace(name);
    }
  }
  for (const TensorProto* tensor : model.graph->initializers) {
    if (!holds_floats(*tensor) || tied_.contains(tensor)) continue;
    if (habits.exporter() == kTorchScript) {
      find_aliases(habits, *tensor);
    } else {
      split_reads(habits, *tensor, taken);
    }
  }
}

/// An exporter folds the transpose in a language model's head into a second tensor, and PyTorch's
/// do the same wherever a weight is read both ways round.
void SharedWeights::find_ties(const ExporterHabits& habits) {
  const bool is_from_pytorch = habits.exporter() == kTorchScript || habits.exporter() == kDynamo;
  std::map<std::string, const TensorProto*> originals;
  std::vector<const TensorProto*> others;
  // A merged decoder looks its tokens up inside its branches.
  std::set<std::string_view> tables;
  for (const GraphProto& graph : model_.graphs) {
    for (const NodeProto& node : graph.nodes) {
      if (node.op == "Gather" && !node.inputs.empty()) tables.insert(node.inputs[0]);
    }
  }
  for (const TensorProto* tensor : model_.graph->initializers) {
    if (!is_raw_matrix(*tensor)) continue;
    const bool is_table = tables.contains(tensor->name);
    const bool is_named = !is_folded_name(tensor->name) && !tensor->name.starts_with("val_");
    if (is_table || (is_from_pytorch && is_named)) {
      originals.emplace(RawMatrix(*tensor).fingerprint(), tensor);
    } else {
      others.push_back(tensor);
    }
  }
  for (const TensorProto* tensor : originals.empty() ? decltype(others)() : others) {
    const RawMatrix matrix(*tensor);
    const auto found = originals.find(matrix.fingerprint());
    if (found != originals.end() && found->second->data_type == tensor->data_type &&
        matrix.is_transpose_of(RawMatrix(*found->second))) {
      tied_.emplace(tensor, found->second);
      // Nothing reads the copy again, and the comparison has brought all of it into memory.
      release_pages(read_tensor(model_, *tensor));
    }
  }
}

/// TorchScript keeps the name of each merged tensor in an Identity node. Equal random values are
/// one parameter that is read twice, unless they lie in layers that were cloned from each other.
void SharedWeights::find_aliases(const ExporterHabits& habits, const TensorProto& tensor) {
  const auto place_of = [&](std::string_view name) {
    if (!is_folded_name(name)) return name;
    for (const NodeInput& read : habits.readers(name)) {
      if (read.node->op != "Identity") return read.node->name;
    }
    return name;
  };
  std::optional<bool> uniform;
  for (const NodeInput& read : habits.readers(tensor.name)) {
    const NodeProto& node = *read.node;
    if (node.op != "Identity" || !node.domain.empty() || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || node.outputs[0].empty() || node.outputs[0].starts_with('/')) {
      continue;
    }
    const std::string_view name = node.outputs[0];
    if (!uniform) uniform = is_uniform(tensor);
    if (!*uniform && !are_siblings(place_of(tensor.name), place_of(name))) continue;
    merged_.push_back({std::string(name), &tensor, {read}, true});
    claims_.emplace(name, Claim::kState);
  }
}

/// Dynamo and tf2onnx let every reader name the one tensor that they keep.
void SharedWeights::split_reads(const ExporterHabits& habits, const TensorProto& tensor,
                                std::set<std::string, std::less<>>& taken) {
  const std::span<const NodeInput> reads = habits.readers(tensor.name);
  const Claim claim = habits.claim(tensor.name);
  if (reads.size() < 2 || claim == Claim::kConstant) return;
  if (product(tensor.shape) == 1 && claim == Claim::kNone) return;
  const bool uniform = is_uniform(tensor);
  std::vector<std::vector<NodeInput>> groups;
  std::map<std::string, size_t> group_numbers;
  size_t owner = 0;
  for (const NodeInput& read : reads) {
    const std::string_view name = habits.source_name(read);
    if (name.empty() && !uniform) return;
    const std::string key = name.empty() ? layer_of(habits, read) : std::string(name);
    const auto [entry, is_new] = group_numbers.emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(read);
    if (name == tensor.name) owner = entry->second;
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    const NodeInput& read = groups[i][0];
    if (i == owner || read.node->outputs.empty()) continue;
    std::string name(habits.source_name(read));
    if (name.empty() || taken.contains(name)) {
      name = fmt::format("{}.input{}", read.node->outputs[0], read.index);
      while (taken.contains(name)) name += '_';
      if (habits.is_filler(read)) claims_.emplace(name, Claim::kConstant);
      if (claim >= Claim::kState && !tensor.shape.empty()) claims_.emplace(name, Claim::kState);
      claims_.emplace(name, Claim::kNone);
    }
    taken.insert(name);
    merged_.push_back({std::move(name), &tensor, std::move(groups[i]), false});
  }
}

bool SharedWeights::is_uniform(const TensorProto& tensor) const {
  return analysis::Patterns(read_tensor(model_, tensor)).is_uniform();
}

formats::Weights SharedWeights::write(ModelEditor& editor, formats::Weights changed) const {
  for (const MergedWeight& weight : merged_) {
    const auto own = changed.extract(weight.name);
    if (own.empty() && !changed.contains(std::string(weight.original->name))) continue;
    // A new head takes the old one's nodes away, and perhaps its names.
    const auto is_kept = [&](const NodeInput& read) {
      return !editor.is_removed(read.node->encoded);
    };
    if (std::ranges::none_of(weight.reads, is_kept)) continue;
    editor.add_initializer(weight.name,
                           own.empty() ? read_tensor(model_, *weight.original) : own.mapped(),
                           weight.original);
    for (const NodeInput& read : weight.reads)
      weight.is_alias ? editor.remove(read.node->encoded) : editor.rename(read.name(), weight.name);
  }
  for (const auto& [transpose, original] : tied_) {
    const auto found = changed.find(std::string(original->name));
    if (found != changed.end()) editor.set_data(transpose, found->second.transposed({1, 0}));
  }
  return changed;
}

analysis::Claims SharedWeights::claims_to_save(ir::Module& module,
                                               const formats::Weights& changed) const {
  const auto has_changed = [&](std::string_view name) {
    return changed.contains(std::string(name));
  };
  std::map<std::string_view, const TensorProto*> originals;
  for (const TensorProto* tensor : model_.graph->initializers) originals[tensor->name] = tensor;

  // What is known of a merged weight comes from its original, which it no longer names once saved.
  const analysis::Claims known = analysis::claims_of(module);
  analysis::Claims claims;
  for (const MergedWeight& weight : merged_) {
    originals[weight.name] = weight.original;
    const bool is_set_apart = has_changed(weight.name) || has_changed(weight.original->name);
    const auto claim = known.find(weight.name);
    if (is_set_apart && !weight.is_alias && claim != known.end()) claims.insert(*claim);
  }

  // Tuned values may look fixed: a gate that has barely left zero resembles an epsilon.
  std::set<std::string> now_fixed;
  for (const analysis::Weight& weight : analysis::classify_weights(module, module.outputs())) {
    const std::string& key = ir::slot_of(weight.value)->key;
    if (!weight.trainable && has_changed(key)) now_fixed.insert(key);
  }
  if (now_fixed.empty()) return claims;
  analysis::ValuesByKey loaded;
  for (const auto& [name, tensor] : originals) {
    if (now_fixed.contains(std::string(name))) loaded.emplace(name, read_tensor(model_, *tensor));
  }
  for (const analysis::Weight& weight :
       analysis::classify_weights(module, module.outputs(), loaded)) {
    const std::string& key = ir::slot_of(weight.value)->key;
    if (weight.trainable && now_fixed.contains(key)) claims[key] = Claim::kParameter;
  }
  return claims;
}

}  // namespace pullback::onnx
