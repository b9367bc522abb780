// Keeping the weights with their layers when a model's graph changes.
#include <algorithm>
#include <set>

#include "formats/keras/container.h"
#include "formats/keras/surgeon.h"
#include "formats/keras/weights.h"
#include "tensor/fail.h"

namespace pullback::keras {
namespace {

using data::Hdf5Object;
using data::Hdf5Value;

/// The layers that a Functional model's outputs need, as Keras lists them: the farthest from the
/// outputs first, and of equals the one that a search from the outputs meets first. Nothing if some
/// call of theirs is not needed, or some input.
std::optional<std::vector<size_t>> layers_by_depth(const KerasLayer& model) {
  const std::vector<LayerPort> calls = calls_in_order(model);
  std::map<LayerPort, size_t> call_depths;
  std::vector<size_t> depths(model.children.size());
  std::vector<size_t> needed_calls(model.children.size());
  const auto ports_of = [&](const LayerPort& call) {
    return model.children[call.layer].calls[call.call].ports();
  };
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    const size_t depth = depths[call->layer] = std::max(depths[call->layer], call_depths[*call]);
    ++needed_calls[call->layer];
    for (const LayerPort& read : ports_of(*call)) {
      size_t& other = call_depths[{read.layer, read.call}];
      other = std::max(other, depth + 1);
    }
  }
  std::vector<size_t> order;
  std::vector<bool> is_listed(model.children.size());
  std::set<LayerPort> met;
  for (std::vector<LayerPort> pending(model.outputs.rbegin(), model.outputs.rend());
       !pending.empty();) {
    const LayerPort call{pending.back().layer, pending.back().call};
    pending.pop_back();
    if (!met.insert(call).second) continue;
    if (needed_calls[call.layer] != model.children[call.layer].calls.size()) return std::nullopt;
    if (!is_listed[call.layer]) order.push_back(call.layer);
    is_listed[call.layer] = true;
    const std::vector<LayerPort> reads = ports_of(call);
    pending.insert(pending.end(), reads.rbegin(), reads.rend());
  }
  if (!std::ranges::all_of(model.inputs,
                           [&](const LayerPort& port) { return is_listed[port.layer]; }))
    return std::nullopt;
  std::ranges::stable_sort(order, std::greater(), [&](size_t layer) { return depths[layer]; });
  return order;
}

const KerasLayer* child_named(const KerasLayer& model, const std::string& name) {
  const auto found = std::ranges::find(model.children, name, &KerasLayer::name);
  return found == model.children.end() ? nullptr : &*found;
}

/// Whether an edit has given an inner model another output. No other edit reaches one.
bool is_cut(const KerasLayer& model, const KerasLayer& old) {
  if (!model.is_model() || !old.is_model()) return false;
  const KerasLayer& last = model.children[model.outputs[0].layer];
  const KerasLayer& old_last = old.children[old.outputs[0].layer];
  return model.outputs.size() != old.outputs.size() || last.name != old_last.name ||
         model.children.size() != old.children.size() || is_cut(last, old_last);
}

/// `entry` with its layers as Keras will have them.
std::optional<Json> sorted(const Json& entry, const KerasLayer& model, const KerasLayer& old) {
  Json::List layers = layer_entries(entry["config"]);
  const size_t implied = model.children.size() - layers.size();
  for (size_t i = 0; i < layers.size(); ++i) {
    const KerasLayer& child = model.children[i + implied];
    const KerasLayer* before = child_named(old, child.name);
    if (before == nullptr || !is_cut(child, *before)) continue;
    std::optional<Json> inner = sorted(layers[i], child, *before);
    if (!inner) return std::nullopt;
    layers[i] = *std::move(inner);
  }
  if (model.class_name == "Sequential") return with_layers(entry, std::move(layers));
  const std::optional<std::vector<size_t>> order = layers_by_depth(model);
  if (!order) return std::nullopt;
  Json::List kept;
  for (const size_t i : *order) kept.push_back(std::move(layers[i]));
  return with_layers(entry, std::move(kept));
}

Hdf5Object dataset_of(const Array& values) {
  return {.is_dataset = true, .value = Hdf5Value::from_floats(values)};
}

/// The places of all weights in `layer`, by their layers' paths and their own names.
std::map<std::string, std::string> places_in(const KerasLayer& layer) {
  std::map<std::string, std::string> places;
  for_each_layer(layer, [&](const KerasLayer& each) {
    for (const LayerWeight& weight : each.weights)
      places[each.path + '/' + weight.name] = weight.place;
  });
  return places;
}

/// Lists the weights that are left of an inner model, and removes the others.
bool relist(KerasContents& result, KerasLayer& layer, const KerasLayer& old,
            const std::string& group) {
  std::map<std::string, std::string> unused = places_in(old);
  bool has_custom_weights = false;
  for_each_layer(layer, [&](KerasLayer& each) {
    for (LayerWeight& weight : each.weights) {
      auto found = unused.extract(each.path + '/' + weight.name);
      if (found) weight.place = found.mapped();
      has_custom_weights |= !found;
    }
    // Nothing says which of a custom layer's weights Keras lists first.
    has_custom_weights |= each.is_custom && unused.contains(each.path + "/0");
  });
  if (has_custom_weights) return false;
  std::vector<std::string> names;
  for (const LayerWeight* weight : h5::listed_weights(layer, result.version))
    names.push_back(weight->place.substr(group.size() + 1));
  h5::write_names(result.weights, group, "weight_names", names);
  for (const auto& entry : unused) result.weights.remove(entry.second);
  return true;
}

bool rearrange_h5(KerasContents& result, const KerasLayer& old, const FreshWeights& fresh) {
  const std::string root = h5::weights_root(result.weights);
  for (const KerasLayer& layer : old.children) {
    if (child_named(result.model, layer.name) == nullptr) result.weights.remove(root + layer.name);
  }
  std::vector<std::string> listed;
  for (KerasLayer& layer : result.model.children) {
    const std::string group = root + layer.name;
    if (const auto added = fresh.find(layer.name); added != fresh.end()) {
      std::vector<std::string> names;
      for (size_t i = 0; i < added->second.size(); ++i) {
        // Theano's names have no ending, which is how Keras 1's backend is told.
        names.push_back(layer.name + '/' + layer.weights.at(i).name +
                        (result.version.on_theano ? "" : ":0"));
        result.weights.objects[group + '/' + names.back()] = dataset_of(added->second[i]);
      }
      h5::write_names(result.weights, group, "weight_names", names);
    } else if (const KerasLayer* before = child_named(old, layer.name)) {
      if (is_cut(layer, *before) && !relist(result, layer, *before, group)) return false;
    }
    if (result.weights.find(group) != nullptr) listed.push_back(layer.name);
  }
  h5::write_names(result.weights, root.substr(0, root.size() - (root.empty() ? 0 : 1)),
                  "layer_names", listed);
  return true;
}

/// Copies the entries at and below `from` to `to`.
template <class Map>
void copy_below(const Map& source, const std::string& from, Map& target, const std::string& to) {
  if (const auto own = source.find(from); own != source.end()) target[to] = own->second;
  for (auto at = source.lower_bound(from + '/');
       at != source.end() && at->first.starts_with(from + '/'); ++at)
    target[to + at->first.substr(from.size())] = at->second;
}

/// The name of a group without the number that tells it from others of its class.
std::string stem_of(const std::string& group) {
  const std::string name = group.substr(group.rfind('/') + 1);
  const size_t last = name.find_last_not_of("0123456789");
  return last != std::string::npos && last + 1 < name.size() && name[last] == '_'
             ? name.substr(0, last)
             : name;
}

class ArchiveMover {
 public:
  ArchiveMover(const KerasContents& old, KerasContents& result, const FreshWeights& fresh)
      : old_(old), result_(result), fresh_(fresh) {}

