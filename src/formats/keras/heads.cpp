// A new head as layers of Keras.
#include <algorithm>
#include <cctype>

#include "analysis/embeddings.h"
#include "analysis/feature_maps.h"
#include "formats/common/new_head.h"
#include "formats/keras/surgeon.h"
#include "graph/all_ops.h"
#include "tensor/fail.h"

namespace pullback::keras {
namespace {

using formats::NewHead;

struct HeadFeatures {
  const ValueSource* source = nullptr;
  /// Whether the head reads the layer's output with its channels moved to the front.
  bool is_transposed = false;
};

HeadFeatures find_features(const ValueSources& sources, const ir::Value* value) {
  const ir::Module& module = *value->node->region->module;
  HeadFeatures features;
  for (;; value = value->node->inputs[0]) {
    if (const auto found = sources.find(module.name_of(value)); found != sources.end()) {
      features.source = &found->second;
      return features;
    }
    const ir::Node& node = *value->node;
    if (node.is(ops::kTranspose) && !features.is_transposed &&
        value->type.shape.value_or(Dims()).size() > 2) {
      features.is_transposed = true;
    } else if (!node.is(ops::kIdentity, ops::kAstype)) {
      return features;
    }
  }
}

bool suits_keras(const std::string& name) {
  return !name.empty() && std::isalnum(name[0] & 0xff) != 0 &&
         std::ranges::all_of(name, [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-';
         });
}

const char* activation_name(analysis::Head::Kind kind) {
  using Head = analysis::Head;
  return kind == Head::kSoftmax      ? "softmax"
         : kind == Head::kSigmoid    ? "sigmoid"
         : kind == Head::kLogSoftmax ? "log_softmax"
                                     : "linear";
}

}  // namespace

std::optional<KerasContents> add_head(const KerasContents& contents, const ValueSources& sources,
                                      const NewHead& head) {
  const HeadFeatures features = find_features(sources, head.features);
  if (features.source == nullptr || !features.source->shape) return std::nullopt;
  const ValueSource& type = *features.source;
  const size_t rank = type.shape->size();
  const bool is_image = head.convolves || head.pooling == NewHead::kPixels;
  if (features.is_transposed && !is_image) return std::nullopt;
  const bool has_channels_first = is_image && !features.is_transposed && !head.has_channels_last;
  const bool is_keras1 = contents.version.major == 1;
  const auto with_layout = [&](Json settings) {
    if (is_keras1) {
      settings.set("dim_ordering", has_channels_first ? "th" : "tf");
    } else {
      settings.set("data_format", has_channels_first ? "channels_first" : "channels_last");
    }
    return settings;
  };

  const std::optional<KerasContents> rest = cut_at(contents, type.path);
  if (!rest) return std::nullopt;
  ModelSurgeon surgeon(*rest);
  FreshWeights fresh;
  Json port = port_json(rest->model, rest->model.outputs[0], &KerasLayer::first_call);
  const auto append = [&](const std::string& class_name, const std::string& name,
                          const Json& settings) {
    fresh[name];
    port = surgeon.append(class_name, name, settings, port, type);
  };
  if (head.pooling == NewHead::kPixels) {
    if (rank < 3 || rank > 5) return std::nullopt;
    const bool has_layout = rank > 3 || has_channels_first;
    append(fmt::format("GlobalAveragePooling{}D", rank - 2), surgeon.new_name("head_pooling"),
           has_layout ? with_layout(Json::object()) : Json::object());
  } else if (head.pooling == NewHead::kTokens) {
    const bool is_mean = head.token_pool.empty() || head.token_pool == "mean";
    if ((!is_mean && head.token_pool != "max") ||
        analysis::token_mask_for(*head.features->node->region->module, head.features) != nullptr) {
      return std::nullopt;
    }
    // The head pools all steps, and a Permute is a layer that passes no mask on.
    if (type.is_masked)
      append("Permute", surgeon.new_name("head_unmasking"), Json::object({{"dims", Shape{1, 2}}}));
    append(is_mean ? "GlobalAveragePooling1D" : "GlobalMaxPooling1D",
           surgeon.new_name("head_pooling"), Json::object());
  }

  const bool convolves = head.pooling == NewHead::kNone && has_channels_first;
  if ((head.axis == 1) != convolves || (convolves && (is_keras1 || rank < 3 || rank > 5)))
    return std::nullopt;
  // The old last layer's name is free again, unless that layer is a model that stays.
  const bool is_free = suits_keras(head.name) && surgeon.new_name(head.name) == head.name;
  const std::string name = is_free ? head.name : surgeon.new_name("head");
  Json settings = Json::object({{"activation", activation_name(head.activation)}});
  Dims kernel{head.inputs, head.outputs};
  if (convolves) {
    settings = with_layout(settings);
    settings.set("filters", head.outputs);
    settings.set("kernel_size", Shape(rank - 2, 1));
    kernel = join(Dims(rank - 2, 1), kernel);
  } else {
    settings.set(is_keras1 ? "output_dim" : "units", head.outputs);
  }
  append(convolves ? fmt::format("Conv{}D", rank - 2) : "Dense", name, settings);
  const DType dtype = type.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  fresh[name] = {Array::zeros(dtype, kernel), Array::zeros(dtype, {head.outputs})};
  surgeon.end_in(port);
  std::optional<KerasContents> result = rearranged(*rest, surgeon.entry(), {}, fresh);
  if (!result) return std::nullopt;
  result->output_name = is_free ? "" : head.name;
  result->head = name;
  return result;
}

std::optional<KerasContents> add_mask_head(const KerasContents& contents,
                                           const ValueSources& sources, const NewHead& head) {
  const HeadFeatures features = find_features(sources, head.features);
  const ValueSource* picture = find_features(sources, head.picture).source;
  const bool has_channels_last =
      features.is_transposed ||
      analysis::feature_maps(head.features).channel_axes[head.features] == 3;
  if (features.source == nullptr || picture == nullptr || !has_channels_last ||
      contents.version.major < 2)
    return std::nullopt;
  const Dims map = features.source->shape.value_or(Dims());
  if (map.size() != 4) return std::nullopt;
  const Dims size = picture->shape.value_or(Dims()).sub(1, 3);
  const bool resizes = size != map.sub(1, 3);
  if (resizes && (size.contains(kUnknown) || !has_preprocessing(contents.version)))
    return std::nullopt;
  // Without sizes, only the old last layer shows that these features are as large as the picture.
  if (size.contains(kUnknown) && !features.is_transposed) return std::nullopt;

  const ValueSource& type = *features.source;
  const std::optional<KerasContents> rest = cut_at(contents, type.path);
  if (!rest) return std::nullopt;
  ModelSurgeon surgeon(*rest);
  const bool is_free = suits_keras(head.name) && surgeon.new_name(head.name) == head.name;
  const std::string last = is_free ? head.name : surgeon.new_name("head");
  const std::string scores = resizes ? surgeon.new_name("head_scores") : last;
  const DType dtype = type.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  FreshWeights fresh{{last, {}}};
  fresh[scores] = {Array::zeros(dtype, {map[3], head.outputs}),
                   Array::zeros(dtype, {head.outputs})};
  Json port = port_json(rest->model, rest->model.outputs[0], &KerasLayer::first_call);
  port = surgeon.append("Dense", scores, Json::object({{"units", head.outputs}}), port, type);
  if (resizes)
    port = surgeon.append("Resizing", last, Json::object({{"height", size[0]}, {"width", size[1]}}),
                          port, type);
  surgeon.end_in(port);
  std::optional<KerasContents> result = rearranged(*rest, surgeon.entry(), {}, fresh);
  if (!result) return std::nullopt;
  result->output_name = is_free ? "" : head.name;
  result->head = scores;
  return result;
}

}  // namespace pullback::keras
