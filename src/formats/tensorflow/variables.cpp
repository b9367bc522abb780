// A variable's name does not tell its key in the checkpoint: the graph's own restore op does.
#include "formats/tensorflow/variables.h"

#include <algorithm>
#include <set>

#include "formats/tensorflow/translator.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

using dataflow::Port;
using Facts = std::map<const NodeDef*, VariableFacts>;

bool is_variable(const NodeDef& node) {
  return node.op == "VariableV2" || node.op == "VarHandleOp" || node.op == "Variable";
}

bool is_assignment(const NodeDef& node) {
  return node.op == "Assign" || node.op == "AssignVariableOp";
}

/// Follows each tensor that a RestoreV2 reads to the variable that it is assigned to. A function is
/// followed only for its first call, since calls within calls would multiply the work.
class RestoreTracer {
 public:
  RestoreTracer(TfTranslator& translator, Facts& facts) : translator_(translator), facts_(facts) {}

  /// `arguments` holds the variables among a function's arguments, and null for the others.
  void trace(const Body& body, std::vector<size_t> pending,
             const std::vector<const NodeDef*>& arguments) {
    const auto variable_at = [&](const Port& port) -> const NodeDef* {
      const size_t source = body.behind_identities(port).vertex;
      if (source < arguments.size()) return arguments[source];
      return is_variable(body.nodes()[source]) ? &body.nodes()[source] : nullptr;
    };
    std::set<size_t> seen;
    while (!pending.empty()) {
      const size_t v = pending.back();
      pending.pop_back();
      if (!seen.insert(v).second) continue;
      body.structure().for_each_dependency(v, [&](size_t next) { pending.push_back(next); });
      const NodeDef& node = body.nodes()[v];
      const std::vector<Port>& inputs = body.vertex(v).inputs;
      if (is_assignment(node) && inputs.size() == 2) {
        const NodeDef* variable = variable_at(inputs[0]);
        const std::optional<CheckpointKey> place = place_of(body, inputs[1]);
        if (variable != nullptr && place) facts_[variable].places.push_back(*place);
      } else if (node.op.ends_with("PartitionedCall")) {
        std::vector<const NodeDef*> passed;
        for (const Port& input : inputs) passed.push_back(variable_at(input));
        for (const std::string_view name : node.attribute("f").functions) trace_call(name, passed);
      }
    }
  }

 private:
  void trace_call(std::string_view name, const std::vector<const NodeDef*>& arguments) {
    constexpr int kDeepest = 8;
    if (depth_ == kDeepest || !traced_.insert(name).second) return;
    const Body& body = translator_.body_of(translator_.function(name));
    std::vector<size_t> all(body.nodes().size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = i;
    ++depth_;
    trace(body, all, arguments);
    --depth_;
  }

  std::optional<CheckpointKey> place_of(const Body& body, const Port& value) {
    const Port source = body.behind_identities(value);
    const std::vector<Port>& inputs = body.vertex(source.vertex).inputs;
    if (body.nodes()[source.vertex].op != "RestoreV2" || inputs.size() != 3) return std::nullopt;
    const auto index = static_cast<int64_t>(source.index);
    const std::optional<std::string> key = string_at(body, inputs[1], index);
    const std::optional<std::string> slice = string_at(body, inputs[2], index);
    if (!key || !slice) return std::nullopt;
    return CheckpointKey{*key, *slice};
  }

  /// An element of the Const at `port`, if that has so many strings.
  std::optional<std::string> string_at(const Body& body, const Port& port, int64_t index) {
    const NodeDef& node = body.nodes()[body.behind_identities(port).vertex];
    const auto [entry, added] = strings_.try_emplace(&node);
    Array& strings = entry->second;
    if (added) {
      for (const protobuf::Message& tensor : node.attribute("value").tensors) {
        const Array array = read_tensor(tensor, nullptr);
        if (array.dtype == DType::kString) strings = array.reshaped({array.size()});
      }
    }
    if (!strings.defined() || index >= strings.size()) return std::nullopt;
    return strings.at(0, index).to_strings()[0];
  }

  TfTranslator& translator_;
  Facts& facts_;
  std::set<std::string_view> traced_;
  std::map<const NodeDef*, Array> strings_;
  int depth_ = 0;
};

/// Notes initialisers, and marks counters and running statistics as not trainable.
void read_assignments(const Body& body, Facts& facts) {
  for (size_t v = 0; v < body.nodes().size(); ++v) {
    const NodeDef& node = body.nodes()[v];
    if (is_variable(node)) facts[&node];
    if (!node.op.starts_with("Assign") || body.vertex(v).inputs.empty()) continue;
    const NodeDef& target = body.nodes()[body.vertex(v).inputs[0].vertex];
    if (!is_variable(target)) continue;
    VariableFacts& variable = facts[&target];
    if (!is_assignment(node)) {
      variable.trainable = false;
    } else if (variable.initializer.empty()) {
      variable.initializer = node.name;
    }
  }
}

/// Keras 3 may save a second copy of each weight under "_all_variables", with the same name and
/// value. Returns each key's twin.
std::map<std::string, std::string> pair_twins(const TensorFlowFile& file,
                                              const std::vector<std::string>& keys) {
  const auto is_copy = [&](size_t i) { return keys[i].starts_with("_all_variables/"); };
  std::multimap<std::string_view, size_t> originals;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!keys[i].empty() && !is_copy(i)) originals.emplace(file.meta.objects[i].name, i);
  }
  std::map<std::string, std::string> twins;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!is_copy(i)) continue;
    const auto [first, last] = originals.equal_range(file.meta.objects[i].name);
    const auto twin = std::find_if(first, last, [&](const auto& entry) {
      return file.checkpoint->checksum(keys[i]) == file.checkpoint->checksum(keys[entry.second]);
    });
    if (twin == last) continue;
    twins[keys[i]] = keys[twin->second];
    twins[keys[twin->second]] = keys[i];
    originals.erase(twin);
  }
  return twins;
}

