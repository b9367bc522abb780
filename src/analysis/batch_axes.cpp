#include "analysis/batch_axes.h"

#include <algorithm>
#include <cmath>

#include "analysis/decoder.h"
#include "analysis/queries.h"
#include "analysis/trial_run.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using ir::Value;

bool has_axes(const Value* value) {
  return value->type.kind == Kind::kArray && value->type.shape != Dims();
}

bool is_recurrent(const ir::Node& node) { return node.is(ops::kLstm, ops::kGru, ops::kWhile); }

/// What is known of how the entries along one axis of an input affect each other.
struct Evidence {
  enum Verdict : std::uint8_t {
    kUnknown,
    kMixed,
    kCoupled,  ///< They affect each other, but their order makes no difference.
    kApart,
  };

  Verdict verdict = kUnknown;
  std::string source = {};
  AxisTrace trace = {};
  /// Whether the trace finds the axis in a result.
  bool arrives = false;
  const ir::Node* mixer = nullptr;
};

/// `array` with the entries of an axis moved on by one, and the last one first.
Array rolled(const Array& array, size_t axis) {
  const int64_t rest = array.shape[axis] - 1;
  const Array result = Array::empty(array.dtype, array.shape);
  copy(array.narrowed(axis, 0, rest), result.narrowed(axis, 1, rest));
  copy(array.narrowed(axis, rest, 1), result.narrowed(axis, 0, 1));
  return result;
}

/// The sum of the absolute differences; infinite if the arrays cannot be compared.
double distance(const Array& a, const Array& b) {
  if (a.shape != b.shape) return INFINITY;
  const Array x = contiguous(a);
  const Array y = contiguous(b);
  double total = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double gap = std::abs(x.as<double>()[i] - y.as<double>()[i]);
    if (!std::isnan(gap)) total += gap;
  }
  return total;
}

/// The runs that test an axis, for one result.
struct Response {
  const Array& plain;
  const Array& reordered;  ///< With the entries rolled.
  const Array& changed;    ///< With another first entry.
  /// With another last entry. Null unless the entries need not follow their order.
  const Array* changed_last;
  double tolerance;  ///< For rounding, as a share of the difference between entries.
  double coupling;   ///< How much the others' results may change, as such a share.

  /// Whether one of the result's axes follows the `count` entries, which then goes to `fate`.
  [[nodiscard]] Evidence::Verdict verdict(int64_t count, AxisFate& fate) const {
    if (!plain.defined() || plain.rank() == 0 || plain.shape != reordered.shape ||
        plain.shape != changed.shape) {
      return Evidence::kUnknown;
    }
    const double spread = distance(plain, reordered);
    if (spread == 0) {
      const bool pooled = !plain.shape.contains(count) && distance(plain, changed) > 0;
      return pooled ? Evidence::kMixed : Evidence::kUnknown;
    }
    for (size_t axis = 0; axis < plain.rank(); ++axis) {
      if (plain.shape[axis] % count != 0) continue;
      const int64_t share = plain.shape[axis] / count;
      // The entries may have been merged with the axis behind them, or with the one before.
      for (const int64_t inner : {share, int64_t{1}}) {
        const int64_t width = inner * product(plain.shape.sub(axis + 1));
        const Dims shape{plain.size() / count / width, count, width};
        const auto leaves_alone = [&](const Array& other, int64_t first) {
          const auto rest = [&](const Array& x) {
            return x.reshaped(shape).narrowed(1, first, count - 1);
          };
          return other.shape == plain.shape &&
                 distance(rest(plain), rest(other)) <= coupling * spread;
        };
        const bool apart = leaves_alone(changed, 1);
        const bool follows = distance(rolled(plain.reshaped(shape), 1), reordered.reshaped(shape)) <
                             tolerance * spread;
        const bool stays = changed_last != nullptr && apart && leaves_alone(*changed_last, 0) &&
                           distance(plain, changed) > coupling * spread;
        if (!follows && !stays) continue;
        if (inner == share) fate = {AxisFate::kKept, axis};
        return apart ? Evidence::kApart : Evidence::kCoupled;
      }
    }
    return Evidence::kMixed;
  }
};

/// `shape` with the lengths that the graph insists on, though the input leaves them open.
Dims with_baked_lengths(const Computation& needed, const Value* input, Dims shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if ((*input->type.shape)[axis] != kUnknown) continue;
    int64_t least = INT64_MAX;
    for (const auto& [value, fate] : trace_axis(needed, input, axis)) {
      const int64_t length = fate.kind == AxisFate::kKept ? (*value->type.shape)[fate.axis] : 0;
      if (length > 1) least = std::min(least, length);
    }
    constexpr int64_t kLongest = 4096;
    if (least <= kLongest) shape[axis] = least;
  }
  return shape;
}

