#include "autodiff/grad.h"

#include "autodiff/activity.h"
#include "autodiff/backward.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/content.h"
#include "ops/rules.h"
#include "ops/trial.h"
#include "pullback/grad.h"

namespace pullback {
namespace {

using namespace ops;

/// A gradient node's inputs are `of`, its cotangent, and then each `wrt`.
constexpr size_t kFirstWrt = 2;

std::string quote(const Tensor& x) {
  const std::string type = to_string(ir::type_of(x));
  return x.name().empty() ? type : fmt::format("\"{}\", which is {}", x.name(), type);
}

}  // namespace

const Op ops::kGradient({.name = "gradient",
                         .attributes = {{"straight_through", kInt}},
                         .flags = kStructural | kUnique,
                         .infer = [](const Inference& in) {
                           Types types;
                           for (size_t i = kFirstWrt; i < in.size(); ++i)
                             types.push_back(in.type(i));
                           return types;
                         }});

const Op ops::kWatch({.name = "watch",
                      .flags = kStructural | kUnique,
                      .infer = [](const Inference& in) -> Types { return {in.type(0)}; },
                      .vjp = [](Vjp& v) { return v.cotangent(); }});

Tensors grad(const Tensor& of, const Tensors& wrt, const GradOptions& options) {
  ir::Module* module = ir::module_of(of);
  if (module == nullptr) fail("a gradient is taken of a value of a graph, not of data");
  const ir::Scope temporary(ir::temporary_nodes(*module));
  const ir::Value* output = import_value(*module, of);
  if (of.kind() != Kind::kArray || !is_float(of.dtype())) {
    refuse_unsupported(schedule(*output->node->region, {output}));
    fail("cannot take the gradient of {}: it must be an array of floats", quote(of));
  }
  ir::Values by;
  for (const Tensor& x : wrt) {
    // A body's argument may be data until the body has shown that it belongs in a graph.
    if (x.has_data() && !in_trial()) fail("a gradient is taken by values of a graph, not by data");
    if (!ir::type_of(x).differentiable()) {
      fail("cannot take a gradient by {}: it must hold floats", quote(x));
    }
    by.push_back(x.has_data() ? import_value(*module, x) : visible_value(*module, ir::value_of(x)));
  }
  if (by.empty()) return {};
  autodiff::Activity(current_region(*module), {output}, by, options.straight_through)
      .require_rules();

  const Tensor& given = options.cotangent;
  const Tensor weights = given.defined() ? astype(given, of.dtype()) : scalar(1, of.dtype());
  ir::Values inputs{output, import_value(*module, broadcast_to(weights, shape_of(wrap(output))))};
  inputs.insert(inputs.end(), by.begin(), by.end());
  return outputs_of(add_node(*module, kGradient, std::move(inputs),
                             {{"straight_through", options.straight_through}}));
}

ir::Values autodiff::wrt_of(const ir::Node& gradient) {
  return {gradient.inputs.begin() + kFirstWrt, gradient.inputs.end()};
}

Tensor autodiff::watch(const Tensor& x) { return kWatch({x}); }

Tensors autodiff::expand_gradient(const Tensors& inputs, const Attributes& attributes) {
  ir::Values wrt;
  for (size_t i = kFirstWrt; i < inputs.size(); ++i) wrt.push_back(ir::value_of(inputs[i]));
  Tensors gradients =
      pull_back({ir::value_of(inputs[0])}, {inputs[1]}, wrt, attributes.flag("straight_through"));
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = ir::zero_cotangent(wrap(wrt[i]));
  }
  return gradients;
}

}  // namespace pullback
