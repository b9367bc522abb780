// The ops of StableHLO that pad, reduce, read or write windows of an array, and their forerunners.
#include <algorithm>

#include "formats/tflite/node.h"
#include "formats/tflite/translator.h"

namespace pullback::tflite {
namespace {

Tensor ranked_input(const LiteNode& node, size_t i) {
  if (!node.input(i).has_rank()) throw Unsupported("an input of unknown rank");
  return node.input(i);
}

/// An option with `each` entries for every axis of input 0; if it is absent, all are `otherwise`.
Shape per_axis(const LiteNode& node, std::string_view name, int64_t otherwise, size_t each = 1) {
  const size_t count = each * ranked_input(node, 0).rank();
  Shape given = node.list<int64_t>(name);
  if (given.empty()) return Shape(count, otherwise);
  if (given.size() != count) fail("its option \"{}\" needs {} entries", name, count);
  if (std::ranges::any_of(given, [](int64_t n) { return n > INT32_MAX || n < INT32_MIN; })) {
    fail("its option \"{}\" cannot be {}", name, list_text(given));
  }
  return given;
}

/// `x` with `gaps[i]` copies of `value` between neighbours along each axis `i`.
Tensor spread_out(Tensor x, const Shape& gaps, const Tensor& value) {
  for (int64_t axis = 0; axis < std::ssize(gaps); ++axis) {
    if (gaps[axis] < 0) fail("the gaps between elements cannot be {}", list_text(gaps));
    if (gaps[axis] == 0) continue;
    Shape after(gaps.size() + 1);
    after[axis + 1] = gaps[axis];
    const Tensor padded =
        pad(expand_dims(x, axis + 1), Shape(after.size()), after, {.value = value});
    const Tensor length = size_of(x, axis) * (gaps[axis] + 1);
    x = slice(reshape(padded, joined({shape_part(x, 0, axis), length, shape_part(x, axis + 1)})), 0,
              -gaps[axis], axis);
  }
  return x;
}

Shape less_one(Shape factors) {
  for (int64_t& factor : factors) factor = std::max<int64_t>(factor, 0) - 1;
  return factors;
}

OpOutputs Dilate(const LiteNode& node) {
  const std::optional<Dims> factors = ir::known_ints(node.input(1));
  if (!factors) throw Unsupported("dilations that are computed during the run");
  return spread_out(node.input(0, factors->size()), less_one(factors->to_vector()), node.input(2));
}

OpOutputs Pad(const LiteNode& node) {
  const Tensor value = node.input(1);
  return pad(spread_out(node.input(), per_axis(node, "interior", 0), value),
             per_axis(node, "low", 0), per_axis(node, "high", 0), {.value = value});
}

/// How the subgraph in the option "body" joins its two arguments. It must be a single op.
Combine combination_of(const LiteNode& node) {
  constexpr std::pair<std::string_view, Combine> kKnown[] = {
      {"ADD", Combine::kAdd},        {"MULTIPLY", Combine::kMultiply},
      {"MUL", Combine::kMultiply},   {"MAXIMUM", Combine::kMax},
      {"OR", Combine::kMax},         {"LOGICAL_OR", Combine::kMax},
      {"MINIMUM", Combine::kMin},    {"AND", Combine::kMin},
      {"LOGICAL_AND", Combine::kMin}};
  constexpr std::string_view kPrefix = "STABLEHLO_";
  const SubgraphDef& body = node.translator().subgraph(node.integer("body"));
  if (body.inputs.size() != 2) throw Unsupported("several arrays at once");
  if (body.operators.empty() && body.outputs == std::vector{body.inputs[1]})
    return Combine::kReplace;
  if (body.operators.size() == 1 && body.operators[0].outputs == body.outputs &&
      std::ranges::is_permutation(body.operators[0].inputs, body.inputs)) {
    std::string_view name = body.operators[0].name;
    if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
    const bool is_logical = name.ends_with("OR") || name.ends_with("AND");
    for (const auto& [known, combine] : kKnown) {
      if (name == known && (!is_logical || node.input().dtype() == DType::kBool)) return combine;
    }
  }
  throw Unsupported("a body other than a sum, a product, a minimum or a maximum");
}

Tensor reduced(const Tensor& x, const Axes& axes, Combine combine) {
  if (combine == Combine::kReplace) throw Unsupported("a body that computes nothing");
  if (x.dtype() == DType::kBool) {
    return combine == Combine::kAdd || combine == Combine::kMax ? any(x, axes) : all(x, axes);
  }
  if (combine == Combine::kAdd) return sum(x, axes);
  if (combine == Combine::kMultiply) return prod(x, axes);
  return combine == Combine::kMax ? max(x, axes) : min(x, axes);
}

/// `x` joined with the value that a reduction starts from, which is input 1.
Tensor with_start(const LiteNode& node, const Tensor& x, Combine combine) {
  return reduced(stack({x, broadcast_to(ops::as_scalar(node.input(1)), shape_of(x))}), 0, combine);
}

OpOutputs Reduce(const LiteNode& node) {
  const Combine combine = combination_of(node);
  const Tensor axes = Tensor::from(node.list<int64_t>("dimensions"));
  return with_start(node, reduced(node.input(), axes, combine), combine);
}

/// Reduces along one axis after the other, which the bodies that we know allow.
OpOutputs ReduceWindow(const LiteNode& node) {
  const Combine combine = combination_of(node);
  const Shape sizes = per_axis(node, "sizes", 1);
  const Shape strides = per_axis(node, "strides", 1);
  const Shape dilations = per_axis(node, "window_dilations", 1);
  const Tensor padding =
      reshape(Tensor::from(per_axis(node, "padding", 0, 2)), {std::ssize(sizes), 2});
  const Tensor start = node.input(1);
  Tensor x = pad(spread_out(node.input(), less_one(per_axis(node, "base_dilations", 1)), start),
                 take(padding, 0, 1), take(padding, 1, 1), {.value = start});
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (std::min({sizes[axis], strides[axis], dilations[axis]}) < 1) {
      fail("a window's size, stride and dilation must be positive");
    }
    if (sizes[axis] == 1 && strides[axis] == 1) continue;
    const int64_t span = (sizes[axis] - 1) * dilations[axis] + 1;
    const Tensor starts = arange(0, size_of(x, axis) - span + 1, strides[axis]);
    const Tensor offsets = arange(0, node.literal(span), dilations[axis]);
    x = reduced(take(x, expand_dims(starts, 1) + offsets, axis), axis + 1, combine);
  }
  return with_start(node, x, combine);
}

/// The windows of input 0 that begin at the indices in input 1, laid out as a gather's result or a
/// scatter's updates are. There each axis either counts windows or runs along one.
struct IndexedWindows {
  explicit IndexedWindows(const LiteNode& node) : operand(ranked_input(node, 0)) {
    starts = astype(ranked_input(node, 1), DType::kInt64);
    const auto vector_axis = node.option<int64_t>("index_vector_dim");
    starts =
        vector_axis == starts.rank() ? expand_dims(starts, -1) : moveaxis(starts, vector_axis, -1);
    indexed = normalize_axes(node.list<int64_t>("indexed_dims"), operand.rank());
    const Shape listed = node.list<int64_t>("window_dims");
    rank = starts.rank() - 1 + std::ssize(listed);
    window_axes = normalize_axes(listed, rank);
    const Dims collapsed = normalize_axes(node.list<int64_t>("collapsed_dims"), operand.rank());
    for (const int64_t axis : iota(operand.rank())) {
      if (!collapsed.contains(axis)) spanned.push_back(axis);
    }
    if (spanned.size() != window_axes.size()) throw Unsupported("batching axes");
  }

