// Variables, as references and as resources, and the optimizers that update them.
#include "formats/tensorflow/node.h"
#include "formats/tensorflow/translator.h"
#include "graph/all_ops.h"

namespace pullback::tensorflow {
namespace {

TfOutputs Variable(const TfNode& node) {
  node.ignore({"container", "debug_name", "allowed_devices"});
  const Tensor variable = node.translator().variable(node);
  if (node.is("VarHandleOp")) return Item{{}, Item::kHandle, variable};
  return Item{variable, Item::kReference, variable};
}

Tensor read(const TfNode& node, size_t i = 0) {
  node.ignore({"dtype"});
  return node.variable(i);
}

TfOutputs ReadVariableOp(const TfNode& node) { return identity(read(node)); }

TfOutputs IsInitialized(const TfNode& node) {
  const ir::Slot* slot = ir::slot_of(ir::value_of(read(node)));
  if (slot == nullptr || !slot->value.defined()) {
    throw Unsupported("of a variable that is loaded without a value");
  }
  return scalar(true, DType::kBool);
}

/// An op on a reference yields the reference, and one on a resource yields nothing.
TfOutputs write(const TfNode& node, const Tensor& value) {
  const Tensor variable = read(node);
  const Tensor written = ir::write_variable(variable, value);
  if (node.item().kind == Item::kHandle) return TfOutputs::effect(written);
  return Item{written, Item::kReference, variable};
}

TfOutputs Assign(const TfNode& node) {
  const bool may_reshape = !node.flag("validate_shape", node.is("Assign"));
  if (may_reshape &&
      !ir::compatible(ir::type_of(read(node)).shape, ir::type_of(node.input(1)).shape)) {
    throw Unsupported("a value that does not fit the variable's declared shape");
  }
  return write(node, node.input(1));
}

/// The value that an update starts from: the latest, not the one that the run began with.
Tensor current(const TfNode& node, size_t i = 0) { return ir::read_variable(node.variable(i)); }

TfOutputs AssignAdd(const TfNode& node) { return write(node, current(node) + node.input(1)); }
TfOutputs AssignSub(const TfNode& node) { return write(node, current(node) - node.input(1)); }

Tensor places(const TfNode& node) { return from_the_start(node.input(1)); }

template <Combine kCombine>
TfOutputs Scatter(const TfNode& node) {
  return write(node, scatter(current(node), places(node), node.input(2), 0, kCombine));
}

TfOutputs ScatterSub(const TfNode& node) {
  return write(node, scatter(current(node), places(node), -node.input(2), 0, Combine::kAdd));
}

/// Divides once by the product of each place's updates, which truncates as dividing in turn does.
TfOutputs ScatterDiv(const TfNode& node) {
  const Tensor x = current(node);
  const Tensor divisors = scatter(ones_like(x), places(node), node.input(2), 0, Combine::kMultiply);
  return write(node, ops::quotient(x, divisors));
}

template <Combine kCombine, bool kNegates = false>
TfOutputs ScatterNd(const TfNode& node) {
  refuse_ignoring_bad_indices(node);
  const Tensor updates = kNegates ? -node.input(2) : node.input(2);
  return write(node, scatter_nd(current(node), places(node), updates, kCombine));
}

/// Writes the optimizer's own variables, which are the inputs from 1 on, and then the weights.
TfOutputs update(const TfNode& node, const Tensor& step, const Tensors& moments = {}) {
  ir::Values written;
  for (size_t i = 0; i < moments.size(); ++i) {
    written.push_back(ir::value_of(ir::write_variable(node.variable(i + 1), moments[i])));
  }
  const ir::Scope ordered(written);
  return write(node, current(node) - step);
}

TfOutputs ApplyGradientDescent(const TfNode& node) {
  return update(node, node.input(1) * node.input(2));
}

TfOutputs ApplyMomentum(const TfNode& node) {
  const Tensor gradient = node.input(3);
  const Tensor momentum = node.input(4);
  const Tensor velocity = current(node, 1) * momentum + gradient;
  const Tensor direction = node.flag("use_nesterov") ? gradient + velocity * momentum : velocity;
  return update(node, node.input(2) * direction, {velocity});
}

TfOutputs ApplyAdagrad(const TfNode& node) {
  const Tensor gradient = node.input(3);
  Tensor squares = current(node, 1);
  if (node.flag("update_slots", true)) squares = squares + square(gradient);
  return update(node, node.input(2) * gradient * rsqrt(squares), {squares});
}

TfOutputs ApplyRMSProp(const TfNode& node) {
  const Tensor gradient = node.input(7);
  const Tensor old = current(node, 1);
  const Tensor mean_square = old + (square(gradient) - old) * (1 - node.input(4));
  const Tensor step = current(node, 2) * node.input(5) +
                      node.input(3) * gradient * rsqrt(mean_square + node.input(6));
  return update(node, step, {mean_square, step});
}

TfOutputs ApplyAdam(const TfNode& node) {
  const Tensor beta1 = node.input(6);
  const Tensor gradient = node.input(9);
  const Tensor m = current(node, 1) * beta1 + gradient * (1 - beta1);
  const Tensor v = current(node, 2) * node.input(7) + square(gradient) * (1 - node.input(7));
  const Tensor rate = node.input(5) * sqrt(1 - node.input(4)) / (1 - node.input(3));
  const Tensor direction = node.flag("use_nesterov") ? m * beta1 + gradient * (1 - beta1) : m;
  return update(node, rate * direction / (sqrt(v) + node.input(8)), {m, v});
}

TfOutputs Hint(const TfNode& node) { return TfOutputs::effect(ir::token(node.module())); }

using enum Combine;

}  // namespace

void add_state_importers(Importers& table) {
  table.add({
      {"Variable", Variable},
      {"VariableV2", Variable},
      {"VarHandleOp", Variable},
      {"ReadVariableOp", ReadVariableOp, &ops::kReadVariable},
      {"IsVariableInitialized", IsInitialized},
      {"VarIsInitializedOp", IsInitialized},
      {"DisableCopyOnRead", Hint},
      {"Assign", Assign, &ops::kAssign},
      {"AssignVariableOp", Assign, &ops::kAssign},
      {"AssignAdd", AssignAdd},
      {"AssignAddVariableOp", AssignAdd},
      {"AssignSub", AssignSub},
      {"AssignSubVariableOp", AssignSub},
      {"ScatterUpdate", Scatter<kReplace>},
      {"ScatterAdd", Scatter<kAdd>},
      {"ScatterSub", ScatterSub},
      {"ScatterMul", Scatter<kMultiply>},
      {"ScatterDiv", ScatterDiv},
      {"ScatterMin", Scatter<kMin>},
      {"ScatterMax", Scatter<kMax>},
      {"ResourceScatterUpdate", Scatter<kReplace>},
      {"ResourceScatterAdd", Scatter<kAdd>},
      {"ResourceScatterSub", ScatterSub},
      {"ResourceScatterMul", Scatter<kMultiply>},
      {"ResourceScatterDiv", ScatterDiv},
      {"ResourceScatterMin", Scatter<kMin>},
      {"ResourceScatterMax", Scatter<kMax>},
      {"ScatterNdUpdate", ScatterNd<kReplace>},
      {"ScatterNdAdd", ScatterNd<kAdd>},
      {"ScatterNdSub", ScatterNd<kAdd, true>},
      {"ResourceScatterNdUpdate", ScatterNd<kReplace>},
      {"ResourceScatterNdAdd", ScatterNd<kAdd>},
      {"ResourceScatterNdSub", ScatterNd<kAdd, true>},
      {"ApplyGradientDescent", ApplyGradientDescent},
      {"ApplyMomentum", ApplyMomentum},
      {"ApplyAdagrad", ApplyAdagrad},
      {"ApplyRMSProp", ApplyRMSProp},
      {"ApplyAdam", ApplyAdam},
      {"ResourceApplyGradientDescent", ApplyGradientDescent},
      {"ResourceApplyMomentum", ApplyMomentum},
      {"ResourceApplyAdagrad", ApplyAdagrad},
      {"ResourceApplyRMSProp", ApplyRMSProp},
      {"ResourceApplyAdam", ApplyAdam},
  });
}

}  // namespace pullback::tensorflow
