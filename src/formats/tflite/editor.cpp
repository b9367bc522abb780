#include "formats/tflite/editor.h"

#include <algorithm>

#include "formats/tflite/op_codes.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tables.h"
#include "formats/tflite/tensors.h"
#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr int kTensorLists[] = {slots::op::kInputs, slots::op::kOutputs, slots::op::kIntermediates};

std::vector<int> narrowed(const Dims& shape) {
  std::vector<int> lengths;
  for (const int64_t length : shape) {
    if (length > INT32_MAX) fail("an axis of {} is too long for TFLite", length);
    lengths.push_back(static_cast<int>(length));
  }
  return lengths;
}

/// The table that names the tensors with a tensor's scales and zero points, or null.
FlatDraft* blocks_of(FlatDraft& tensor) {
  namespace slot = slots::quantization;
  if (!tensor.has(slots::tensor::kQuantization)) return nullptr;
  FlatDraft& quantization = tensor.table(slots::tensor::kQuantization);
  return quantization.number<std::uint8_t>(slot::kDetailsType) > 1
             ? &quantization.table(slot::kDetails)
             : nullptr;
}

/// A table that names some bytes after the FlatBuffer, by an offset and the size in the next slot.
struct OutsidePart {
  FlatDraft* holder;
  int offset_slot;
  std::string_view bytes;
};

}  // namespace

TfliteEditor::TfliteEditor(const Model& model, size_t subgraph)
    : files(read_archive(model.bytes)),
      model_(model),
      subgraph_(subgraph),
      root_(copy_tables(model.bytes)),
      users_(std::max<size_t>(model.buffers.size(), 1)) {
  // Buffer 0 stands for none, and so is never one tensor's own.
  root_.tables(slots::model::kBuffers).resize(users_.size());
  users_[0] = 1;
  for (const SubgraphDef& each : model.subgraphs) {
    for (const TensorDef& tensor : each.tensors) ++users_[tensor.buffer];
  }
  for (const MetadataDef& entry : model.metadata) ++users_[entry.buffer];
}

void TfliteEditor::set_constants(const std::vector<TensorId>& ids, std::string bytes) {
  std::vector<FlatDraft*> tensors;
  for (const TensorId id : ids) tensors.push_back(&tensor_table(id));
  set_buffer(tensors, slots::tensor::kBuffer, std::move(bytes));
}

void TfliteEditor::set_quantization(TensorId id, const std::vector<float>& scales,
                                    const std::vector<int64_t>& zero_points) {
  namespace slot = slots::quantization;
  FlatDraft& quantization = tensor_table(id).table(slots::tensor::kQuantization);
  quantization.set_numbers(slot::kScales, scales).set_numbers(slot::kZeroPoints, zero_points);
  // The range from which the converter made the old scales.
  quantization.erase(slot::kMin);
  quantization.erase(slot::kMax);
}

std::string_view TfliteEditor::metadata(std::string_view name) const {
  const auto found = metadata_.find(name);
  return found != metadata_.end() ? found->second : model_.metadata_named(name);
}

void TfliteEditor::set_metadata(std::string_view name, std::string bytes) {
  namespace slot = slots::metadata;
  if (bytes == metadata(name)) return;
  metadata_[std::string(name)] = bytes;
  std::vector<FlatDraft>& entries = root_.tables(slots::model::kMetadata);
  auto entry = std::ranges::find(entries, name,
                                 [](const FlatDraft& each) { return each.bytes(slot::kName); });
  if (entry == entries.end())
    entry = entries.insert(entry, FlatDraft().set_text(slot::kName, name));
  if (!bytes.empty()) return set_buffer({&*entry}, slot::kBuffer, std::move(bytes));
  release_buffer(entry->number<uint32_t>(slot::kBuffer));
  entries.erase(entry);
}

