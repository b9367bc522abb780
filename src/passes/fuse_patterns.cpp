// Exporters write some layers as their arithmetic. A pattern here matches only what is exactly that
// layer; an inner value that something else reads stays computed for it.
#include <cmath>
#include <numbers>

#include "graph/all_ops.h"
#include "ops/attention.h"
#include "ops/rope.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "pullback/ops/math.h"
#include "pullback/ops/nn.h"

namespace pullback::passes {
namespace {

/// The axis of a reduction of `x` along one axis that it keeps, counted from the end.
std::optional<int64_t> reduced_axis(Match reduction, Match x) {
  if (!reduction[0].same(x) || !x->type.shape || !reduction->node->attributes.flag("keepdims")) {
    return std::nullopt;
  }
  const std::optional<Dims> axes = reduction[1].ints();
  if (!axes || axes->size() != 1) return std::nullopt;
  return (*axes)[0] < 0 ? (*axes)[0] : (*axes)[0] - std::ssize(*x->type.shape);
}

/// `v`, of sqrt(v) or v ^ 0.5.
Match radicand(Match root) {
  return root.as(ops::kPower)[1].equals(0.5) ? root[0] : root.as(ops::kSqrt)[0];
}

/// `v`, of 1 / sqrt(v) or v ^ -0.5.
Match inverse_radicand(Match factor) {
  if (factor.as(ops::kPower)[1].equals(-0.5)) return factor[0];
  return factor.as(ops::kDivide)[0].equals(1) ? radicand(factor[1]) : Match();
}

/// `y` is `x` over the root of `spread`. If that is mean(x * x) + epsilon, this gives the layer
/// norm of what `x` was centred from, or else the RMS norm of `x`.
Tensor normalized(ir::Rewriter& copies, Match y, Match x, Match spread) {
  // A constant on the way may have more axes than `x`.
  if (!x || !ir::compatible(y->type.shape, x->type.shape)) return {};
  for (const size_t side : {0, 1}) {
    const std::optional<double> epsilon = spread.as(ops::kAdd)[side].number();
    const Match variance = spread.as(ops::kAdd)[1 - side].as(ops::kMean);
    const Match squares = variance[0].as(ops::kMultiply);
    if (!epsilon || !squares[0].same(x) || !squares[1].same(x) ||
        reduced_axis(variance, squares) != -1 || spread->type.shape != variance->type.shape) {
      continue;
    }
    const Match raw = x.as(ops::kSubtract)[0];
    if (raw && reduced_axis(x[1].as(ops::kMean), raw) == -1)
      return layer_norm(copies[raw.value()], {}, {}, *epsilon);
    return ops::kRmsNorm({copies[x.value()]}, {{"epsilon", *epsilon}});
  }
  return {};
}

Tensor raise_norm(ir::Rewriter& copies, Match y) {
  if (y.as(ops::kDivide)) return normalized(copies, y, y[0], radicand(y[1]));
  const Match product = y.as(ops::kMultiply);
  const Tensor first = normalized(copies, y, product[0], inverse_radicand(product[1]));
  return first.defined() ? first : normalized(copies, y, product[1], inverse_radicand(product[0]));
}

/// `x`, if `part` is its first or its `second` half along the last axis.
Match halved(Match part, bool second) {
  const Match whole = part && part->node->is(ops::kSlice, ops::kSplit) ? part[0] : Match();
  if (!whole || !whole->type.shape || whole->type.shape->empty()) return {};
  const int64_t length = whole->type.shape->back();
  if (length < 2 || part->type.shape->back() * 2 != length) return {};
  if (part->node->is(ops::kSplit)) {
    const bool halves = part->node->outputs.size() == 2 && part->index == (second ? 1 : 0);
    return halves && is_last_axis(part->node->attributes.integer("axis"), whole) ? whole : Match();
  }
  const std::optional<Dims> axes = part[3].ints();
  const std::optional<Dims> starts = part[1].ints();
  if (!axes || axes->size() != 1 || !starts || part[4].ints() != Dims{1}) return {};
  const int64_t start = (*starts)[0] < 0 ? (*starts)[0] + length : (*starts)[0];
  return is_last_axis((*axes)[0], whole) && start == (second ? length / 2 : 0) ? whole : Match();
}

/// `x`, of its negated second half and then its first.
Match unturned(Match joined) {
  if (!joined.as(ops::kConcatenate) || joined->node->inputs.size() != 2 || !joined->type.shape ||
      !is_last_axis(joined->node->attributes.integer("axis"), joined)) {
    return {};
  }
  const Match x = halved(joined[0].as(ops::kNegative)[0], true);
  return x.same(halved(joined[1], false)) ? x : Match();
}

/// x * cosines + turned(x) * sines, in any order.
Tensor raise_rope(ir::Rewriter& copies, Match y) {
  for (const size_t term : {0, 1}) {
    const Match straight = y.as(ops::kAdd)[term].as(ops::kMultiply);
    const Match crossed = y.as(ops::kAdd)[1 - term].as(ops::kMultiply);
    for (const size_t side : {0, 1}) {
      const Match x = unturned(crossed[side]);
      if (!x.same(straight[0]) && !x.same(straight[1])) continue;
      const Match cosines = straight[x.same(straight[0]) ? 1 : 0];
      return ops::rope(copies[x.value()], copies[cosines.value()],
                       copies[crossed[1 - side].value()], false);
    }
  }
  return {};
}

/// `x`, of x / sqrt(2) written in either way.
Match over_root_two(Match scaled) {
  if (scaled.as(ops::kDivide)[1].equals(std::numbers::sqrt2)) return scaled[0];
  return scaled.as(ops::kMultiply).beside(std::numbers::sqrt2 / 2);
}

/// `x`, of 1 + erf(x / sqrt(2)) or erfc(-x / sqrt(2)).
Match doubled_distribution(Match value) {
  if (const Match x = over_root_two(value.as(ops::kAdd).beside(1).as(ops::kErf)[0])) return x;
  return over_root_two(value.as(ops::kErfc)[0]).as(ops::kNegative)[0];
}

/// The product of x, 0.5 and `doubled_distribution(x)`, in any order.
Tensor raise_gelu(ir::Rewriter& copies, Match y) {
  for (const size_t side : {0, 1}) {
    const Match pair = y.as(ops::kMultiply)[side].as(ops::kMultiply);
    const Match factors[] = {pair[0], pair[1], y.as(ops::kMultiply)[1 - side]};
    for (size_t i = 0; pair && i < 3; ++i) {
      const Match x = doubled_distribution(factors[i]);
      const Match a = factors[(i + 1) % 3];
      const Match b = factors[(i + 2) % 3];
      if (((a.same(x) && b.equals(0.5)) || (b.same(x) && a.equals(0.5))) && x->type.shape &&
          y->type == x->type) {
        return gelu(copies[x.value()]);
      }
    }
  }
  return {};
}

/// `x`, of clip(x / 6 + 0.5, 0, 1).
Match hard_gated(Match gate) {
  const Match ramp = gate.as(ops::kClip);
  if (!ramp[1].equals(0) || !ramp[2].equals(1)) return {};
  return ramp[0].as(ops::kAdd).beside(0.5).as(ops::kMultiply).beside(1. / 6);
}

/// `x` times its own sigmoid, or its hard one.
Tensor raise_swish(ir::Rewriter& copies, Match y) {
  for (const size_t side : {0, 1}) {
    const Match x = y.as(ops::kMultiply)[side];
    if (!x || y->type != x->type) continue;
    if (y[1 - side].as(ops::kSigmoid)[0].same(x)) return silu(copies[x.value()]);
    if (x->type.shape && hard_gated(y[1 - side]).same(x)) return hard_swish(copies[x.value()]);
  }
  return {};
}

/// The axis along which `shifted` is x - max(x), and `total` is sum(exp(shifted)).
std::optional<int64_t> softmax_axis(Match shifted, Match total) {
  const Match weights = total.as(ops::kSum)[0].as(ops::kExp);
  if (!weights[0].same(shifted.as(ops::kSubtract))) return std::nullopt;
  const Match largest = shifted[1].as(ops::kStopGradient) ? shifted[1][0] : shifted[1];
  const std::optional<int64_t> axis = reduced_axis(largest.as(ops::kMax), shifted[0]);
  return reduced_axis(total, weights) == axis ? axis : std::nullopt;
}

/// e / sum(e), with e = exp(x - max(x)).
Tensor raise_softmax(ir::Rewriter& copies, Match y) {
  const Match shifted = y.as(ops::kDivide)[0].as(ops::kExp)[0];
  const std::optional<int64_t> axis = softmax_axis(shifted, y[1]);
  return axis ? softmax(copies[shifted[0].value()], *axis) : Tensor();
}

/// s - log(sum(exp(s))), with s = x - max(x).
Tensor raise_log_softmax(ir::Rewriter& copies, Match y) {
  const Match shifted = y.as(ops::kSubtract)[0];
  const std::optional<int64_t> axis = softmax_axis(shifted, y[1].as(ops::kLog)[0]);
  return axis ? log_softmax(copies[shifted[0].value()], *axis) : Tensor();
}

/// `value` without the constant factors and divisors around it, which go into `scale`.
Match unscaled(Match value, double& scale) {
  for (const size_t side : {1, 0}) {
    const bool divides = side == 1 && value.as(ops::kDivide);
    const std::optional<double> number =
        (divides ? value : value.as(ops::kMultiply))[side].number();
    if (!number || !std::isnormal(*number) || value[1 - side]->type != value->type) continue;
    scale = divides ? scale / *number : scale * *number;
    return unscaled(value[1 - side], scale);
  }
  return value;
}

/// An axis of the scores may be 1, or turn out to be, and the mask's longer. So this
/// widens the queries and the keys by views, until the mask cannot be larger than their product.
void cover_mask(Tensor& queries, Tensor& keys, const Tensor& mask, const Dims& scores) {
  const Dims lengths = *ir::type_of(mask).shape;
  const auto may_grow = [&](size_t from_end) {
    const int64_t length = scores[scores.size() - from_end];
    return from_end <= lengths.size() && lengths[lengths.size() - from_end] != 1 &&
           (length == kUnknown || length == 1);
  };
  const auto widen = [](Tensor& x, const Tensor& shape) {
    x = broadcast_to(x, broadcast_shapes(shape_of(x), shape));
  };
  if (may_grow(1)) widen(keys, ops::shape_part(mask, -1));
  bool rows = false;
  for (size_t from_end = 2; from_end <= scores.size(); ++from_end) rows |= may_grow(from_end);
  if (rows) widen(queries, ops::joined({ops::shape_part(mask, 0, -1), 1}));
}

/// Keys or values whose heads are each repeated for a group of queries, as a broadcast of
/// [batch, heads, group, positions, depth] whose second and third axes are then merged.
struct RepeatedHeads {
  explicit RepeatedHeads(Match x) : dtype(x->type.dtype) {
    if (x.as(ops::kAstype)) x = x[0];
    const Match source = x.as(ops::kReshape)[0].as(ops::kBroadcastTo)[0];
    if (!source || !x->type.shape || !source->type.shape || x->type.shape->size() != 4 ||
        source->type.shape->size() != 5) {
      return;
    }
    const int64_t all = (*x->type.shape)[1];
    heads = (*source->type.shape)[1];
    if (heads < 1 || all <= heads || all % heads != 0) return;
    group = all / heads;
    merged = x;
  }