/// Entries are examples if their results follow them when they are reordered, and if changing one
/// leaves the others' results alone.
void try_axis(const Computation& needed, const Value* input, size_t axis, Evidence& evidence) {
  constexpr int64_t kOpenLength = 4;
  TrialRun trial(needed, kOpenLength);
  const auto feed = std::ranges::find(trial.feeds, input, &runtime::Feed::value);
  if (feed == trial.feeds.end() || input->type.dtype == DType::kString ||
      input->type.shape->contains(0))
    return;
  Datum& fed = feed->datum;
  const Array x = TrialRun::random_like(
      Array::scalar(0, input->type.dtype)
          .broadcast(with_baked_lengths(needed, input, std::get<Array>(fed).shape)),
      0);
  const auto run_on = [&](const Array& array, std::uint64_t seed = 0) {
    fed = array;
    return trial.run(seed);
  };
  const auto plain = run_on(x);
  if (!plain) return;
  const auto run_with_another = [&](int64_t entry) {
    const Array other = clone(x);
    copy(TrialRun::random_like(x, 1).narrowed(axis, entry, 1), other.narrowed(axis, entry, 1));
    return run_on(other);
  };
  const auto reordered = run_on(rolled(x, axis));
  const auto changed = run_with_another(0);
  if (!reordered || !changed) return;

  bool halves = false;
  bool quantizes = false;
  bool draws = false;
  bool recurs = false;
  for_each_nested(needed.nodes, [&](const ir::Node& node) {
    for (const Value& output : node.outputs)
      halves |= is_float(output.type.dtype) && item_size(output.type.dtype) < 4;
    quantizes |= quantizes_by_batch(node);
    draws |= node.is(ops::kRandomKey);
    recurs |= is_recurrent(node);
  });
  // The draws may lie in a branch that is not taken.
  if (const auto again = draws ? run_on(x, 1) : std::nullopt) {
    draws = !std::ranges::equal(*plain, *again, [](const Array& a, const Array& b) {
      return !a.defined() || distance(a, b) == 0;
    });
  }
  // Random draws, and a first state that is stored for each row, stay when the entries move.
  const auto changed_last = draws || recurs ? run_with_another(x.shape[axis] - 1) : std::nullopt;
  std::vector<Evidence::Verdict> verdicts;
  for (size_t i = 0; i < needed.results.size(); ++i) {
    // An entry that stays in its place is rounded as before, unless a quantiser's range changes.
    const Response response{(*plain)[i],           (*reordered)[i],
                            (*changed)[i],         changed_last ? &(*changed_last)[i] : nullptr,
                            halves ? 0.05 : 0.005, quantizes ? 0.1 : 1e-5};
    verdicts.push_back(response.verdict(x.shape[axis], evidence.trace[needed.results[i]]));
  }
  const auto any = [&](Evidence::Verdict verdict) {
    return std::ranges::count(verdicts, verdict) > 0;
  };
  if (any(Evidence::kApart) || any(Evidence::kCoupled)) {
    const bool apart = !any(Evidence::kCoupled) && !any(Evidence::kMixed);
    evidence.verdict = apart ? Evidence::kApart : Evidence::kCoupled;
  } else if (any(Evidence::kMixed) && !draws) {
    evidence.verdict = Evidence::kMixed;
  } else {
    return;
  }
  evidence.source =
      evidence.verdict == Evidence::kMixed
          ? fmt::format("in a trial run, the entries of axis {} affect each other", axis)
          : "a trial run";
}

/// What the graph shows. `proven` tells whether that is the last word.
Evidence follow_axis(const Computation& needed, const Value* input, size_t axis, bool& proven) {
  Evidence evidence{.trace = trace_axis(needed, input, axis)};
  const ir::Node* pooler = nullptr;
  proven = true;
  for (const Value* result : needed.results) {
    const auto found = evidence.trace.find(result);
    if (found == evidence.trace.end() || result->type.kind != Kind::kArray) continue;
    const AxisFate& fate = found->second;
    if (fate.kind == AxisFate::kMixed) evidence.mixer = fate.cause;
    // A lone number, such as a loss, sums the examples up.
    const bool pooled = fate.kind == AxisFate::kPooled && has_axes(result);
    if (pooled) pooler = fate.cause;
    evidence.arrives |= fate.kind == AxisFate::kKept;
    proven &= fate.proven && fate.kind != AxisFate::kLost && !pooled;
  }
  const bool single = (*input->type.shape)[axis] == 1;
  const ir::Node* cause = evidence.mixer != nullptr    ? evidence.mixer
                          : evidence.arrives || single ? nullptr
                                                       : pooler;
  if (cause != nullptr) {
    evidence.verdict = Evidence::kMixed;
    evidence.source = fmt::format("{} combines the entries of axis {}", describe(*cause), axis);
  } else if (proven) {
    evidence.verdict = Evidence::kApart;
    evidence.source = "the graph keeps its entries apart";
  }
  proven |= evidence.mixer != nullptr || single;
  return evidence;
}

