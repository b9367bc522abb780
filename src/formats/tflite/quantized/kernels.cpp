#include "formats/tflite/quantized/kernels.h"

namespace pullback::tflite {

bool is_activation(const LiteNode& node, size_t input) {
  if (!node.has_input(input)) return false;
  const TensorDef& tensor = node.input_def(input);
  return has_levels(tensor) && tensor.quantization.scales.size() == 1 &&
         item_size(*tensor.dtype()) <= 2;
}

std::optional<Clamp> Clamp::of(FusedActivation activation) {
  switch (activation) {
    case FusedActivation::kNone:
      return Clamp{};
    case FusedActivation::kRelu:
      return Clamp{0};
    case FusedActivation::kReluN1To1:
      return Clamp{-1, 1};
    case FusedActivation::kRelu6:
      return Clamp{0, 6};
    default:
      return std::nullopt;
  }
}

Tensor Clamp::levels(const Tensor& steps, const QuantizedTensor& output) const {
  const DType dtype = output.zero.dtype();
  const auto [lowest, highest] = ops::finite_range(dtype);
  const Tensor zero = astype(output.zero, DType::kInt32);
  const auto level = [&, first = lowest, last = highest](std::optional<double> bound, double end) {
    if (!bound) return scalar(end, DType::kInt32);
    return clip(ops::round_away(*bound / output.scale) + zero, scalar(first, DType::kInt32),
                scalar(last, DType::kInt32));
  };
  return astype(clip(steps + zero, level(low, lowest), level(high, highest)), dtype);
}

}  // namespace pullback::tflite
