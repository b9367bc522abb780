// Einstein summation, as transposes and matrix products.
#include <algorithm>
#include <cctype>

#include "ops/ranked.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback {
namespace {

using namespace ops;

/// A tensor with a label on each axis. A letter is its own label, and the axes under an ellipsis
/// count up to -1.
struct Term {
  Tensor value;
  Dims labels;

  [[nodiscard]] int64_t axis(int64_t label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }

  [[nodiscard]] Tensor arranged(const Dims& order) const {
    if (order == labels) return value;
    Shape axes;
    for (const int64_t label : order) axes.push_back(axis(label));
    return transpose(value, axes);
  }
};

Dims select(const Dims& labels, FunctionRef<bool(int64_t)> wanted) {
  Dims chosen;
  for (const int64_t label : labels) {
    if (wanted(label)) chosen.push_back(label);
  }
  return chosen;
}

/// Takes the diagonal of axes that share a label, and sums over those whose label is not `needed`.
Term simplified(Term term, const Dims& needed) {
  for (size_t i = 0; i < term.labels.size(); ++i) {
    const int64_t label = term.labels[i];
    const auto first = static_cast<size_t>(term.axis(label));
    if (first == i) continue;
    const Tensor pairs =
        moveaxis(moveaxis(term.value, static_cast<int64_t>(i), -1), term.axis(label), -1);
    term.value = diagonal(checked(pairs, equal(size_of(pairs, -1), size_of(pairs, -2)),
                                  "axes that share a label must have one length"));
    term.labels.erase(i);
    term.labels.erase(first);
    term.labels.push_back(label);
    return simplified(std::move(term), needed);
  }
  Shape unused;
  for (const int64_t label : term.labels) {
    if (!needed.contains(label)) unused.push_back(term.axis(label));
  }
  if (unused.empty()) return term;
  return {sum(term.value, Ints(unused)),
          select(term.labels, [&](int64_t label) { return needed.contains(label); })};
}

Term multiplied(const Term& a, const Term& b, const Dims& needed) {
  const Dims batch = select(
      a.labels, [&](int64_t label) { return b.labels.contains(label) && needed.contains(label); });
  const Dims inner = select(
      a.labels, [&](int64_t label) { return b.labels.contains(label) && !needed.contains(label); });
  const Dims rows = select(a.labels, [&](int64_t label) { return !b.labels.contains(label); });
  const Dims columns = select(b.labels, [&](int64_t label) { return !a.labels.contains(label); });
  const Tensor left = a.arranged(join(join(batch, rows), inner));
  const Tensor right = b.arranged(join(join(batch, inner), columns));

  const size_t start = batch.size();
  const Tensor row_shape = shape_part(left, start, start + rows.size());
  const Tensor column_shape = shape_part(right, start + inner.size());
  const Tensor left_inner = shape_part(left, start + rows.size());
  const Tensor right_inner = shape_part(right, start, start + inner.size());
  const std::optional<Dims> known = ir::known_ints(left_inner);
  const bool agree = known && known == ir::known_ints(right_inner);
  const Tensor inner_shape = agree ? left_inner : broadcast_shapes(left_inner, right_inner);
  const auto matrices = [&](Tensor x, const Tensor& down, const Tensor& across) {
    const Tensor leading = shape_part(x, 0, start);
    if (!agree) x = broadcast_to(x, concatenate({leading, down, across}));
    return reshape(x, concatenate({leading, prod(down, 0, true), prod(across, 0, true)}));
  };
  const Tensor first = matrices(left, row_shape, inner_shape);
  const Tensor second = matrices(right, inner_shape, column_shape);
  const Tensor result = inner.empty() ? first * second : matmul(first, second);
  return {reshape(result, concatenate({shape_part(result, 0, start), row_shape, column_shape})),
          join(join(batch, rows), columns)};
}

Tensor contract(const std::vector<Term>& terms, const Dims& output) {
  const auto needed_from = [&](size_t first) {
    Dims labels = output;
    for (size_t i = first; i < terms.size(); ++i) labels = join(labels, terms[i].labels);
    return labels;
  };
  Term result = simplified(terms[0], needed_from(1));
  for (size_t i = 1; i < terms.size(); ++i) {
    const Dims later = needed_from(i + 1);
    result = multiplied(result, simplified(terms[i], join(later, result.labels)), later);
  }
  return result.arranged(output);
}

constexpr std::string_view kEllipsis = "...";

/// The labels of one side, whose ellipsis, if it has one, stands for `hidden` axes.
Dims parse_labels(std::string_view text, int64_t hidden) {
  Dims labels;
  const size_t ellipsis = text.find(kEllipsis);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t label = -hidden; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0 && text[i] > 0) {
      labels.push_back(text[i]);
    } else {
      fail("\"{}\" is not a list of letters with at most one \"...\"", text);
    }
  }
  return labels;
}

