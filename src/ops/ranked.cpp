#include "ops/ranked.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

struct Waiting : ir::Object {
  std::function<Tensor(const Tensors&)> function;
};

Tensors expand_ranked(const Tensors& inputs, const Attributes& attributes) {
  for (const Tensor& x : inputs) {
    if (!x.has_rank()) fail("it needs the rank of {} before the run", to_string(ir::type_of(x)));
  }
  return {attributes.object<Waiting>("function").function(inputs)};
}

}  // namespace

const Op kOnceRanked({.name = "once_ranked",
                      .attributes = {{"function", kObject}, {"dtype", kDType}},
                      .flags = kUnique,
                      .infer = [](const Inference& in) -> Types {
                        return {{in.attributes.get<DType>("dtype")}};
                      },
                      .expand = expand_ranked});

Tensor once_ranked(const Tensors& inputs, DType dtype,
                   std::function<Tensor(const Tensors&)> function) {
  if (std::ranges::all_of(inputs, &Tensor::has_rank)) return function(inputs);
  const auto waiting = std::make_shared<Waiting>();
  waiting->function = std::move(function);
  return kOnceRanked(inputs, {{"function", waiting}, {"dtype", dtype}});
}

}  // namespace pullback::ops
