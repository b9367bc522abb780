// Sources of values, control edges, calls, branches and loops.

#include "formats/tensorflow/node.h"
#include "formats/tensorflow/translator.h"
#include "graph/all_ops.h"
#include "ops/internal.h"
#include "pullback/grad.h"

namespace pullback::tensorflow {
namespace {

using dataflow::Result;

TfOutputs Const(const TfNode& node) {
  node.ignore({"dtype"});
  return node.translator().constant(node);
}

TfOutputs Placeholder(const TfNode& node) {
  std::optional<Dims> shape = node.shape("shape");
  // Until version 22 of the format, an empty shape meant an unknown one.
  if (shape == Dims() && node.is("Placeholder") &&
      node.translator().file().meta.graph.producer <= 21) {
    shape.reset();
  }
  return ir::placeholder(node.module(), {node.dtype("dtype"), shape});
}

TfOutputs PlaceholderWithDefault(const TfNode& node) {
  node.ignore({"dtype"});
  return ops::overridable(node.input(), node.shape("shape"));
}

TfOutputs Identity(const TfNode& node) {
  node.ignore({"frame_name", "is_constant", "parallel_iterations"});
  return forward(node.module(), node.item());
}

/// Passes a reference on as a reference.
TfOutputs RefIdentity(const TfNode& node) {
  node.ignore({"frame_name", "is_constant", "parallel_iterations"});
  const Item& item = node.item();
  if (item.kind != Item::kReference) return forward(node.module(), item);
  // Inside a loop, each use reads the variable anew.
  if (ir::context().after.empty() || node.is("RefEnter")) {
    return Result{{{item.variable, Item::kReference, item.variable}}, {ir::token(node.module())}};
  }
  return Item{identity(item.variable), Item::kReference, item.variable};
}

TfOutputs IdentityN(const TfNode& node) {
  Result result;
  for (const Item& item : node.items()) result.outputs.push_back(forward(node.module(), item));
  return result;
}

/// For ops that copy a value, or show it to a debugger.
TfOutputs Copy(const TfNode& node) {
  node.ignore({"tensor_name", "debug_ops_spec", "message", "first_n", "summarize"});
  return identity(node.input());
}

TfOutputs NoOp(const TfNode& node) { return TfOutputs::effect(ir::token(node.module())); }

/// The message holds those of the op's data that are a few constant strings.
TfOutputs Assert(const TfNode& node) {
  constexpr int64_t kMostStrings = 16;
  constexpr size_t kLongestMessage = 2000;
  node.ignore({"summarize"});
  std::string message = "assertion failed";
  for (size_t i = 1; i < node.input_count() && message.size() < kLongestMessage; ++i) {
    const Array* data = constant_behind(node.input(i));
    if (data == nullptr || data->dtype != DType::kString || data->size() > kMostStrings) continue;
    for (const std::string& text : data->to_strings()) {
      if (!text.empty()) message += ": " + text;
    }
  }
  return TfOutputs::effect(ops::check(node.input(), message.substr(0, kLongestMessage)));
}

TfOutputs CheckNumerics(const TfNode& node) {
  return checked(node.input(), isfinite(node.input()),
                 fmt::format("{}: a value is infinite or NaN", node.text("message")));
}

TfOutputs EnsureShape(const TfNode& node) {
  const std::optional<Dims> shape = node.shape("shape");
  return shape ? ops::ensure_shape(node.input(), *shape) : node.input();
}

const FunctionDef& function_of(const TfNode& node, std::string_view attribute) {
  const std::vector<std::string_view> names = node.list(attribute, &AttrValue::functions);
  if (names.size() != 1) fail("its attribute \"{}\" names no function", attribute);
  return node.translator().function(names[0]);
}

TfOutputs Call(const TfNode& node) {
  node.ignore({"config", "config_proto", "executor_type"});
  return node.translator().call(function_of(node, "f"), node.items());
}

/// A scalar holds if it is not zero, and any other array if it is not empty.
Item truth_of(const Item& item) {
  if (item.kind == Item::kUnknown || item.kind == Item::kHandle) return item;
  const Tensor& x = item.value;
  if (x.has_rank() && x.rank() > 0) return {size_of(x) > 0};
  if (x.dtype() == DType::kString) return {not_equal(x, zeros(Shape(), x.dtype()))};
  return {astype(x, DType::kBool)};
}

TfOutputs If(const TfNode& node) {
  node.ignore({"output_shapes"});
  const FunctionDef& if_true = function_of(node, "then_branch");
  const FunctionDef& if_false = function_of(node, "else_branch");
  const Items arguments = node.items(1);
  return branch(
      node.module(), truth_of(node.item()), if_true.results.size(),
      [&] { return node.translator().call(if_true, arguments).outputs; },
      [&] { return node.translator().call(if_false, arguments).outputs; });
}

/// Chooses among `count` functions from `first` on by halving, so that branches nest little.
Result choose(const TfNode& node, const std::vector<std::string_view>& names, const Item& index,
              size_t first, size_t count) {
  const FunctionDef& function = node.translator().function(names[first]);
  if (count == 1) return node.translator().call(function, node.items(1));
  const size_t middle = first + count / 2;
  const Item is_early = index.kind == Item::kUnknown ? index : Item{index.value < middle};
  return branch(
      node.module(), is_early, function.results.size(),
      [&] { return choose(node, names, index, first, count / 2).outputs; },
      [&] { return choose(node, names, index, middle, count - count / 2).outputs; });
}

/// An index that is out of range chooses the last function.
TfOutputs Case(const TfNode& node) {
  node.ignore({"output_shapes"});
  const std::vector<std::string_view> names = node.list("branches", &AttrValue::functions);
  if (names.empty()) fail("it has no branches");
  Item index = node.item();
  if (index.kind != Item::kUnknown) index = {where(node.input() < 0, names.size(), node.input())};
  return choose(node, names, index, 0, names.size());
}

/// The op passes all that its functions use from step to step, weights too. What the body returns
/// unchanged stays outside our loop, where plans can fold and pack it.
TfOutputs While(const TfNode& node) {
  node.ignore({"output_shapes", "parallel_iterations"});
  TfTranslator& translator = node.translator();
  const FunctionDef& condition = function_of(node, "cond");
  const FunctionDef& step = function_of(node, "body");
  const Items arguments = node.items();
  if (step.results.size() != arguments.size() || condition.results.size() != 1) {
    fail("its body must give {} values, and its condition one", arguments.size());
  }
  const Body& body = translator.body_of(step);
  std::vector<size_t> changing;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (body.behind_identities(body.find(Edge(step.results[i]))).vertex != i) changing.push_back(i);
  }
  const auto narrow = [&](const Items& all) {
    Items state;
    for (const size_t i : changing) state.push_back(all[i]);
    return state;
  };
  const auto widen = [&](Items all, const Items& state) {
    for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = state[i];
    return all;
  };
  const auto head = [&](Items state, bool /*first*/) {
    const Item again = translator.call(condition, widen(arguments, state)).outputs[0];
    state.insert(state.begin(), truth_of(again));
    return state;
  };
  Result result = loop(node.module(), narrow(arguments), head, [&](const Items& state) {
    return narrow(translator.call(step, widen(arguments, state)).outputs);
  });

