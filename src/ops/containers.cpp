#include "ops/containers.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

Tensor pass_through(Vjp& v) { return v.operand == 0 ? v.cotangent() : Tensor(); }

const Type& map_operand(const Inference& in) {
  if (in.type(0).kind != Kind::kList) fail("expected a map, but got {}", to_string(in.type(0)));
  return in.type(0);
}

}  // namespace

const Op kOptionalHas({.name = "optional_has",
                       .flags = kStopsGradient,
                       .infer = [](const Inference&) -> Types {
                         return {{DType::kBool, Dims()}};
                       }});

const Op kOptionalGet({.name = "optional_get",
                       .infer = [](const Inference& in) -> Types {
                         Type type = in.type(0);
                         if (type.kind == Kind::kNone) fail("the optional is empty");
                         type.optional = false;
                         return {type};
                       },
                       .vjp = pass_through});

const Op kMapNew({.name = "map_new",
                  .infer = [](const Inference& in) -> Types { return {map_operand(in)}; },
                  .vjp = pass_through});

const Op kMapKeys({.name = "map_keys",
                   .attributes = {{"dtype", kDType}},
                   .flags = kStopsGradient,
                   .infer = [](const Inference& in) -> Types {
                     map_operand(in);
                     return {{in.attributes.get<DType>("dtype"), Dims{kUnknown}}};
                   }});

Tensor optional_has(const Tensor& x) { return kOptionalHas({x}); }
Tensor optional_get(const Tensor& x) { return kOptionalGet({x}); }
Tensor map_new(const Tensor& list, const Tensor& keys) { return kMapNew({list, keys}); }
Tensor map_keys(const Tensor& map, DType dtype) { return kMapKeys({map}, {{"dtype", dtype}}); }

}  // namespace pullback::ops