  /// `prefix` is the model's new group, with a slash.
  void move_layers(const KerasLayer& model, const KerasLayer& old, const std::string& prefix) {
    std::map<std::string, size_t> counts;
    for (const KerasLayer& layer : model.children) {
      const KerasLayer* before = child_named(old, layer.name);
      const auto added = prefix.empty() ? fresh_.find(layer.name) : fresh_.end();
      const bool is_new = added != fresh_.end();
      if (layer.is_function) continue;
      const bool is_seen = !layer.shared_id.empty() && !seen_.insert(layer.shared_id).second;
      if (is_seen && result_.version.major < 3) continue;
      const size_t count = counts[layer.class_name]++;
      if (is_seen || (is_new ? added->second.empty() : before == nullptr || before->group.empty()))
        continue;
      const std::string stem = !is_new ? stem_of(before->group)
                               : layer.class_name == "Dense"
                                   ? "dense"
                                   : fmt::format("conv{}d", layer.class_name[4]);
      const std::string group = fmt::format("{}{}/{}{}", prefix, list_name(), stem,
                                            count == 0 ? "" : fmt::format("_{}", count));
      if (is_new) {
        result_.weights.objects[group] = {};
        for (size_t i = 0; i < added->second.size(); ++i)
          result_.weights.objects[fmt::format("{}/vars/{}", group, i)] =
              dataset_of(added->second[i]);
      } else if (is_cut(layer, *before)) {
        result_.weights.objects[group] = {};
        move_layers(layer, *before, group + '/');
      } else {
        copy_below(old_.weights.objects, before->group, result_.weights.objects, group);
        copy_below(old_.files, "assets/" + before->group, result_.files, "assets/" + group);
        for_each_layer(layer, [&](const KerasLayer& inner) { seen_.insert(inner.shared_id); });
      }
    }
  }

