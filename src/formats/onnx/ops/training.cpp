// The domain ai.onnx.preview.training.
#include "formats/onnx/ops/shared.h"
#include "graph/module.h"
#include "graph/rewrite.h"
#include "pullback/grad.h"

namespace pullback::onnx {
namespace {

/// What an optimiser knows about one weight.
struct WeightUpdate {
  Tensor rate;
  Tensor step;
  Tensor weight;
  Tensor gradient;  ///< With the penalty on the norm.
  Tensors state;
};

/// The inputs are the rate, the step, the weights, their gradients and each kind of state. `rule`
/// gives a new weight and its new state, and the outputs are grouped in the same way.
Tensors optimize(const OnnxNode& node, size_t state_count,
                 FunctionRef<Tensors(const WeightUpdate&)> rule) {
  const Tensors inputs = node.inputs(2);
  const size_t count = inputs.size() / (2 + state_count);
  if (inputs.size() != count * (2 + state_count))
    fail("each weight needs {} inputs", 2 + state_count);
  Tensors outputs(count * (1 + state_count));
  for (size_t i = 0; i < count; ++i) {
    const DType dtype = inputs[i].dtype();
    WeightUpdate update{astype(node.input(0), dtype), astype(node.input(1), dtype), inputs[i],
                        inputs[count + i] + node.number("norm_coefficient", 0) * inputs[i]};
    for (size_t kind = 0; kind < state_count; ++kind)
      update.state.push_back(inputs[(2 + kind) * count + i]);
    const Tensors results = rule(update);
    for (size_t kind = 0; kind < results.size(); ++kind) outputs[kind * count + i] = results[kind];
  }
  return outputs;
}

OpOutputs Adagrad(const OnnxNode& node) {
  return optimize(node, 1, [&](const WeightUpdate& u) -> Tensors {
    const Tensor rate = u.rate / (1 + u.step * node.number("decay_factor", 0));
    const Tensor squares = u.state[0] + square(u.gradient);
    return {u.weight - rate * u.gradient / (sqrt(squares) + node.number("epsilon", 1e-6F)),
            squares};
  });
}

OpOutputs Adam(const OnnxNode& node) {
  const double alpha = node.number("alpha", 0.9F);
  const double beta = node.number("beta", 0.999F);
  return optimize(node, 2, [&](const WeightUpdate& u) -> Tensors {
    const Tensor average = alpha * u.state[0] + (1 - alpha) * u.gradient;
    const Tensor squares = beta * u.state[1] + (1 - beta) * square(u.gradient);
    const Tensor step = maximum(u.step, 1);
    const Tensor rate =
        u.rate * where(u.step > 0, sqrt(1 - power(beta, step)) / (1 - power(alpha, step)), 1);
    const Tensor weight =
        u.weight - rate * average / (sqrt(squares) + node.number("epsilon", 1e-6F));
    return {weight * (1 - node.number("norm_coefficient_post", 0)), average, squares};
  });
}

OpOutputs Momentum(const OnnxNode& node) {
  const double alpha = node.number("alpha");
  const bool looks_ahead = node.choice("mode", {"standard", "nesterov"}) == 1;
  return optimize(node, 1, [&](const WeightUpdate& u) -> Tensors {
    const Tensor velocity =
        alpha * u.state[0] + where(u.step > 0, node.number("beta") * u.gradient, u.gradient);
    return {u.weight - u.rate * (looks_ahead ? u.gradient + alpha * velocity : velocity), velocity};
  });
}

/// The derivative of "y" by the values "xs", where those and "zs" are replaced by the inputs.
OpOutputs Gradient(const OnnxNode& node) {
  std::vector<std::string> names = node.texts("xs");
  const size_t count = names.size();
  for (const std::string& name : node.texts("zs")) names.push_back(name);
  Tensors given = node.inputs();
  if (given.size() != names.size()) fail("it needs an input for each of xs and zs");
  ir::Module& module = node.module();
  const auto named = [&](const std::string& name) {
    return ir::import_value(module, node.lookup(name));
  };
  // Inputs and weights are shared with the copy.
  ir::Rewriter rewriter(module, [](ir::Rewriter&, const ir::Node& original, const Tensors& inputs) {
    return inputs.empty() && original.regions.empty() ? std::optional(ir::outputs_of(original))
                                                      : std::nullopt;
  });
  for (size_t i = 0; i < names.size(); ++i) {
    given[i] = identity(ir::wrap(ir::import_value(module, given[i])));
    rewriter.substitute(named(names[i]), given[i]);
  }
  given.resize(count);
  return grad(rewriter.copy(ir::current_region(module), {named(node.text("y"))})[0], given);
}

}  // namespace

void add_training_importers(Importers& table) {
  table.add("ai.onnx.preview.training",
            {{"Adagrad", Adagrad}, {"Adam", Adam}, {"Gradient", Gradient}, {"Momentum", Momentum}});
}

}  // namespace pullback::onnx