  /// The shape of `x`, with the heads apart from their groups.
  [[nodiscard]] Tensor grouped_shape(const Tensor& x) const {
    return ops::joined({ops::shape_part(x, 0, -3), heads, group, ops::shape_part(x, -2)});
  }

  /// Whether the types prove that the broadcast only repeats heads, and that the reshape only
  /// merges them.
  [[nodiscard]] bool is_proven() const {
    const Dims& source = *merged[0][0]->type.shape;
    const Dims spread = merged[0]->type.shape.value_or(Dims(5, kUnknown));
    const Dims& result = *merged->type.shape;
    const auto keeps = [&](size_t from, size_t to) {
      return spread[from] != kUnknown && spread[from] == result[to];
    };
    return spread.size() == 5 && source[2] == 1 && spread[1] == heads && spread[2] == group &&
           keeps(4, 3) && (keeps(0, 0) || keeps(3, 2));
  }

  /// The merged value in groups, which is a view where the merge was a copy. Where the group's
  /// axis can be left at 1, the backward pass sums over it too.
  [[nodiscard]] Tensor unmerged(ir::Rewriter& copies) const {
    const Tensor& spread = copies[merged[0].value()];
    if (!is_proven()) return astype(reshape(spread, grouped_shape(copies[merged.value()])), dtype);
    const Tensor& shape = copies[merged[0][1].value()];
    return broadcast_to(astype(copies[merged[0][0].value()], dtype),
                        ops::joined({slice(shape, 0, 2, 0), 1, slice(shape, 3, 5, 0)}));
  }

