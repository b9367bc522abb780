// Names a translated graph's values, and chooses its inputs and outputs.
#include <algorithm>
#include <unordered_set>

#include "formats/formats.h"
#include "formats/tensorflow/node.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/translator.h"
#include "graph/all_ops.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

/// The signature that gives the inputs and outputs, or null if the file has none.
const SignatureDef* choose_signature(const MetaGraphDef& meta, const std::string& wanted) {
  const auto& signatures = meta.signatures;
  const auto found = signatures.find(wanted.empty() ? "serving_default" : wanted);
  if (found != signatures.end()) return &found->second;
  if (wanted.empty() && signatures.size() == 1) return &signatures.begin()->second;
  if (signatures.empty()) {
    if (!wanted.empty()) fail("there is no signature \"{}\": the file has none", wanted);
    if (!meta.objects.empty()) fail("it has no signature; save it with `signatures=`");
    return nullptr;
  }
  std::string names;
  for (const auto& entry : signatures) {
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", entry.first);
  }
  if (wanted.empty()) fail("it has no default signature; choose one of {}", names);
  fail("there is no signature \"{}\"; there are {}", wanted, names);
}

/// The nodes that depend on a source, or are one.
std::unordered_set<const ir::Node*> downstream(ir::Module& module,
                                               FunctionRef<bool(const ir::Node&)> is_source) {
  std::unordered_set<const ir::Node*> reached;
  for (const ir::Node* node : module.nodes()) {
    bool depends = is_source(*node);
    node->for_each_dependency([&](const ir::Value* v) { depends |= reached.contains(v->node); });
    if (depends) reached.insert(node);
  }
  return reached;
}

class SignatureBinder {
 public:
  explicit SignatureBinder(TfTranslator& translator)
      : translator_(translator),
        module_(translator.module()),
        body_(translator.top()),
        results_(translator.translate()) {}

  void use(const SignatureDef& signature) {
    module_.set_inputs(bind_keys(signature.inputs));
    module_.set_outputs(bind_keys(signature.outputs));
  }

  void use_defaults() {
    for (size_t v = 0; v < body_.nodes().size(); ++v) {
      const std::string_view op = body_.nodes()[v].op;
      if (op != "Placeholder" && op != "PlaceholderV2") continue;
      const ir::Values values = values_of(v);
      if (!values.empty()) module_.add_input(values[0]);
    }
    module_.set_outputs(default_outputs());
  }

  void bind_names() {
    for (size_t v = 0; v < body_.nodes().size(); ++v) {
      const std::string name(body_.nodes()[v].name);
      const ir::Values values = values_of(v);
      if (!values.empty()) bind(name, values[0]);
      for (size_t i = 0; i < values.size(); ++i) bind(fmt::format("{}:{}", name, i), values[i]);
    }
    // Weights have a name even if they lie in a loop, a branch or a function.
    for (const Tensor& stored : translator_.stored()) {
      const std::string& key = ir::slot_of(ir::value_of(stored))->key;
      bind(key, ir::value_of(stored));
      bind(key + ":0", ir::value_of(stored));
    }
  }

 private:
  void bind(const std::string& name, const ir::Value* value) {
    if (module_.find(name) == nullptr) module_.bind(name, value);
  }

  static const ir::Value* value_of(const Item& item) {
    return ir::value_of(item.kind == Item::kHandle ? item.variable : item.value);
  }

  /// The outputs of a top-level node; for one that has none, a token that runs it.
  ir::Values values_of(size_t vertex) {
    if (!body_.structure().is_top_level(vertex)) return {};
    const dataflow::Result& result = results_.at(vertex);
    ir::Values values;
    for (const Item& item : result.outputs) values.push_back(value_of(item));
    if (const TfImporter* importer = Importers::find(body_.nodes()[vertex].op);
        importer != nullptr && result.is_unknown()) {
      // A run that asks for a later output should also learn what is unsupported.
      values.resize(1 + std::ranges::count(importer->outputs, ' '), values.front());
    }
    if (!values.empty()) return values;
    result.append_completion(values);
    if (values.size() == 1 && values[0]->type.kind == Kind::kNone) return values;
    const ir::Scope named(body_.vertex(vertex).origin);
    const ir::Scope ordered(values);
    return {ir::value_of(ir::token(module_))};
  }

  ir::Values bind_keys(const std::map<std::string_view, std::string_view>& tensors) {
    ir::Values values;
    for (const auto& [key, name] : tensors) {
      if (name.empty()) {
        fail("\"{}\" of its signature is sparse or ragged, which is not supported", key);
      }
      const dataflow::Port port = body_.find(Edge(name));
      if (!body_.structure().is_top_level(port.vertex)) {
        fail("\"{}\" of its signature lies inside a loop or branch", key);
      }
      const dataflow::Result& result = results_.at(port.vertex);
      values.push_back(result.outputs.empty() ? values_of(port.vertex)[0]
                                              : value_of(result.output(port.index)));
      bind(std::string(key), values.back());
    }
    return values;
  }