/// The model and its checkpoint number their objects alike.
void read_objects(const TensorFlowFile& file, Facts& facts) {
  const Array proto = file.checkpoint->read({"_CHECKPOINTABLE_OBJECT_GRAPH"});
  if (proto.dtype != DType::kString || proto.size() != 1) fail("its object graph is damaged");
  const std::string encoded = proto.to_strings()[0];
  std::vector<std::string> keys;
  std::set<std::string_view> trainable;
  for (const std::string_view key : read_checkpoint_keys(protobuf::Message(encoded))) {
    if (keys.size() == file.meta.objects.size()) break;
    if (file.meta.objects[keys.size()].trainable) trainable.insert(key);
    keys.emplace_back(file.checkpoint->contains(key) ? key : "");
  }
  const std::map<std::string, std::string> twins = pair_twins(file, keys);
  for (auto& [node, variable] : facts) {
    const std::string key = variable.places.empty() ? "" : variable.places[0].key;
    variable.trainable = trainable.contains(key);
    if (const auto twin = twins.find(key); twin != twins.end()) {
      variable.places.push_back({twin->second});
      variable.trainable &= trainable.contains(twin->second);
    }
  }
}

}  // namespace

Facts find_variables(TfTranslator& translator) {
  const TensorFlowFile& file = translator.file();
  const Body& body = translator.top();
  Facts facts;
  read_assignments(body, facts);
  if (file.meta.trainable) {
    std::set<std::string_view> names;
    for (const std::string_view name : *file.meta.trainable) names.insert(Edge(name).node);
    for (auto& [node, variable] : facts) variable.trainable = names.contains(node->name);
  }
  if (!file.meta.restore_op.empty()) {
    RestoreTracer(translator, facts)
        .trace(body, {body.find(Edge(file.meta.restore_op)).vertex}, {});
  }
  for (auto& [node, variable] : facts) {
    if (!file.checkpoint) {
      if (file.container == Container::kSavedModel && !variable.places.empty()) {
        fail("its variables are missing: there is no variables/variables.index");
      }
      variable.places.clear();
    } else if (file.meta.restore_op.empty() && file.checkpoint->contains(node->name)) {
      variable.places.push_back({std::string(node->name)});
    }
  }
  if (file.checkpoint && !file.meta.objects.empty()) read_objects(file, facts);
  return facts;
}

}  // namespace pullback::tensorflow
