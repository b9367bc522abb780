// What DL4J puts between layers that take different shapes. Where the steps of sequences become
// rows, the first step of every example comes first.
#include <algorithm>
#include "formats/dl4j/node.h"
#include "ops/shapes.h"

namespace pullback::dl4j {
namespace {

bool has_rank(const Tensor& x, int64_t rank) { return x.has_rank() && x.rank() == rank; }

/// One image or volume, as a preprocessor describes it. A length is 0 if it is left open.
Dims image_shape(const JavaObject& preprocessor, bool channels_last) {
  Dims size{preprocessor.length("inputHeight", 0), preprocessor.length("inputWidth", 0)};
  if (preprocessor.has("inputDepth")) size.insert(0, preprocessor.length("inputDepth", 0));
  size.insert(channels_last ? size.size() : 0, preprocessor.length("numChannels", 0));
  return size;
}

bool is_ndhwc(const JavaObject& preprocessor) {
  return !preprocessor.flag("ncdhw", preprocessor.flag("isNCDHW", true));
}

ExampleShape ranges_of(const Dims& shape) { return {shape.begin(), shape.end()}; }

ExampleShape takes_image(const JavaObject& preprocessor, const ExampleShape& gives) {
  const bool last = has_channels_last(preprocessor);
  const Dims shape = image_shape(preprocessor, last);
  // Early versions did not check the size, so some files state one that the next layer cannot take.
  const int64_t width = gives.size() == 1 ? gives[0].known() : kUnknown;
  if (width == kUnknown || width == product(shape)) return ranges_of(shape);
  return with_channels(ExampleShape(2), preprocessor.length("numChannels", 0), last);
}

ExampleShape takes_volume(const JavaObject& preprocessor, const ExampleShape& /*gives*/) {
  return with_channels(ExampleShape(3), preprocessor.length("numChannels", 0),
                       is_ndhwc(preprocessor));
}

Tensor Flatten(const Dl4jNode& node) {
  return has_rank(node.input(), 2) ? node.input() : ops::merge_from(node.input(), 1);
}

Tensor FlattenChannelsLast(const Dl4jNode& node) {
  return layers::flatten(layers::channels_last(node.input()));
}

Tensor rows_of_shape(const Tensor& x, const Dims& shape) {
  return reshape(x, ops::joined({size_of(x, 0), shape.to_vector()}));
}

ExampleShape takes_flat_image(const JavaObject& preprocessor, const ExampleShape& /*gives*/) {
  return {product(image_shape(preprocessor, false))};
}

Tensor RowsToImages(const Dl4jNode& node) {
  const Dims shape = image_shape(node.settings, is_ndhwc(node.settings));
  const Tensor& x = node.input();
  return has_rank(x, std::ssize(shape) + 1) ? x : rows_of_shape(x, shape);
}

Tensor steps_as_rows(const Dl4jNode& node) {
  const Tensor steps = moveaxis(node.input(3), has_channels_last(node.settings) ? 1 : 2, 0);
  return reshape(steps, ops::joined({size_of(steps, 0) * size_of(steps, 1), size_of(steps, 2)}));
}

Tensor rows_as_steps(const Dl4jNode& node, const Tensor& rows) {
  const Tensor steps = reshape(rows, ops::joined({-1, node.network->batch, size_of(rows, 1)}));
  return moveaxis(steps, 0, has_channels_last(node.settings) ? 1 : 2);
}

ExampleShape takes_steps(const JavaObject& preprocessor, const ExampleShape& gives) {
  return with_channels({LengthRange()}, takes_rank<2>(preprocessor, gives)[0],
                       has_channels_last(preprocessor));
}

Tensor StepsToRows(const Dl4jNode& node) {
  return has_rank(node.input(), 2) ? node.input() : steps_as_rows(node);
}

ExampleShape takes_rows(const JavaObject& preprocessor, const ExampleShape& gives) {
  return {takes_rank<3>(preprocessor, gives)[has_channels_last(preprocessor) ? 1 : 0]};
}

Tensor RowsToSteps(const Dl4jNode& node) { return rows_as_steps(node, node.input(2)); }

ExampleShape takes_flat_frames(const JavaObject& preprocessor, const ExampleShape& gives) {
  return takes_steps(preprocessor, takes_flat_image(preprocessor, gives));
}

Tensor StepsToImages(const Dl4jNode& node) {
  return rows_of_shape(steps_as_rows(node), image_shape(node.settings, false));
}

ExampleShape takes_frames(const JavaObject& preprocessor, const ExampleShape& /*gives*/) {
  return ranges_of(image_shape(preprocessor, false));
}

Tensor ImagesToSteps(const Dl4jNode& node) {
  return rows_as_steps(node, layers::flatten(node.input(4)));
}

ExampleShape takes_as_first(const JavaObject& preprocessor, const ExampleShape& gives) {
  const Json::List& parts = preprocessor["inputPreProcessors"].list();
  ExampleShape shape = gives;
  for (size_t i = parts.size(); i-- > 0;) shape = shape_taken(JavaObject(parts[i]), shape);
  return shape;
}

Tensor Composable(const Dl4jNode& node) {
  Tensor x = node.input();
  for (const Json& part : node.settings["inputPreProcessors"].list())
    x = node.inner(JavaObject(part), x).result();
  return x;
}

// The next three are what DL4J makes of Keras's Reshape, Permute and Flatten.

Dims example_lengths(const JavaObject& preprocessor, const char* key) {
  const Dims shape = preprocessor[key].integers();
  return shape.sub(!shape.empty() && preprocessor.flag("hasMiniBatchDimension", false) ? 1 : 0);
}

/// Its order of several axes is not always that of the layer before it.
ExampleShape takes_flat_input(const JavaObject& preprocessor, const ExampleShape& /*gives*/) {
  const Dims shape = example_lengths(preprocessor, "inputShape");
  return shape.size() == 1 ? ranges_of(shape) : ExampleShape();
}

Tensor Reshape(const Dl4jNode& node) {
  const Shape shape = example_lengths(node.settings, "targetShape").to_vector();
  return reshape(node.input(), ops::joined({node.network->batch, shape}));
}

/// With the axis of the batch, which the file may leave out.
Shape permutation_of(const JavaObject& preprocessor) {
  Shape axes = preprocessor["permutationIndices"].integers();
  if (std::ranges::count(axes, 0) == 0) axes.insert(axes.begin(), 0);
  return axes;
}

ExampleShape takes_unpermuted(const JavaObject& preprocessor, const ExampleShape& gives) {
  const Shape axes = permutation_of(preprocessor);
  ExampleShape shape(axes.size() - 1);
  for (size_t i = 1; i < axes.size() && gives.size() == shape.size(); ++i) {
    if (axes[i] > 0 && axes[i] <= std::ssize(shape)) shape[axes[i] - 1] = gives[i - 1];
  }
  return shape;
}

Tensor Permute(const Dl4jNode& node) {
  return transpose(node.input(), permutation_of(node.settings));
}

}  // namespace

void add_preprocessors_importers(Importers& table) {
  table.add({
      {"CnnToFeedForwardPreProcessor", Flatten, takes_image},
      {"Cnn3DToFeedForwardPreProcessor", Flatten, takes_volume},
      {"FeedForwardToCnnPreProcessor", RowsToImages, takes_flat_image},
      {"FeedForwardToCnn3DPreProcessor", RowsToImages, takes_flat_image},
      {"RnnToFeedForwardPreProcessor", StepsToRows, takes_steps},
      {"FeedForwardToRnnPreProcessor", RowsToSteps, takes_rows},
      {"RnnToCnnPreProcessor", StepsToImages, takes_flat_frames},
      {"CnnToRnnPreProcessor", ImagesToSteps, takes_frames},
      {"ComposableInputPreProcessor", Composable, takes_as_first},
      {"ReshapePreprocessor", Reshape, takes_flat_input},
      {"PermutePreprocessor", Permute, takes_unpermuted},
      {"KerasFlattenRnnPreprocessor", Flatten, takes_any<3>},
      {"TensorFlowCnnToFeedForwardPreProcessor", FlattenChannelsLast, takes_any<4>},
  });
}

}  // namespace pullback::dl4j