  /// Which nodes are consumed. A loop hands out all of its variables whether they are wanted or
  /// not, so those count as consumed once one of them is.
  [[nodiscard]] std::vector<bool> find_consumed() const {
    const dataflow::Structure& graph = body_.structure();
    std::vector<bool> consumed(graph.vertices.size());
    for (const dataflow::Vertex& vertex : graph.vertices) {
      for (const dataflow::Port& input : vertex.inputs) consumed[input.vertex] = true;
      for (const size_t control : vertex.controls) consumed[control] = true;
    }
    std::map<size_t, std::vector<size_t>> exits;  // By a node of their loop.
    for (size_t v = 0; v < consumed.size(); ++v) {
      const dataflow::Vertex& vertex = graph.vertices[v];
      if (vertex.role == dataflow::VertexRole::kExit) {
        exits[graph.frames[graph.places[v].frame].exits[0]].push_back(v);
      } else if (vertex.role == dataflow::VertexRole::kIdentity &&
                 body_.nodes()[vertex.inputs[0].vertex].op.ends_with("While")) {
        exits[vertex.inputs[0].vertex].push_back(v);
      }
    }
    for (const auto& entry : exits) {
      if (std::ranges::none_of(entry.second, [&](size_t v) { return consumed[v]; })) continue;
      for (const size_t v : entry.second) consumed[v] = true;
    }
    return consumed;
  }

  /// The outputs of the nodes that nothing consumes, with the ops that make them.
  std::vector<std::pair<const ir::Value*, std::string_view>> loose_ends() {
    const std::vector<bool> consumed = find_consumed();
    std::vector<std::pair<const ir::Value*, std::string_view>> ends;
    for (size_t v = 0; v < consumed.size(); ++v) {
      const dataflow::VertexRole role = body_.vertex(v).role;
      if (consumed[v] || !body_.structure().is_top_level(v) ||
          role == dataflow::VertexRole::kSwitch) {
        continue;
      }
      for (const Item& item : results_.at(v).outputs) {
        const ir::Value* value = value_of(item);
        const bool is_computed =
            !value->node->is(ops::kStored) && !value->node->is(ops::kPlaceholder);
        if (is_computed && !translator_.follows_write(value)) {
          ends.emplace_back(value, body_.nodes()[v].op);
        }
        if (role == dataflow::VertexRole::kMerge) break;
      }
    }
    return ends;
  }

  /// Loose ends that are constant or all one number, or only look at a variable, count if there are
  /// no others.
  ir::Values default_outputs() {
    const auto fed = downstream(module_, [](const ir::Node& node) {
      return node.is(ops::kPlaceholder) || (node.is(ops::kUnsupported) && node.inputs.empty());
    });
    const auto varying = downstream(module_, [](const ir::Node& node) {
      const ir::Slot* slot = ir::slot_of(node.output());
      return slot != nullptr && slot->variable;
    });
    ir::Values all;
    ir::Values chosen;
    for (const auto& [value, op] : loose_ends()) {
      const bool only_looks = op == "Identity" || op == "ReadVariableOp" ||
                              op.find("Initialized") != std::string_view::npos;
      if ((fed.contains(value->node) && op != "Fill") ||
          (varying.contains(value->node) && !only_looks)) {
        chosen.push_back(value);
      }
      if (value->type.kind != Kind::kNone) all.push_back(value);
    }
    return chosen.empty() ? all : chosen;
  }

  TfTranslator& translator_;
  ir::Module& module_;
  const Body& body_;
  dataflow::VertexResults results_;
};

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions& options) {
  const std::shared_ptr<TensorFlowFile> source = TensorFlowFile::read(std::move(file));
  module.label = source->label();
  TfTranslator translator(*source, module);
  SignatureBinder interface(translator);
  formats::with_origin(ir::make_origin(module.label), [&] {
    const SignatureDef* signature = choose_signature(source->meta, options.signature);
    if (signature != nullptr) source->signature = *signature;
    signature != nullptr ? interface.use(*signature) : interface.use_defaults();
  });
  interface.bind_names();
  return source;
}

}  // namespace
}  // namespace pullback::tensorflow

const pullback::formats::ModelFormat pullback::formats::kTensorFlow{"tensorflow",
                                                                    "TensorFlow",
                                                                    tensorflow::is_model,
                                                                    tensorflow::load,
                                                                    tensorflow::Importers::list,
                                                                    tensorflow::saved_model_file,
                                                                    /*has_signatures=*/true};
