#include "tasks/dot.h"

#include <fmt/core.h>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "pullback/frontend.h"
#include "pullback/summary.h"

namespace pullback {
namespace tasks {
namespace {

using ir::Node;
using ir::Value;

std::string literal(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += c == '\n' ? "\\n" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return result + '"';
}

class Drawing {
 public:
  explicit Drawing(ir::Module& module) : module_(module) {}

  std::string draw() {
    add_nodes(schedule(module_.root(), module_.outputs()));
    for (const Value* output : module_.outputs()) {
      const std::string id = fmt::format("out{}_{}", output->node->id, output->index);
      nodes_ += fmt::format("  {} [label={}, shape=ellipse, fillcolor=\"#fde2c4\"];\n", id,
                            literal(module_.name_of(output)));
      add_edge(output, id, "");
    }
    // An edge inside a cluster would draw its other end in too, so all edges come last.
    return "digraph model {\n"
           "  graph [fontname=Helvetica, fontsize=11, labeljust=l];\n"
           "  node [fontname=Helvetica, fontsize=11, shape=box, style=filled, fillcolor=white];\n"
           "  edge [fontname=Helvetica, fontsize=9];\n" +
           nodes_ + edges_ + "}\n";
  }

 private:
  void add_edge(const Value* from, const std::string& to, std::string_view style) {
    if (from->node->is(ops::kLiteral)) return;
    const std::string type = from->type.kind == Kind::kNone ? "" : " " + to_string(from->type);
    edges_ += fmt::format("  n{} -> {} [label={}{}];\n", from->node->id, to, literal(type), style);
  }

  void add_node(const Node& node) {
    std::string label(node.op->name);
    const char* style = "";
    const std::string name = module_.name_of(node.output());
    if (const ir::Slot* slot = ir::slot_of(node.output())) {
      label = name.empty() ? slot->key : name;
      style = slot->variable ? ", shape=cylinder, fillcolor=\"#dff0d8\""
                             : ", shape=note, fillcolor=\"#eeeeee\"";
    } else if (node.region == &module_.root() && node.is(ops::kPlaceholder)) {
      label = name;
      style = ", shape=ellipse, fillcolor=\"#d6e6fa\"";
    } else {
      if (node.is(ops::kUnsupported)) {
        label = node.attributes.get<std::string>("what");
        style = ", fillcolor=\"#f8c9c9\"";
      }
      if (!name.empty()) label += '\n' + name;
    }
    nodes_ += fmt::format("  n{} [label={}{}];\n", node.id, literal(label), style);
  }

  void add_regions(const Node& node) {
    for (size_t i = 0; i < node.regions.size(); ++i) {
      const ir::Region& region = *node.regions[i];
      const char* title = node.is(ops::kWhile) ? "loop" : i == 0 ? "if true" : "if false";
      nodes_ += fmt::format("  subgraph cluster_{}_{} {{\n  label={};\n", node.id, i,
                            literal(fmt::format("{}: {}", title, short_origin(node))));
      add_nodes(schedule(region));
      nodes_ += "  }\n";
      for (const Value* result : region.results)
        add_edge(result, fmt::format("n{}", node.id), ", style=dashed");
    }
  }

  void add_nodes(const std::vector<const Node*>& nodes) {
    for (const Node* node : nodes) {
      if (node->is(ops::kLiteral)) continue;
      add_node(*node);
      add_regions(*node);
      const std::string id = fmt::format("n{}", node->id);
      for (const Value* input : node->inputs) add_edge(input, id, "");
      for (const Value* earlier : node->after) add_edge(earlier, id, ", style=dotted");
    }
  }

  ir::Module& module_;
  std::string nodes_;
  std::string edges_;
};

}  // namespace

std::string short_origin(const Node& node) {
  if (!node.origin) return std::string(node.op->name);
  const std::string file = node.region->module->label + ": ";
  return node.origin->text.substr(node.origin->text.starts_with(file) ? file.size() : 0);
}

}  // namespace tasks

using namespace tasks;

std::string to_dot(const Graph& graph) { return printable(Drawing(*ir::module_of(graph)).draw()); }

}  // namespace pullback