  ir::Values done;
  result.append_completion(done);
  const ir::Scope after_loop(ir::Values{done.at(0)});
  Items unchanged;
  for (const Item& item : arguments) unchanged.push_back(forward(node.module(), item));
  result.outputs = widen(unchanged, result.outputs);
  return result;
}

constexpr bool kPassesUnknown = true;

}  // namespace

void add_control_importers(Importers& table) {
  table.add({
      {"Const", Const, &ops::kStored},
      {"HostConst", Const, &ops::kStored},
      {"Placeholder", Placeholder, &ops::kPlaceholder},
      {"PlaceholderV2", Placeholder, &ops::kPlaceholder},
      {"PlaceholderWithDefault", PlaceholderWithDefault, &ops::kOverridable},
      {"Identity", Identity, &ops::kIdentity, "", kPassesUnknown},
      {"IdentityN", IdentityN, nullptr, "", kPassesUnknown},
      {"RefIdentity", RefIdentity},
      {"Copy", Copy},
      {"CopyHost", Copy},
      {"DeepCopy", Copy},
      {"Snapshot", Copy},
      {"GuaranteeConst", Copy},
      {"Print", Copy},
      {"StopGradient", unary<stop_gradient>, &ops::kStopGradient},
      {"PreventGradient", Copy},
      {"NoOp", NoOp, &ops::kNoOp},
      {"ControlTrigger", NoOp},
      {"Assert", Assert, &ops::kCheck},
      {"CheckNumerics", CheckNumerics},
      {"CheckNumericsV2", CheckNumerics},
      {"EnsureShape", EnsureShape, &ops::kEnsureShape},

      // The structure that these spell out has been found, and each passes its value on.
      {"Switch", Identity, nullptr, "output_false output_true", kPassesUnknown},
      {"Merge", Identity, nullptr, "output value_index", kPassesUnknown},
      {"Enter", Identity, nullptr, "", kPassesUnknown},
      {"Exit", Identity, nullptr, "", kPassesUnknown},
      {"NextIteration", Identity, nullptr, "", kPassesUnknown},
      {"LoopCond", Identity, nullptr, "", kPassesUnknown},
      {"RefSwitch", RefIdentity, nullptr, "output_false output_true", kPassesUnknown},
      {"RefMerge", RefIdentity, nullptr, "output value_index", kPassesUnknown},
      {"RefEnter", RefIdentity, nullptr, "", kPassesUnknown},
      {"RefExit", RefIdentity, nullptr, "", kPassesUnknown},
      {"RefNextIteration", RefIdentity, nullptr, "", kPassesUnknown},

      {"PartitionedCall", Call, nullptr, "", kPassesUnknown},
      {"StatefulPartitionedCall", Call, nullptr, "", kPassesUnknown},
      {"If", If, &ops::kIf, "", kPassesUnknown},
      {"StatelessIf", If, &ops::kIf, "", kPassesUnknown},
      {"Case", Case, nullptr, "", kPassesUnknown},
      {"StatelessCase", Case, nullptr, "", kPassesUnknown},
      {"While", While, &ops::kWhile, "", kPassesUnknown},
      {"StatelessWhile", While, &ops::kWhile, "", kPassesUnknown},
  });
}

}  // namespace pullback::tensorflow
