// The calls of a Functional model. Keras names a tensor [layer, call, output]. Keras 2 writes a
// call as its first argument, with the other arguments appended to each tensor in that; Keras 3
// writes
// {"args", "kwargs"}.
#include <algorithm>
#include <map>
#include <set>

#include "formats/keras/model.h"
#include "tensor/fail.h"
#include "tensor/function_ref.h"

namespace pullback::keras {
namespace {

/// Stands in Keras 2 for the layer of a first argument that is no tensor.
constexpr std::string_view kConstantLayer = "_CONSTANT_VALUE";

void for_each_port(CallWire& wire, FunctionRef<void(LayerPort&)> visit) {
  if (wire.form == CallWire::kTensor) visit(wire.port);
  for (CallWire& item : wire.items) for_each_port(item, visit);
}

void add_ports(const CallWire& wire, std::vector<LayerPort>& ports) {
  if (wire.form == CallWire::kTensor) ports.push_back(wire.port);
  for (const CallWire& item : wire.items) add_ports(item, ports);
}

/// The entries of a list, or those of a dict in the order of their keys.
std::vector<const Json*> entries_of(const Json& value, std::vector<std::string>* keys = nullptr) {
  std::vector<const Json*> entries;
  if (value.is_list()) {
    for (const Json& item : value.list()) entries.push_back(&item);
    return entries;
  }
  std::map<std::string_view, const Json*> sorted;
  for (const auto& [key, item] : value.members()) sorted[key] = &item;
  for (const auto& [key, item] : sorted) {
    entries.push_back(item);
    if (keys != nullptr) keys->emplace_back(key);
  }
  return entries;
}

bool begins_as_port(const Json& value) {
  return value.is_list() && value.list().size() >= 3 && value.list()[0].is_text() &&
         value.list()[1].is_integer();
}

class WiringReader {
 public:
  WiringReader(KerasLayer& model, const KerasVersion& version) : model_(model), version_(version) {
    for (size_t i = 0; i < model.children.size(); ++i) indices_[model.children[i].name] = i;
  }

  void read(const Json& config) {
    const Json::List& entries = layer_entries(config);
    for (size_t i = 0; i < entries.size(); ++i) {
      KerasLayer& layer = model_.children[i];
      for (const Json& call : entries[i]["inbound_nodes"].list())
        layer.calls.push_back(invocation(call));
      if (layer.is_input()) layer.calls = {{}};
    }
    read_ends(config["input_layers"], model_.inputs, model_.input_keys);
    read_ends(config["output_layers"], model_.outputs, model_.output_keys);
    if (model_.inputs.empty() || model_.outputs.empty())
      fail("the model \"{}\" lacks inputs or outputs", model_.name);
    count_calls_from_zero();
  }

 private:
  [[nodiscard]] LayerPort port(const Json& named) const {
    if (!begins_as_port(named)) fail("{} does not name a tensor", named.dump().substr(0, 60));
    const Json::List& parts = named.list();
    const auto found = indices_.find(parts[0].text());
    if (found == indices_.end()) fail("there is no layer \"{}\"", parts[0].text());
    return {found->second, static_cast<size_t>(parts[1].integer()),
            static_cast<size_t>(parts[2].integer())};
  }

  [[nodiscard]] CallWire wire(const Json& given) const {
    if (has_class(given, "__keras_tensor__"))
      return {.form = CallWire::kTensor, .port = port(plain(given["config"]["keras_history"]))};
    if (has_class(given, "__ellipsis__")) return {.form = CallWire::kEllipsis};
    const Json& value = has_class(given, "__tuple__") ? plain(given) : given;
    if (version_.major < 3 && begins_as_port(value) && indices_.contains(value.list()[0].text()))
      return {.form = CallWire::kTensor, .port = port(value)};
    const Json& bounds = has_class(value, "__slice__") ? value["config"] : value;
    if (bounds.is_object() && bounds.members().size() == 3 &&
        std::ranges::all_of(bounds.members(), [](const auto& each) {
          return each.first == "start" || each.first == "stop" || each.first == "step";
        })) {
      return {.form = CallWire::kSlice,
              .items = {wire(bounds["start"]), wire(bounds["stop"]), wire(bounds["step"])}};
    }
    if (value.is_list() || (value.is_object() && value["class_name"].is_null())) {
      CallWire list{.form = CallWire::kList};
      for (const Json* item : entries_of(value)) list.items.push_back(wire(*item));
      const auto is_constant = [](const CallWire& item) {
        return item.form == CallWire::kConstant;
      };
      if (!std::ranges::all_of(list.items, is_constant)) return list;
    }
    return {.constant = value};
  }