Term parse_term(std::string_view text, const Tensor& operand) {
  const auto letters = static_cast<int64_t>(parse_labels(text, 0).size());
  const bool open = text.find(kEllipsis) != std::string_view::npos;
  if (!open && !operand.has_rank())
    return {ensure_shape(operand, Dims(letters, kUnknown)), parse_labels(text, 0)};
  if (open ? operand.rank() < letters : operand.rank() != letters) {
    fail("\"{}\" does not fit {}", text, to_string(ir::type_of(operand)));
  }
  return {operand, parse_labels(text, operand.rank() - letters)};
}

/// `given` has the labels of every operand. Without `text`, the result has those that occur once.
Dims parse_output(std::optional<std::string_view> text, Dims given) {
  std::sort(given.begin(), given.end());
  const int64_t hidden = given.empty() ? 0 : std::max<int64_t>(-given[0], 0);
  const auto once = [](const Dims& labels, int64_t label) {
    return std::count(labels.begin(), labels.end(), label) == 1;
  };
  if (!text) {
    return join(parse_labels(kEllipsis, hidden),
                select(given, [&](int64_t label) { return label > 0 && once(given, label); }));
  }
  Dims labels = parse_labels(*text, hidden);
  for (const int64_t label : labels) {
    if (!given.contains(label) || !once(labels, label)) {
      fail("the result's label '{}' must occur there once, and in an operand",
           static_cast<char>(label));
    }
  }
  return labels;
}

Tensor evaluate(std::string_view equation, const Tensors& operands) {
  const size_t arrow = equation.find("->");
  std::string_view inputs = equation.substr(0, arrow);
  const size_t count = std::count(inputs.begin(), inputs.end(), ',') + 1;
  if (count != operands.size()) fail("it names {} operands, but got {}", count, operands.size());
  std::vector<Term> terms;
  Dims given;
  for (const Tensor& operand : operands) {
    const std::string_view text = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(text.size() + 1, inputs.size()));
    given = join(given, terms.emplace_back(parse_term(text, operand)).labels);
  }
  return contract(terms, parse_output(arrow == std::string_view::npos
                                          ? std::nullopt
                                          : std::optional(equation.substr(arrow + 2)),
                                      given));
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  std::string compact(equation);
  if (equation.find(kEllipsis) != equation.npos &&
      !std::ranges::all_of(operands, &Tensor::has_rank)) {
    return once_ranked(operands, operands[0].dtype(),
                       [=](const Tensors& in) { return einsum(compact, in); });
  }
  std::erase(compact, ' ');
  try {
    return evaluate(compact, operands);
  } catch (const Error& error) {
    fail("einsum \"{}\": {}", equation, error.what());
  }
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_axes, const Shape& b_axes) {
  if (!a.has_rank() || !b.has_rank()) {
    return once_ranked({a, b}, a.dtype(),
                       [=](const Tensors& in) { return tensordot(in[0], in[1], a_axes, b_axes); });
  }
  const Dims left = normalize_axes(a_axes, a.rank());
  const Dims right = normalize_axes(b_axes, b.rank());
  bool fits = left.size() == right.size();
  for (size_t i = 0; fits && i < left.size(); ++i)
    fits = ir::compatible(Dims{a.dim(left[i])}, Dims{b.dim(right[i])});
  if (!fits) {
    fail("cannot pair axes {} of {} with axes {} of {}", list_text(left), to_string(ir::type_of(a)),
         list_text(right), to_string(ir::type_of(b)));
  }
  const Dims first = iota(a.rank());
  Dims second = iota(a.rank() + b.rank()).sub(a.rank());
  for (size_t i = 0; i < left.size(); ++i) second[right[i]] = left[i];
  return contract({{a, first}, {b, second}}, select(join(first, second), [&](int64_t label) {
                    return !left.contains(label);
                  }));
}

}  // namespace pullback