  /// The coordinate along `axis` of the operand of each window's first element.
  [[nodiscard]] Tensor first(int64_t axis) const {
    const auto* found = std::ranges::find(indexed, axis);
    if (found == indexed.end()) return zeros(Shape(rank, 1), DType::kInt64);
    return expand_dims(take(starts, found - indexed.begin(), -1), window_axes.to_vector());
  }

  /// The axis of the layout that runs along `axis` of the operand, if any.
  [[nodiscard]] std::optional<int64_t> along(int64_t axis) const {
    const auto* found = std::ranges::find(spanned, axis);
    if (found == spanned.end()) return std::nullopt;
    return window_axes[found - spanned.begin()];
  }

  /// Zeros with an element for each window.
  [[nodiscard]] Tensor origin() const {
    return expand_dims(zeros(shape_part(starts, 0, -1), DType::kInt64), window_axes.to_vector());
  }

  Tensor operand;
  Tensor starts;
  int64_t rank;
  Dims indexed;      ///< The operand's axis for each entry of an index.
  Dims spanned;      ///< The operand's axes that a window keeps,
  Dims window_axes;  ///< and where they lie in the layout.
};

/// A window is moved as far as it must be to fit.
OpOutputs Gather(const LiteNode& node) {
  node.ignore({"indices_are_sorted"});
  const IndexedWindows windows(node);
  const Shape sizes = per_axis(node, "slice_sizes", 1);
  Tensor places = windows.origin();
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const Tensor length = size_of(windows.operand, axis);
    Tensor at = clip(windows.first(axis), 0, length - sizes[axis]);
    if (const std::optional<int64_t> along = windows.along(axis)) {
      at = at +
           ops::with_trailing_axes(arange(0, node.literal(sizes[axis])), windows.rank - 1 - *along);
    }
    places = places * length + at;
  }
  return take(ravel(windows.operand), places);
}

/// An update that falls outside goes to a spare element, which is then dropped.
OpOutputs Scatter(const LiteNode& node) {
  node.ignore({"indices_are_sorted", "unique_indices"});
  const Combine combine = combination_of(node);
  const IndexedWindows windows(node);
  const Tensor& x = windows.operand;
  const Tensor updates = node.input(2, windows.rank);
  Tensor places = windows.origin();
  Tensor is_inside = scalar(true, DType::kBool);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Tensor at = windows.first(axis);
    if (const std::optional<int64_t> along = windows.along(axis)) {
      at = at + ops::positions_along(updates, *along);
    }
    is_inside = is_inside & (at >= 0) & (at < size_of(x, axis));
    places = places * size_of(x, axis) + at;
  }
  const Tensor flat =
      scatter(pad(ravel(x), 0, 1), where(is_inside, places, size_of(x)), updates, 0, combine);
  return reshape(slice(flat, 0, -1, 0), shape_of(x));
}

}  // namespace

void add_stablehlo_windows_importers(LiteImporters& table) {
  table.add({
      {"DILATE", Dilate},
      {"STABLEHLO_PAD", Pad, nullptr, "low high interior"},
      {"STABLEHLO_REDUCE", Reduce, nullptr, "dimensions body"},
      {"STABLEHLO_REDUCE_WINDOW", ReduceWindow, nullptr,
       "sizes strides base_dilations window_dilations padding body"},
      {"STABLEHLO_GATHER", Gather, nullptr,
       "window_dims collapsed_dims indexed_dims index_vector_dim slice_sizes indices_are_sorted"},
      {"STABLEHLO_SCATTER", Scatter, nullptr,
       "indices_are_sorted window_dims collapsed_dims indexed_dims index_vector_dim unique_indices "
       "body"},
  });
}

}  // namespace pullback::tflite
