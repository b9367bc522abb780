#include "backends/cpu/lowering/int8_layer.h"

#include <algorithm>
#include <cmath>

#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/module.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "tensor/layout.h"

namespace pullback::passes {
namespace {

/// The attributes of a convolution that slides as a pool does.
ir::Attributes sliding_like(const ir::Attributes& pool, int64_t groups) {
  ir::Attributes conv{{"groups", groups}};
  for (const auto& [name, value] : pool.entries()) {
    if (name != "kernel") conv = conv.with(name, value);
  }
  return conv;
}

/// A matrix is an image whose pixels are its rows. That of the layer before has just been one.
Tensor as_image(const Tensor& matrix) {
  const int64_t rank = matrix.rank() + 1;
  const Match squeezed = Match(ir::value_of(matrix)).as(ops::kSqueeze);
  const Match turned = squeezed[0].as(ops::kTranspose);
  if (squeezed[1].ints() == Dims{0} && turned[1].ints() == channels_last_order(rank))
    return wrap(turned[0].value());
  return transpose(expand_dims(matrix, 0), join({0, rank - 1}, iota(rank - 1).sub(1)).to_vector());
}

}  // namespace

bool Int8Layer::is_matmul() const { return product_->node->is(ops::kMatmul); }

size_t Int8Layer::channel_axis() const {
  return is_matmul() ? product_->type.shape->size() - 1 : 1;
}

bool Int8Layer::match_weight() {
  const ir::Node& node = *product_->node;
  const Dims& image = *input_.bytes->type.shape;
  if (node.is(ops::kSumPool)) {
    filter_ = join({image[1], 1}, node.attributes.get<Dims>("kernel"));
    attributes_ = sliding_like(node.attributes, image[1]);
    return true;
  }
  Match weight = product_[1];
  transposes_ = is_matmul();
  if (is_matmul() && weight.as(ops::kTranspose)[1].ints() == Dims{1, 0}) {
    weight = weight[0];
    transposes_ = false;
  }
  const std::optional<Dequantizer> found = Dequantizer::of(weight, transposes_ ? 1 : 0);
  if (!found || !found->bytes->node->fixed || (found->zero && !found->zero->node->fixed))
    return false;
  weight_ = *found;
  filter_ = *weight_.bytes->type.shape;
  attributes_ = node.attributes;
  if (!is_matmul()) return true;
  if (filter_.size() != 2 || image.size() < 2) return false;
  if (transposes_) std::swap(filter_[0], filter_[1]);
  filter_ = join(filter_, Dims(image.size() - 1, 1));
  attributes_ = ops::window_attributes({}).with("groups", 1);
  return true;
}

bool Int8Layer::fits_kernel() const {
  constexpr int64_t kDeepest = INT32_MAX / (UINT8_MAX * UINT8_MAX);
  // The kernel writes its padding out.
  constexpr int64_t kWidestPadding = 256;
  // Fewer outputs in a group would leave most of each vector empty.
  constexpr int64_t kNarrowestGroup = 4;
  if (std::ranges::min(filter_) < 1 || product(filter_.sub(1)) > kDeepest) return false;
  // A plan would try to read the elements of so small a packed filter, as it does those of a shape.
  if (product(filter_) <= ir::kLargestContent) return false;
  const auto largest = [&](std::string_view name) {
    return std::ranges::max(join({1}, attributes_.get<Dims>(name)));
  };
  const int64_t groups = attributes_.integer("groups");
  return std::max({largest("before"), largest("after"), largest("strides"),
                   largest("dilations") * std::ranges::max(filter_.sub(2))}) <= kWidestPadding &&
         (groups == 1 || ops::is_depthwise_int8(filter_, groups) ||
          filter_[0] / groups >= kNarrowestGroup);
}

std::optional<Int8Layer> Int8Layer::of(Match product) {
  if (!product.as(ops::kConv, ops::kMatmul, ops::kSumPool) || product->node->fixed) return {};
  const std::optional<Dequantizer> input = Dequantizer::of(product[0]);
  if (!input) return {};
  Int8Layer layer(product, *input);
  if (!layer.match_weight() || !layer.fits_kernel()) return {};
  return layer;
}

std::optional<Int8Layer> Int8Layer::before(Match bytes, const Quantizer& quantizer,
                                           const Uses& uses) {
  std::vector<Match> steps;
  Match value = quantizer.input;
  // The sums may pass through i32, where they can get a bias, on their way to f32.
  const auto take_steps = [&](const auto&... kinds) {
    for (; value.as(kinds...); value = value[0]) steps.insert(steps.begin(), value);
  };
  take_steps(ops::kAdd, ops::kMultiply, ops::kDivide);
  const bool has_integers = value.as(ops::kAstype) && value[0]->type.dtype == DType::kInt32;
  if (has_integers) {
    value = value[0];
    take_steps(ops::kAdd);
    if (value.as(ops::kAstype)) value = value[0];
  }
  std::optional<Int8Layer> layer = of(value);
  if (!layer || (has_integers && (layer->input_.scale || layer->weight_.scale))) return {};
  for (Match inner = bytes; !inner.same(value); inner = inner[0]) {
    if (uses.only(inner[0].value()) == nullptr) return {};
  }
  const auto is_frozen_vector = [&](Match step) {
    // A scale of 0 or infinity would make NaN of every offset.
    const double number = step[1].number().value_or(1);
    return std::isfinite(step.as(ops::kDivide) ? 1 / number : number) && step[1]->node->fixed &&
           is_per_channel(step[1], *value->type.shape, layer->channel_axis());
  };
  if (!std::ranges::all_of(steps, is_frozen_vector)) return {};
  layer->steps_ = std::move(steps);
  layer->quantizer_ = quantizer;
  return layer;
}

std::optional<Int8Layer> Int8Layer::before(const IntegerQuantizer& quantizer, const Uses& uses) {
  const Match biased = quantizer.scaled.input.as(ops::kAdd);
  const Match sums = biased ? biased[0] : quantizer.scaled.input;
  const Match product = sums.as(ops::kAstype) ? sums[0] : sums;
  std::optional<Int8Layer> layer = of(product);
  if (!layer || layer->input_.scale || layer->weight_.scale ||
      uses.only(product.value()) == nullptr ||
      !quantizer.scaled.is_per_channel(layer->channel_axis())) {
    return {};
  }
  if (biased) {
    if (!biased[1]->node->fixed ||
        !is_per_channel(biased[1], *product->type.shape, layer->channel_axis()))
      return {};
    layer->steps_ = {biased};
  }
  layer->integer_quantizer_ = quantizer;
  return layer;
}

Tensor Int8Layer::per_channel(const Tensor& operand) const {
  return broadcast_to(reshape(operand, operand.size()), filter_[0]);
}

Tensor Int8Layer::packed_filter(ir::Rewriter& copies) const {
  Tensor filter =
      weight_.bytes
          ? copies[weight_.bytes.value()]
          : ir::literal(copies.target(), clone(Array::scalar(1, DType::kInt8).broadcast(filter_)));
  if (transposes_) filter = transpose(filter, {1, 0});
  const Tensor zero =
      weight_.zero ? astype(copies[weight_.zero.value()], DType::kInt32) : scalar(0, DType::kInt32);
  return ops::pack_filter_int8(reshape(filter, filter_.to_vector()), per_channel(zero),
                               attributes_);
}

Tensor Int8Layer::build(ir::Rewriter& copies, const Tensor& x) const {
  Tensor packed;
  Tensor bias = zeros(filter_[0], DType::kInt32);
  Tensor multiplier = ones(filter_[0], DType::kFloat32);
  std::optional<ops::Requantization> requantization;
  {
    const ir::Scope frozen(copies.target().root());
    packed = packed_filter(copies);
    for (const Match scale : {input_.scale, weight_.scale}) {
      if (scale) multiplier = multiplier * per_channel(copies[scale.value()]);
    }
    Tensor offset = zeros(filter_[0], DType::kFloat32);
    for (const Match step : steps_) {
      const Tensor operand = per_channel(copies[step[1].value()]);
      const ir::Op& op = *step->node->op;
      Tensor& term = operand.dtype() == DType::kInt32 ? bias : offset;
      term = op({term, operand});
      if (!op.is(ops::kAdd)) multiplier = op({multiplier, operand});
    }
    if (quantizer_) {
      requantization = ops::Requantization::in_floats(
          multiplier / quantizer_->scale, offset / quantizer_->scale, quantizer_->levels);
    } else if (integer_quantizer_) {
      requantization = integer_quantizer_->build(copies, {integer_quantizer_->scaled}, filter_[0]);
    }
  }
  const Tensor shift = scalar(unsigned_shift(input_.bytes->type.dtype), DType::kInt32);
  const Tensor zero =
      input_.zero ? astype(copies[input_.zero.value()], DType::kInt32) + shift : shift;

  const auto rank = static_cast<int64_t>(filter_.size());
  Tensor y = ops::conv_int8(is_matmul() ? as_image(x) : x, zero, packed, bias, attributes_,
                            requantization);
  if (is_matmul()) y = squeeze(transpose(y, channels_last_order(rank).to_vector()), 0);
  if (requantization) return y;
  y = astype(y, product_->type.dtype);
  if (!input_.scale && !weight_.scale) return y;
  return y *
         reshape(multiplier, join({filter_[0]}, Dims(is_matmul() ? 0 : rank - 2, 1)).to_vector());
}

}  // namespace pullback::passes
