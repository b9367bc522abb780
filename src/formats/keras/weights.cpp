#include "formats/keras/weights.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "data/storage.h"
#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::keras {
namespace {

using data::Hdf5File;

void make_custom(KerasLayer& layer, const std::vector<std::string>& places,
                 std::string problem = {}) {
  layer.is_custom = true;
  layer.problem = std::move(problem);
  layer.children.clear();
  layer.outputs.clear();
  layer.weights.clear();
  for (const std::string& place : places)
    layer.weights.push_back({.name = std::to_string(layer.weights.size()), .place = place});
}

std::string mismatch(size_t found, size_t expected) {
  return fmt::format("the file has {} weights for it, not {}", found, expected);
}

struct WeightLists {
  std::vector<LayerWeight*> trainable;
  std::vector<LayerWeight*> fixed;
};

WeightLists lists_of(KerasLayer& layer, const KerasVersion& version) {
  WeightLists lists;
  if (layer.is_custom) return lists;
  if (!layer.trainable && version.major >= 3) {
    for_each_layer(layer, [&](KerasLayer& each) {
      if (each.is_custom) return;
      for (LayerWeight& weight : each.weights) lists.fixed.push_back(&weight);
    });
    return lists;
  }
  for (LayerWeight& weight : layer.weights)
    (weight.trainable ? lists.trainable : lists.fixed).push_back(&weight);
  for (KerasLayer& child : layer.children) {
    const WeightLists inner = lists_of(child, version);
    lists.trainable.insert(lists.trainable.end(), inner.trainable.begin(), inner.trainable.end());
    lists.fixed.insert(lists.fixed.end(), inner.fixed.begin(), inner.fixed.end());
  }
  if (!layer.trainable) {
    lists.fixed.insert(lists.fixed.begin(), lists.trainable.begin(), lists.trainable.end());
    lists.trainable.clear();
  }
  return lists;
}

/// Nothing says how many weights a custom layer inside another has, but their paths have its name.
/// If the numbers do not add up, that also shows a custom class with the name of one of Keras's.
void take_custom_weights(KerasLayer& outer, size_t prefix, std::vector<std::string>& places,
                         bool suspects_all) {
  std::map<std::string, KerasLayer*> layers;
  for_each_layer(outer, [&](KerasLayer& layer) {
    if (layer.is_custom || (suspects_all && layer.children.empty()))
      layers.emplace(layer.name, &layer);
  });
  std::map<KerasLayer*, std::vector<std::string>> named;
  for (const std::string& place : places) {
    for (const std::string& part : data::split(std::string_view(place).substr(prefix), '/')) {
      const auto found = layers.find(part);
      if (found == layers.end()) continue;
      named[found->second].push_back(place);
      break;
    }
  }
  std::set<std::string> taken;
  for (const auto& [layer, own] : named) {
    if (!layer->is_custom && own.size() == layer->weights.size()) continue;
    make_custom(*layer, own, layer->is_custom ? "" : mismatch(own.size(), layer->weights.size()));
    taken.insert(own.begin(), own.end());
  }
  std::erase_if(places, [&](const std::string& place) { return taken.contains(place); });
}

void bind_listed(KerasLayer& layer, const Hdf5File& file, const KerasVersion& version) {
  const std::string group = h5::weights_root(file) + layer.name;
  std::vector<std::string> places = h5::read_names(file, group, "weight_names");
  for (std::string& place : places) place.insert(0, group + '/');
  if (layer.is_custom) return make_custom(layer, places);
  const std::vector<std::string> all = places;
  take_custom_weights(layer, group.size() + 1, places, false);
  if (layer.is_model() && h5::listed_weights(layer, version).size() != places.size())
    take_custom_weights(layer, group.size() + 1, places, true);
  // A wrapper's weights may have its own name alone.
  if (layer.children.size() == 1 && layer.children[0].is_custom && layer.weights.empty())
    return make_custom(layer.children[0], all);
  const std::vector<LayerWeight*> weights = h5::listed_weights(layer, version);
  if (weights.size() != places.size())
    return make_custom(layer, all, mismatch(places.size(), weights.size()));
  for (size_t i = 0; i < weights.size(); ++i) weights[i]->place = places[i];
}

/// Keras's versions differ in where they put underscores, and Windows has left backslashes.
std::string loose(std::string_view path) {
  constexpr std::string_view kOldLayers = "_layer_checkpoint_dependencies";
  std::string result;
  for (size_t i = 0; i < path.size(); ++i) {
    if (path.substr(i).starts_with(kOldLayers)) {
      result += "layers";
      i += kOldLayers.size() - 1;
    } else if (path[i] != '_') {
      result += path[i] == '\\' ? '/' : static_cast<char>(std::tolower(path[i] & 0xff));
    }
  }
  return result;
}

class ArchiveBinder {
 public:
  explicit ArchiveBinder(const Hdf5File& file) {
    for (const auto& entry : file.objects) paths_.emplace(loose(entry.first), entry.first);
  }

