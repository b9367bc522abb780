#include "formats/port_grids.h"

#include <cmath>

#include "analysis/real_values.h"
#include "data/json.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "pullback/ops/quantize.h"
#include "tensor/fail.h"

namespace pullback::formats {
namespace {

void name_real_port(ir::Module& module, const std::string& name, const data::Json& grid) {
  const ir::Value* port = module.find(name);
  if (port == nullptr || port->type.kind != Kind::kArray || !is_integer(port->type.dtype) ||
      analysis::real_value(port) != port) {
    return;
  }
  const auto scale = static_cast<float>(grid["scale"].number());
  const double zero = grid["zero_point"].number();
  const auto [low, high] = ops::finite_range(port->type.dtype);
  if (!std::isnormal(scale) || scale < 0 || zero < low || zero > high)
    fail("\"{}\" cannot have the scale {} and the zero point {}", name, scale, zero);
  const ir::Scope located(
      ir::make_origin(fmt::format("{}: the levels \"{}\"", module.label, name)));
  const Tensor reals =
      dequantize(ir::wrap(port), ir::literal(module, Array::scalar(scale, DType::kFloat32)),
                 ir::literal(module, Array::scalar(zero, port->type.dtype)));
  module.bind(name + std::string(analysis::kRealSuffix), ir::value_of(reals));
}

}  // namespace

std::string describe_port_grids(const ir::Module& module) {
  data::Json::Members grids;
  for (const ir::Values& ports : {module.inputs(), module.outputs()}) {
    for (const ir::Value* port : ports) {
      if (const std::optional<analysis::InputGrid> grid = analysis::InputGrid::of(port)) {
        grids.emplace_back(module.name_of(port), data::Json::object({{"scale", grid->scale},
                                                                     {"zero_point", grid->zero}}));
      }
    }
  }
  return grids.empty() ? "" : data::Json(grids).dump();
}

void name_real_ports(ir::Module& module) {
  const std::string text = module.source->metadata(kPortGridsKey);
  if (text.empty()) return;
  try {
    const data::Json grids = data::Json::parse(text);
    for (const auto& [name, grid] : grids.members()) name_real_port(module, name, grid);
  } catch (const Error& error) {
    fail("{}: its metadata \"{}\" is damaged: {}", module.label, kPortGridsKey, error.what());
  }
}

}  // namespace pullback::formats
