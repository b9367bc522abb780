#include "formats/dl4j/network.h"

#include <algorithm>
#include <map>
#include <set>

#include "data/storage.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::dl4j {
namespace {

using Indices = std::vector<size_t>;
using MembersByName = std::map<std::string_view, const Json*>;

MembersByName by_name(const Json& object) {
  MembersByName members;
  for (const auto& [name, value] : object.members()) members[name] = &value;
  return members;
}

const Json& member(const MembersByName& members, std::string_view name) {
  static const Json kNull;
  const auto found = members.find(name);
  return found != members.end() ? *found->second : kNull;
}

JavaObject layer_in(const Json& holder) {
  if (holder["layer"].is_null()) fail("it has no layer");
  return JavaObject(holder["layer"]);
}

Dl4jVertex read_vertex(const std::string& name, const Json& json, const Json& inputs) {
  Dl4jVertex vertex{name, name + '_', inputs.texts(), {}, JavaObject(json)};
  if (vertex.inputs.empty()) fail("it has no inputs");
  while (vertex.body.type() == "FrozenVertex") {
    vertex.frozen = true;
    vertex.body = vertex.body.object("underlying");
  }
  if (vertex.body.type() != "LayerVertex") return vertex;
  vertex.preprocessor = JavaObject(vertex.body["preProcessor"]);
  vertex.holder = &vertex.body["layerConf"];
  vertex.body = layer_in(*vertex.holder);
  return vertex;
}

/// Rising `numbers` in the order in which a HashSet of Java's gives them back.
Indices in_hash_order(Indices numbers) {
  const auto hash = [](size_t number) { return number ^ number >> 16; };
  size_t buckets = 16;
  const auto is_crowded = [&] {
    std::vector<int> counts(buckets);
    return std::ranges::any_of(numbers, [&](size_t n) { return ++counts[hash(n) % buckets] > 8; });
  };
  while (4 * numbers.size() > 3 * buckets || (buckets < 64 && is_crowded())) buckets *= 2;
  std::ranges::stable_sort(numbers, {}, [&](size_t number) { return hash(number) % buckets; });
  return numbers;
}

/// Before 1.0.0-beta a file did not list its order, on which the places of the parameters depend.
/// DL4J then finds it by Kahn's algorithm, and keeps the readers of each vertex in a HashSet.
Indices implied_order(const std::vector<std::set<size_t>>& sources) {
  std::vector<Indices> readers(sources.size());
  Indices waiting;
  Indices order;
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const size_t source : sources[i]) readers[source].push_back(i);
    waiting.push_back(sources[i].size());
    if (sources[i].empty()) order.push_back(i);
  }
  for (size_t done = 0; done < order.size(); ++done) {
    for (const size_t reader : in_hash_order(readers[order[done]])) {
      if (--waiting[reader] == 0) order.push_back(reader);
    }
  }
  if (order.size() < sources.size()) fail("its vertices form a cycle");
  return order;
}

void check_order(const Indices& order, const std::vector<std::set<size_t>>& sources) {
  std::vector<bool> done(sources.size());
  const auto is_done = [&](size_t i) -> bool { return done[i]; };
  const auto visit = [&](size_t i) {
    const bool fits = !done[i] && std::ranges::all_of(sources[i], is_done);
    done[i] = true;
    return fits;
  };
  if (order.size() != sources.size() || !std::ranges::all_of(order, visit))
    fail("its topological order does not fit its vertices");
}

}  // namespace

Dl4jNetwork::Dl4jNetwork(Json configuration)
    : configuration_(std::make_shared<const Json>(std::move(configuration))) {
  is_graph() ? read_graph() : read_layers();
  if (vertices_.empty() || inputs_.empty())
    fail("it describes neither a MultiLayerNetwork nor a ComputationGraph");
}

DType Dl4jNetwork::stated_dtype() const {
  const Json& name = configuration()["dataType"];
  if (name.is_text() && name.text() == "DOUBLE") return DType::kFloat64;
  return name.is_text() && name.text() == "HALF" ? DType::kFloat16 : DType::kFloat32;
}

void Dl4jNetwork::read_layers() {
  const MembersByName preprocessors = by_name(configuration()["inputPreProcessors"]);
  require_within(Limit::kNodes, std::ssize(configuration()["confs"].list()));
  inputs_ = outputs_ = {"input"};
  std::set<std::string> taken{inputs_[0]};
  for (const Json& holder : configuration()["confs"].list()) {
    const std::string index = std::to_string(vertices_.size());
    data::located("layer " + index, [&] {
      const JavaObject layer = layer_in(holder);
      // Nothing makes the names of layers differ.
      std::string name = layer.text("layerName", "");
      if (name.empty() || taken.contains(name)) name = "layer" + index;
      while (!taken.insert(name).second) name += '_';
      vertices_.push_back(
          {name, index + '_', outputs_, JavaObject(member(preprocessors, index)), layer, &holder});
      outputs_ = {name};
    });
  }
}

void Dl4jNetwork::read_graph() {
  inputs_ = configuration()["networkInputs"].texts();
  outputs_ = configuration()["networkOutputs"].texts();
  const Json::Members& listed = configuration()["vertices"].members();
  require_within(Limit::kNodes, std::ssize(listed));
  const MembersByName inputs_of = by_name(configuration()["vertexInputs"]);

  // DL4J numbers the inputs first.
  std::map<std::string_view, size_t> numbers;
  const auto add = [&](const std::string& name) {
    if (!numbers.emplace(name, numbers.size()).second) fail("two vertices are named \"{}\"", name);
  };
  const auto number_of = [&](const std::string& name) {
    if (!numbers.contains(name)) fail("no vertex is named \"{}\"", name);
    return numbers.at(name);
  };
  for (const std::string& name : inputs_) add(name);
  for (const auto& entry : listed) add(entry.first);
  for (const std::string& name : outputs_) number_of(name);

  std::vector<Dl4jVertex> unordered;
  std::vector<std::set<size_t>> sources(inputs_.size());
  for (const auto& entry : listed) {
    const std::string& name = entry.first;
    data::located(fmt::format("vertex \"{}\"", name), [&] {
      unordered.push_back(read_vertex(name, entry.second, member(inputs_of, name)));
      std::set<size_t>& read = sources.emplace_back();
      for (const std::string& input : unordered.back().inputs) read.insert(number_of(input));
    });
  }
  Indices order;
  for (const std::string& name : configuration()["topologicalOrderStr"].texts())
    order.push_back(number_of(name));
  if (order.empty()) order = implied_order(sources);
  check_order(order, sources);
  for (const size_t number : order) {
    if (number >= inputs_.size()) vertices_.push_back(unordered[number - inputs_.size()]);
  }
}

}  // namespace pullback::dl4j