  /// Keras 2.12 had another name for a model's list of layers.
  [[nodiscard]] std::string list_name() const {
    constexpr const char* kOld = "_layer_checkpoint_dependencies";
    return old_.weights.find(kOld) != nullptr ? kOld : "layers";
  }

 private:
  const KerasContents& old_;
  KerasContents& result_;
  const FreshWeights& fresh_;
  std::set<std::string> seen_;
};

/// Whether each weight that is not new has the very bytes that it had before.
bool keeps_weights(const KerasContents& result, const KerasContents& old,
                   const FreshWeights& fresh) {
  const std::map<std::string, std::string> before = places_in(old.model);
  const auto bytes_at = [](const KerasContents& contents, const std::string& place) {
    const Hdf5Object& dataset = *contents.weights.find(place);
    return dataset.value.array(is_bfloat16(dataset)).data;
  };
  bool is_sound = true;
  for_each_layer(result.model, [&](const KerasLayer& layer) {
    if (fresh.contains(layer.path)) return;
    is_sound &= layer.problem.empty() || !layer.weights.empty();
    for (const LayerWeight& weight : layer.weights) {
      const auto found = before.find(layer.path + '/' + weight.name);
      if (weight.place.empty()) continue;
      is_sound &= found != before.end() && !found->second.empty() &&
                  bytes_at(result, weight.place) == bytes_at(old, found->second);
    }
  });
  return is_sound;
}

}  // namespace

std::optional<KerasContents> rearranged(const KerasContents& old, const Json& config,
                                        Json compilation, const FreshWeights& fresh) {
  std::optional<Json> entry = sorted(config, parse_model(config, old.version), old.model);
  if (!entry) return std::nullopt;
  KerasContents result = old;
  result.config = *std::move(entry);
  result.compilation = std::move(compilation);
  result.model = parse_model(result.config, result.version);
  if (result.is_archive) {
    ArchiveMover mover(old, result, fresh);
    result.weights.remove(mover.list_name());
    std::erase_if(result.files, [](const auto& file) { return file.first.starts_with("assets/"); });
    mover.move_layers(result.model, old.model, "");
  } else if (!rearrange_h5(result, old.model, fresh)) {
    return std::nullopt;
  }
  store_config(result);
  result.model = parse_model(result.config, result.version);
  bind_weights(result.model, result.weights, result.version, result.is_archive);
  if (!keeps_weights(result, old, fresh)) return std::nullopt;
  return result;
}

}  // namespace pullback::keras
