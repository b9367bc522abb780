// The vertices of a ComputationGraph that hold no layer.
#include "formats/dl4j/node.h"
#include "ops/shapes.h"
#include "pullback/ops/indexing.h"

namespace pullback::dl4j {
namespace {

int64_t merge_axis(const JavaObject& vertex) {
  return vertex.has("mergeAxis") ? vertex["mergeAxis"].integer() : 1;
}

/// What `gives`, with any length along one axis of the batch.
ExampleShape opened(ExampleShape gives, int64_t axis) {
  if (axis < 0) axis += std::ssize(gives) + 1;
  if (axis > 0 && axis <= std::ssize(gives)) gives[axis - 1] = {};
  return gives;
}

ExampleShape takes_parts(const JavaObject& vertex, const ExampleShape& gives) {
  return opened(gives, merge_axis(vertex));
}

Tensor Merge(const Dl4jNode& node) {
  if (node.inputs.size() == 1) return node.input();
  return concatenate(node.inputs, merge_axis(node.settings));
}

/// An operand may be broadcast. One that is an image is taken to have the whole size, since that
/// is what carries the size of a residual network's input back to it.
ExampleShape takes_operands(const JavaObject& /*vertex*/, const ExampleShape& gives) {
  return gives.size() > 2 ? gives : ExampleShape(gives.size());
}

Tensor ElementWise(const Dl4jNode& node) {
  const std::string op = node.settings.text("op");
  if (op == "Add") return layers::merge(node.inputs, add);
  if (op == "Subtract") return layers::merge(node.inputs, subtract);
  if (op == "Product") return layers::merge(node.inputs, multiply);
  if (op == "Max") return layers::merge(node.inputs, maximum);
  if (op != "Average") throw Unsupported(fmt::format("op=\"{}\"", op));
  return layers::merge(node.inputs, add) / node.inputs.size();
}

ExampleShape takes_more_features(const JavaObject& /*vertex*/, const ExampleShape& gives) {
  return opened(gives, 1);
}

Tensor Subset(const Dl4jNode& node) {
  return slice(node.input(), node.settings.length("from", 0), node.settings.length("to", 0) + 1, 1);
}

/// Shorter sequences are padded at their end.
Tensor Stack(const Dl4jNode& node) {
  Tensors parts = node.inputs;
  if (parts[0].has_rank() && parts[0].rank() == 3) {
    Tensors lengths;
    for (const Tensor& part : parts) lengths.push_back(size_of(part, 2));
    const Tensor longest = layers::merge(lengths, maximum);
    for (Tensor& part : parts)
      part = pad(part, {0, 0, 0}, ops::joined({0, 0, longest - size_of(part, 2)}));
  }
  return concatenate(parts);
}

Tensor Unstack(const Dl4jNode& node) {
  const Tensor rows = floor_divide(size_of(node.input(), 0), node.settings.length("stackSize"));
  const Tensor first = rows * node.settings.length("from", 0);
  return slice(node.input(), first, first + rows, 0);
}

Tensor Reshape(const Dl4jNode& node) {
  Shape shape = node.settings["newShape"].integers();
  if (node.settings.text("reshapeOrder", "c") != "f") return reshape(node.input(), shape);
  std::ranges::reverse(shape);
  return transpose(reshape(transpose(node.input()), shape));
}

Tensor L2Normalize(const Dl4jNode& node) {
  const Tensor& x = node.input();
  const Shape given = node.settings["dimension"].integers();
  const Tensor axes = given.empty() ? arange(1, rank_of(x)) : Tensor::from(given);
  return x / maximum(root(sum(square(x), axes, true), 2), node.settings.number("eps", 1e-8));
}

Tensor Distance(const Dl4jNode& node) {
  node.require_inputs(2);
  return root(sum(ops::merge_from(square(node.inputs[0] - node.inputs[1]), 1), 1, true), 2);
}

Tensor Scale(const Dl4jNode& node) { return node.input() * node.settings.number("scaleFactor"); }
Tensor Shift(const Dl4jNode& node) { return node.input() + node.settings.number("shiftFactor"); }
Tensor PoolHelper(const Dl4jNode& node) { return layers::crop(node.input(4), {1, 1}, {0, 0}); }
Tensor LastStep(const Dl4jNode& node) { return take(node.input(3), -1, 2); }
Tensor ReverseSteps(const Dl4jNode& node) { return flip(node.input(3), 2); }

ExampleShape takes_steps(const JavaObject& vertex, const ExampleShape& gives) {
  return {takes_rank<2>(vertex, gives)[0], LengthRange()};
}

ExampleShape takes_one_step(const JavaObject& vertex, const ExampleShape& gives) {
  return {takes_rank<3>(vertex, gives)[0]};
}

Tensor DuplicateToSteps(const Dl4jNode& node) {
  const std::string name = node.settings.text("inputName");
  const auto sequence = node.network->values.find(name);
  if (sequence == node.network->values.end()) fail("no input is named \"{}\"", name);
  const Tensor x = node.input(2);
  return broadcast_to(expand_dims(x, 2), ops::joined({shape_of(x), size_of(sequence->second, 2)}));
}

ExampleShape takes_as_preprocessor(const JavaObject& vertex, const ExampleShape& gives) {
  return shape_taken(vertex.object("preProcessor"), gives);
}

Tensor Preprocessor(const Dl4jNode& node) {
  return node.inner(node.settings.object("preProcessor"), node.input()).result();
}

}  // namespace

void add_vertices_importers(Importers& table) {
  table.add({
      {"MergeVertex", Merge, takes_parts},
      {"ElementWiseVertex", ElementWise, takes_operands},
      {"SubsetVertex", Subset, takes_more_features},
      {"StackVertex", Stack, takes_what_it_gives},
      {"UnstackVertex", Unstack, takes_what_it_gives},
      {"ReshapeVertex", Reshape},
      {"L2NormalizeVertex", L2Normalize, takes_what_it_gives},
      {"L2Vertex", Distance},
      {"ScaleVertex", Scale, takes_what_it_gives},
      {"ShiftVertex", Shift, takes_what_it_gives},
      {"PoolHelperVertex", PoolHelper, takes_any<4>},
      {"LastTimeStepVertex", LastStep, takes_steps},
      {"ReverseTimeSeriesVertex", ReverseSteps, takes_rank<3>},
      {"DuplicateToTimeSeriesVertex", DuplicateToSteps, takes_one_step},
      {"PreprocessorVertex", Preprocessor, takes_as_preprocessor},
  });
}

}  // namespace pullback::dl4j
