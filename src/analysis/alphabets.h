#pragma once

#include "analysis/classes.h"

// The characters or tokens that a recogniser of text or speech gives scores for.
namespace pullback::analysis {

inline constexpr const char* kAlphabetKey = "pullback.alphabet";

/// Those of the vocabulary that lay beside the model, or those that its metadata lists. The blank
/// and the space need not be among them.
std::optional<ClassNames> alphabet_names(const ir::Module& module);

void store_alphabet(ir::Module& module, const ClassNames& names);

}  // namespace pullback::analysis
