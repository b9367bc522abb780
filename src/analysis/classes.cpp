#include "analysis/classes.h"

#include <algorithm>
#include <map>

#include "analysis/queries.h"
#include "analysis/stored_json.h"
#include "analysis/views.h"
#include "data/text.h"
#include "graph/access.h"
#include "graph/builder.h"

namespace pullback::analysis {
namespace {

using data::Json;
using Names = std::vector<std::string>;

/// The strings or integers of a stored table, as text; empty for any other value.
Names entries_of(const ir::Module& module, const ir::Value* table) {
  table = behind_views(table);
  const ir::Slot* slot = ir::slot_of(table);
  const Array* literal = ir::literal_of(table);
  if (is_float(table->type.dtype) || (literal == nullptr && (slot == nullptr || slot->variable)))
    return {};
  const Array entries = literal != nullptr ? *literal : module.read(*slot);
  if (entries.dtype == DType::kString) return entries.to_strings();
  const Array numbers = clone(entries, DType::kInt64);
  Names names;
  for (const int64_t number : std::span(numbers.as<int64_t>(), numbers.size()))
    names.push_back(std::to_string(number));
  return names;
}

/// The keys of a map of scores, or the table in which the index of the best score is looked up.
/// ONNX's `classlabels_*` attributes become these.
Names labels_behind(const ir::Module& module, const ir::Value* output) {
  const ir::Node& node = *behind_views(output)->node;
  if (node.is(ops::kMapNew)) return entries_of(module, node.inputs[1]);
  if (node.is(ops::kTake) && behind_views(node.inputs[1])->node->is(ops::kArgmax))
    return entries_of(module, node.inputs[0]);
  return {};
}

/// A list, or a dict from indices, as Python or JSON writes it; nothing for any other text.
Names parse_collection(std::string_view text) {
  Names items;
  for (size_t at = 0; (at = text.find_first_not_of("[]{},: \t\r\n", at)) != text.npos;) {
    const char quote = text[at];
    if (quote != '\'' && quote != '"') {
      const size_t end = std::min(text.find_first_not_of("0123456789", at), text.size());
      if (end == at) return {};
      items.emplace_back(text.substr(at, end - at));
      at = end;
      continue;
    }
    // The two languages differ in their quotes, and agree on the escapes that names need.
    std::string json = "\"";
    for (++at; at < text.size() && text[at] != quote; ++at) {
      if (text[at] == '"' || (text[at] == '\\' && ++at < text.size() && text[at] != '\''))
        json += '\\';
      json += text.substr(std::min(at, text.size()), 1);
    }
    try {
      items.push_back(Json::parse(json + '"').text());
    } catch (const Error&) {
      return {};
    }
    ++at;
  }
  if (text.starts_with('[')) return items;
  std::map<std::string, std::string> by_index;
  for (size_t i = 0; i + 1 < items.size(); i += 2) by_index[items[i]] = items[i + 1];
  Names names;
  while (by_index.contains(std::to_string(names.size())))
    names.push_back(by_index[std::to_string(names.size())]);
  return 2 * names.size() == items.size() ? names : Names();
}

Names parse_names(std::string_view text) {
  text = data::trim(text);
  if (text.starts_with('[') || text.starts_with('{')) return parse_collection(text);
  return data::split(text, text.find('\n') != text.npos ? '\n' : ',');
}

}  // namespace

int64_t class_count(const ir::Value* output) {
  ir::Module& module = *ir::module_of(ir::wrap(output));
  if (const Names labels = labels_behind(module, output); !labels.empty())
    return std::ssize(labels);
  if (ir::wrap(output).kind() != Kind::kArray) return kUnknown;
  const ir::Scope temporary(ir::temporary_nodes(module));
  const Head head = head_of(ir::wrap(output));
  const std::optional<Dims> shape = ir::type_of(head.logits).shape;
  if (!shape || shape->empty()) return kUnknown;
  if (head.axis) return head.logits.dim(*head.axis);
  std::vector<int64_t> lengths = shape->sub(1).to_vector();
  std::erase(lengths, 1);
  return lengths.empty() ? 1 : lengths.size() == 1 ? lengths[0] : kUnknown;
}

bool has_scores_for(const ir::Value* output, size_t classes) {
  const int64_t count = class_count(output);
  const std::optional<Dims>& shape = output->type.shape;
  const auto wanted = static_cast<int64_t>(classes);
  if (wanted < 2) return false;
  if (count != kUnknown) return std::max<int64_t>(count, 2) == wanted;
  return !shape || (!shape->empty() && shape->sub(1).contains(wanted));
}

std::optional<ClassNames> class_names(ir::Module& module, const ir::Value* output) {
  const auto if_fitting = [&](Names names, std::string source) {
    return has_scores_for(output, names.size())
               ? std::optional(ClassNames{std::move(names), std::move(source)})
               : std::nullopt;
  };
  std::optional<ClassNames> found;
  const bool stored = read_stored(module, kClassesKey, [&](const Json& json) {
    found = if_fitting(json["names"].texts(), json["source"].text());
  });
  if (stored) return found;
  for (const ir::Value* other : module.outputs()) {
    const auto labels = if_fitting(labels_behind(module, other), "the model's own labels");
    // Several classifiers in one file may each have their own.
    if (labels && found && labels->value != found->value) return std::nullopt;
    if (labels) found = labels;
  }
  for (const char* key : {"id2label", "names", "class_names", "classes", "class_labels",
                          "label_names", "labels", "categories"}) {
    if (found || !module.source) break;
    found = if_fitting(parse_names(module.source->metadata(key)),
                       std::string(key) + " in the model's metadata");
  }
  return found;
}

void store_classes(ir::Module& module, const ClassNames& names) {
  store(module, kClassesKey, Json::object({{"names", names.value}, {"source", names.source}}));
}

}  // namespace pullback::analysis
