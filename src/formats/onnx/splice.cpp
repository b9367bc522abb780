#include "formats/onnx/splice.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/export/any_opset.h"
#include "formats/onnx/export/messages.h"
#include "formats/onnx/schema.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

using ir::Node;
using ir::Value;
using protobuf::Builder;

/// For a file that uses only other domains, as those of skl2onnx may.
constexpr int64_t kOpsetIfNone = 13;

/// The elements of a small integer value that follows from static shapes alone.
std::optional<Dims> known_ints(const Value* value) {
  return value->type.is_static() ? ir::known_ints(ir::wrap(value)) : std::nullopt;
}

class Splicer {
 public:
  Splicer(ModelEditor& editor, ir::Module& module, const ir::KeptNames* kept)
      : editor_(editor),
        graph_(*editor.model().graph),
        module_(module),
        kept_(kept),
        outputs_(module.outputs()) {}

  /// Finds the new nodes and the file's nodes that are needed. Returns whether all can be written.
  bool plan() {
    match_values();
    const auto is_writable = [&](const Value* output) {
      return std::ranges::count(outputs_, output) == 1 &&
             (output->type.kind == Kind::kArray || old_output(output) != nullptr);
    };
    if (file_names_.empty() || outputs_.empty() || !std::ranges::all_of(outputs_, is_writable))
      return false;
    ir::Values roots = outputs_;
    for (const auto& entry : computed_inputs_) roots.push_back(entry.second);
    const auto is_given = [&](const Value* value) {
      return file_names_.contains(value) || known_ints(value).has_value();
    };
    for (const Node* node : schedule(module_.root(), roots, is_given)) {
      if (node->is(ops::kPlaceholder, ops::kStored, ops::kLiteral)) continue;
      std::optional<Written> written = written_in_opset(*node, opset());
      if (!written) return false;
      roots.insert(roots.end(), written->operands.begin(), written->operands.end());
      new_nodes_.emplace_back(node, std::move(*written));
    }
    find_needed(roots);
    return true;
  }