int TfliteEditor::add_tensor(const NewTensor& tensor) {
  namespace slot = slots::tensor;
  const std::optional<TensorType> type = type_for(tensor.dtype);
  if (!type) fail("TFLite has no {}", dtype_name(tensor.dtype));
  std::vector<FlatDraft>& tensors = subgraph_table(subgraph_).tables(slots::subgraph::kTensors);
  const TensorId id{subgraph_, static_cast<int>(tensors.size())};
  FlatDraft& table = tensors.emplace_back();
  table.set_text(slot::kName, tensor.name).set(slot::kType, *type).set(slot::kHasRank, true);
  std::vector<int> shape = narrowed(tensor.shape);
  if (tensor.shape.contains(-1)) table.set_numbers(slot::kSignature, shape);
  std::ranges::replace(shape, -1, 1);
  table.set_numbers(slot::kShape, shape);
  if (const TensorQuantization& levels = tensor.quantization; !levels.scales.empty())
    set_quantization(id, levels.scales, levels.zero_points);
  if (tensor.values.defined())
    set_constants({id}, encode_constant({.type = *type, .shape = tensor.shape}, tensor.values));
  return id.index;
}

void TfliteEditor::rename_tensor(int tensor, std::string_view name) {
  tensor_table({subgraph_, tensor}).set_text(slots::tensor::kName, name);
}

void TfliteEditor::add_operators(std::vector<NewOperator> operators, bool first) {
  namespace slot = slots::op;
  std::vector<FlatDraft>& all = subgraph_table(subgraph_).tables(slots::subgraph::kOperators);
  auto place = first ? all.begin() : all.end();
  for (NewOperator& op : operators) {
    FlatDraft table;
    table.set(slot::kCode, code_for(op.name, op.version))
        .set_numbers(slot::kInputs, op.inputs)
        .set_numbers(slot::kOutputs, std::vector{op.output});
    if (op.options_type != 0) {
      table.set(slot::kOptionsType, static_cast<std::uint8_t>(op.options_type))
          .set_table(slot::kOptions, std::move(op.options));
    }
    place = all.insert(place, std::move(table)) + 1;
  }
}

void TfliteEditor::replace_port(bool is_input, int old, int tensor) {
  FlatDraft& subgraph = subgraph_table(subgraph_);
  const int slot = is_input ? slots::subgraph::kInputs : slots::subgraph::kOutputs;
  std::vector<int> ports = subgraph.numbers<int>(slot);
  std::ranges::replace(ports, old, tensor);
  subgraph.set_numbers(slot, ports);
  for (FlatDraft* signature : signature_tables()) {
    for (FlatDraft& port :
         signature->tables(is_input ? slots::signature::kInputs : slots::signature::kOutputs)) {
      if (port.number<int>(slots::port::kTensor) == old) port.set(slots::port::kTensor, tensor);
    }
  }
}

void TfliteEditor::keep_only(int tensor, std::string_view name_in_signatures) {
  FlatDraft& subgraph = subgraph_table(subgraph_);
  subgraph.set_numbers(slots::subgraph::kOutputs, std::vector{tensor});
  for (FlatDraft* signature : signature_tables()) {
    FlatDraft port;
    port.set_text(slots::port::kName, name_in_signatures).set(slots::port::kTensor, tensor);
    signature->set_tables(slots::signature::kOutputs, {port});
  }

  std::vector<FlatDraft>& tensors = subgraph.tables(slots::subgraph::kTensors);
  std::vector<bool> needed(tensors.size());
  const auto need = [&](const std::vector<int>& indices) {
    for (const int index : indices) {
      if (index >= 0 && index < std::ssize(needed)) needed[static_cast<size_t>(index)] = true;
    }
  };
  need({tensor});
  need(subgraph.numbers<int>(slots::subgraph::kInputs));
  std::vector<FlatDraft>& operators = subgraph.tables(slots::subgraph::kOperators);
  std::vector<FlatDraft> kept;
  for (auto op = operators.rbegin(); op != operators.rend(); ++op) {
    // One without results has an effect, such as a write to a variable.
    const std::vector<int> results = op->numbers<int>(slots::op::kOutputs);
    if (!results.empty() && std::ranges::none_of(results, [&](int result) {
          return result != kNoTensor && needed[static_cast<size_t>(result)];
        }))
      continue;
    for (const int slot : kTensorLists) need(op->numbers<int>(slot));
    kept.push_back(std::move(*op));
  }
  std::ranges::reverse(kept);
  operators = std::move(kept);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (const FlatDraft* blocks = needed[i] ? blocks_of(tensors[i]) : nullptr)
      need({blocks->number<int>(0), blocks->number<int>(1)});
  }
  drop_tensors(needed);
}