  /// The first argument in Keras 2. `others` is set to the dict of the rest.
  CallWire first_argument(const Json& given, const Json*& others) const {
    const Json& value = plain(given);
    if (!begins_as_port(value)) {
      CallWire list{.form = CallWire::kList};
      for (const Json* item : entries_of(value))
        list.items.push_back(first_argument(*item, others));
      return list;
    }
    if (value.list().size() > 3) others = &value.list()[3];
    if (value.list()[0].text() == kConstantLayer) return {.constant = value.list()[2]};
    return {.form = CallWire::kTensor, .port = port(value)};
  }

  [[nodiscard]] LayerInvocation invocation(const Json& call) const {
    LayerInvocation result;
    const Json* others = &member(call, "kwargs");
    if (version_.major >= 3 && call.is_object()) {
      for (const Json& each : plain(call["args"]).list()) result.positional.push_back(wire(each));
    } else {
      result.positional = {first_argument(call, others)};
    }
    if (others->is_list()) fail("the named arguments of a call are a list");
    std::vector<std::string> keys;
    for (const Json* each : entries_of(*others, &keys))
      result.named.emplace_back(keys.at(result.named.size()), wire(*each));
    return result;
  }

  void read_ends(const Json& given, std::vector<LayerPort>& ports,
                 std::vector<std::string>& keys) const {
    const Json& value = plain(given);
    const Json* unused = nullptr;
    add_ports(first_argument(value, unused), ports);
    if (value.is_object()) entries_of(value, &keys);
    if (keys.size() != ports.size()) keys.clear();
  }

  void for_each_argument(FunctionRef<void(LayerPort&)> visit) {
    for (KerasLayer& layer : model_.children) {
      for (LayerInvocation& call : layer.calls) {
        for (CallWire& each : call.positional) for_each_port(each, visit);
        for (auto& each : call.named) for_each_port(each.second, visit);
      }
    }
  }

  /// An inner model counts its own construction as a first call, in some versions and places. Every
  /// call in a file is used, so the highest number shows where the count starts.
  void count_calls_from_zero() {
    std::vector<KerasLayer>& layers = model_.children;
    const auto notice = [&](const LayerPort& port) {
      KerasLayer& layer = layers[port.layer];
      if (port.call == layer.calls.size()) layer.first_call = layer.first_output_call = 1;
    };
    if (version_.major < 3) {
      for_each_argument(notice);
      std::ranges::for_each(model_.outputs, notice);
    } else {
      for (KerasLayer& layer : layers)
        layer.first_output_call = layer.class_name == "Functional" ? 1 : 0;
      for (const LayerPort& port : model_.outputs) {
        if (port.call == layers[port.layer].calls.size()) layers[port.layer].first_output_call = 1;
      }
    }
    const auto renumber = [&](LayerPort& port, size_t KerasLayer::*first) {
      const KerasLayer& layer = layers[port.layer];
      port.call = layer.calls.size() == 1 ? 0 : port.call - layer.*first;
      if (port.call >= layer.calls.size())
        fail("a call of the layer \"{}\" is missing", layer.name);
    };
    for_each_argument([&](LayerPort& port) { renumber(port, &KerasLayer::first_call); });
    for (LayerPort& port : model_.outputs) renumber(port, &KerasLayer::first_output_call);
    for (LayerPort& port : model_.inputs) renumber(port, &KerasLayer::first_call);
  }

  KerasLayer& model_;
  const KerasVersion& version_;
  std::map<std::string, size_t> indices_;
};

}  // namespace

std::vector<LayerPort> LayerInvocation::ports() const {
  std::vector<LayerPort> found;
  for (const CallWire& each : positional) add_ports(each, found);
  for (const auto& each : named) add_ports(each.second, found);
  return found;
}

void read_wiring(KerasLayer& model, const Json& config, const KerasVersion& version) {
  WiringReader(model, version).read(config);
}

std::vector<LayerPort> calls_in_order(const KerasLayer& model) {
  std::vector<LayerPort> order;
  std::set<LayerPort> begun;
  std::set<LayerPort> done;
  // Each call is here twice: to be begun, and below what it reads, to be finished.
  std::vector<std::pair<LayerPort, bool>> pending;
  const auto add = [&](const std::vector<LayerPort>& ports) {
    for (auto port = ports.rbegin(); port != ports.rend(); ++port)
      pending.emplace_back(LayerPort{port->layer, port->call}, false);
  };
  for (add(model.outputs); !pending.empty();) {
    const auto [call, finishes] = pending.back();
    pending.pop_back();
    const KerasLayer& layer = model.children[call.layer];
    if (finishes) {
      done.insert(call);
      order.push_back(call);
    } else if (begun.insert(call).second) {
      pending.emplace_back(call, true);
      add(layer.calls[call.call].ports());
    } else if (!done.contains(call)) {
      fail("the layer \"{}\" reads its own output", layer.name);
    }
  }
  return order;
}

}  // namespace pullback::keras
