#include "pullback/summary.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/batch_axes.h"
#include "analysis/classes.h"
#include "analysis/language_model.h"
#include "analysis/queries.h"
#include "analysis/scores.h"
#include "data/storage.h"
#include "dataset/picture_feeds.h"
#include "dataset/preprocessing.h"
#include "dataset/sound_feeds.h"
#include "formats/common/warning.h"
#include "formats/save.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/edited_source.h"
#include "platform/paths.h"
#include "tasks/dot.h"
#include "tasks/text.h"
#include "transform/quantized/weights.h"

namespace pullback {
namespace tasks {
namespace {

using ir::Node;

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
    for (const transform::StoredWeight& weight :
         transform::all_weights(module_, module_.outputs())) {
      Json entry = value(weight.value);
      entry.set("role", weight.role);
      entry.set("reason", weight.reason);
      (weight.trainable ? parameters : frozen).push_back(entry);
      if (weight.trainable) count += std::max<int64_t>(weight.size, 0);
    }
    return Json::object({{"model", module_.label},
                         {"format", module_.source ? module_.source->description() : ""},
                         {"files", files()},
                         {"inputs", values(module_.inputs())},
                         {"outputs", values(module_.outputs())},
                         {"examples", examples()},
                         {"scores", scores()},
                         {"classes", classes()},
                         {"language_model", language_model()},
                         {"pictures", described(dataset::known_picture_recipe(module_))},
                         {"sound", described(dataset::known_sound_recipe(module_))},
                         {"unread_companions", unread_companions()},
                         {"ops", ops()},
                         {"unsupported", unsupported()},
                         {"parameter_count", count},
                         {"parameters", parameters},
                         {"frozen", frozen},
                         {"variables", variables()},
                         {"control_flow", control_flow(nodes_)},
                         {"scaling", folded_scaling()},
                         {"preparation", preprocessing()}});
  }

 private:
  /// The main file and those that it names, as seen from the working directory.
  Json::List files() const {
    Json::List list;
    const auto model = formats::file_of(ir::wrap(module_.shared_from_this()));
    for (const auto& file : model ? model->files() : formats::Paths()) {
      list.emplace_back(platform::shortened(file).string());
    }
    return list;
  }

  /// The scaling that the model does itself; null if it has none.
  Json folded_scaling() const {
    if (dataset::folded_scaling(module_).empty()) return {};
    return Json::parse(module_.source->metadata(formats::kFoldedScalingKey));
  }

  /// What the model remembers, with only the size of a tokeniser's vocabulary.
  Json preprocessing() const {
    Json json = dataset::stored_preprocessing(module_);
    if (!json["tokenizer"].is_object() || json["tokenizer"]["model"].is_null()) return json;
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

  /// The axis that counts the examples; null if the model reads no array.
  Json examples() const {
    const analysis::BatchAxes axes(module_.outputs());
    if (axes.main_input() == nullptr) return {};
    const auto& [axis, source] = axes.answer();
    return Json::object({{"input", module_.name_of(axes.main_input())},
                         {"axis", axis ? Json(*axis) : Json()},
                         {"source", source}});
  }

  /// How a loss on classes would read the default output; null if none could.
  Json scores() const {
    if (module_.outputs().empty()) return {};
    const ir::Scope temporary(ir::temporary_nodes(module_));
    const Tensor output = analysis::default_output(module_);
    const auto [scores, source] = analysis::scores_of(output);
    const ir::Value* values = ir::value_of(scores.values);
    const ir::Type& type = values->type;
    if (type.kind != Kind::kArray || !type.differentiable() || type.shape == Dims()) return {};
    const size_t examples = analysis::BatchAxes({values}).of(values).value_or(0);
    int64_t axis = class_axis(with_examples_first(scores, examples));
    if (type.shape) {
      axis = static_cast<int64_t>(normalize_axis(axis, type.shape->size()));
      if (axis > 0 && std::cmp_less_equal(axis, examples)) --axis;
    }
    return Json::object({{"output", output.name()},
                         {"probabilities", scores.activated},
                         {"class_axis", axis},
                         {"source", source}});
  }

  /// The names of the classes in order; null if nothing names them.
  Json classes() const {
    const auto trained = dataset::stored_labels(dataset::stored_preprocessing(module_));
    std::optional<analysis::ClassNames> names;
    if (!trained.empty() && !trained[0].classes.empty()) {
      names = {trained[0].classes, "the model's training"};
    } else if (!module_.outputs().empty()) {
      names = analysis::class_names(module_, dataset::output_for(module_, {}));
    }
    return names ? Json::object({{"names", names->value}, {"source", names->source}}) : Json();
  }

  /// Null unless the model has a score for each token of its vocabulary.
  Json language_model() const {
    const std::optional<analysis::TextDecoder> decoder = analysis::decoder_of(module_);
    if (!decoder || !analysis::scores_tokens(*decoder)) return {};
    const auto [causal, source] = analysis::language_model(module_);
    return Json::object({{"causal", causal.has_value()}, {"source", source}});
  }

  /// A recipe for pictures or sound; null if the model has none.
  template <class Recipe>
  static Json described(const std::optional<analysis::Answer<Recipe>>& recipe) {
    if (!recipe) return {};
    return Json::object({{"recipe", to_string(recipe->value)}, {"source", recipe->source}});
  }

  Json::List unread_companions() const {
    Json::List errors;
    for (const auto& [key, error] : ir::edits_of(module_).unreadable) errors.emplace_back(error);
    return errors;
  }

  Json ops() const {
    std::map<std::string, std::set<std::string_view>> origins;
    for (const Node* node : module_.nodes()) {
      const std::string op = analysis::foreign_op(*node);
      if (!op.empty()) origins[op].insert(node->origin->text);
    }
    Json::Members counts;
    for (const auto& [op, nodes] : origins) counts.emplace_back(op, nodes.size());
    return counts;
  }

  Json::List unsupported() const {
    std::map<std::string, std::pair<int64_t, bool>> found;
    for_each_nested(nodes_, [&](const Node& node) {
      if (!node.is(ops::kUnsupported) || node.attributes.get<std::string>("what").empty()) return;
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
      list.push_back(Json::object({{"kind", node->is(ops::kWhile) ? "loop" : "branch"},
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

}  // namespace
}  // namespace tasks

using namespace tasks;

Summary summary(const Graph& graph) {
  Summary found;
  found.json_ = json_line(Survey(*ir::module_of(graph)).all());
  return found;
}

std::string warning_about(const Graph& graph) {
  const ir::Module& module = *ir::module_of(graph);
  const std::string text = module.source ? module.source->metadata(formats::kWarningKey) : "";
  return text.empty() ? text : fmt::format("{}: {}", module.label, text);
}

}  // namespace pullback
