#include "backends/cpu/lowering/small_weights.h"

#include "backends/cpu/halves.h"
#include "backends/cpu/lowering/ops.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

Match behind_reshapes(Match x) {
  while (x && x->node->op->has(ir::kReshapes)) x = x[0];
  return x;
}

/// The bytes of which `levels` are the low and the high four bits, in turn.
Match bytes_behind(Match levels) {
  const Match shifted =
      behind_reshapes(levels).as(ops::kBitwiseAnd).beside(15).as(ops::kRightShift);
  const Array* shifts = shifted ? literal_of(shifted[1].value()) : nullptr;
  if (shifts == nullptr || shifts->shape != Dims{2} || shifts->to_ints() != Dims{0, 4}) return {};
  const ir::Type& bytes = shifted[0]->type;
  return bytes.dtype == DType::kUInt8 && !bytes.shape->empty() && bytes.shape->back() == 1
             ? shifted[0]
             : Match();
}

/// `matrix`, without a slice that only cuts the ends off.
Match uncut(Match matrix) {
  const Match cut = matrix.as(ops::kSlice);
  return cut[1].ints() == Dims{0} && cut[4].ints() == Dims{1} ? cut[0] : matrix;
}

}  // namespace

const ir::Value* half_behind(const ir::Value* weight) {
  const Match source = Match(weight).as(ops::kAstype)[0];
  return source && cpu::is_half(source->type.dtype) ? source.value() : nullptr;
}

std::optional<Int4Weight> int4_behind(const ir::Value* weight) {
  if (!weight->node->fixed || weight->type.dtype != DType::kFloat32) return std::nullopt;
  const Match half = half_behind(weight);
  const Match transposed = (half ? half : weight).as(ops::kTranspose);
  if (transposed[1].ints() != Dims{1, 0}) return std::nullopt;
  const Match rows = uncut(transposed[0]);
  const Match blocks = behind_reshapes(rows);
  const Match scaled = (half ? blocks.as(ops::kAstype)[0] : blocks).as(ops::kMultiply);
  const Match centered = scaled[0].as(ops::kSubtract);
  const Match levels = centered[0].as(ops::kAstype)[0];
  const Match bytes = bytes_behind(levels);
  if (!bytes || scaled->type.dtype != DType::kFloat32) return std::nullopt;
  const Dims& shape = *levels->type.shape;
  const auto is_per_block = [&](Match x) {
    return x->type.shape->empty() || x->type.shape->back() == 1;
  };
  if (shape.size() != 3 || shape != scaled->type.shape || shape[2] % 8 != 0 ||
      weight->type.shape->contains(0) || shape[0] != weight->type.shape->back() ||
      shape[0] != (*rows->type.shape)[0] || !is_per_block(scaled[1]) ||
      !is_per_block(centered[1])) {
    return std::nullopt;
  }
  return Int4Weight{bytes.value(), scaled[1].value(), centered[1].value(), shape};
}

namespace {

Tensor packed_matrix(const Tensor& weight) {
  const ir::Value* value = ir::value_of(weight);
  if (const std::optional<Int4Weight> small = int4_behind(value)) {
    const Dims& shape = small->shape;
    const bool allows_int8 = behind_reshapes(small->bytes)->node->is(ops::kAllowsInt8);
    return ops::pack_int4(reshape(wrap(small->bytes), {shape[0], shape[1], shape[2] / 2}),
                          wrap(small->scales), wrap(small->zeros), weight.dim(0), allows_int8);
  }
  const ir::Value* half = half_behind(value);
  return ops::pack_matrix(half != nullptr ? wrap(half) : weight);
}

}  // namespace

Tensor WeightPacker::pack(const Tensor& weight, int64_t rows) {
  // Turning a matrix over in each call costs little if it is large and meets many rows. A large
  // model shares in any case, or one short batch would double its memory.
  constexpr int64_t kLeastShared = 1 << 16;
  constexpr int64_t kLeastRows = 16;
  constexpr int64_t kLargeModel = 1 << 24;
  Match source = ir::value_of(weight);
  bool turned = false;
  for (;; source = source[0]) {
    if (source.as(ops::kTranspose)[1].ints() == Dims{1, 0}) {
      turned = !turned;
    } else if (source->type.dtype != DType::kFloat32 || half_behind(source.value()) == nullptr) {
      break;
    }
  }
  Tensor& result = packed_[{source.value(), turned}];
  if (result.defined()) return result;
  const Tensor opposite = astype(transpose(wrap(source.value())), DType::kFloat32);
  if (!turned && int4_behind(ir::value_of(opposite)))
    return result = ops::transpose_packed(pack(opposite, rows));
  const Tensor& twin = packed_[{source.value(), !turned}];
  const bool shares = twin.defined() && !rounds_ && product(*source->type.shape) >= kLeastShared &&
                      (rows == kUnknown || rows >= kLeastRows || elements_ >= kLargeModel);
  if (shares) return result = ops::transpose_packed(twin);
  elements_ += std::max<int64_t>(product(*source->type.shape), 0);
  return result = packed_matrix(weight);
}

}  // namespace pullback::passes
