// Reductions and distances.
#include <algorithm>
#include <cmath>

#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/search.h"
#include "pullback/ops/statistics.h"

namespace pullback::samediff {
namespace {

using Reducer = Tensor (*)(const Tensor&, const Axes&, bool);

/// No axes, or the largest int32 alone, stand for all.
Axes listed_axes(const Shape& axes) {
  return axes.empty() || axes == Shape{INT32_MAX} ? Axes() : Axes(Tensor::from(axes));
}

/// The axes are an input after the `operands`, or else arguments.
Axes axes_of(const SdNode& node, size_t operands = 1) {
  const FlatNode& definition = node.definition();
  const bool is_legacy = definition.family == OpFamily::kLegacy;
  if (is_legacy) node.ignore("dimensions");
  if (node.has_input(operands)) {
    node.ignore_from(kIntegers);
    const std::optional<Dims> known = ir::known_ints(node.input(operands));
    const bool means_all = known && (*known == Dims{INT32_MAX} || (known->empty() && !is_legacy));
    return means_all ? Axes() : Axes(node.indices(operands));
  }
  if (!is_legacy) return listed_axes(node.integers());
  if (node.property("isEmptyReduce", 0) != 0) return Tensor::from(Shape());
  return listed_axes({definition.dimensions.begin(), definition.dimensions.end()});
}

bool keeps_axes(const SdNode& node) {
  if (node.definition().family == OpFamily::kLegacy) node.ignore(kFlags, 1);  // Always true.
  return node.flag(0, node.property("keepDims", 0) != 0);
}

/// Integers are converted if the result is a float.
Tensor operand(const SdNode& node, size_t i = 0) {
  const Tensor& x = node.input(i);
  return !is_float(x.dtype()) && is_float(node.dtype()) ? astype(x, node.dtype()) : x;
}

template <Reducer kReduce>
OpOutputs Reduce(const SdNode& node) {
  return kReduce(operand(node), axes_of(node), keeps_axes(node));
}

template <Tensor (*kMap)(const Tensor&), Reducer kReduce>
OpOutputs MapReduce(const SdNode& node) {
  return kReduce(kMap(operand(node)), axes_of(node), keeps_axes(node));
}

Tensor length(const Tensor& x, const Axes& axes, bool keep) {
  return linalg::norm(x, 2, axes, keep);
}

/// A real argument says whether to keep the axes.
OpOutputs LogSumExp(const SdNode& node) {
  return logsumexp(operand(node), axes_of(node), node.real(0, keeps_axes(node) ? 1 : 0) != 0);
}

OpOutputs LogEntropy(const SdNode& node) { return log(Reduce<entropy>(node).values[0]); }
OpOutputs ShannonEntropy(const SdNode& node) { return Reduce<entropy>(node).values[0] / M_LN2; }

double correction(const SdNode& node) { return node.property("biasCorrected", 1) != 0 ? 1 : 0; }

OpOutputs Variance(const SdNode& node) {
  return var(operand(node), axes_of(node), keeps_axes(node), correction(node));
}

OpOutputs Deviation(const SdNode& node) {
  return stddev(operand(node), axes_of(node), keeps_axes(node), correction(node));
}

OpOutputs Moments(const SdNode& node) {
  return {Reduce<mean>(node).values[0], Reduce<var>(node).values[0]};
}

OpOutputs NormalizeMoments(const SdNode& node) {
  const Tensor count = astype(node.input(0), node.input(1).dtype());
  const Tensor shifted = node.input(1) / count;
  return {shifted + node.real(0, 0), node.input(2) / count - square(shifted)};
}

OpOutputs ZeroFraction(const SdNode& node) {
  return mean(astype(is_zero(node.input()), node.dtype()));
}

OpOutputs CountMatches(const SdNode& node) {
  return count_nonzero(meets_condition(node), axes_of(node), keeps_axes(node));
}

/// Over several axes, an index counts through them in row-major order.
Tensor find(const SdNode& node, const Tensor& x, Tensor (*along_last)(const Tensor&, int64_t)) {
  const Tensor axes = ops::resolve_axes(x, axes_of(node));
  const std::optional<Dims> known = ir::known_ints(axes);
  Tensor found;
  if (axes.size() == 1 && known) {
    found = along_last(x, (*known)[0]);
  } else if (!known || std::ssize(*known) == x.rank()) {
    if (node.has_input(1) && !known) fail("its axes are not known before the run");
    found = along_last(ravel(x), 0);
  } else {
    const Dims reduced = normalize_axes(*known, x.rank());
    Shape order = iota(x.rank()).to_vector();
    std::ranges::stable_partition(order, [&](int64_t axis) { return !reduced.contains(axis); });
    found = along_last(ops::merge_from(transpose(x, order), -std::ssize(reduced)), -1);
  }
  return keeps_axes(node) ? expand_dims(found, axes) : found;
}

Tensor largest(const Tensor& x, int64_t axis) { return argmax(x, axis); }
Tensor smallest(const Tensor& x, int64_t axis) { return argmin(x, axis); }

OpOutputs ArgMax(const SdNode& node) { return find(node, node.input(), largest); }
OpOutputs ArgMin(const SdNode& node) { return find(node, node.input(), smallest); }
OpOutputs ArgAbsMax(const SdNode& node) { return find(node, abs(node.input()), largest); }
OpOutputs ArgAbsMin(const SdNode& node) { return find(node, abs(node.input()), smallest); }
OpOutputs FirstMatch(const SdNode& node) { return find(node, meets_condition(node), first_index); }
OpOutputs LastMatch(const SdNode& node) { return find(node, meets_condition(node), last_index); }

/// True at the first of the largest elements.
OpOutputs IsMax(const SdNode& node) {
  const Tensor& x = node.input();
  const Axes axes = axes_of(node);
  const Tensor positions = reshape(arange(0, size_of(x)), shape_of(x));
  const Tensor candidates = where(equal(x, max(x, axes, true)), positions, size_of(x));
  return equal(positions, min(candidates, axes, true));
}

template <Tensor (*kInOrder)(const Operand&, const Operand&)>
OpOutputs IsSorted(const SdNode& node) {
  const Tensor x = ravel(node.input());
  return all(kInOrder(slice(x, 0, -1, 0), slice(x, 1, INT64_MAX, 0)));
}

/// Takes `exclusive`, `reverse` and then the axes, of which none means all as one.
template <Tensor (*kScan)(const Tensor&, int64_t, const CumulativeOptions&)>
OpOutputs Cumulative(const SdNode& node) {
  const Tensor& x = node.input();
  const CumulativeOptions options{node.integer(0) != 0, node.integer(1) != 0};
  node.ignore_from(kIntegers, 2);
  const Shape axes = node.has_input(1) ? node.known(1) : node.integers(2);
  if (axes.empty()) return reshape(kScan(ravel(x), 0, options), shape_of(x));
  if (axes.size() > 1) fail("it runs along more than one axis");
  return kScan(x, axes[0], options);
}

/// Java code puts whether to sort before `k`, which M2.1 then misreads. We always sort.
OpOutputs Top(const SdNode& node) {
  node.ignore(kIntegers, 0);
  node.ignore(kFlags, 0);
  const bool has_order = node.integer_count() > 1;
  const TopK top = top_k(node.input(), node.index_or_integer(1, has_order ? 1 : 0));
  return {top.values, top.indices};
}

OpOutputs Standardize(const SdNode& node) { return standardized(node.input(), axes_of(node)); }

OpOutputs ClipByNorm(const SdNode& node) {
  return clip_by_norm(node.input(), node.input_or_real(1, 0), axes_of(node, 2));
}

OpOutputs ClipByAverageNorm(const SdNode& node) {
  const Tensor count = sum(ones_like(node.input()), axes_of(node, 2), true);
  return clip_by_norm(node.input(), count * node.input_or_real(1, 0), axes_of(node, 2));
}

template <Tensor (*kMeasure)(const Tensor&, const Tensor&, const Axes&, bool)>
OpOutputs Compare(const SdNode& node) {
  node.ignore_from(kReals);  // The first values of ND4J's accumulators.
  const Tensor a = operand(node);
  return kMeasure(a, astype(node.input(1), a.dtype()), axes_of(node, 2), keeps_axes(node));
}

Tensor inner(const Tensor& a, const Tensor& b, const Axes& axes, bool keep) {
  return sum(a * b, axes, keep);
}

Tensor manhattan(const Tensor& a, const Tensor& b, const Axes& axes, bool keep) {
  return sum(abs(a - b), axes, keep);
}

Tensor euclidean(const Tensor& a, const Tensor& b, const Axes& axes, bool keep) {
  return length(a - b, axes, keep);
}

Tensor hamming(const Tensor& a, const Tensor& b, const Axes& axes, bool keep) {
  return mean(astype(not_equal(a, b), a.dtype()), axes, keep);
}

Tensor cosine_distance(const Tensor& a, const Tensor& b, const Axes& axes, bool keep) {
  return 1 - cosine_similarity(a, b, axes, keep);
}

}  // namespace

void add_reduce_importers(Importers& table) {
  table.add({
      {"reduce_sum", Reduce<sum>, &ops::kSum},
      {"reduce_prod", Reduce<prod>, &ops::kProd},
      {"reduce_max", Reduce<max>, &ops::kMax},
      {"reduce_min", Reduce<min>, &ops::kMin},
      {"reduce_mean", Reduce<mean>, &ops::kMean},
      {"reduce_logsumexp", LogSumExp},
      {"all", Reduce<all>},
      {"any", Reduce<any>},
      {"asum", MapReduce<abs, sum>},
      {"amax", MapReduce<abs, max>},
      {"amin", MapReduce<abs, min>},
      {"amean", MapReduce<abs, mean>},
      {"reduce_norm1", MapReduce<abs, sum>},
      {"reduce_norm2", Reduce<length>},
      {"reduce_normmax", MapReduce<abs, max>},
      {"reduce_sqnorm", MapReduce<square, sum>},
      {"countNonZero", Reduce<count_nonzero>},
      {"countZero", MapReduce<is_zero, count_nonzero>},
      {"match_condition", CountMatches},
      {"zero_fraction", ZeroFraction},
      {"entropy", Reduce<entropy>},
      {"logentropy", LogEntropy},
      {"shannonentropy", ShannonEntropy},
      {"var", Variance},
      {"std", Deviation},
      {"moments", Moments},
      {"normalize_moments", NormalizeMoments},
      {"standardize", Standardize},
      {"clipbynorm", ClipByNorm},
      {"clipbyavgnorm", ClipByAverageNorm},
      {"argmax", ArgMax, &ops::kArgmax},
      {"imax", ArgMax, &ops::kArgmax},
      {"argmin", ArgMin, &ops::kArgmin},
      {"imin", ArgMin, &ops::kArgmin},
      {"argamax", ArgAbsMax},
      {"iamax", ArgAbsMax},
      {"argamin", ArgAbsMin},
      {"iamin", ArgAbsMin},
      {"first_index", FirstMatch},
      {"last_index", LastMatch},
      {"ismax", IsMax},
      {"is_non_decreasing", IsSorted<less_equal>},
      {"is_strictly_increasing", IsSorted<less>},
      {"cumsum", Cumulative<cumsum>},
      {"cumprod", Cumulative<cumprod>},
      {"top_k", Top},
      {"dot", Compare<inner>},
      {"manhattan", Compare<manhattan>},
      {"euclidean", Compare<euclidean>},
      {"hammingdistance", Compare<hamming>},
      {"jaccarddistance", Compare<jaccard_distance>},
      {"cosinesimilarity", Compare<cosine_similarity>},
      {"cosinedistance", Compare<cosine_distance>},
  });
}

Tensor standardized(const Tensor& x, const Axes& axes) {
  const Tensor spread = stddev(x, axes, true);
  return (x - mean(x, axes, true)) / where(spread > 0, spread, 1);
}

}  // namespace pullback::samediff