  /// Queries in groups. They get every head, since the keys and values may not have the group's.
  [[nodiscard]] Tensor grouped(const Tensor& x) const {
    const Tensor all = ops::joined({heads * group, 1, 1});
    const Tensor whole = broadcast_to(x, broadcast_shapes(shape_of(x), all));
    return reshape(whole, grouped_shape(whole));
  }

  [[nodiscard]] Tensor grouped_mask(const Tensor& mask) const {
    if (!mask.defined() || mask.rank() < 3) return mask;
    return mask.dim(-3) == 1 ? expand_dims(mask, -3) : grouped(mask);
  }

  DType dtype;   ///< To which the merged value may have been cast.
  Match merged;  ///< Empty if `x` is anything else.
  int64_t heads = 0;
  int64_t group = 0;
};

/// Grouped-query attention, in which keys and values broadcast along an axis for the group. It is
/// undefined unless both are `RepeatedHeads`.
Tensor attend_in_groups(ir::Rewriter& copies, Tensor queries, Match keys, Match values,
                        const Tensor& mask, const Dims& scores, double scale, bool zero_nan) {
  const std::optional<Dims> order = keys.as(ops::kTranspose)[1].ints();
  if (!order || order->size() != 4 || normalize_axes(*order, 4) != Dims{0, 1, 3, 2}) return {};
  const RepeatedHeads k(keys[0]);
  const RepeatedHeads v(values);
  if (!k.merged || !v.merged || k.heads != v.heads || k.group != v.group || scores.size() != 4)
    return {};
  Tensor right = swapaxes(k.unmerged(copies), -1, -2);
  if (mask.defined()) cover_mask(queries, right, mask, scores);
  const Tensor y = ops::attend(k.grouped(queries), right, v.unmerged(copies), k.grouped_mask(mask),
                               scale, zero_nan);
  return reshape(y, ops::joined({size_of(y, 0), k.heads * k.group, ops::shape_part(y, -2)}));
}

/// softmax(queries keys * scale + mask) values. The scale may also be on the queries or the keys,
/// and as PyTorch writes it, weights that are NaN may be replaced by zeros.
Tensor raise_attention(ir::Rewriter& copies, Match y) {
  const auto is_matrix = [](Match x) { return x->type.shape && x->type.shape->size() >= 2; };
  const Match guard = y.as(ops::kMatmul)[0].as(ops::kWhere);
  const bool zero_nan = guard[0].as(ops::kIsnan)[0].same(guard[2]) && guard[1].equals(0) &&
                        guard->type == guard[2]->type;
  const Match weights = (zero_nan ? guard[2] : y.as(ops::kMatmul)[0]).as(ops::kSoftmax);
  if (!weights || !is_matrix(weights) || !is_matrix(y[1])) return {};
  const size_t rank = weights->type.shape->size();
  if (normalize_axis(weights->node->attributes.integer("axis"), rank) != rank - 1) return {};
  const Match masked = weights[0].as(ops::kAdd);
  // The kernel can round masked scores to types of 16 bits, but not to narrower ones.
  if (masked && item_size(masked->type.dtype) < 2) return {};
  for (const size_t side : {0, 1}) {
    double scale = 1;
    const Match scores = unscaled(masked ? masked[side] : weights[0], scale).as(ops::kMatmul);
    if (!scores || !is_matrix(scores[0]) || !is_matrix(scores[1]) ||
        !ir::compatible(scores->type.shape, weights->type.shape)) {
      continue;
    }
    const Match queries = unscaled(scores[0], scale);
    const Match keys = unscaled(scores[1], scale);
    if (!std::isnormal(static_cast<float>(scale))) continue;
    Tensor left = copies[queries.value()];
    Tensor right = copies[keys.value()];
    const Tensor mask = masked ? copies[masked[1 - side].value()] : Tensor();
    Tensor grouped =
        attend_in_groups(copies, left, keys, y[1], mask, *scores->type.shape, scale, zero_nan);
    if (grouped.defined()) return grouped;
    if (masked) cover_mask(left, right, mask, *scores->type.shape);
    return ops::attend(left, right, copies[y[1].value()], mask, scale, zero_nan);
  }
  return {};
}

bool may_end_pattern(const ir::Node& node) {
  return node.is(ops::kAdd, ops::kMultiply, ops::kDivide, ops::kSubtract, ops::kMatmul) &&
         is_float(node.output()->type.dtype);
}

using Pattern = Tensor (*)(ir::Rewriter&, Match);

Program raise_all(const Program& program, std::initializer_list<Pattern> patterns) {
  if (!any_node(program, [](const ir::Node& node) { return may_end_pattern(node); }))
    return program;
  return rewrite(
      program,
      [&](ir::Rewriter& copies, const ir::Node& node, const Tensors&) -> std::optional<Tensors> {
        if (!may_end_pattern(node)) return std::nullopt;
        for (const Pattern pattern : patterns) {
          const Tensor raised = pattern(copies, node.output());
          if (raised.defined()) return Tensors{raised};
        }
        return std::nullopt;
      });
}

}  // namespace

Program fuse_patterns(const Program& program) {
  return raise_all(program, {raise_norm, raise_rope, raise_gelu, raise_swish, raise_softmax,
                             raise_log_softmax, raise_attention});
}

Program fuse_softmaxes(const Program& program) { return raise_all(program, {raise_softmax}); }

}  // namespace pullback::passes