void TfliteEditor::drop_tensors(const std::vector<bool>& needed) {
  FlatDraft& subgraph = subgraph_table(subgraph_);
  std::vector<FlatDraft>& tensors = subgraph.tables(slots::subgraph::kTensors);
  std::vector<FlatDraft> kept;
  std::map<int, int> numbers;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (needed[i]) {
      numbers[static_cast<int>(i)] = static_cast<int>(kept.size());
      kept.push_back(std::move(tensors[i]));
    } else {
      release_buffer(tensors[i].number<uint32_t>(slots::tensor::kBuffer));
    }
  }
  tensors = std::move(kept);

  const auto renumbered = [&](int old) {
    return numbers.try_emplace(old, kNoTensor).first->second;
  };
  const auto renumber = [&](FlatDraft& table, int slot) {
    table.set(slot, renumbered(table.number<int>(slot)));
  };
  const auto renumber_list = [&](FlatDraft& table, int slot) {
    std::vector<int> indices = table.numbers<int>(slot);
    std::ranges::transform(indices, indices.begin(), renumbered);
    if (table.has(slot)) table.set_numbers(slot, indices);
  };
  renumber_list(subgraph, slots::subgraph::kInputs);
  renumber_list(subgraph, slots::subgraph::kOutputs);
  for (FlatDraft& op : subgraph.tables(slots::subgraph::kOperators)) {
    for (const int slot : kTensorLists) renumber_list(op, slot);
  }
  for (FlatDraft& tensor : tensors) {
    if (FlatDraft* blocks = blocks_of(tensor)) {
      renumber(*blocks, 0);
      renumber(*blocks, 1);
    }
  }
  for (FlatDraft* signature : signature_tables()) {
    for (const int slot : {slots::signature::kInputs, slots::signature::kOutputs}) {
      for (FlatDraft& port : signature->tables(slot)) renumber(port, slots::port::kTensor);
    }
  }
}

std::string TfliteEditor::finish() {
  std::vector<OutsidePart> parts;
  std::string_view old_tables = model_.bytes;
  const auto find_outside = [&](FlatDraft& holder, int slot) {
    const auto offset = holder.has(slot) ? holder.number<uint64_t>(slot) : 0;
    if (offset <= 1) return false;
    if (offset > model_.bytes.size()) fail("the file is damaged or cut short");
    old_tables = old_tables.substr(0, offset);
    parts.push_back(
        {&holder, slot, model_.bytes.substr(offset, holder.number<uint64_t>(slot + 1))});
    return true;
  };
  std::vector<FlatDraft>& buffers = root_.tables(slots::model::kBuffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (find_outside(buffers[i], slots::buffer::kOffset) && outside_.contains(i))
      parts.back().bytes = outside_[i];
  }
  for (FlatDraft& subgraph : root_.tables(slots::model::kSubgraphs)) {
    if (!subgraph.has(slots::subgraph::kOperators)) continue;
    for (FlatDraft& op : subgraph.tables(slots::subgraph::kOperators))
      find_outside(op, slots::op::kCustomOffset);
  }

  // The tables are as long with the right offsets as with these.
  for (const OutsidePart& part : parts) {
    part.holder->set<uint64_t>(part.offset_slot, 1);
    part.holder->set<uint64_t>(part.offset_slot + 1, part.bytes.size());
  }
  std::string bytes = root_.finish("TFL3", old_tables);
  std::map<std::pair<const char*, size_t>, uint64_t> offsets;
  for (const OutsidePart& part : parts) {
    constexpr int64_t kAlignment = 64;
    uint64_t& offset = offsets[{part.bytes.data(), part.bytes.size()}];
    if (offset == 0) {
      bytes.resize(offset = static_cast<uint64_t>(round_up(std::ssize(bytes), kAlignment)));
      bytes += part.bytes;
    }
    part.holder->set(part.offset_slot, offset);
  }
  if (!parts.empty()) {
    const std::string tables = root_.finish("TFL3", old_tables);
    bytes.replace(0, tables.size(), tables);
  }
  if (files) append_archive(bytes, *files);
  return bytes;
}

