// The losses that a model was compiled with.
#include <algorithm>
#include <cctype>

#include "formats/keras/contents.h"

namespace pullback::keras {
namespace {

/// By the names of Keras's classes and functions, in lower case and without underscores.
const std::map<std::string_view, const char*> kLosses = {
    {"bce", "binary_cross_entropy"},
    {"binarycrossentropy", "binary_cross_entropy"},
    {"categoricalcrossentropy", "cross_entropy"},
    {"cosine", "cosine"},
    {"cosineproximity", "cosine"},
    {"cosinesimilarity", "cosine"},
    {"hinge", "hinge"},
    {"huber", "huber"},
    {"huberloss", "huber"},
    {"kld", "kl_divergence"},
    {"kldivergence", "kl_divergence"},
    {"kullbackleiblerdivergence", "kl_divergence"},
    {"mae", "mae"},
    {"mape", "mape"},
    {"meanabsoluteerror", "mae"},
    {"meanabsolutepercentageerror", "mape"},
    {"meansquarederror", "mse"},
    {"meansquaredlogarithmicerror", "msle"},
    {"mse", "mse"},
    {"msle", "msle"},
    {"poisson", "poisson"},
    {"sparsecategoricalcrossentropy", "cross_entropy"},
    {"squaredhinge", "squared_hinge"}};

/// Our name for a loss that is given by its name, as a function or as an object; or null.
const char* loss_named(const Json& loss) {
  const Json& name = has_class(loss, "function") ? loss["config"]
                     : loss.is_object()          ? loss["class_name"]
                                                 : loss;
  const Json& delta = member(member(loss, "config"), "delta");
  if (!name.is_text() || (!delta.is_null() && delta.dump() != "1")) return nullptr;
  std::string key;
  for (const unsigned char letter : name.text()) {
    if (letter != '_') key += static_cast<char>(std::tolower(letter));
  }
  const auto found = kLosses.find(key);
  return found == kLosses.end() ? nullptr : found->second;
}

}  // namespace

std::string named_losses(const KerasContents& contents, const std::vector<std::string>& outputs) {
  const Json& all = plain(member(contents.compilation, "loss"));
  const KerasLayer& model = contents.model;
  Json::Members found;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Json* loss = &all;
    if (all.is_list()) {
      if (all.list().size() == outputs.size()) loss = &all.list()[i];
    } else if (all.is_object() && all["class_name"].is_null()) {
      loss = &all[model.children[model.outputs[i].layer].name];
      if (!model.output_keys.empty() && loss->is_null()) loss = &all[model.output_keys[i]];
    }
    if (const char* name = loss_named(*loss))
      found.emplace_back(outputs[i], Json::object({{"name", name}}));
  }
  return found.empty() ? "" : Json(found).dump();
}

}  // namespace pullback::keras
