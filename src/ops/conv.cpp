// Convolution and its two adjoints. Each is bilinear, and its gradients are the other two.
#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/rules.h"
#include "ops/window.h"

namespace pullback {
namespace {

using namespace ops;

/// The shapes of a convolution's input, weight and output, each as far as it is known.
struct Triple {
  Dims input;
  Dims weight;
  Dims output;
};

/// Checks that the three belong together, and completes each from the others.
Triple complete(const Inference& in, Triple shapes) {
  const int64_t groups = in.attributes.integer("groups");
  const auto agree = [&](int64_t& a, int64_t& b) {
    if (a != b && a != kUnknown && b != kUnknown) {
      fail("{} cannot take {} and {} in {} group{}", in.op.name, to_string(in.type(0)),
           to_string(in.type(1)), groups, groups == 1 ? "" : "s");
    }
    a = b = std::max(a, b);
  };
  if (groups < 1) fail("a convolution cannot have {} groups", groups);
  agree(shapes.input[0], shapes.output[0]);
  agree(shapes.weight[0], shapes.output[1]);
  int64_t channels = product({shapes.weight[1], groups});
  agree(shapes.input[1], channels);
  if (channels != kUnknown) shapes.weight[1] = channels / groups;
  for (const int64_t count : {channels, shapes.weight[0]}) {
    if (count != kUnknown && count % groups != 0)
      fail("{} channels do not divide into {} groups", count, groups);
  }
  Dims lengths =
      output_lengths(resolve_window(in.attributes, shapes.input.sub(2), shapes.weight.sub(2)));
  for (size_t i = 0; i < lengths.size(); ++i) agree(shapes.output[i + 2], lengths[i]);
  return shapes;
}

std::optional<size_t> image_rank(const Inference& in) {
  const std::optional<Dims>& shape = in.shape(0) ? in.shape(0) : in.shape(1);
  return shape ? std::optional(shape->size()) : std::nullopt;
}

/// A shape whose spatial lengths are operand 2.
Dims sized_shape(const Inference& in, size_t rank) {
  const Dims size = shape_operand(in, 2).value_or(Dims(rank - 2, kUnknown));
  if (size.size() != rank - 2)
    fail("{} needs {} lengths, not {}", in.op.name, rank - 2, size.size());
  return join({kUnknown, kUnknown}, size);
}

Tensor spatial_size(const Tensor& image) { return shape_part(image, 2); }

Attributes attributes_of(const Window& window, int64_t groups) {
  return window_attributes(window).with("groups", groups);
}

}  // namespace

const Op ops::kConv(
    {.name = "conv",
     .attributes = window_specs({"groups", kInt}),
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       const std::optional<size_t> rank = image_rank(in);
       if (!rank) return {{in.common_dtype(0, 1)}};
       const Triple given{image_shape(in, 0, *rank), image_shape(in, 1, *rank),
                          Dims(*rank, kUnknown)};
       return {{in.common_dtype(0, 1), complete(in, given).output}};
     },
     .vjp =
         [](Vjp& v) {
           const Tensor size = spatial_size(v.input(v.operand));
           return v.operand == 0 ? kConvTranspose({v.cotangent(), v.input(1), size}, v.attributes)
                                 : kConvWeightGrad({v.input(0), v.cotangent(), size}, v.attributes);
         },
     .batch = batch_images,
     .multiply_adds =
         [](const RunShapes& s) { return product(s.output()) * product(s.input(1).sub(1)); }});

const Op ops::kConvTranspose(
    {.name = "conv_transpose",
     .attributes = window_specs({"groups", kInt}),
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       const std::optional<size_t> rank = image_rank(in);
       if (!rank) return {{in.common_dtype(0, 1)}};
       const Dims output = image_shape(in, 0, *rank);
       const Triple given{sized_shape(in, *rank), image_shape(in, 1, *rank), output};
       return {{in.common_dtype(0, 1), complete(in, given).input}};
     },
     .vjp =
         [](Vjp& v) {
           if (v.operand == 0) return kConv({v.cotangent(), v.input(1)}, v.attributes);
           return kConvWeightGrad({v.cotangent(), v.input(0), spatial_size(v.input(1))},
                                  v.attributes);
         },
     .batch = batch_images,
     .multiply_adds =
         [](const RunShapes& s) { return product(s.input()) * product(s.input(1).sub(1)); }});

const Op ops::kConvWeightGrad(
    {.name = "conv_weight_grad",
     .attributes = window_specs({"groups", kInt}),
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       const std::optional<size_t> rank = image_rank(in);
       if (!rank) return {{in.common_dtype(0, 1)}};
       const Triple given{image_shape(in, 0, *rank), sized_shape(in, *rank),
                          image_shape(in, 1, *rank)};
       return {{in.common_dtype(0, 1), complete(in, given).weight}};
     },
     .vjp =
         [](Vjp& v) {
           if (v.operand == 1) return kConv({v.input(0), v.cotangent()}, v.attributes);
           return kConvTranspose({v.input(1), v.cotangent(), spatial_size(v.input(0))},
                                 v.attributes);
         },
     .multiply_adds =
         [](const RunShapes& s) { return product(s.input(1)) * product(s.output().sub(1)); }});

Tensor conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups) {
  return kConv({x, weight}, attributes_of(window, groups));
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Ints& size, const Window& window,
                      int64_t groups) {
  return kConvTranspose({x, weight, size.tensor()}, attributes_of(window, groups));
}

}  // namespace pullback
