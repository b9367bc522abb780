#include "ops/window.h"

#include <algorithm>

#include "tensor/fail.h"

namespace pullback::ops {

std::vector<ir::AttributeSpec> window_specs(ir::AttributeSpec extra) {
  using enum ir::AttributeKind;
  return {{"strides", kInts},
          {"dilations", kInts},
          {"before", kInts},
          {"after", kInts},
          {"padding", kInt},
          {"ceil_mode", kInt},
          extra};
}

ir::Attributes window_attributes(const Window& window) {
  return {{"strides", Dims(window.strides)},
          {"dilations", Dims(window.dilations)},
          {"before", Dims(window.before)},
          {"after", Dims(window.after)},
          {"padding", static_cast<int64_t>(window.padding)},
          {"ceil_mode", window.ceil_mode}};
}

Geometry resolve_window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel) {
  constexpr int64_t kLargest = INT32_MAX;
  const auto entry = [&](std::string_view name, size_t i, int64_t fallback) {
    const auto& values = attributes.get<Dims>(name);
    if (values.empty()) return fallback;
    if (values.size() != input.size() || values[i] > kLargest ||
        values[i] < (fallback == 1 ? 1 : -kLargest)) {
      fail("a window over {} axes cannot have {} = {}", input.size(), name, list_text(values));
    }
    return values[i];
  };
  const auto padding = static_cast<Padding>(attributes.integer("padding"));
  Geometry geometry;
  for (size_t i = 0; i < input.size(); ++i) {
    WindowAxis& axis = geometry.emplace_back(WindowAxis{input[i], kernel[i], entry("strides", i, 1),
                                                        entry("dilations", i, 1),
                                                        entry("before", i, 0), kUnknown});
    const int64_t after = entry("after", i, 0);
    if (axis.input == kUnknown || axis.kernel == kUnknown) continue;
    if (axis.kernel < 1 || axis.kernel > kLargest)
      fail("a window cannot have the size {}", list_text(kernel));
    const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
    if (padding != Padding::kExplicit) {
      axis.output = divide_up(axis.input, axis.stride);
      const int64_t total =
          std::max<int64_t>(0, (axis.output - 1) * axis.stride + reach - axis.input);
      axis.before = (total + (padding == Padding::kSameLower ? 1 : 0)) / 2;
      continue;
    }
    const bool ceil_mode = attributes.flag("ceil_mode");
    const int64_t room =
        axis.input + axis.before + after - reach + (ceil_mode ? axis.stride - 1 : 0);
    if (room < 0) {
      fail("a window that spans {} does not fit a padded length of {}", reach,
           axis.input + axis.before + after);
    }
    axis.output = room / axis.stride + 1;
    if (ceil_mode && (axis.output - 1) * axis.stride >= axis.input + axis.before) --axis.output;
  }
  return geometry;
}

Dims output_lengths(const Geometry& geometry) {
  Dims lengths;
  for (const WindowAxis& axis : geometry) lengths.push_back(axis.output);
  return lengths;
}

bool is_pointwise(const Geometry& geometry) {
  return std::ranges::all_of(geometry, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
  });
}

Dims image_shape(const ir::Inference& in, size_t i, size_t rank) {
  Dims shape = in.shape(i).value_or(Dims(rank, kUnknown));
  if (rank < 3 || shape.size() != rank) {
    fail("operand {} of {} must have {} axes, but is {}", i, in.op.name, std::max<size_t>(rank, 3),
         to_string(in.type(i)));
  }
  return shape;
}

}  // namespace pullback::ops
