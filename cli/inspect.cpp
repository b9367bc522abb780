#include <algorithm>
#include <map>
#include <set>

#include "command.h"
#include "data/storage.h"
#include "dot.h"
#include "formats/save.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "output.h"
#include "train/parameters.h"
#include "train/paths.h"
#include "train/preparation.h"

namespace pullback::cli {
namespace {

using ir::Node;

struct Arguments {
  Common common;
  bool all = false;
  bool dot = false;
};

/// What a model holds, as JSON, from which the text is made too.
class Survey {
 public:
  explicit Survey(ir::Module& module) : module_(module) {
    const std::vector<const Node*> needed = schedule(module.root(), module.outputs());
    for_each_nested(needed, [&](const Node& node) { needed_.insert(&node); });
    ir::Values roots;
    for (const Node* node : module.nodes()) {
      if (node->region == &module.root() && !node->outputs.empty()) roots.push_back(node->output());
    }
    nodes_ = schedule(module.root(), roots);
  }

  Json all() {
    Json::List parameters;
    Json::List frozen;
    int64_t count = 0;
    for (const train::Weight& weight : train::classify_weights(module_, module_.outputs())) {
      Json entry = value(weight.value);
      entry.set("role", weight.role);
      (weight.trainable ? parameters : frozen).push_back(entry);
      if (weight.trainable && weight.value->type.is_static())
        count += product(*weight.value->type.shape);
    }
    return Json::object({{"model", module_.label},
                         {"format", module_.source ? module_.source->description() : ""},
                         {"files", files()},
                         {"inputs", values(module_.inputs())},
                         {"outputs", values(module_.outputs())},
                         {"ops", ops()},
                         {"unsupported", unsupported()},
                         {"parameter_count", count},
                         {"parameters", parameters},
                         {"frozen", frozen},
                         {"variables", variables()},
                         {"control_flow", control_flow(nodes_)},
                         {"preparation", preparation()}});
  }

 private:
  /// The main file and those that it names, as seen from the working directory.
  Json::List files() const {
    Json::List list;
    for (const auto& file : formats::file_of(ir::wrap(module_.shared_from_this()))->files()) {
      list.emplace_back(file.lexically_proximate(std::filesystem::current_path()).string());
    }
    return list;
  }

  /// What the model remembers, with only the size of a tokeniser's vocabulary.
  Json preparation() const {
    Json json = train::remembered_by(module_);
    if (json["tokenizer"].is_null()) return json;
    size_t tokens = 0;
    data::located(module_.label,
                  [&] { tokens = json["tokenizer"]["model"]["vocab"].members().size(); });
    json.set("tokenizer", Json::object({{"tokens", tokens}}));
    return json;
  }

  Json value(const ir::Value* value) const {
    const ir::Slot* slot = ir::slot_of(value);
    const std::string name = module_.name_of(value);
    Json json = describe_json(name.empty() && slot != nullptr ? slot->key : name, value->type);
    json.set("type", to_string(value->type));
    return json;
  }

  Json::List values(const ir::Values& all) const {
    Json::List list;
    for (const ir::Value* one : all) list.push_back(value(one));
    return list;
  }

  Json ops() const {
    std::map<std::string, std::set<std::string_view>> origins;
    for (const Node* node : module_.nodes()) {
      const std::string op = train::foreign_op(*node);
      if (!op.empty()) origins[op].insert(*node->origin);
    }
    Json::Members counts;
    for (const auto& [op, nodes] : origins) counts.emplace_back(op, nodes.size());
    return counts;
  }

  Json::List unsupported() const {
    std::map<std::string, std::pair<int64_t, bool>> found;
    for_each_nested(nodes_, [&](const Node& node) {
      if (!node.is("unsupported") || node.attributes.get<std::string>("what").empty()) return;
      auto& [count, needed] = found[node.attributes.get<std::string>("what")];
      ++count;
      needed |= needed_.contains(&node);
    });
    Json::List list;
    for (const auto& [op, use] : found) {
      list.push_back(Json::object({{"op", op}, {"count", use.first}, {"needed", use.second}}));
    }
    return list;
  }

  Json::List variables() const {
    Json::List list;
    for (const Node* node : nodes_) {
      const ir::Slot* slot = ir::slot_of(node->output());
      if (slot == nullptr || !slot->variable) continue;
      Json& entry = list.emplace_back(value(node->output()));
      entry.set("trainable", slot->trainable);
      entry.set("initialized", slot->value.defined());
    }
    return list;
  }

  Json::List control_flow(const std::vector<const Node*>& nodes) const {
    Json::List list;
    for (const Node* node : nodes) {
      if (node->regions.empty()) continue;
      std::vector<const Node*> inner;
      for (const ir::Region* region : node->regions) {
        for (const Node* member : schedule(*region)) inner.push_back(member);
      }
      list.push_back(Json::object({{"kind", node->is("while") ? "loop" : "branch"},
                                   {"origin", short_origin(*node)},
                                   {"values", node->outputs.size()},
                                   {"ops", inner.size()},
                                   {"inside", control_flow(inner)}}));
    }
    return list;
  }

