// Keras 1 had other names for most classes and settings. Its weights stay as they lie in the file.
#include <algorithm>
#include <map>

#include "formats/keras/model.h"

namespace pullback::keras {
namespace {

using Renamings = std::map<std::string_view, const char*>;

const Renamings kClasses = {{"Convolution1D", "Conv1D"},
                            {"Convolution2D", "Conv2D"},
                            {"Convolution3D", "Conv3D"},
                            {"AtrousConvolution1D", "Conv1D"},
                            {"AtrousConvolution2D", "Conv2D"},
                            {"Deconvolution2D", "Conv2DTranspose"},
                            {"SeparableConvolution2D", "SeparableConv2D"},
                            {"TimeDistributedDense", "Dense"}};

const Renamings kMerges = {{"sum", "Add"},     {"mul", "Multiply"},       {"ave", "Average"},
                           {"max", "Maximum"}, {"concat", "Concatenate"}, {"dot", "Dot"},
                           {"cos", "Dot"}};

/// A null name stands for a setting that cannot change a result.
const Renamings kSettings = {{"output_dim", "units"},
                             {"nb_filter", "filters"},
                             {"filter_length", "kernel_size"},
                             {"subsample", "strides"},
                             {"subsample_length", "strides"},
                             {"stride", "strides"},
                             {"atrous_rate", "dilation_rate"},
                             {"border_mode", "padding"},
                             {"bias", "use_bias"},
                             {"p", "rate"},
                             {"sigma", "stddev"},
                             {"inner_activation", "recurrent_activation"},
                             {"dropout_W", "dropout"},
                             {"dropout_U", "recurrent_dropout"},
                             {"pool_length", "pool_size"},
                             {"length", "size"},
                             {"init", nullptr},
                             {"inner_init", nullptr},
                             {"forget_bias_init", nullptr},
                             {"consume_less", "implementation"},
                             {"l1", nullptr},
                             {"l2", nullptr}};

constexpr std::string_view kKernelLengths[] = {"nb_row", "nb_col", "kernel_dim1", "kernel_dim2",
                                               "kernel_dim3"};

void upgrade_merge(KerasLayer& layer) {
  const Json old = layer.config;
  const auto found = kMerges.find(old["mode"].is_text() ? old["mode"].text() : "");
  // Any other mode is Python code.
  if (found == kMerges.end()) return;
  layer.class_name = found->second;
  layer.config = Json::object();
  if (found->first == "concat") layer.config.set("axis", old["concat_axis"]);
  if (layer.class_name == "Dot") {
    layer.config = Json::object({{"axes", old["dot_axes"]}, {"normalize", found->first == "cos"}});
  }
}

}  // namespace

void upgrade_from_keras1(KerasLayer& layer) {
  if (layer.class_name == "Merge") return upgrade_merge(layer);
  if (const auto found = kClasses.find(layer.class_name); found != kClasses.end())
    layer.class_name = found->second;
  Json config = Json::object();
  Json::List kernel;
  for (const std::string_view key : kKernelLengths) {
    if (!layer.config[key].is_null()) kernel.push_back(layer.config[key]);
  }
  if (!kernel.empty()) config.set("kernel_size", kernel);
  Json::Members members = config.members();
  for (const auto& [key, value] : layer.config.members()) {
    const auto found = kSettings.find(key);
    if (key == "dim_ordering") {
      members.emplace_back("data_format",
                           value.text() == "th" ? "channels_first" : "channels_last");
    } else if (key == "mode" && value.is_integer() && value.integer() == 0) {
      continue;  // The usual kind of batch norm.
    } else if (found == kSettings.end() ||
               (key == "output_dim" && layer.class_name == "Embedding")) {
      if (std::ranges::count(kKernelLengths, key) == 0) members.emplace_back(key, value);
    } else if (found->second != nullptr) {
      members.emplace_back(found->second, value);
    }
  }
  layer.config = std::move(members);
}

}  // namespace pullback::keras
