// Lists become sequences. Those have no gaps, so an unwritten element is an empty vector, which a
// read turns into zeros. Tapes and scan outputs are shown to need none, and are only appended to.
#include <algorithm>

#include "formats/onnx/export/exporters.h"
#include "formats/onnx/export/list_history.h"
#include "formats/onnx/tensors.h"
#include "graph/all_ops.h"
#include "ops/list.h"
#include "passes/match.h"

namespace pullback::onnx {
namespace {

using passes::Match;

/// The sequence ops, on the list of one node.
class SequenceOps {
 public:
  explicit SequenceOps(const Export& e, DType dtype)
      : e_(e), dtype_(dtype), history_(history_of(e.node.inputs[0])) {}
  explicit SequenceOps(const Export& e) : SequenceOps(e, e.input().dtype()) {}

  [[nodiscard]] const ListHistory& history() const { return history_; }
  [[nodiscard]] Tensor gap() const { return zeros({0}, dtype_); }
  [[nodiscard]] static Tensor is_gap(const Tensor& x) {
    return equal(size_of(x), 0) & equal(rank_of(x), 1);
  }

  [[nodiscard]] Tensor empty() const {
    return e_.emit({"SequenceEmpty", {{"dtype", to_data_type(dtype_)}}}, {},
                   ir::Type::list(dtype_));
  }
  [[nodiscard]] Tensor size(const Tensor& list) const {
    return e_.emit({"SequenceLength"}, {list}, {DType::kInt64, Dims()});
  }
  [[nodiscard]] Tensor at(const Tensor& list, const Tensor& i) const {
    return e_.emit({"SequenceAt"}, {list, i}, ir::Type{dtype_});
  }
  [[nodiscard]] Tensor at_or_gap(const Tensor& list, const Tensor& i) const {
    return choose((i >= 0) & (i < size(list)), [&] { return at(list, i); }, [&] { return gap(); });
  }
  [[nodiscard]] Tensor insert(const Tensor& list, const Tensor& x, const Tensor& i = {}) const {
    return e_.emit({"SequenceInsert"}, {list, x, i}, ir::type_of(list));
  }
  [[nodiscard]] Tensor erase(const Tensor& list, const Tensor& i = {}) const {
    return e_.emit({"SequenceErase"}, {list, i}, ir::type_of(list));
  }
  [[nodiscard]] Tensor replace(const Tensor& list, const Tensor& i, const Tensor& x) const {
    return insert(erase(list, i), x, i);
  }

  [[nodiscard]] Tensor choose(const Tensor& condition, FunctionRef<Tensor()> if_true,
                              FunctionRef<Tensor()> if_false) const {
    return ir::build_if(
        e_.module, condition, [&] { return Tensors{if_true()}; },
        [&] { return Tensors{if_false()}; })[0];
  }

  /// `state` after `step(i, state)` for each `i` below `count`.
  [[nodiscard]] Tensor fold(const Tensor& count, const Tensor& state,
                            FunctionRef<Tensor(const Tensor&, const Tensor&)> step) const {
    return ir::build_while(e_.module, count > 0, {state, index(0)}, [&](const Tensors& now) {
      const Tensor next = now[1] + 1;
      return Tensors{next < count, step(now[1], now[0]), next};
    })[0];
  }

  [[nodiscard]] Tensor extended(const Tensor& list, const Tensor& least) const {
    return fold(least - size(list), list,
                [&](const Tensor&, const Tensor& longer) { return insert(longer, gap()); });
  }

  /// `change(list, i, value)` for the one index in input 1 or for each of them.
  [[nodiscard]] Tensor for_each_index(
      FunctionRef<Tensor(const Tensor&, const Tensor&, const Tensor&)> change) const {
    const Tensor indices = astype(e_.input(1), DType::kInt64);
    const Tensor values = e_.inputs.size() > 2 ? e_.input(2) : indices;
    if (indices.has_rank() && indices.rank() == 0) return change(e_.input(), indices, values);
    const Tensor all = ravel(indices);
    const Tensor rows =
        indices.has_rank()
            ? values
            : reshape(values,
                      ops::joined({size_of(all), ops::shape_part(values, rank_of(indices))}));
    return fold(size_of(all), e_.input(), [&](const Tensor& k, const Tensor& list) {
      return change(list, take(all, k), take(rows, k));
    });
  }

  /// What the list's type and operand `i` say of an element's shape, with 0 for unknown lengths.
  [[nodiscard]] Tensor declared_shape(size_t i) const {
    const std::optional<Dims>& own = e_.node.inputs[0]->type.shape;
    if (i >= e_.inputs.size()) return maximum(Tensor::from(own.value_or(Dims()).to_vector()), 0);
    const Tensor given = maximum(astype(e_.input(i), DType::kInt64), 0);
    return own ? maximum(given, Tensor::from(own->to_vector())) : given;
  }

