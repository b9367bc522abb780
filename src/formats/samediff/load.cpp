// Translates a file's graph, names its values, and chooses its inputs and outputs.
#include <algorithm>
#include <unordered_set>

#include "formats/common/dataflow/convert.h"
#include "formats/formats.h"
#include "formats/samediff/node.h"
#include "formats/samediff/source.h"
#include "formats/samediff/wiring.h"
#include "graph/all_ops.h"

namespace pullback::samediff {
namespace {

using dataflow::Item;
using dataflow::Items;
using dataflow::Port;
using dataflow::Result;
using dataflow::VertexRole;

bool is_array(const Tensor& tensor) { return tensor.kind() == Kind::kArray; }

class SdTranslator {
 public:
  SdTranslator(const SameDiffFile& file, ir::Module& module)
      : graph_(file.graph()),
        training_(file.training()),
        module_(module),
        wiring_(graph_, module.label),
        structure_(std::move(wiring_.vertices)) {}

  void run() {
    add_leaves();
    std::vector<size_t> roots;
    for (size_t v = 0; v < graph_.nodes.size(); ++v) {
      if (structure_.is_top_level(v)) roots.push_back(v);
    }
    results_ = convert(module_, structure_, roots, {}, [&](size_t vertex, const Items& inputs) {
      return translate(vertex, inputs);
    });
    for (const size_t v : roots) {
      const FlatStrings& names = graph_.nodes[v].outputs;
      for (size_t i = 0; i < names.size(); ++i) bind(names[i], value_at({v, i}));
    }
    choose_outputs(roots);
  }

 private:
  [[nodiscard]] const dataflow::Vertex& vertex(size_t v) const { return structure_.vertices[v]; }

  void bind(std::string_view name, const ir::Value* value) {
    if (module_.find(name) == nullptr) module_.bind(std::string(name), value);
  }

  [[nodiscard]] const ir::Value* value_at(const Port& port) const {
    return formats::with_origin(vertex(port.vertex).origin, [&] {
      return ir::value_of(results_.at(port.vertex).output(port.index).value);
    });
  }

  /// These are made at the top level, so that a weight has a name even if only a loop reads it.
  void add_leaves() {
    std::unordered_set<size_t> assigned;
    for (size_t v = 0; v < graph_.nodes.size(); ++v) {
      if (graph_.nodes[v].op.ends_with("assign") && vertex(v).inputs.size() > 1) {
        assigned.insert(vertex(v).inputs[0].vertex);
      }
    }
    for (size_t v = graph_.nodes.size(); wiring_.leaves.contains(v); ++v) {
      const FlatVariable& variable = *wiring_.leaves.at(v);
      formats::with_origin(vertex(v).origin,
                           [&] { leaves_[v] = make_leaf(variable, assigned.contains(v)); });
      bind(variable.name, ir::value_of(leaves_[v]));
    }
  }

  Tensor make_leaf(const FlatVariable& variable, bool is_assigned) {
    const bool is_placeholder = variable.kind == VariableKind::kPlaceholder;
    // An array in a placeholder is its default, unless it is only the last batch that was fed.
    if (is_placeholder && (!variable.array || is_fed(variable))) {
      std::optional<Dims> shape = variable.shape;
      if (shape) {
        for (int64_t& length : *shape) length = std::max(length, kUnknown);
      }
      Tensor input = ir::placeholder(module_, {to_dtype(variable.dtype), shape});
      module_.add_input(ir::value_of(input));
      return input;
    }
    if (!variable.array) fail("it has no value");
    const Array value = variable.array->read();
    auto slot = std::make_shared<ir::Slot>();
    slot->key = variable.name;
    // Java code makes indices with `var` too. As constants, they are known before the run.
    slot->trainable = variable.kind == VariableKind::kTrainable && is_float(value.dtype);
    slot->variable = slot->trainable || (variable.kind == VariableKind::kTrainable && is_assigned);
    return ir::stored(module_, slot, {value.dtype, value.shape}, value);
  }

  [[nodiscard]] bool is_fed(const FlatVariable& placeholder) const {
    return (placeholder.shape && placeholder.shape->contains(kUnknown)) ||
           std::ranges::count(training_.features, placeholder.name) > 0 ||
           std::ranges::count(training_.labels, placeholder.name) > 0;
  }

  Result translate(size_t v, const Items& inputs) {
    if (const auto leaf = leaves_.find(v); leaf != leaves_.end()) {
      return {{{vertex(v).controls.empty() ? leaf->second : identity(leaf->second)}}};
    }
    if (vertex(v).role != VertexRole::kPlain) return {{forward(module_, inputs.at(0))}};
    if (v >= graph_.nodes.size()) return Result::unknown(module_, "a loop on a cycle", inputs);
    const FlatNode& node = graph_.nodes[v];
    if (const auto found = wiring_.refused.find(v); found != wiring_.refused.end()) {
      return Result::unknown(module_, node.op, inputs, found->second);
    }
    const auto* importer = Importers::find(node.op);
    if (importer == nullptr) return Result::unknown(module_, node.op, inputs);
    if (std::ranges::count(inputs, Item::kUnknown, &Item::kind) > 0) {
      return Result::unknown(module_, "", inputs);
    }
    // ND4J checks a node only when it runs, so files hold broken ones that nobody fetches.
    try {
      return import(v, *importer, inputs);
    } catch (const Error& error) {
      return Result::unknown(module_, node.op, inputs, error.what());
    }
  }

