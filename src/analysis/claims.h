#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "graph/module.h"

// What a file says about its stored floats, apart from how the graph uses them.
namespace pullback::analysis {

/// In rising order of the evidence that a value is learned.
enum class Claim : std::uint8_t {
  kConstant,    ///< The file marks it as a buffer, or as a constant of the model's code.
  kFixedName,   ///< Its name is one such as "running_mean" or "anchors".
  kNone,        ///< Nothing is said.
  kState,       ///< It is a parameter or a buffer of the model, or was computed from one.
  kWeightName,  ///< Its name is one such as "bias" or "temperature".
  kParameter,   ///< The file marks it as a parameter.
};

/// By `Slot::key`.
using Claims = std::map<std::string, Claim, std::less<>>;

/// The key of the metadata that holds a file's claims, as lines such as "parameter fc.weight". An
/// export writes it. For other files, the importer derives it from the exporter's habits.
inline constexpr const char* kClaimsKey = "pullback.weights";

/// How the names of the constants in a folded scaling's nodes begin. They never train.
inline constexpr std::string_view kScalingPrefix = "pullback.scaling/";

std::string to_text(const Claims& claims);
Claims claims_of(const ir::Module& module);

/// The file's claim about a stored value, or else that of its name.
Claim claim_on(const ir::Value* stored, const Claims& claims);

}  // namespace pullback::analysis
