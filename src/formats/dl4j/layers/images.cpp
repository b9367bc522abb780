// Layers without weights that pad, crop, repeat, move or pool the elements of an image.
#include "formats/dl4j/node.h"
#include "ops/shapes.h"
#include "pullback/ops/spatial.h"

namespace pullback::dl4j {
namespace {

/// What a layer adds to both ends of each spatial axis, or takes from them.
struct EdgeLengths {
  EdgeLengths(const JavaObject& layer, size_t rank) : pads(layer.has("padding")) {
    const Shape all = layer.lengths(pads ? "padding" : "cropping", 2 * rank, 0);
    for (size_t i = 0; i < all.size(); ++i) (i % 2 == 0 ? before : after).push_back(all[i]);
  }

  bool pads;
  Shape before;
  Shape after;
};

template <size_t kRank>
ExampleShape takes_edges(const JavaObject& layer, const ExampleShape& gives) {
  const EdgeLengths edges(layer, kRank);
  ExampleShape shape = takes_rank<kRank + 2>(layer, gives);
  for (size_t i = 0; i < kRank; ++i) {
    LengthRange& range = shape[has_channels_last(layer) ? i : i + 1];
    range = range.before_adding((edges.before[i] + edges.after[i]) * (edges.pads ? 1 : -1));
  }
  return shape;
}

template <size_t kRank>
Tensor PadOrCrop(const Dl4jNode& node) {
  const EdgeLengths edges(node.settings, kRank);
  const Tensor x = from_format(node.settings, node.input(kRank + 2));
  return to_format(node.settings,
                   (edges.pads ? layers::zero_pad : layers::crop)(x, edges.before, edges.after));
}

template <size_t kRank>
ExampleShape takes_smaller(const JavaObject& layer, const ExampleShape& gives) {
  const Shape factors = layer.lengths("size", kRank);
  ExampleShape shape = takes_rank<kRank + 2>(layer, gives);
  for (size_t i = 0; i < kRank; ++i) {
    LengthRange& range = shape[has_channels_last(layer) ? i : i + 1];
    if (!range.is_open()) range = {divide_up(range.least, factors[i]), range.most / factors[i]};
  }
  return shape;
}

template <size_t kRank>
Tensor Upsampling(const Dl4jNode& node) {
  const Tensor x = from_format(node.settings, node.dropped(node.input(kRank + 2)));
  return to_format(node.settings, layers::upsample(x, node.settings.lengths("size", kRank)));
}

Tensor SpaceToDepth(const Dl4jNode& node) {
  const Tensor x = from_format(node.settings, node.dropped(node.input(4)));
  return to_format(node.settings, space_to_depth(x, node.settings.length("blockSize")));
}

Tensor SpaceToBatch(const Dl4jNode& node) {
  Shape before;
  Shape after;
  for (const Json& axis : node.settings["padding"].list()) {
    const Shape both = axis.integers();
    if (both.size() != 2) fail("\"padding\" needs two numbers for each axis");
    before.push_back(both[0]);
    after.push_back(both[1]);
  }
  const Tensor x = from_format(node.settings, node.dropped(node.input(4)));
  return to_format(node.settings, space_to_batch(layers::zero_pad(x, before, after),
                                                 node.settings.lengths("blocks", 2), {2, 3}));
}

Tensor ResponseNorm(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  const double width = layer.number("n", 5);
  if (!(width >= 0 && width <= INT32_MAX)) fail("\"n\" cannot be {}", width);
  const int64_t size = static_cast<int64_t>(width) / 2 * 2 + 1;
  const ResponseNormOptions options{
      .alpha = layer.number("alpha", 1e-4) * static_cast<double>(size),
      .beta = layer.number("beta", 0.75),
      .bias = layer.number("k", 2)};
  return to_format(layer, local_response_norm(from_format(layer, node.input(4)), size, options));
}

/// By default it pools all axes after the first two, whatever the format.
Tensor GlobalPooling(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  const Tensor& x = node.input();
  const Json& given = layer["poolingDimensions"];
  const Tensor axes = given.is_null() ? (x.has_rank() ? arange(2, x.rank()) : arange(2, rank_of(x)))
                                      : Tensor::from(given.integers());
  const bool keeps = !layer.flag("collapseDimensions", true);
  const std::string type = layer.text("poolingType");
  if (type == "MAX") return max(x, axes, keeps);
  if (type == "AVG") return mean(x, axes, keeps);
  if (type == "SUM") return sum(x, axes, keeps);
  if (type != "PNORM") throw Unsupported(fmt::format("poolingType=\"{}\"", type));
  const auto p = static_cast<double>(layer.length("pnorm"));
  return root(sum(power(abs(x), p), axes, keeps), p);
}

/// The width and height of each anchor, as [anchors, 2].
Tensor anchors_of(const JavaObject& layer) {
  const Json& array = layer["boundingBoxes"];
  const bool is_old = !array["dataBuffer"].is_null();
  const Tensor numbers = Tensor::from(array[is_old ? "dataBuffer" : "data"].numbers());
  if (numbers.size() == 0) throw Unsupported("the form of its anchors");
  const bool by_columns = is_old && array["orderingField"].text() == "f";
  return by_columns ? transpose(reshape(numbers, {2, -1})) : reshape(numbers, {-1, 2});
}

/// Each anchor has the channels x, y, width, height and confidence, and one for each class.
Tensor YoloOutput(const Dl4jNode& node) {
  const Tensor x = from_format(node.settings, node.input(4));
  const Tensor anchors = expand_dims(astype(anchors_of(node.settings), x.dtype()), {2, 3});
  const Tensor boxes = reshape(
      x, ops::joined({size_of(x, 0), anchors.dim(0), floor_divide(size_of(x, 1), anchors.dim(0)),
                      size_of(x, 2), size_of(x, 3)}));
  const auto part = [&](int64_t first, int64_t end) { return slice(boxes, first, end, 2); };
  const Tensor y = concatenate({sigmoid(part(0, 2)), exp(part(2, 4)) * anchors, sigmoid(part(4, 5)),
                                softmax(part(5, INT64_MAX), 2)},
                               2);
  return to_format(node.settings, reshape(y, shape_of(x)));
}

}  // namespace

void add_images_importers(Importers& table) {
  table.add({
      {"ZeroPadding1DLayer", PadOrCrop<1>, takes_edges<1>},
      {"ZeroPaddingLayer", PadOrCrop<2>, takes_edges<2>},
      {"ZeroPadding3DLayer", PadOrCrop<3>, takes_edges<3>},
      {"Cropping1D", PadOrCrop<1>, takes_edges<1>},
      {"Cropping2D", PadOrCrop<2>, takes_edges<2>},
      {"Cropping3D", PadOrCrop<3>, takes_edges<3>},
      {"Upsampling1D", Upsampling<1>, takes_smaller<1>},
      {"Upsampling2D", Upsampling<2>, takes_smaller<2>},
      {"Upsampling3D", Upsampling<3>, takes_smaller<3>},
      {"SpaceToDepthLayer", SpaceToDepth, takes_any<4>},
      {"SpaceToBatchLayer", SpaceToBatch, takes_any<4>},
      {"LocalResponseNormalization", ResponseNorm, takes_rank<4>},
      {"GlobalPoolingLayer", GlobalPooling},
      {"Yolo2OutputLayer", YoloOutput, takes_any<4>},
  });
}

}  // namespace pullback::dl4j
