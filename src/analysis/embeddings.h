#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/module.h"

// Which value of a model stands for a whole text, and how the states of its tokens are pooled.
namespace pullback::analysis {

/// The key under which a model keeps the name of its pooling.
inline constexpr const char* kPoolingKey = "pullback.pooling";

/// "mean", "cls", "max" and "last".
std::vector<std::string> pooling_names();

/// The pooling that a model was made or tuned with; empty if nothing names one.
std::string stored_pooling(const ir::Module& module);

/// The attention mask among the inputs that `value` is computed from, or null.
const ir::Value* token_mask_for(ir::Module& module, const ir::Value* value);

/// From [batch, tokens, features] to [batch, features], by one of `pooling_names`, and by default
/// the mean. `mask` may be undefined.
Tensor pool_tokens(const Tensor& tokens, const Tensor& mask, const std::string& how);

/// Whether an output describes a text, by one vector or by one for each token, rather than scoring
/// it. Nothing if the model leaves that open.
std::optional<bool> is_embedding(ir::Module& module, const ir::Value* output);

/// The output in which the model has pooled `states` itself, if it has one, or else `states`.
const ir::Value* pooled_output(ir::Module& module, const ir::Value* states);

/// A vector of length 1 for each text, in a float that sums can be kept in. `output` has the
/// examples first, and the states of tokens are pooled as the model says.
Tensor unit_embeddings(const Tensor& output);

}  // namespace pullback::analysis