  /// The shape of a written one among `count` elements; or else `otherwise`.
  [[nodiscard]] Tensor written_shape(const Tensor& count, const Tensor& otherwise,
                                     FunctionRef<Tensor(const Tensor&)> element) const {
    return fold(count, otherwise, [&](const Tensor& k, const Tensor& found) {
      const Tensor x = element(k);
      return choose(
          is_gap(x), [&] { return found; }, [&] { return shape_of(x); });
    });
  }

  [[nodiscard]] Tensor or_zeros(const Tensor& x, FunctionRef<Tensor()> shape) const {
    return choose(
        is_gap(x), [&] { return zeros(shape(), dtype_); }, [&] { return x; });
  }

  /// `count` elements joined along `axis`, or stacked; `if_none` is the shape when there are none.
  [[nodiscard]] Tensor joined(const Tensor& count, std::optional<int64_t> axis,
                              const Tensor& if_none,
                              FunctionRef<Tensor(const Tensor&)> element) const {
    const auto join_all = [&] {
      const Tensor parts = fold(count, empty(), [&](const Tensor& k, const Tensor& list) {
        return insert(list, element(k));
      });
      return e_.emit({"ConcatFromSequence", {{"axis", axis.value_or(0)}, {"new_axis", !axis}}},
                     {parts}, ir::Type{dtype_});
    };
    return choose(count > 0, join_all, [&] { return zeros(if_none, dtype_); });
  }

  /// A sequence's type says nothing of shapes, so what is known of the result is stated again.
  [[nodiscard]] Tensor typed(const Tensor& x) const {
    const std::optional<Dims>& shape = e_.type().shape;
    if (!shape) return x;
    Shape lengths = shape->to_vector();
    const bool has_zero = shape->contains(0);
    if (has_zero && shape->contains(kUnknown)) return ops::ensure_shape(x, *shape);
    std::ranges::replace(lengths, kUnknown, 0);
    return e_.emit({"Reshape", {{"allowzero", has_zero}}}, {x, Tensor::from(lengths)});
  }

