// If, and the ops that loop over a subgraph.

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/list.h"

namespace pullback::onnx {
namespace {

Tensor index(int64_t value) { return scalar(value, DType::kInt64); }

Tensors part(const Tensors& all, size_t first, size_t count) {
  if (first + count > all.size()) fail("it needs {} values, but has {}", first + count, all.size());
  const auto begin = all.begin() + static_cast<int64_t>(first);
  return {begin, begin + static_cast<int64_t>(count)};
}

Tensors concatenated(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

OpOutputs If(const OnnxNode& node) {
  const Tensor predicate = node.input();
  const std::optional<Dims> known = ir::known_ints(predicate);
  std::optional<std::string> first_error;
  ir::Types chosen;
  // An arm that does not fit the static shapes fails only if it runs.
  const auto arm = [&](bool which) {
    const GraphProto& graph = node.graph(which ? "then_branch" : "else_branch");
    try {
      Tensors results = node.call(graph);
      if (known == Dims{which ? 1 : 0}) {
        for (const Tensor& result : results) chosen.push_back(ir::type_of(result));
      }
      return results;
    } catch (const Unsupported&) {
      throw;
    } catch (const Error& error) {
      if (first_error) fail("{}", *first_error);
      first_error = error.what();
      return ir::failure(node.module(), error.what(), ir::Types(node.output_count()));
    }
  };
  Tensors results = ir::build_if(
      node.module(), predicate, [&] { return arm(true); }, [&] { return arm(false); });
  // PyTorch squeezes an axis in one arm only, by a test that static shapes often decide.
  for (size_t i = 0; i < chosen.size() && i < results.size(); ++i) {
    const ir::Type type = ir::type_of(results[i]);
    if (type.kind == Kind::kArray && !type.optional && !type.shape && chosen[i].shape) {
      results[i] = ops::ensure_shape(results[i], *chosen[i].shape);
    }
  }
  return results;
}

/// The final state of a loop, and its scan outputs.
struct LoopResults {
  Tensors state;
  Tensors lists;    ///< A list for each scan output.
  ir::Types types;  ///< The types of the lists' elements.

  [[nodiscard]] Tensor stacked(size_t i) const {
    const std::optional<Dims>& shape = types[i].shape;
    return ops::list_stack(lists[i], shape ? Tensor::from(shape->to_vector()) : Tensor());
  }
};

/// Maps the number of a step and the state to (whether to go on, state..., elements...).
using LoopBody = FunctionRef<Tensors(const Tensor&, const Tensors&)>;

/// The types of the last `count` outputs of `body`: as declared, or else as a trial import finds.
ir::Types element_types(const OnnxNode& node, const GraphProto& body, size_t count,
                        const Tensors& state, LoopBody step) {
  ir::Types types;
  for (size_t i = body.outputs.size() - count; i < body.outputs.size(); ++i) {
    if (const std::optional<ir::Type> type = parse_type(body.outputs[i].type))
      types.push_back(*type);
  }
  if (types.size() == count) return types;
  const ir::Scope trial(node.module().add_region(ir::current_region(node.module())));
  const Tensor number =
      ir::wrap(ir::add_parameter(ir::current_region(node.module()), {DType::kInt64, Dims()}));
  types.clear();
  for (const Tensor& element : part(step(number, state), 1 + state.size(), count)) {
    types.push_back(ir::type_of(element));
  }
  return types;
}

/// Takes steps while `go` holds, and no more than `limit`. Either may be undefined.
LoopResults run_loop(const OnnxNode& node, const GraphProto& body, const Tensor& limit,
                     const Tensor& go, const Tensors& state, size_t element_count, LoopBody step) {
  if (element_count > body.outputs.size()) fail("its body has too few outputs");
  LoopResults looped{.types = element_types(node, body, element_count, state, step)};
  const auto condition = [&](const Tensor& number, const Tensor& wish) {
    if (!limit.defined()) return go.defined() ? as_scalar(wish) : scalar(true, DType::kBool);
    return go.defined() ? (number < limit) & as_scalar(wish) : number < limit;
  };
  Tensors first = state;
  for (const ir::Type& type : looped.types) first.push_back(ops::list_new(index(0), type.dtype));
  first.push_back(index(0));
  const Tensors last =
      ir::build_while(node.module(), condition(index(0), go), first, [&](const Tensors& now) {
        Tensors next = step(now.back(), part(now, 0, state.size()));
        if (next.size() != now.size())
          fail("its body must give {} values, not {}", now.size() - 1, next.size() - 1);
        for (size_t i = 0; i < element_count; ++i) {
          Tensor& element = next[1 + state.size() + i];
          if (element.has_rank()) looped.types[i] = ir::type_of(element);
          element = ops::list_write(now[state.size() + i], now.back(), element);
        }
        next.push_back(now.back() + 1);
        next[0] = condition(next.back(), next[0]);
        return next;
      });
  looped.state = part(last, 0, state.size());
  looped.lists = part(last, state.size(), element_count);
  return looped;
}

OpOutputs Loop(const OnnxNode& node) {
  const GraphProto& body = node.graph("body");
  const Tensor limit = node.has_input(0) ? node.scalar_input(0) : Tensor();
  const Tensor yes = scalar(true, DType::kBool);
  const Tensors state = node.inputs(2);
  if (body.outputs.size() <= state.size()) fail("its body has too few outputs");
  // With neither a limit nor a condition, only the body can end the loop.
  const Tensor go = node.has_input(1) || limit.defined() ? node.optional_input(1) : yes;
  const LoopResults looped =
      run_loop(node, body, limit, go, state, body.outputs.size() - 1 - state.size(),
               [&](const Tensor& number, const Tensors& now) {
                 return node.call(body, concatenated({number, yes}, now));
               });
  Tensors outputs = looped.state;
  for (size_t i = 0; i < looped.lists.size(); ++i) outputs.push_back(looped.stacked(i));
  return outputs;
}

/// An entry of a list of attributes that are 0 by default.
int64_t entry(const OnnxNode& node, std::string_view name, size_t i) {
  const Shape values = node.integers(name);
  if (!values.empty() && i >= values.size()) fail("attribute \"{}\" is too short", name);
  return values.empty() ? 0 : values[i];
}

/// Scan of `inputs`, which are the first states and then the sequences.
Tensors scan(const OnnxNode& node, const Tensors& inputs, std::string_view directions) {
  const GraphProto& body = node.graph("body");
  const auto sequence_count = static_cast<size_t>(node.count("num_scan_inputs"));
  if (sequence_count > inputs.size()) fail("num_scan_inputs does not fit its inputs");
  const size_t state_count = inputs.size() - sequence_count;
  Tensors sequences = part(inputs, state_count, sequence_count);
  for (size_t i = 0; i < sequence_count; ++i) {
    const int64_t axis = entry(node, "scan_input_axes", i);
    if (axis != 0) sequences[i] = moveaxis(sequences[i], axis, 0);
    if (entry(node, directions, i) != 0) sequences[i] = flip(sequences[i], 0);
  }
  // The longest, so that a sequence of another length is read past its end, which fails.
  Tensor steps = size_of(sequences[0], 0);
  for (size_t i = 1; i < sequence_count; ++i) steps = maximum(steps, size_of(sequences[i], 0));
  const LoopResults looped =
      run_loop(node, body, steps, {}, part(inputs, 0, state_count),
               body.outputs.size() - state_count, [&](const Tensor& number, Tensors arguments) {
                 for (const Tensor& sequence : sequences)
                   arguments.push_back(take(sequence, number));
                 return concatenated({Tensor()}, node.call(body, arguments));
               });
  Tensors outputs = looped.state;
  for (size_t i = 0; i < looped.lists.size(); ++i) {
    Tensor stacked = looped.stacked(i);
    if (entry(node, "scan_output_directions", i) != 0) stacked = flip(stacked, 0);
    const int64_t axis = entry(node, "scan_output_axes", i);
    outputs.push_back(axis != 0 ? moveaxis(stacked, 0, axis) : stacked);
  }
  return outputs;
}

/// In opset 8 every value has a batch axis, and each example may have a length of its own.
Tensors batched_scan(const OnnxNode& node) {
  const GraphProto& body = node.graph("body");
  const Tensors inputs = node.inputs(1);
  const Tensor lengths = node.optional_input(0);
  const int64_t state_count = std::ssize(inputs) - node.count("num_scan_inputs");
  const LoopResults looped =
      run_loop(node, body, size_of(node.input(1), 0), {}, {}, body.outputs.size(),
               [&](const Tensor& example, const Tensors& /*state*/) {
                 Tensors own;
                 for (const Tensor& input : inputs) {
                   const bool is_cut = lengths.defined() && std::ssize(own) >= state_count;
                   const Tensor whole = take(input, example);
                   own.push_back(is_cut ? slice(whole, 0, take(lengths, example), 0) : whole);
                 }
                 Tensors results = scan(node, own, "directions");
                 for (int64_t i = state_count; lengths.defined() && i < std::ssize(results); ++i) {
                   const Tensor none = zeros_like(shape_of(results[i]));
                   const Tensor missing = size_of(inputs.back(), 1) - size_of(results[i], 0);
                   results[i] = pad(results[i], none, scatter(none, index(0), missing));
                 }
                 return concatenated({Tensor()}, results);
               });
  Tensors outputs;
  for (size_t i = 0; i < looped.lists.size(); ++i) outputs.push_back(looped.stacked(i));
  return outputs;
}

OpOutputs Scan(const OnnxNode& node) {
  return node.opset() < 9 ? batched_scan(node) : scan(node, node.inputs(), "scan_input_directions");
}

OpOutputs SequenceMap(const OnnxNode& node) {
  const GraphProto& body = node.graph("body");
  const auto step = [&](const Tensor& number, const Tensors& /*state*/) {
    Tensors arguments = node.inputs();
    for (Tensor& argument : arguments) {
      if (argument.kind() == Kind::kList) argument = ops::list_read(argument, number);
    }
    return concatenated({Tensor()}, node.call(body, arguments));
  };
  // The longest, as in `scan`.
  Tensor steps = ops::list_size(node.input());
  for (const Tensor& other : node.inputs(1)) {
    if (other.kind() == Kind::kList) steps = maximum(steps, ops::list_size(other));
  }
  return run_loop(node, body, steps, {}, {}, body.outputs.size(), step).lists;
}

}  // namespace

void add_control_importers(Importers& table) {
  table.add(kDefaultDomain, {{"If", If, &ops::kIf},
                             {"Loop", Loop, &ops::kWhile},
                             {"Scan", Scan, &ops::kWhile},
                             {"SequenceMap", SequenceMap, &ops::kWhile}});
}

}  // namespace pullback::onnx
