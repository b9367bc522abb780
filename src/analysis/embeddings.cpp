#include "analysis/embeddings.h"

#include <algorithm>

#include "analysis/classes.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "data/text.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

bool is_called(const ir::Module& module, const ir::Value* value,
               std::initializer_list<std::string_view> words) {
  const std::string name = data::fold_case(module.name_of(value));
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return name.find(word) != name.npos; });
}

bool has_rank(const ir::Value* value, size_t rank) {
  return value->type.shape && value->type.shape->size() == rank;
}

/// Whether the last op divides vectors by something that is computed from them.
bool is_normalized(const ir::Value* output) {
  const ir::Node& last = *behind_views(output)->node;
  return last.is(ops::kDivide) && depends_on(last.inputs[1], {behind_views(last.inputs[0])});
}

}  // namespace

std::vector<std::string> pooling_names() { return {"mean", "cls", "max", "last"}; }

std::string stored_pooling(const ir::Module& module) {
  return module.source ? module.source->metadata(kPoolingKey) : "";
}

const ir::Value* token_mask_for(ir::Module& module, const ir::Value* value) {
  for (const ir::Value* input : needed_inputs(module, {value})) {
    if (has_rank(input, 2) && is_called(module, input, {"mask"})) return input;
  }
  return nullptr;
}

Tensor pool_tokens(const Tensor& tokens, const Tensor& mask, const std::string& how) {
  if (!how.empty() && std::ranges::count(pooling_names(), how) == 0)
    fail("pool is \"{}\", but must be one of {}", how, data::quoted_list(pooling_names()));
  if (how == "cls") return take(tokens, 0, 1);
  if (!mask.defined())
    return how == "last" ? take(tokens, -1, 1) : how == "max" ? max(tokens, 1) : mean(tokens, 1);
  Tensor weights = expand_dims(astype(mask, tokens.dtype()), -1);
  if (how == "max") return max(where(weights > 0, tokens, min(tokens, 1, true)), 1);
  if (how == "last") {
    const Tensor counts = expand_dims(cumsum(astype(mask, DType::kInt64), 1), -1);
    weights = weights * astype(equal(counts, max(counts, 1, true)), tokens.dtype());
  }
  return sum(tokens * weights, 1) / maximum(sum(weights, 1), 1);
}

std::optional<bool> is_embedding(ir::Module& module, const ir::Value* output) {
  const ir::Scope temporary(ir::temporary_nodes(module));
  if (!output->type.differentiable()) return false;
  if (is_called(module, output, {"embed", "hidden", "pooler"})) return true;
  if (is_called(module, output, {"logit", "score", "prob"})) return false;
  if (head_of(ir::wrap(output)).kind != Head::kNone || class_names(module, output)) return false;
  if (has_rank(output, 3)) return true;
  const int64_t width = class_count(output);
  if (width != 1 && is_normalized(output)) return true;
  // Pairs are rarely sorted into as many classes as the smallest embeddings are wide.
  constexpr int64_t kNarrowestEmbedding = 16;
  if (width != kUnknown && width < kNarrowestEmbedding) return false;
  return std::nullopt;
}

const ir::Value* pooled_output(ir::Module& module, const ir::Value* states) {
  if (has_rank(states, 2)) return states;
  // BERT's "pooler_output" is not among them, since it was trained for another task.
  for (const ir::Value* output : module.outputs()) {
    if (has_rank(output, 2) && is_called(module, output, {"embed"})) return output;
  }
  return states;
}

Tensor unit_embeddings(const Tensor& output) {
  const ir::Value* value = ir::value_of(output);
  if (!value->type.differentiable() || !(has_rank(value, 2) || has_rank(value, 3))) {
    fail("embeddings are floats of [texts, features] or [texts, tokens, features], but {} is {}",
         describe(value), to_string(value->type));
  }
  Tensor vectors = astype(output, compute_type(output.dtype()));
  if (has_rank(value, 3)) {
    ir::Module& module = *ir::module_of(output);
    const ir::Value* mask = token_mask_for(module, value);
    vectors =
        pool_tokens(vectors, mask != nullptr ? ir::wrap(mask) : Tensor(), stored_pooling(module));
  }
  return vectors * rsqrt(sum(square(vectors), -1, true) + 1e-24);
}

}  // namespace pullback::analysis
