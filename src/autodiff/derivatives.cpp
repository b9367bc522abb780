#include "autodiff/derivatives.h"

#include <algorithm>

#include "autodiff/grad.h"
#include "autodiff/mapping.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "ops/trial.h"
#include "pullback/control.h"
#include "pullback/derivatives.h"
#include "pullback/grad.h"
#include "pullback/state.h"

namespace pullback {
namespace {

using namespace ops;

struct UserRule : ir::Object {
  explicit UserRule(GradientRule given) : rule(std::move(given)) {}
  GradientRule rule;
};

ir::Module& graph_of(const Tensor& of) {
  if (of.has_data()) fail("a derivative is taken of a value of a graph, not of data");
  return *ir::module_of(of);
}

/// Zeros that no pass takes for a constant, so that something else can be put in their place.
Tensor stand_in(ir::Module& module, const Tensor& shape, DType dtype) {
  return autodiff::watch(
      ir::wrap(ir::import_value(module, broadcast_to(zeros(Shape(), dtype), shape))));
}

/// The shape of `x` from axis `first` on; as data if it is known.
Tensor shape_from(const Tensor& x, int64_t first) {
  if (!x.has_rank() || Dims(x.shape()).sub(first).contains(kUnknown)) return shape_part(x, first);
  return Tensor::from(Dims(x.shape()).sub(first).to_vector());
}

Tensors mapped(ir::Module& module, FunctionRef<Tensors(const Tensors&)> function,
               const Tensors& rows) {
  Tensors seeds;
  for (const Tensor& x : rows) seeds.push_back(stand_in(module, shape_from(x, 1), x.dtype()));
  Tensors operands = function(seeds);
  if (operands.empty()) return {};
  operands.insert(operands.end(), seeds.begin(), seeds.end());
  operands.insert(operands.end(), rows.begin(), rows.end());
  return outputs_of(add_node(module, kMapped, operands, {{"seeds", std::ssize(seeds)}}));
}

/// The number of elements from axis `first` on, with unknown lengths taken as 1.
int64_t estimated_size(const Tensor& x, int64_t first) {
  Dims shape = Dims(x.shape()).sub(first);
  std::ranges::replace(shape, kUnknown, int64_t{1});
  return product(shape);
}

/// One row for each element of `x` from axis `first` on, in which that element is 1.
Tensor unit_rows(const Tensor& x, int64_t first) {
  const Tensor shape = shape_from(x, first);
  const Tensor count = prod(shape);
  const Tensor units = one_hot(arange(0, count), count, x.dtype());
  return reshape(units, joined({count, shape}));
}

void require_array(const Tensor& x) {
  if (x.kind() != Kind::kArray) fail("expected an array, but got {}", to_string(ir::type_of(x)));
}

}  // namespace

/// Takes the results, then the seeds, then as many arrays of rows.
const Op ops::kMapped({.name = "mapped",
                       .attributes = {{"seeds", kInt}},
                       .flags = kStructural | kUnique,
                       .infer = [](const Inference& in) {
                         const std::optional<Dims>& rows = in.shape(in.size() - 1);
                         const int64_t count =
                             rows ? (*rows)[normalize_axis(0, rows->size())] : kUnknown;
                         Types types;
                         for (size_t i = 0; i + 2 * in.attributes.integer("seeds") < in.size();
                              ++i) {
                           types.push_back(in.array(i));
                           if (types[i].shape) types[i].shape->insert(0, count);
                         }
                         return types;
                       }});

/// Takes the value, behind `stop_gradient`, and then the inputs.
const Op ops::kCustomGradient({.name = "custom_gradient",
                               .attributes = {{"rule", kObject}},
                               .flags = kStructural | kUnique,
                               .infer = [](const Inference& in) -> Types { return {in.array(0)}; },
                               .vjp =
                                   [](Vjp& v) {
                                     return v.once([&] {
                                       const Tensors inputs(v.inputs.begin() + 1, v.inputs.end());
                                       const GradientRule& rule =
                                           v.attributes.object<UserRule>("rule").rule;
                                       return autodiff::checked_cotangents(
                                           rule(v.cotangent(), v.output(), inputs), inputs);
                                     })[v.operand - 1];
                                   }});

Tensor jvp(const Tensor& of, const Tensors& wrt, const Tensors& tangents) {
  if (wrt.size() != tangents.size())
    fail("{} values were given {} tangents", wrt.size(), tangents.size());
  const ir::Scope temporary(ir::temporary_nodes(graph_of(of)));
  // A gradient is linear in its cotangent, so its own gradient by that is the forward derivative.
  const Tensor cotangent = stand_in(graph_of(of), shape_of(of), of.dtype());
  const Tensors gradients = grad(of, wrt, {cotangent});
  Tensor total = ir::wrap(ir::import_value(graph_of(of), scalar(0, of.dtype())));
  for (size_t i = 0; i < wrt.size(); ++i) {
    require_array(wrt[i]);
    const Tensor tangent = broadcast_to(astype(tangents[i], wrt[i].dtype()), shape_of(wrt[i]));
    total = total + astype(sum(gradients[i] * tangent), of.dtype());
  }
  return grad(total, {cotangent})[0];
}

Tensors hvp(const Tensor& of, const Tensors& wrt, const Tensors& vectors) {
  if (wrt.size() != vectors.size())
    fail("{} values were given {} vectors", wrt.size(), vectors.size());
  if (wrt.empty()) return {};
  const ir::Scope temporary(ir::temporary_nodes(graph_of(of)));
  // As a cotangent, a vector counts as constant here even if it was computed from `wrt`.
  Tensors gradients = grad(of, wrt);
  Tensors weights;
  for (size_t i = 0; i < wrt.size(); ++i) {
    require_array(wrt[i]);
    weights.push_back(ravel(broadcast_to(astype(vectors[i], of.dtype()), shape_of(wrt[i]))));
    gradients[i] = ravel(astype(gradients[i], of.dtype()));
  }
  return grad(concatenate(gradients), wrt, {concatenate(weights)});
}

Tensor jacobian(const Tensor& of, const Tensor& wrt, const JacobianOptions& options) {
  ir::Module& module = graph_of(of);
  const ir::Scope temporary(ir::temporary_nodes(module));
  require_array(wrt);
  grad(of, {wrt});  // Only for its errors, which name the caller's values.
  const int64_t first = options.batched ? 1 : 0;
  const bool ranked = of.has_rank() && wrt.has_rank();
  if (options.batched && ranked &&
      (of.rank() == 0 || wrt.rank() == 0 || !ir::compatible(Dims{of.dim(0)}, Dims{wrt.dim(0)}))) {
    fail("{} and {} do not share a first axis of examples", to_string(ir::type_of(of)),
         to_string(ir::type_of(wrt)));
  }
  const bool forward = ranked && estimated_size(wrt, first) < estimated_size(of, first);
  const auto one_line = [&](const Tensors& unit) -> Tensors {
    return {forward ? astype(jvp(of, {wrt}, unit), wrt.dtype()) : grad(of, {wrt}, {unit[0]})[0]};
  };
  const Tensor lines = mapped(module, one_line, {unit_rows(forward ? wrt : of, first)})[0];
  const Tensor shape = joined({shape_from(of, 0), shape_from(wrt, first)});
  return reshape(moveaxis(lines, 0, forward ? -1 : first), shape);
}

Tensor hessian(const Tensor& of, const Tensor& wrt, const JacobianOptions& options) {
  const ir::Scope temporary(ir::temporary_nodes(graph_of(of)));
  const bool is_single = of.has_rank() && of.rank() == 0 && !options.batched;
  return jacobian(is_single ? grad(of, {wrt})[0] : jacobian(of, wrt, options), wrt, options);
}

Tensors vmap(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  if (inputs.empty()) fail("vmap needs at least one input");
  const auto pure = [&](const Tensors& slices) {
    Tensors results;
    if (graph_affected_by([&] { results = function(slices); })) {
      fail("a function under vmap cannot assign to a variable or assert");
    }
    return results;
  };
  ir::Module* module = ir::common_module(inputs);
  std::shared_ptr<ir::Module> found;
  if (module == nullptr) {
    // The function may bring in a graph of its own, which one slice of zeros reveals.
    Tensors slices;
    for (const Tensor& x : inputs)
      slices.push_back(x.dim(0) == 0 ? zeros(shape_from(x, 1), x.dtype()) : take(x, 0));
    found = graph_found_by([&] { return pure(slices); });
    module = found.get();
    if (module == nullptr) {
      return scan(
                 [&](const Tensors&, const Tensors& row) {
                   return Scanned{{}, pure(row)};
                 },
                 {}, inputs)
          .outputs;
    }
  }
  Tensors rows = inputs;
  for (size_t i = 1; i < rows.size(); ++i) {
    const Tensor agree = equal(size_of(rows[i], 0), size_of(rows[0], 0));
    rows[i] = checked(rows[i], agree, "the inputs of vmap must have one length");
  }
  return mapped(*module, pure, rows);
}

Tensor custom_gradient(const Tensor& value, const Tensors& inputs, GradientRule rule) {
  Tensors operands{stop_gradient(value)};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  if (ir::common_module(operands) == nullptr) return value;
  return kCustomGradient(operands, {{"rule", std::make_shared<UserRule>(std::move(rule))}});
}

Tensors autodiff::expand_mapped(const Tensors& inputs, const Attributes& attributes) {
  ir::Values values;
  for (const Tensor& input : inputs) values.push_back(ir::value_of(input));
  const int64_t count = attributes.integer("seeds");
  const auto seeds = values.end() - 2 * count;
  return map_rows({values.begin(), seeds}, {seeds, seeds + count},
                  {inputs.end() - count, inputs.end()});
}

Tensors autodiff::checked_cotangents(Tensors cotangents, const Tensors& inputs) {
  if (cotangents.size() != inputs.size()) {
    fail("a gradient rule for {} inputs gave {} cotangents", inputs.size(), cotangents.size());
  }
  ir::Module& module = *ir::common_module(inputs);
  ir::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& cotangent = cotangents[i];
    if (!cotangent.defined() || !is_float(inputs[i].dtype())) continue;
    if (!cotangent.has_data() && ir::module_of(cotangent) != &module) {
      fail("a gradient rule may use only its arguments and data");
    }
    cotangent = broadcast_to(astype(cotangent, inputs[i].dtype()), shape_of(inputs[i]));
    values.push_back(ir::import_value(module, cotangent));
  }
  for_each_nested(schedule(current_region(module), values), [](const ir::Node& node) {
    if (node.is(ops::kGradient, ops::kMapped))
      fail("a gradient rule cannot itself call grad or vmap");
  });
  return cotangents;
}

}  // namespace pullback