FlatDraft& TfliteEditor::subgraph_table(size_t index) {
  return root_.tables(slots::model::kSubgraphs)[index];
}

FlatDraft& TfliteEditor::tensor_table(TensorId id) {
  return subgraph_table(id.subgraph)
      .tables(slots::subgraph::kTensors)[static_cast<size_t>(id.index)];
}

std::vector<FlatDraft*> TfliteEditor::signature_tables() {
  std::vector<FlatDraft*> tables;
  for (size_t i = 0; i < model_.signatures.size(); ++i) {
    if (model_.signatures[i].subgraph == subgraph_)
      tables.push_back(&root_.tables(slots::model::kSignatures)[i]);
  }
  return tables;
}

void TfliteEditor::set_buffer(const std::vector<FlatDraft*>& holders, int slot, std::string bytes) {
  std::vector<FlatDraft>& buffers = root_.tables(slots::model::kBuffers);
  size_t index = holders[0]->number<uint32_t>(slot);
  const bool exists = index > 0 && index < users_.size();
  const bool lies_outside = exists && buffers[index].number<uint64_t>(slots::buffer::kOffset) > 1;
  if (!exists || users_[index] > holders.size()) {
    if (exists) users_[index] -= holders.size();
    FlatDraft own = lies_outside ? buffers[index] : FlatDraft();
    index = buffers.size();
    buffers.push_back(std::move(own));
    users_.push_back(holders.size());
    for (FlatDraft* holder : holders) holder->set(slot, static_cast<uint32_t>(index));
  }
  if (lies_outside) {
    outside_[index] = std::move(bytes);
  } else {
    buffers[index].set_bytes(slots::buffer::kData, std::move(bytes));
  }
}

void TfliteEditor::release_buffer(size_t buffer) {
  if (buffer > 0 && buffer < users_.size() && --users_[buffer] == 0)
    root_.tables(slots::model::kBuffers)[buffer] = {};
}

uint32_t TfliteEditor::code_for(std::string_view name, int version) {
  namespace slot = slots::code;
  const int code = builtin_code(name);
  const auto short_code = static_cast<std::int8_t>(std::min<int>(code, INT8_MAX));
  std::vector<FlatDraft>& codes = root_.tables(slots::model::kCodes);
  const auto found = std::ranges::find_if(codes, [&](const FlatDraft& each) {
    return std::max<int>(each.number<std::int8_t>(slot::kShortBuiltin),
                         each.number<int>(slot::kBuiltin)) == code &&
           std::max(each.number<int>(slot::kVersion), 1) == version;
  });
  const auto index = static_cast<uint32_t>(found - codes.begin());
  if (found == codes.end()) {
    codes.emplace_back()
        .set(slot::kShortBuiltin, short_code)
        .set(slot::kBuiltin, code)
        .set(slot::kVersion, version);
  }
  return index;
}

}  // namespace pullback::tflite