  /// `prefix` is the loose path of its group, with a slash.
  void bind(KerasLayer& layer, const std::string& prefix, const KerasVersion& version) {
    const auto found = paths_.find(prefix.substr(0, prefix.size() - 1));
    if (found != paths_.end()) layer.group = found->second;
    if (layer.is_custom) return make_custom(layer, datasets_below(prefix));
    bind_own(layer, prefix);
    // The weights of a shared layer are saved only where it comes first, and tf-keras does not
    // count it again.
    std::map<std::string, size_t> counts;
    for (KerasLayer& child : layer.children) {
      const bool is_seen = !child.shared_id.empty() && !seen_.insert(child.shared_id).second;
      if (child.is_function || (is_seen && version.major < 3)) continue;
      std::string path = prefix + loose(child.attribute);
      if (child.attribute == "layers" || child.attribute == "cells") {
        const std::string stem = stem_of(child);
        const size_t count = counts[stem]++;
        path += '/' + stem + (count == 0 ? "" : std::to_string(count));
      }
      if (!is_seen) bind(child, path + '/', version);
    }
  }

 private:
  static std::string stem_of(const KerasLayer& layer) {
    if (layer.class_name == "GroupQueryAttention") return "groupedqueryattention";
    // A class may be registered as "Package>Class".
    return loose(layer.class_name.substr(layer.class_name.rfind('>') + 1));
  }

  /// A layer's own variables in their order, and then those of its parts.
  [[nodiscard]] std::vector<std::string> datasets_below(const std::string& prefix) const {
    std::vector<std::string> places = variables_in(prefix);
    for (auto at = paths_.lower_bound(prefix); at != paths_.end() && at->first.starts_with(prefix);
         ++at) {
      if (!at->first.ends_with("/vars") || at->first == prefix + "vars") continue;
      for (std::string& place : variables_in(at->first.substr(0, at->first.size() - 4)))
        places.push_back(std::move(place));
    }
    return places;
  }

  [[nodiscard]] std::vector<std::string> variables_in(const std::string& prefix) const {
    std::vector<std::string> places;
    for (auto at = paths_.find(prefix + "vars/0"); at != paths_.end();
         at = paths_.find(fmt::format("{}vars/{}", prefix, places.size()))) {
      places.push_back(at->second);
    }
    return places;
  }

  void bind_own(KerasLayer& layer, const std::string& prefix) const {
    std::map<std::string, std::vector<LayerWeight*>> parts;
    for (LayerWeight& weight : layer.weights) {
      if (!weight.is_unused) parts[weight.part].push_back(&weight);
    }
    for (const auto& [part, weights] : parts) {
      const std::vector<std::string> places =
          variables_in(part.empty() ? prefix : prefix + loose(part) + '/');
      // With none at all, it may yet turn out to be shared.
      if (places.empty()) continue;
      const auto unused = std::ranges::count(layer.weights, true, &LayerWeight::is_unused);
      if (places.size() < weights.size() || places.size() > weights.size() + unused)
        return make_custom(layer, datasets_below(prefix), mismatch(places.size(), weights.size()));
      for (size_t i = 0; i < weights.size(); ++i) weights[i]->place = places[i];
    }
  }

