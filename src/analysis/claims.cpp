#include "analysis/claims.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <sstream>

namespace pullback::analysis {
namespace {

using Words = std::vector<std::string>;

constexpr std::pair<Claim, std::string_view> kSpellings[] = {{Claim::kConstant, "constant "},
                                                             {Claim::kNone, "unmarked "},
                                                             {Claim::kState, "state "},
                                                             {Claim::kParameter, "parameter "}};

constexpr std::string_view kWeightWords[] = {
    "alpha",      "b",         "beta",  "bias",      "biases",     "center", "centers", "centre",
    "centres",    "centroids", "embed", "embedding", "embeddings", "gain",   "gamma",   "gate",
    "prototypes", "slope",     "token", "tokens",    "w",          "weight", "weights"};
constexpr std::string_view kTemperatureWords[] = {"tau", "temp", "temperature"};
constexpr std::string_view kFixedWords[] = {
    "alibi", "anchor", "anchors", "cached",  "eps", "epsilon",  "freq",
    "freqs", "grid",   "max",     "mean",    "min", "moving",   "running",
    "std",   "stddev", "stride",  "strides", "var", "variance", "window"};

/// The runs of letters in the last part of a path that has any, as of "fc.weight_g.0".
Words last_words(std::string_view name) {
  Words words;
  bool in_word = false;
  bool in_new_part = false;
  for (const unsigned char c : name) {
    const bool is_letter = std::isalpha(c) != 0;
    in_new_part |= c == '.' || c == '/';
    if (is_letter && std::exchange(in_new_part, false)) words.clear();
    if (is_letter && !in_word) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(c));
    in_word = is_letter;
  }
  return words;
}

/// `may_be_weight` is false for a number that is more likely a setting, such as "LeakyRelu/alpha".
Claim claim_of_name(std::string_view name, bool may_be_weight) {
  const Words words = last_words(name);
  if (words.empty()) return Claim::kNone;
  const auto has_any = [&](std::span<const std::string_view> wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
  };
  if (words == Words{"logit", "scale"} || has_any(kTemperatureWords)) return Claim::kWeightName;
  // BART and its kin keep a buffer of zeros under this name.
  if (words == Words{"final", "logits", "bias"}) return Claim::kFixedName;
  // These qualify a weight that they follow: "weight_mask" prunes it, "weight_scale" quantises it.
  if (words.back() == "mask") return Claim::kFixedName;
  if (words.back().starts_with("scale")) return Claim::kNone;
  if (has_any(kWeightWords)) return may_be_weight ? Claim::kWeightName : Claim::kNone;
  // A spread that is kept as its logarithm is learned.
  return has_any(kFixedWords) && words[0] != "log" ? Claim::kFixedName : Claim::kNone;
}

}  // namespace

std::string to_text(const Claims& claims) {
  std::string text;
  for (const auto& [key, claim] : claims) {
    for (const auto& [spelled, word] : kSpellings) {
      if (spelled == claim) text.append(word).append(key).append("\n");
    }
  }
  return text;
}

Claims claims_of(const ir::Module& module) {
  Claims claims;
  std::istringstream lines(module.source ? module.source->metadata(kClaimsKey) : "");
  for (std::string line; std::getline(lines, line);) {
    for (const auto& [claim, word] : kSpellings) {
      if (line.starts_with(word)) claims[line.substr(word.size())] = claim;
    }
  }
  return claims;
}

Claim claim_on(const ir::Value* stored, const Claims& claims) {
  const std::string& key = ir::slot_of(stored)->key;
  const auto found = claims.find(key);
  const Claim stated = found == claims.end() ? Claim::kNone : found->second;
  if (stated == Claim::kConstant || stated == Claim::kParameter) return stated;
  // A constant that was made in code has a name but no key.
  const std::string name = key.empty() ? stored->node->region->module->name_of(stored) : key;
  const Claim named = claim_of_name(name, stated == Claim::kState || stored->type.shape != Dims());
  return named == Claim::kNone ? stated : named;
}

}  // namespace pullback::analysis
