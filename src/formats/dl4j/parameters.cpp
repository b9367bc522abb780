#include "formats/dl4j/parameters.h"

#include <cmath>

#include "data/nd4j_arrays.h"
#include "tensor/elements.h"

namespace pullback::dl4j {
namespace {

/// The same array with its axes in the opposite order.
Array reversed(const Array& array) {
  Dims axes = iota(array.rank());
  std::ranges::reverse(axes);
  return array.transposed(axes);
}

Array mapped(const Array& array, FunctionRef<double(double)> function) {
  Array wide = clone(array, DType::kFloat64);
  for (double& number : elements(wide)) number = function(number);
  return wide;
}

/// The layer within a vertex's wrappers if its class is unknown, and otherwise undefined.
JavaObject unknown_within(JavaObject object) {
  while (object.defined() && Importers::find(object.type()) != nullptr) object = object.wrapped();
  return object;
}

/// A layer that is written in SameDiff lists the shapes of its parameters. Of any other, the file
/// shows only whether it has some.
std::optional<int64_t> stated_count(const Dl4jVertex& vertex, const JavaObject& layer) {
  const Json& stated = layer[layer.has("vertexParams") ? "vertexParams" : "layerParams"];
  if (stated.is_null()) {
    if (vertex.holder != nullptr && (*vertex.holder)["variables"].list().empty()) return 0;
    return std::nullopt;
  }
  if (vertex.body.type() == "Bidirectional") return std::nullopt;
  int64_t count = 0;
  for (const char* kind : {"weightParams", "biasParams"}) {
    for (const auto& entry : stated[kind].members())
      count += std::clamp<int64_t>(product(entry.second.integers()), 0, INT32_MAX);
  }
  return count;
}

}  // namespace

std::string_view PlacedParameter::bytes_in(std::string_view elements, DType dtype) const {
  return elements.substr(offset * item_size(dtype), product(shape) * item_size(dtype));
}

Array PlacedParameter::read(std::string_view elements, DType dtype) const {
  data::JavaReader reader(bytes_in(elements, dtype));
  Dims stored = shape;
  if (order == kColumnMajor) std::ranges::reverse(stored);
  Array value = reader.array(dtype, stored);
  if (role == kLogDeviation)
    return clone(mapped(value, [](double x) { return std::pow(10, 2 * x); }), dtype);
  return order == kColumnMajor ? contiguous(reversed(value)) : value;
}

std::string PlacedParameter::bytes_for(const Array& value, DType dtype) const {
  if (value.shape != shape)
    fail("\"{}\" is {}, but the file has {}", name, describe(value), to_string(shape));
  Array stored = order == kColumnMajor ? reversed(value) : value;
  if (role == kLogDeviation)
    stored = mapped(value, [](double x) { return std::log10(std::max(x, 1e-30)) / 2; });
  return data::java_elements(stored.dtype == dtype ? stored : clone(stored, dtype));
}

ParameterLayout place_parameters(const Dl4jNetwork& network, int64_t count) {
  ParameterLayout layout;
  std::vector<size_t> open;
  std::string unknown_classes;
  int64_t left = count;
  for (const Dl4jVertex& vertex : network.vertices()) {
    data::located(fmt::format("\"{}\" ({})", vertex.name, vertex.body.type()), [&] {
      ParameterSpecs specs = parameters_of(vertex.body);
      if (const JavaObject unknown = unknown_within(vertex.body); unknown.defined()) {
        const std::optional<int64_t> stated = stated_count(vertex, unknown);
        specs = {
            {.name = "parameters", .shape = {stated.value_or(0)}, .role = ParameterSpec::kFixed}};
        if (stated == 0) specs.clear();
        if (!stated) open.push_back(layout.size());
        if (!stated) unknown_classes += ' ' + unknown.type();
      }
      for (ParameterSpec& spec : specs) {
        if (product(spec.shape) > left)
          fail("the {} elements of coefficients.bin are too few for its parameters", count);
        left -= product(spec.shape);
        spec.name.insert(0, vertex.prefix);
        if (vertex.frozen) spec.freeze();
        layout.push_back({std::move(spec)});
      }
    });
  }
  if (left > 0 && open.size() > 1)
    fail("nothing says how these unknown classes share the parameters:{}", unknown_classes);
  if (left > 0 && open.empty())
    fail("its layers have {} parameters, but coefficients.bin has {}", count - left, count);
  if (left > 0) layout[open[0]].shape = {left};
  for (size_t i = 1; i < layout.size(); ++i)
    layout[i].offset = layout[i - 1].offset + product(layout[i - 1].shape);
  return layout;
}

}  // namespace pullback::dl4j