  Result import(size_t v, const Importers::Registered& importer, const Items& inputs) {
    const FlatNode& node = graph_.nodes[v];
    Tensors operands;
    for (const Item& input : inputs) operands.push_back(input.value);
    const SdNode view(module_, node, operands, dtype_code(v));
    const Tensors values = importer.import(view).values;
    view.refuse_unread();
    if (values.size() < node.outputs.size()) {
      fail("it has {} outputs, not {}", values.size(), node.outputs.size());
    }
    const bool converts =
        importer.options == ResultTypes::kDeclared && has_declared_inputs(v, inputs);
    Result result;
    for (size_t i = 0; i < std::max<size_t>(node.outputs.size(), 1) && i < values.size(); ++i) {
      Tensor value = ir::wrap(ir::import_value(module_, values[i]));
      if (converts && i < node.output_types.size() && is_array(value)) {
        value = astype(value, to_dtype(node.output_types[i]));
      }
      // Each output is a value of its own, which can be fed and which obeys the control edges.
      const ir::Node& maker = *ir::value_of(value)->node;
      const bool is_own = maker.origin == ir::context().origin && !maker.is(ops::kLiteral);
      result.outputs.push_back({is_own ? value : identity(value)});
    }
    return result;
  }

  [[nodiscard]] std::int8_t dtype_code(size_t v) const {
    const auto list = wiring_.element_types.find(v);
    if (list != wiring_.element_types.end()) return list->second;
    const std::vector<std::int8_t>& types = graph_.nodes[v].output_types;
    return types.empty() ? std::int8_t{0} : types[0];
  }

  /// What is read from a tensor array is declared as bool, and ND4J infers on from there.
  [[nodiscard]] bool has_declared_inputs(size_t v, const Items& inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = vertex(v).inputs[i];
      if (port.vertex >= graph_.nodes.size() || !is_array(inputs[i].value)) continue;
      const std::vector<std::int8_t>& types = graph_.nodes[port.vertex].output_types;
      if (port.index < types.size() && to_dtype(types[port.index]) != inputs[i].value.dtype()) {
        return false;
      }
    }
    return true;
  }

  /// The vertices that serve only training: the losses, the labels, and all that follows from them.
  [[nodiscard]] std::vector<bool> find_training_part() const {
    std::vector<std::vector<size_t>> readers(structure_.vertices.size());
    for (size_t v = 0; v < readers.size(); ++v) {
      for (const Port& input : vertex(v).inputs) readers[input.vertex].push_back(v);
    }
    std::vector<size_t> pending;
    for (const auto* names : {&training_.losses, &training_.labels}) {
      for (const std::string& name : *names) {
        const auto found = wiring_.ports.find(name);
        if (found != wiring_.ports.end()) pending.push_back(found->second.vertex);
      }
    }
    std::vector<bool> reached(readers.size());
    while (!pending.empty()) {
      const size_t v = pending.back();
      pending.pop_back();
      if (!reached[v]) pending.insert(pending.end(), readers[v].begin(), readers[v].end());
      reached[v] = true;
    }
    return reached;
  }

  /// A file does not list its outputs. They are the results that nothing reads but the losses, or
  /// if there are none, the losses themselves.
  void choose_outputs(const std::vector<size_t>& top_level) {
    const std::vector<bool> is_training = find_training_part();
    for (const bool with_training : {false, true}) {
      std::vector<bool> is_read(is_training.size());
      for (size_t v = 0; v < is_read.size(); ++v) {
        if (is_training[v] && !with_training) continue;
        for (const Port& input : vertex(v).inputs) is_read[input.vertex] = true;
        for (const size_t control : vertex(v).controls) is_read[control] = true;
      }
      // Once one result of a loop is read, the others are only its counters and state.
      for (const dataflow::LoopFrame& loop : structure_.frames) {
        if (std::ranges::none_of(loop.exits, [&](size_t exit) { return is_read[exit]; })) continue;
        for (const size_t exit : loop.exits) is_read[exit] = true;
      }
      ir::Values outputs;
      for (const size_t v : top_level) {
        if (is_read[v] || (is_training[v] && !with_training) || !gives_outputs(v)) continue;
        for (size_t i = 0; i < graph_.nodes[v].outputs.size(); ++i) {
          const ir::Value* value = value_at({v, i});
          const bool is_unknown = results_.at(v).is_unknown();
          if (value->type.kind == Kind::kArray || is_unknown) outputs.push_back(value);
          if (is_unknown) break;
        }
      }
      module_.set_outputs(outputs);
      if (!outputs.empty()) return;
    }
  }

  [[nodiscard]] bool gives_outputs(size_t v) const {
    const bool is_stranded = wiring_.refused.contains(v) && vertex(v).inputs.empty();
    return !is_stranded && vertex(v).role != VertexRole::kSwitch;
  }

  const FlatGraph& graph_;
  const TrainingConfig& training_;
  ir::Module& module_;
  Wiring wiring_;
  dataflow::Structure structure_;
  std::unordered_map<size_t, Tensor> leaves_;
  dataflow::VertexResults results_;
};

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions&) {
  const auto source = std::make_shared<SameDiffFile>(std::move(file));
  SdTranslator(*source, module).run();
  return source;
}

}  // namespace
}  // namespace pullback::samediff

const pullback::formats::ModelFormat pullback::formats::kSameDiff{
    "samediff", "SameDiff", samediff::is_model, samediff::load, samediff::Importers::list};