  void apply() {
    remove_unneeded();
    for (const auto& entry : module_.names()) editor_.reserve_name(entry.first);
    rename_values();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (module_.name_of(outputs_[i]).empty())
        names_[outputs_[i]] = editor_.unused_name(fmt::format("output_{}", i));
    }
    add_nodes();
    declare_inputs();
    declare_outputs();
  }

 private:
  [[nodiscard]] int64_t opset() const {
    const Opsets& opsets = editor_.model().opsets;
    return opsets.contains("") ? opsets.at("") : kOpsetIfNone;
  }

  /// The module's value for a name of the file; null if it has none any more.
  [[nodiscard]] const Value* value_of(std::string_view name) const {
    if (kept_ == nullptr) return module_.find(name);
    const auto found = kept_->find(name);
    return found == kept_->end() ? nullptr : module_.find(found->second);
  }

  void match_values() {
    const auto match = [&](std::string_view name) {
      if (const Value* value = value_of(name)) file_names_.emplace(value, name);
    };
    for (const TensorProto* tensor : graph_.initializers) match(tensor->name);
    for (const SparseProto* sparse : graph_.sparse_initializers) match(sparse->values->name);
    for (const NodeProto& node : graph_.nodes) {
      for (const std::string_view name : node.outputs) {
        if (name.empty()) continue;
        producers_.emplace(name, &node);
        match(name);
      }
    }
    for (const ValueInfo& input : graph_.inputs) {
      const Value* value = value_of(input.name);
      if (value == nullptr || value->node->is(ops::kPlaceholder, ops::kStored, ops::kUnsupported)) {
        match(input.name);
      } else {
        computed_inputs_.emplace(input.name, value);
      }
    }
  }

  /// Follows the file's own edges: a node may name an input that its translation does not read.
  void find_needed(const ir::Values& roots) {
    ValueNames pending;
    const auto reach = [&](std::string_view name) {
      if (!name.empty() && needed_.insert(name).second) pending.push_back(name);
    };
    for (const Value* value : roots) {
      if (file_names_.contains(value)) reach(file_names_.at(value));
    }
    while (!pending.empty()) {
      const auto producer = producers_.find(pending.back());
      pending.pop_back();
      if (producer == producers_.end()) continue;
      std::ranges::for_each(producer->second->outputs, reach);
      for_each_read(*producer->second, reach);
    }
  }

  [[nodiscard]] bool is_needed(const NodeProto& node) const {
    return std::ranges::any_of(node.outputs,
                               [&](std::string_view name) { return needed_.contains(name); });
  }

  void remove_unneeded() {
    const auto check = [&](std::string_view name, const protobuf::Message& message) {
      if (!needed_.contains(name)) editor_.remove(message);
    };
    for (const NodeProto& node : graph_.nodes) {
      if (!is_needed(node)) editor_.remove(node.encoded);
    }
    for (const TensorProto* tensor : graph_.initializers) check(tensor->name, tensor->encoded);
    for (const SparseProto* sparse : graph_.sparse_initializers)
      check(sparse->values->name, sparse->encoded);
    for (const ValueInfo& info : graph_.values) check(info.name, info.encoded);
  }

  /// What the saved file calls a needed value of the old one.
  const std::string& new_name(std::string_view old) {
    const auto [entry, is_new] = new_names_.try_emplace(old, old);
    if (!is_new) return entry->second;
    if (const Value* value = value_of(old)) {
      entry->second = module_.name_of(value);
    } else if (module_.find(old) != nullptr) {
      entry->second = editor_.unused_name(entry->second);
    }
    return entry->second;
  }

  void rename(std::string_view occurrence) {
    if (needed_.contains(occurrence) && new_name(occurrence) != occurrence)
      editor_.rename(occurrence, new_name(occurrence));
  }

  void rename_values() {
    for (const NodeProto& node : graph_.nodes) {
      if (!is_needed(node)) continue;
      for (const std::string_view name : node.outputs) rename(name);
      for_each_read(node, [&](std::string_view name) { rename(name); });
    }
    for (const TensorProto* tensor : graph_.initializers) rename(tensor->name);
    for (const SparseProto* sparse : graph_.sparse_initializers) rename(sparse->values->name);
    for (const ValueInfo& info : graph_.values) rename(info.name);
  }

  const std::string& name_of(const Value* value, const std::string& stem) {
    std::string& name = names_[value];
    if (name.empty()) name = module_.name_of(value);
    if (name.empty()) name = editor_.unused_name(stem);
    return name;
  }

  /// The name of an operand. A new constant is written when it is first read.
  const std::string& read(const Value* value) {
    const std::string& name = name_of(value, "pullback/constant");
    if (file_names_.contains(value) || !read_.insert(value).second) return name;
    if (const ir::Slot* slot = ir::slot_of(value)) {
      editor_.add_initializer(name, module_.read(*slot));
    } else if (const Array* literal = ir::literal_of(value)) {
      editor_.add_initializer(name, *literal);
    } else if (const std::optional<Dims> ints = known_ints(value)) {
      const Array wide = Array::from(ints->data(), DType::kInt64, *value->type.shape);
      editor_.add_initializer(name, clone(wide, value->type.dtype));
    }
    return name;
  }

  /// Nodes must come after those that they read. So a new node goes before the file's, which may
  /// read it, unless it reads one of them.
  void add_nodes() {
    ir::ValueSet late;
    const auto is_late = [&](const Value* value) {
      const auto old = file_names_.find(value);
      return old != file_names_.end() ? producers_.contains(old->second) : late.contains(value);
    };
    for (const auto& [node, written] : new_nodes_) {
      NameList inputs;
      for (const Value* operand : written.operands) inputs.push_back(read(operand));
      const std::string name = editor_.unused_name(fmt::format("pullback/{}", written.op.type));
      Builder added;
      added.message(
          field::graph::kNode,
          node_proto(written.op, inputs, {name_of(node->output(), name + "_output")}, name));
      if (graph_.nodes.empty() || std::ranges::any_of(written.operands, is_late)) {
        late.insert(node->output());
        editor_.append_to_graph(std::move(added));
      } else {
        editor_.insert_before(graph_.nodes.front().encoded, std::move(added));
      }
    }
    if (!new_nodes_.empty() && !editor_.model().opsets.contains(""))
      editor_.add_opset("", kOpsetIfNone);
  }

  void declare_inputs() {
    ir::Values undeclared = module_.inputs();
    for (const ValueInfo& input : graph_.inputs) {
      const bool is_computed = computed_inputs_.contains(input.name);
      const Value* value = is_computed ? module_.find(input.name) : value_of(input.name);
      const bool is_fed = std::erase(undeclared, value) > 0;
      if (!is_fed && (is_computed || !needed_.contains(input.name))) {
        editor_.remove(input.encoded);
      } else if (!is_computed) {
        rename(input.name);
      }
    }
    for (const Value* input : undeclared) {
      editor_.append_to_graph(
          Builder().message(field::graph::kInput, value_info(read(input), input->type)));
    }
  }

  /// The file's declaration of an output with this value's name, if it still holds. It has more
  /// than a type can say, such as the names of axes.
  [[nodiscard]] const ValueInfo* old_output(const Value* value) const {
    const auto found = std::ranges::find(graph_.outputs, module_.name_of(value), &ValueInfo::name);
    const Value* old = found == graph_.outputs.end() ? nullptr : value_of(found->name);
    return old != nullptr && old->type == value->type ? &*found : nullptr;
  }

  void declare_outputs() {
    for (const ValueInfo& output : graph_.outputs) editor_.remove(output.encoded);
    Builder fields;
    for (const Value* output : outputs_) {
      const std::string& name = read(output);
      if (const ValueInfo* old = old_output(output)) {
        fields.bytes(field::graph::kOutput, old->encoded.bytes());
      } else {
        fields.message(field::graph::kOutput, value_info(name, output->type));
      }
    }
    editor_.append_to_graph(std::move(fields));
  }

  ModelEditor& editor_;
  const GraphProto& graph_;
  ir::Module& module_;
  const ir::KeptNames* kept_;
  const ir::Values outputs_;

  /// The module's values that the file gives, with their old names.
  std::unordered_map<const Value*, std::string_view> file_names_;
  /// The file's inputs that new nodes now compute.
  std::map<std::string_view, const Value*> computed_inputs_;
  std::unordered_map<std::string_view, const NodeProto*> producers_;
  std::unordered_set<std::string_view> needed_;
  std::vector<std::pair<const Node*, Written>> new_nodes_;

  std::unordered_map<std::string_view, std::string> new_names_;
  std::unordered_map<const Value*, std::string> names_;
  ir::ValueSet read_;
};

}  // namespace

bool splice(ModelEditor& editor, ir::Module& module, const ir::KeptNames* kept) {
  Splicer splicer(editor, module, kept);
  if (!splicer.plan()) return false;
  splicer.apply();
  return true;
}

}  // namespace pullback::onnx