Evidence examine(const Computation& needed, const Value* input, size_t axis) {
  const Dims& shape = *input->type.shape;
  // The last axis of floats, if its length is fixed, holds one example's features.
  if (axis + 1 == shape.size() && shape[axis] != kUnknown && shape != Dims{1} &&
      (axis == 0 || is_float(input->type.dtype))) {
    return {Evidence::kMixed, "a vector of fixed length"};
  }
  bool proven = false;
  Evidence evidence = follow_axis(needed, input, axis, proven);
  if (!proven) try_axis(needed, input, axis, evidence);
  return evidence;
}

/// The axis of the examples in `input`, with the evidence for it or against the first axis.
std::pair<std::optional<size_t>, Evidence> choose_axis(const Computation& needed,
                                                       const Value* input) {
  const Dims& shape = *input->type.shape;
  std::vector<Evidence> all{examine(needed, input, 0)};
  const auto chosen = [&](size_t axis) {
    if (all[axis].verdict == Evidence::kUnknown || all[axis].verdict == Evidence::kMixed)
      all[axis].source = shape[axis] == 1 ? "its length is 1" : "its length is open";
    return std::pair(std::optional(axis), std::move(all[axis]));
  };
  const Evidence::Verdict first = all[0].verdict;
  if (first == Evidence::kApart || (first == Evidence::kUnknown && shape[0] <= 1)) return chosen(0);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    all.push_back(examine(needed, input, axis));
    if (all[axis].verdict == Evidence::kApart && shape[axis] != 1) return chosen(axis);
  }
  if (first == Evidence::kCoupled && shape[0] == kUnknown) return chosen(0);
  const ir::Node* mixer = all[0].mixer;
  const bool recurs = mixer != nullptr && is_recurrent(*mixer);
  const auto has_single_axis = [](const Value* result) {
    return result->type.shape &&
           (result->type.shape->contains(1) || result->type.shape->contains(kUnknown));
  };
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (all[axis].verdict == Evidence::kMixed || shape[axis] > 1) continue;
    if (all[axis].arrives || all[axis].verdict == Evidence::kCoupled ||
        (shape[axis] == 1 && all[axis].verdict == Evidence::kUnknown &&
         (recurs || std::ranges::any_of(needed.results, has_single_axis)))) {
      return chosen(axis);
    }
  }
  // More entries than one have no other reading, unless they could be steps in time.
  if (shape[0] == 1 && !recurs) {
    all[0].trace.clear();
    return chosen(0);
  }
  if (first != Evidence::kMixed)
    all[0].source = "nothing shows that the entries of an axis stay apart";
  return {std::nullopt, std::move(all[0])};
}

/// The axis of another input that meets the examples, which lie along `main_axis` of `main_input`
/// and have the trace `examples`.
std::optional<size_t> matching_axis(const Computation& needed, const Value* input,
                                    const Value* main_input, size_t main_axis,
                                    const AxisTrace& examples) {
  if (!input->type.shape) return 0;
  bool first_is_mixed = false;
  for (size_t axis = 0; axis < input->type.shape->size(); ++axis) {
    const AxisTrace trace = trace_axis(needed, input, axis);
    for (const auto& [value, fate] : trace) {
      if (fate.kind == AxisFate::kKept && axis_in(examples, value) == fate.axis) return axis;
      first_is_mixed |= axis == 0 && fate.kind == AxisFate::kMixed;
    }
  }
  const auto length = [&](const Value* value) {
    return value->type.shape->sub(main_axis, main_axis + 1);
  };
  if (main_axis > 0 && length(input) == length(main_input)) return main_axis;
  return first_is_mixed ? std::nullopt : std::optional<size_t>(0);
}

}  // namespace