  ir::Module& module_;
  std::vector<const Node*> nodes_;
  std::set<const Node*> needed_;
};

using Cells = std::vector<std::string>;

void print_section(const std::string& title, const Json& entries, bool all,
                   FunctionRef<Cells(const Json&)> cells) {
  constexpr size_t kMost = 24;
  const Json::List& list = entries.list();
  if (list.empty()) return;
  print("\n{}\n", title);
  Table table;
  for (size_t i = 0; i < list.size(); ++i) {
    if (all || list.size() <= kMost || i < kMost / 2 || i >= list.size() - kMost / 4) {
      table.push_back(cells(list[i]));
    } else if (i == kMost / 2) {
      table.push_back({fmt::format("... {} more; --all", list.size() - 3 * kMost / 4)});
    }
  }
  print_table(table);
}

void print_control_flow(const Json& entries, size_t depth) {
  for (const Json& entry : entries.list()) {
    const bool loop = entry["kind"].text() == "loop";
    print("{:{}}{}: {}, {} {}, {}\n", "", 2 * depth, entry["kind"].text(), entry["origin"].text(),
          loop ? "carries" : "gives", counted(entry["values"].integer(), "value"),
          counted(entry["ops"].integer(), "op"));
    print_control_flow(entry["inside"], depth + 1);
  }
}

void print_ops(const Json& ops) {
  constexpr size_t kWidth = 90;
  std::string line;
  int64_t total = 0;
  for (const auto& entry : ops.members()) total += entry.second.integer();
  if (total > 0) print("\nOps: {}\n", grouped(total));
  for (const auto& [op, count] : ops.members()) {
    if (line.size() + op.size() > kWidth) print(" {}\n", std::exchange(line, ""));
    line += fmt::format(" {} {},", count.integer(), op);
  }
  if (!line.empty()) print(" {}\n", line.substr(0, line.size() - 1));
}

void print_survey(const Json& survey, bool all) {
  print("{}: {}\n", survey["model"].text(), survey["format"].text());
  const auto typed = [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text()};
  };
  const auto with_role = [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text(), entry["role"].text()};
  };
  if (survey["files"].list().size() > 1) {
    print_section("Files", survey["files"], all,
                  [](const Json& file) { return Cells{file.text()}; });
  }
  print_section("Inputs", survey["inputs"], true, typed);
  print_section("Outputs", survey["outputs"], all, typed);
  print_ops(survey["ops"]);
  print_section("Unsupported ops", survey["unsupported"], true, [](const Json& entry) {
    return Cells{entry["op"].text(), counted(entry["count"].integer(), "node"),
                 entry["needed"].flag() ? "needed by the outputs" : "not needed by the outputs"};
  });
  if (!survey["control_flow"].list().empty()) print("\nLoops and branches\n");
  print_control_flow(survey["control_flow"], 1);
  print_section("Variables", survey["variables"], all, [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text(),
                 entry["trainable"].flag() ? "trainable" : "",
                 entry["initialized"].flag() ? "" : "not initialised"};
  });
  const int64_t tensors = std::ssize(survey["parameters"].list());
  if (tensors == 0) print("\nParameters: none\n");
  print_section(fmt::format("Parameters: {} in {}", grouped(survey["parameter_count"].integer()),
                            counted(tensors, "tensor")),
                survey["parameters"], all, with_role);
  print_section("Stored floats that are not trained", survey["frozen"], all, with_role);
  if (!survey["preparation"].is_null()) print("\nRemembered from training\n");
  for (const auto& [name, value] : survey["preparation"].members()) {
    constexpr size_t kLongest = 300;
    const std::string text = value.dump();
    print("  {}: {}\n", name,
          all || text.size() < kLongest ? text : text.substr(0, kLongest) + " ...");
  }
}

void run(const Arguments& arguments) {
  if (arguments.dot && arguments.common.json)
    throw UsageError("--dot and --json exclude each other");
  const Graph graph = arguments.common.load();
  ir::Module& module = *ir::module_of(graph);
  if (arguments.dot) return write_result(to_dot(module));
  const Json survey = Survey(module).all();
  arguments.common.json ? print_json(survey) : print_survey(survey, arguments.all);
}

}  // namespace

void add_inspect(Command& program) {
  static Arguments arguments;
  Command command =
      program.add("inspect", "Show a model's inputs, outputs, ops, weights, loops and variables",
                  "  pullback inspect model.onnx\n"
                  "  pullback inspect saved_model/ --signature predict --all\n"
                  "  pullback inspect model.onnx --dot | dot -Tsvg > model.svg");
  command.common(arguments.common);
  command.flag("--all", arguments.all, "Do not shorten long lists");
  command.flag("--dot", arguments.dot, "Draw what the outputs need, for Graphviz");
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