 private:
  const Export& e_;
  DType dtype_;
  ListHistory history_;
};

Tensor position(const Export& e) { return scalar(e.input(1), DType::kInt64); }

Form new_form(const Export& e) {
  const SequenceOps s(e, e.type().dtype);
  const Tensor list = ir::known_ints(e.input()) == Dims{0}
                          ? s.empty()
                          : s.extended(s.empty(), scalar(e.input(), DType::kInt64));
  return e.emit({"Identity"}, {list});
}

Form read_form(const Export& e) {
  const SequenceOps s(e);
  const Tensor& list = e.input();
  const bool past_end = e.node.is(ops::kListReadOrZero);
  const bool has_gaps = past_end || s.history().has_gaps;
  const auto element = [&](const Tensor& i) {
    return past_end ? s.at_or_gap(list, i) : s.at(list, i);
  };
  const bool is_static =
      e.node.inputs[0]->type.shape && !e.node.inputs[0]->type.shape->contains(kUnknown);
  const auto gap_shape = [&] {
    if (is_static || !s.history().uniform) return s.declared_shape(2);
    return s.written_shape(s.size(list), s.declared_shape(2),
                           [&](const Tensor& k) { return s.at(list, k); });
  };
  const Tensor indices = astype(e.input(1), DType::kInt64);
  if (indices.has_rank() && indices.rank() == 0) {
    return s.typed(has_gaps ? s.or_zeros(element(indices), gap_shape) : element(indices));
  }
  const Tensor all = ravel(indices);
  const Tensor count = size_of(all);
  const auto chosen = [&](const Tensor& k) { return element(take(all, k)); };
  Tensor shape = has_gaps && !is_static ? s.written_shape(count, gap_shape(), chosen) : gap_shape();
  const Tensor stacked = s.joined(count, {}, ops::joined({0, shape}), [&](const Tensor& k) {
    return has_gaps ? s.or_zeros(chosen(k), [&] { return shape; }) : chosen(k);
  });
  if (indices.has_rank()) return s.typed(stacked);
  return reshape(stacked, ops::joined({shape_of(indices), ops::shape_part(stacked, 1)}));
}

Form write_form(const Export& e) {
  const SequenceOps s(e);
  if (appends(e.node)) return s.insert(e.input(), e.input(2));
  return s.for_each_index([&](const Tensor& list, const Tensor& i, const Tensor& value) {
    return s.replace(s.history().growing ? s.extended(list, i + 1) : list, i, value);
  });
}

Tensor accumulated(const SequenceOps& s, const Tensor& list, const Tensor& i, const Tensor& value) {
  const Tensor longer = s.extended(list, i + 1);
  const Tensor old = s.at(longer, i);
  return s.replace(
      longer, i,
      s.choose(
          SequenceOps::is_gap(old), [&] { return value; }, [&] { return old + value; }));
}

Form accumulate_form(const Export& e) {
  const SequenceOps s(e);
  return s.for_each_index([&](const Tensor& list, const Tensor& i, const Tensor& value) {
    return accumulated(s, list, i, value);
  });
}

Form clear_form(const Export& e) {
  const SequenceOps s(e);
  return s.for_each_index([&](const Tensor& list, const Tensor& i, const Tensor&) {
    return s.choose(
        i < s.size(list), [&] { return s.replace(list, i, s.gap()); }, [&] { return list; });
  });
}

Form add_form(const Export& e) {
  const SequenceOps s(e);
  return s.fold(s.size(e.input(1)), e.input(0), [&](const Tensor& i, const Tensor& list) {
    const Tensor value = s.at(e.input(1), i);
    return s.choose(
        SequenceOps::is_gap(value), [&] { return list; },
        [&] { return accumulated(s, list, i, value); });
  });
}

Form split_form(const Export& e) {
  const SequenceOps s(e);
  const Tensor lengths = Ints(e.input(1)).tensor();
  const Tensor ends = cumsum(lengths, 0);
  const Tensor list =
      s.fold(size_of(lengths), s.empty(), [&](const Tensor& i, const Tensor& parts) {
        const Tensor end = take(ends, i);
        return s.insert(parts, slice(e.input(), end - take(lengths, i), end, e.integer("axis")));
      });
  return e.emit({"Identity"}, {list});
}

Form unsplit_form(const Export& e) {
  const SequenceOps s(e);
  const int64_t axis = e.integer("axis");
  const Tensor lengths = Ints(e.input(1)).tensor();
  return s.typed(s.joined(size_of(lengths), axis, e.input(2), [&](const Tensor& i) {
    return s.or_zeros(s.at_or_gap(e.input(), i),
                      [&] { return scatter(e.input(2), index(axis), take(lengths, i)); });
  }));
}

Form concatenate_form(const Export& e) {
  const SequenceOps s(e);
  const int64_t axis = e.integer("axis");
  const Tensor count = s.size(e.input());
  const bool is_declared = e.inputs.size() > 1 || e.node.inputs[0]->type.shape;
  Tensor shape = is_declared ? s.declared_shape(1) : Tensor::from(Shape{0});
  const auto element = [&](const Tensor& i) {
    const Tensor x = s.at(e.input(), i);
    return s.history().has_gaps ? s.or_zeros(x, [&] { return shape; }) : x;
  };
  const Tensor lengths =
      s.fold(count, zeros({0}, DType::kInt64), [&](const Tensor& i, const Tensor& all) {
        return ops::joined({all, size_of(element(i), axis)});
      });
  const Tensor if_none = is_declared ? scatter(shape, index(axis), index(0)) : shape;
  return Tensors{s.typed(s.joined(count, axis, if_none, element)), lengths};
}

Form position_form(const Export& e) {
  return ops::wrap_index(position(e), SequenceOps(e).size(e.input()));
}

Form insert_form(const Export& e) {
  const SequenceOps s(e);
  const Match place = e.node.inputs[1];
  const Tensor value = e.inputs.size() > 2 ? e.input(2) : s.gap();
  if (place.as(ops::kListSize)[0].same(e.node.inputs[0])) return s.insert(e.input(), value);
  const Tensor list = place.as(ops::kListPosition) ? e.input() : s.extended(e.input(), position(e));
  return s.insert(list, value, position(e));
}

/// Only a cotangent may be shorter than the position.
Form erase_form(const Export& e) {
  const SequenceOps s(e);
  const Tensor i = position(e);
  return s.choose(
      i < s.size(e.input()), [&] { return s.erase(e.input(), i); }, [&] { return e.input(); });
}

Form resize_form(const Export& e) {
  const SequenceOps s(e);
  const Tensor longer = s.extended(e.input(), position(e));
  return s.fold(s.size(longer) - position(e), longer,
                [&](const Tensor&, const Tensor& list) { return s.erase(list); });
}

}  // namespace

void add_lists_exporters(ExporterTable& table) {
  table.add(Takes::kAll, {
                             {ops::kListAccumulate, accumulate_form},
                             {ops::kListAdd, add_form},
                             {ops::kListClear, clear_form},
                             {ops::kListConcatenate, concatenate_form},
                             {ops::kListErase, erase_form},
                             {ops::kListInsert, insert_form},
                             {ops::kListNew, new_form},
                             {ops::kListPosition, position_form},
                             {ops::kListRead, read_form},
                             {ops::kListReadOrZero, read_form},
                             {ops::kListResize, resize_form},
                             {ops::kListSize, "SequenceLength"},
                             {ops::kListSplit, split_form},
                             {ops::kListUnsplit, unsplit_form},
                             {ops::kListWrite, write_form},
                         });
}

}  // namespace pullback::onnx