  std::map<std::string, std::string> paths_;
  std::set<std::string> seen_;
};

bool lacks_weights(const KerasLayer& layer) {
  return std::ranges::any_of(layer.weights, [](const LayerWeight& weight) {
    return weight.place.empty() && !weight.is_unused;
  });
}

/// Makes `copy` use the weights of `first`. Where it has places of its own, a save fills those too.
void share(const KerasLayer& first, KerasLayer& copy) {
  if (copy.is_custom && copy.weights.empty()) copy.weights = first.weights;
  if (first.weights.size() != copy.weights.size() || first.children.size() != copy.children.size())
    fail("the shared layers \"{}\" and \"{}\" differ", first.path, copy.path);
  if (copy.group.empty()) copy.group = first.group;
  for (size_t i = 0; i < copy.weights.size(); ++i) {
    copy.weights[i].key = first.weights[i].key;
    if (copy.weights[i].place.empty()) copy.weights[i].place = first.weights[i].place;
  }
  for (size_t i = 0; i < copy.children.size(); ++i) share(first.children[i], copy.children[i]);
}

void assign_keys(KerasLayer& model, const Hdf5File& file) {
  std::set<std::string> keys;
  for_each_layer(model, [&](KerasLayer& layer) {
    for (LayerWeight& weight : layer.weights) {
      weight.key = layer.path + '/' + weight.name;
      while (!keys.insert(weight.key).second) weight.key += '_';
      if (weight.place.empty()) continue;
      const data::Hdf5Object* stored = file.find(weight.place);
      if (stored == nullptr || !stored->is_dataset) fail("\"/{}\" is missing", weight.place);
    }
  });
  std::map<std::string, const KerasLayer*> by_id;
  std::map<std::string, const KerasLayer*> by_name;
  for_each_layer(model, [&](KerasLayer& layer) {
    const KerasLayer* first =
        by_name.emplace(layer.class_name + ' ' + layer.name, &layer).first->second;
    if (!layer.shared_id.empty()) {
      first = by_id.emplace(layer.shared_id, lacks_weights(layer) ? first : &layer).first->second;
    } else if (!lacks_weights(layer) || layer.attribute != "layers") {
      first = &layer;
    }
    if (first != &layer) share(*first, layer);
    if (lacks_weights(layer)) make_custom(layer, {}, "the file lacks its weights");
  });
}

}  // namespace

std::string h5::weights_root(const Hdf5File& file) {
  return file.find("model_weights") != nullptr ? "model_weights/" : "";
}

std::vector<LayerWeight*> h5::listed_weights(KerasLayer& layer, const KerasVersion& version) {
  WeightLists lists = lists_of(layer, version);
  lists.trainable.insert(lists.trainable.end(), lists.fixed.begin(), lists.fixed.end());
  return lists.trainable;
}

std::vector<std::string> h5::read_names(const Hdf5File& file, const std::string& group,
                                        const std::string& attribute) {
  std::vector<std::string> names;
  data::located(fmt::format("{} of \"/{}\"", attribute, group), [&] {
    if (const data::Hdf5Value* whole = file.attribute(group, attribute)) names = whole->texts();
    for (int i = 0; const auto* part = file.attribute(group, attribute + std::to_string(i)); ++i) {
      for (std::string& name : part->texts()) names.push_back(std::move(name));
    }
  });
  return names;
}

void h5::write_names(Hdf5File& file, const std::string& group, const std::string& attribute,
                     const std::vector<std::string>& names) {
  auto& attributes = file.objects[group].attributes;
  std::erase_if(attributes, [&](const auto& entry) { return entry.first.starts_with(attribute); });
  constexpr size_t kLargestAttribute = 64'000;
  size_t width = 1;
  for (const std::string& name : names) width = std::max(width, name.size());
  const auto most = static_cast<int64_t>(std::max<size_t>(kLargestAttribute / width, 1));
  if (std::ssize(names) <= most) {
    attributes[attribute] = data::Hdf5Value::from_texts(names);
    return;
  }
  for (int64_t first = 0; first < std::ssize(names); first += most) {
    attributes[attribute + std::to_string(first / most)] = data::Hdf5Value::from_texts(
        {names.begin() + first, names.begin() + std::min(first + most, std::ssize(names))});
  }
}

void bind_weights(KerasLayer& model, const Hdf5File& file, const KerasVersion& version,
                  bool is_archive) {
  if (is_archive) {
    ArchiveBinder(file).bind(model, "", version);
  } else {
    for (KerasLayer& layer : model.children) bind_listed(layer, file, version);
  }
  assign_keys(model, file);
}

bool is_bfloat16(const data::Hdf5Object& dataset) {
  const auto found = dataset.attributes.find("dtype");
  return found != dataset.attributes.end() && found->second.text() == "bfloat16";
}

}  // namespace pullback::keras
