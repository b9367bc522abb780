#include "backends/cpu/lowering/ops.h"

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "tensor/convert.h"

namespace pullback::ops {
namespace {

Types widened_type(const Inference& in) { return {{compute_type(in.type(0).dtype), in.shape(0)}}; }

Types attention_over_halves_type(const Inference& in) {
  const Type keys{DType::kFloat32, in.shape(1)};
  const Type values{DType::kFloat32, in.shape(2)};
  std::vector<const Type*> types{&in.type(0), &keys, &values};
  if (in.size() > types.size()) types.push_back(&in.type(3));
  const auto no_content = [](size_t) { return std::optional<Dims>(); };
  return kAttention.infer(Inference(kAttention, in.attributes, types, no_content));
}

}  // namespace

/// `attention` in f32, with keys and values in float16 or bfloat16.
const Op kAttentionOverHalves(
    {.name = "attention_over_halves",
     .attributes = {{"scale", kFloat}, {"masked", kInt}, {"dtype", kDType}, {"zero_nan", kInt}},
     .flags = kLowered,
     .infer = attention_over_halves_type,
     .multiply_adds = [](const RunShapes& s) { return kAttention.multiply_adds(s); }});

const Op kSeparableLayers(
    {.name = "separable_layers",
     .attributes = {{"layers", kObject}},
     .flags = kLowered,
     .infer = [](const Inference& in) -> Types {
       const Separable& layers = in.attributes.object<Separable>("layers");
       const Dims& image = *in.shape(0);
       if (!ir::compatible(Dims{image[1]},
                           Dims{layers.filters[0][1] * layers.layers[0].integer("groups")}))
         fail("the image {} does not fit the filter {}", to_string(in.type(0)),
              to_string(layers.filters[0]));
       return {{DType::kFloat32, layers.shape_after(image, layers.layers.size())}};
     },
     .multiply_adds =
         [](const RunShapes& s) {
           return s.attributes.object<Separable>("layers").multiply_adds(s.input());
         }});

Dims Separable::shape_after(Dims image, size_t count) const {
  for (size_t i = 0; i < count; ++i) {
    const Geometry geometry = resolve_window(layers[i], image.sub(2), filters[i].sub(2));
    image = {image[0], filters[i][0], geometry[0].output, geometry[1].output};
  }
  return image;
}

int64_t Separable::multiply_adds(const Dims& image) const {
  int64_t total = 0;
  for (size_t i = 0; i < layers.size(); ++i)
    total += product(shape_after(image, i + 1)) * product(filters[i].sub(1));
  return total;
}

const Op kPackMatrix({.name = "pack_matrix",
                      .flags = kLowered | kTakesMisaligned,
                      .infer = widened_type});

const Op kPackInt4(
    {.name = "pack_int4",
     .attributes = {{"rows", kInt}, {"allows_int8", kInt}},
     .flags = kLowered,
     .infer = [](const Inference& in) -> Types {
       return {{DType::kFloat32, Dims{in.attributes.integer("rows"), (*in.shape(0))[0]}}};
     }});

const Op kTransposePacked({.name = "transpose_packed",
                           .flags = kLowered,
                           .infer = [](const Inference& in) -> Types {
                             const Dims& shape = *in.shape(0);
                             return {{in.type(0).dtype, Dims{shape[1], shape[0]}}};
                           }});

const Op kPackTable({.name = "pack_table",
                     .flags = kLowered | kTakesMisaligned,
                     .infer = first_type});

const Op kTakeRows({.name = "take_rows",
                    .flags = kLowered,
                    .infer = [](const Inference& in) -> Types {
                      return {{in.type(0).dtype, join(*in.shape(1), {in.shape(0)->back()})}};
                    }});

/// With "exact", no backend rounds the filter.
const Op kPackFilter({.name = "pack_filter",
                      .attributes = {{"groups", kInt}, {"exact", kInt}},
                      .flags = kLowered | kTakesMisaligned,
                      .infer = widened_type});

const Op kPackInt8({.name = "pack_int8", .flags = kLowered, .infer = first_type});

const Op kMatmulInt8(
    {.name = "matmul_int8",
     .flags = kLowered,
     .infer = [](const Inference& in) -> Types {
       Dims shape = *in.shape(0);
       if (!ir::compatible(Dims{shape.back()}, in.shape(1)->sub(0, 1))) {
         fail("cannot multiply {} by {}", to_string(in.type(0)), to_string(in.type(1)));
       }
       shape.back() = in.shape(1)->back();
       return {{DType::kInt32, shape}};
     },
     .multiply_adds = [](const RunShapes& s) { return kMatmul.multiply_adds(s); }});

const Op kPackRecurrent({.name = "pack_recurrent",
                         .flags = kLowered | kTakesMisaligned,
                         .infer = first_type});

Tensor run_separable(const Tensors& inputs, std::shared_ptr<Separable> layers) {
  return kSeparableLayers(inputs, {{"layers", std::move(layers)}});
}

Tensor pack_matrix(const Tensor& matrix) { return kPackMatrix({matrix}); }

Tensor pack_int4(const Tensor& bytes, const Tensor& scales, const Tensor& zeros, int64_t rows,
                 bool allows_int8) {
  return kPackInt4({bytes, scales, zeros}, {{"rows", rows}, {"allows_int8", allows_int8}});
}

Tensor transpose_packed(const Tensor& matrix) { return kTransposePacked({matrix}); }

Tensor pack_table(const Tensor& table) { return kPackTable({table}); }

Tensor take_rows(const Tensor& table, const Tensor& indices) { return kTakeRows({table, indices}); }

Tensor pack_filter(const Tensor& filter, int64_t groups) {
  return kPackFilter({filter}, {{"groups", groups}, {"exact", false}});
}

Tensor pack_int8(const Tensor& matrix) { return kPackInt8({matrix}); }

Tensor matmul_int8(const Tensor& a, const Tensor& packed, const Tensor& a_zero,
                   const Tensor& b_zero) {
  return kMatmulInt8({a, packed, a_zero, b_zero});
}

Tensor pack_recurrent(const Tensor& weight) { return kPackRecurrent({weight}); }

}  // namespace pullback::ops