struct BatchAxes::Findings {
  /// No made-up feeds fit a decoder's cache and its mask, and the roles of its inputs say it all.
  static std::optional<Findings> of_decoder(const ir::Module& module) {
    const std::optional<TextDecoder> decoder = decoder_of(module);
    if (!decoder || (decoder->caches.empty() && !decoder->has_encoder)) return std::nullopt;
    Findings found{decoder->inputs.tokens, {0, "it is a decoder's input for rows of tokens"}};
    for (const Value* shared : {decoder->inputs.branch, decoder->inputs.cache_positions})
      found.inputs[shared] = std::nullopt;
    for (const KeyValueCache& cache : decoder->caches)
      found.inputs[cache.past] = found.inputs[cache.present] = cache.batch_axis;
    return found;
  }

  const Value* input = nullptr;
  Answer<std::optional<size_t>> answer{0, "the input's shape is open"};
  bool independent = true;
  AxisTrace trace = {};
  std::unordered_map<const Value*, std::optional<size_t>> inputs = {};
};

const BatchAxes::Findings& BatchAxes::findings() const {
  if (findings_) return *findings_;
  if (auto known = results_.empty() ? std::nullopt
                                    : Findings::of_decoder(*results_[0]->node->region->module))
    return *(findings_ = std::make_shared<const Findings>(std::move(*known)));
  ir::Values results = results_;
  if (!results.empty() && std::ranges::none_of(results, has_axes)) {
    // A loss shows less of the examples than the outputs do.
    for (const Value* output : results[0]->node->region->module->outputs())
      results.push_back(output);
  }
  const Computation needed(results);
  ir::Values inputs;
  if (!results.empty()) inputs = needed_inputs(*results[0]->node->region->module, results);
  std::erase_if(inputs, std::not_fn(has_axes));
  Findings found;
  if (!inputs.empty()) found.input = inputs[0];
  if (found.input != nullptr && found.input->type.shape) {
    // An input without examples, such as a vector of options, may come first.
    auto [axis, evidence] = choose_axis(needed, found.input);
    for (size_t i = 1; !axis && i < inputs.size(); ++i) {
      if (!inputs[i]->type.shape || found.input->type.shape->size() > 1) break;
      std::tie(axis, evidence) = choose_axis(needed, found.input = inputs[i]);
    }
    found.answer = {axis, evidence.source};
    found.independent = evidence.verdict != Evidence::kCoupled;
    found.trace = std::move(evidence.trace);
    for (const Value* input : inputs) {
      found.inputs[input] = input == found.input || !axis
                                ? axis
                                : matching_axis(needed, input, found.input, *axis, found.trace);
    }
  }
  findings_ = std::make_shared<const Findings>(std::move(found));
  return *findings_;
}

const Value* BatchAxes::main_input() const { return findings().input; }

const Answer<std::optional<size_t>>& BatchAxes::answer() const { return findings().answer; }

bool BatchAxes::independent() const { return findings().independent; }

std::optional<size_t> BatchAxes::of(const Value* value) const {
  const Findings& found = findings();
  const std::optional<size_t> axis = found.answer.value;
  if (!axis || !has_axes(value)) return std::nullopt;
  if (const auto input = found.inputs.find(value); input != found.inputs.end())
    return input->second;
  if (const std::optional<size_t> traced = axis_in(found.trace, value)) return traced;
  if (*axis == 0 || !value->type.shape) return 0;
  // The trace is lost, so the lengths must tell.
  const Dims& shape = *value->type.shape;
  const int64_t length = (*found.input->type.shape)[*axis];
  if (length != kUnknown && *axis < shape.size() && shape[*axis] == length &&
      shape.size() == found.input->type.shape->size()) {
    return axis;
  }
  const auto* same = std::ranges::find(shape, length);
  return same == shape.end() ? 0 : same - shape.begin();
}

size_t BatchAxes::of_labels(const Value* output, const Dims& shape, int64_t rows) const {
  size_t axis = of(output).value_or(0);
  const std::optional<Dims>& scores = output->type.shape;
  if (scores && shape.size() < scores->size()) axis -= std::ranges::count(scores->sub(0, axis), 1);
  if (axis > 0) return axis < shape.size() && shape[axis] == rows ? axis : 0;
  // The output may have merged the steps and the examples, while the labels keep them apart.
  axis = answer().value.value_or(0);
  if (axis == 0 || axis >= shape.size() || shape[axis] != rows) return 0;
  const bool has_no_room =
      scores && product(scores->sub(0, 1)) > 1 && (*scores)[0] != (*main_input()->type.shape)[axis];
  return shape[0] != rows || has_no_room ? axis : 0;
}

}  // namespace pullback::analysis
