// Dense layers, embeddings, dropout, changes of shape, and the layers that wrap others.
#include <algorithm>

#include "formats/keras/translator.h"
#include "pullback/grad.h"
#include "pullback/ops/matrix.h"
#include "tensor/budget.h"

namespace pullback::keras {
namespace {

using ops::NoiseKind;

/// Keras 3's "int8" and the like, or nothing.
std::string quantization_of(const KerasLayer& layer) {
  const std::string policy = policy_of(layer);
  const size_t end = policy.find("_from_");
  return end == std::string::npos ? "" : policy.substr(0, end);
}

bool is_int8(const LayerCall& call) {
  call.ignore("quantization_config");
  const std::string mode = quantization_of(call.layer());
  if (!mode.empty() && mode != "int8") throw Unsupported(fmt::format("{} weights", mode));
  return !mode.empty();
}

/// `rounded`, with the gradient of `x`.
Tensor straight_through(const Tensor& x, const Tensor& rounded) {
  return x + stop_gradient(rounded - x);
}

LayerWeights dense_weights(const KerasLayer& layer, const KerasVersion& version) {
  LayerWeights weights = kernel_and_bias(layer, version);
  if (quantization_of(layer).empty()) return weights;
  weights[0].trainable = false;
  weights.push_back({"kernel_scale", false});
  return weights;
}

LayerOutputs Dense(const LayerCall& call) {
  Tensor x = call.floats();
  Tensor kernel = call.weight("kernel", 2);
  if (is_int8(call)) {
    // Each row of the input is rounded to its own 255 levels.
    const Json config = call.setting("quantization_config");
    if (config.is_null() || !member(config["config"], "activation_quantizer").is_null()) {
      const Tensor levels = 127 / (max(abs(x), -1, true) + 1e-7);
      x = straight_through(x, clip(round(x * levels), -127, 127) / levels);
    }
    kernel = astype(kernel, x.dtype()) / call.weight("kernel_scale");
  }
  call.expect("units", kernel.dim(1));
  return call.activated(layers::dense(x, kernel, call.weight("bias")));
}

LayerOutputs TernaryDense(const LayerCall& call) {
  if (is_int8(call)) throw Unsupported("int8 weights");
  const Tensor kernel = call.weight("kernel", 2);
  call.expect("units", kernel.dim(1));
  const Tensor size = mean(abs(kernel));
  const bool is_given = call.has("threshold");
  const Tensor counts = is_given ? abs(kernel) > call.number("threshold") : abs(kernel) > size / 2;
  const Tensor ternary = straight_through(kernel, where(counts, sign(kernel), 0));
  return call.activated(
      layers::dense(call.floats(), is_given ? ternary : ternary * size, call.weight("bias")));
}

LayerOutputs EinsumDense(const LayerCall& call) {
  if (is_int8(call)) throw Unsupported("int8 weights");
  call.ignore({"output_shape", "bias_axes", "gptq_unpacked_column_size"});
  const Tensor y = einsum(call.text("equation"), {call.floats(), call.weight("kernel")});
  const Tensor bias = call.weight("bias");
  return call.activated(bias.defined() ? y + bias : y);
}

LayerWeights einsum_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  LayerWeights weights{{"kernel"}};
  if (!layer.config["bias_axes"].is_null()) weights.push_back({"bias"});
  return weights;
}

LayerWeights embedding_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  if (!quantization_of(layer).empty()) return {{"embeddings", false}, {"embeddings_scale", false}};
  if (layer.has_flag("tie_weights", true)) return {{"embeddings"}};
  return {{"embeddings"}, {"reverse_embeddings"}};
}

LayerOutputs Embedding(const LayerCall& call) {
  // Keras 1 dropped whole words.
  const double rate = call.number("dropout", 0);
  Tensor table = call.with_dropout(call.weight("embeddings", 2), rate, NoiseKind::kDropout, {1});
  call.expect("output_dim", table.dim(1));
  const Tensor& given = call.given().value;
  const Tensor ids = is_integer(given.dtype()) ? given : astype(given, DType::kInt32);
  // Keras 3 counts a negative id from the end, as `take` does.
  const Tensor rows =
      call.is_keras3() ? ids : ops::checked(ids, ids >= 0, "an embedding has no negative ids");
  Tensor y = take(table, rows);
  if (is_int8(call))
    y = astype(y, call.dtype()) /
        expand_dims(take(ravel(call.weight("embeddings_scale")), rows), -1);
  return Masked{y, call.flag("mask_zero") ? not_equal(given, 0) : Tensor()};
}

LayerOutputs ReversibleEmbedding(const LayerCall& call) {
  call.ignore({"tie_weights", "reverse_dtype", "logit_soft_cap"});
  if (call.argument({"reverse"}, 1).is_none() || !call.argument({"reverse"}, 1).constant.flag())
    return Embedding(call);
  if (is_int8(call)) throw Unsupported("int8 weights");
  call.ignore({"output_dim", "mask_zero"});
  const Tensor untied = call.weight("reverse_embeddings");
  const DType dtype =
      call.has("reverse_dtype") ? dtype_named(call.text("reverse_dtype")) : call.dtype();
  const Tensor logits =
      matmul(astype(call.floats(), dtype),
             astype(untied.defined() ? untied : transpose(call.weight("embeddings", 2)), dtype));
  if (!call.has("logit_soft_cap")) return logits;
  return tanh(logits / call.number("logit_soft_cap")) * call.number("logit_soft_cap");
}

LayerOutputs RandomFourierFeatures(const LayerCall& call) {
  call.ignore({"output_dim", "scale"});
  const Tensor kernel = call.weight("unscaled_kernel", 2) / call.weight("kernel_scale");
  return cos(layers::dense(call.floats(), kernel, call.weight("bias")));
}

LayerOutputs Masking(const LayerCall& call) {
  const Tensor x = call.input();
  const Tensor mask = any(not_equal(x, call.number("mask_value", 0)), -1);
  return Masked{where(expand_dims(mask, -1), x, 0), mask};
}

LayerOutputs Dropout(const LayerCall& call) {
  const Tensor x = call.input();
  const Shape noise = call.integers("noise_shape");
  Shape shared;
  if (call.layer().class_name.starts_with("Spatial")) {
    const int64_t first = call.has_channels_first() ? 2 : 1;
    for (size_t i = 0; i < call.spatial_rank(); ++i) shared.push_back(first + std::ssize(shared));
  } else if (!noise.empty()) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t at = axis - x.rank() + std::ssize(noise);
      if (at < 0 || noise[at] == 1) shared.push_back(axis);
    }
  }
  return call.with_dropout(x, call.number("rate"), NoiseKind::kDropout, shared);
}

template <NoiseKind kKind>
LayerOutputs noise(const LayerCall& call) {
  call.ignore("noise_shape");
  const double rate = call.number(kKind == NoiseKind::kGaussianNoise ? "stddev" : "rate");
  return call.with_dropout(call.input(), rate, kKind);
}

LayerOutputs Identity(const LayerCall& call) {
  Tensors all;
  for (const Masked& input : call.inputs()) all.push_back(call.autocast(input.value));
  return all;
}

LayerOutputs Flatten(const LayerCall& call) {
  const Tensor x = call.input();
  return layers::flatten(call.has_channels_first() ? layers::channels_last(x) : x);
}

LayerOutputs Reshape(const LayerCall& call) {
  const Tensor x = call.input();
  const Shape target = call.integers("target_shape");
  Tensor lengths = call.literal(Tensor::from(target));
  // With no examples, the whole shape would leave a -1 open.
  if (std::ranges::count(target, -1) == 1) {
    Dims known = target;
    std::ranges::replace(known, -1, 1);
    lengths = where(lengths < 0, floor_divide(prod(shape_part(x, 1)), product(known)), lengths);
  }
  return reshape(x, joined({size_of(x, 0), lengths}));
}

LayerOutputs RepeatVector(const LayerCall& call) {
  const Tensor x = LayerCall::ranked(call.input(), 2);
  return broadcast_to(expand_dims(x, 1), joined({size_of(x, 0), call.integer("n"), size_of(x, 1)}));
}

LayerOutputs TimeDistributed(const LayerCall& call) {
  const KerasLayer& inner = call.layer().children.at(0);
  const Masked& first = call.given();
  const auto keep_mask = [&](std::vector<Masked> outputs) {
    // Keras 3's wrapper passes no mask on.
    if (call.is_keras3()) outputs[0].mask = {};
    return outputs;
  };
  // These treat all leading axes alike.
  if (!inner.is_custom && (inner.class_name == "Dense" || inner.class_name == "Activation"))
    return keep_mask(call.call_child(0, call.passing({LayerArgument::of(call.inputs())})));

  if (first.value.rank() < 2) fail("its input has no steps");
  const Tensor leading = shape_part(first.value, 0, 2);
  const auto merged = [&](const Tensor& x) {
    return x.defined() ? reshape(x, joined({prod(leading), shape_part(x, 2)})) : x;
  };
  const auto parted = [&](const Tensor& x) {
    return x.defined() ? reshape(x, joined({leading, shape_part(x, 1)})) : x;
  };
  std::vector<Masked> steps;
  for (const Masked& input : call.inputs()) {
    const bool is_inner_mask = input.mask.defined() && input.mask.rank() > 2;
    steps.push_back({merged(input.value), is_inner_mask ? merged(input.mask) : Tensor()});
  }
  std::vector<Masked> outputs = call.call_child(0, call.passing({LayerArgument::of(steps)}));
  for (Masked& output : outputs) output = {parted(output.value), parted(output.mask)};
  if (!outputs[0].mask.defined() && first.mask.defined())
    outputs[0].mask = any(first.mask, arange(2, first.mask.rank()));
  return keep_mask(outputs);
}

/// Training has already divided the stored kernel by its largest singular value.
LayerOutputs SpectralNormalization(const LayerCall& call) {
  call.ignore("power_iterations");
  return call.call_child(0, call.passing({LayerArgument::of(call.inputs())}))[0].value;
}

LayerOutputs Pipeline(const LayerCall& call) {
  std::vector<Masked> values = call.inputs();
  for (size_t i = 0; i < call.layer().children.size(); ++i) {
    LayerArguments arguments = call.passing({LayerArgument::of(values)});
    arguments.training.reset();
    values = call.call_child(i, std::move(arguments));
  }
  return values;
}

}  // namespace

void add_core_importers(Importers& table) {
  table.add(
      {
          {"ActivityRegularization",
           [](const LayerCall& call) {
             call.ignore({"l1", "l2"});
             return Identity(call);
           }},
          {"AlphaDropout", noise<NoiseKind::kAlphaDropout>},
          {"Dense", Dense, dense_weights},
          {"Dropout", Dropout},
          {"GaussianDropout", noise<NoiseKind::kGaussianDropout>},
          {"GaussianNoise", noise<NoiseKind::kGaussianNoise>},
          {"SpatialDropout1D", Dropout},
          {"SpatialDropout2D", Dropout},
          {"SpatialDropout3D", Dropout},
          {"TernaryDense", TernaryDense, dense_weights},
      },
      MaskRule::kKept);
  table.add({{"Identity", Identity}}, MaskRule::kKeptByKeras3);
  table.add({

      {"EinsumDense", EinsumDense, einsum_weights},
      {"Embedding", Embedding, embedding_weights},
      {"Flatten", Flatten},

      {"InputLayer", Identity},
      {"Masking", Masking},
      {"Permute",
       [](const LayerCall& call) -> LayerOutputs {
         return transpose(call.input(), join({0}, call.integers("dims")).to_vector());
       }},
      {"Pipeline", Pipeline},
      {"RandomFourierFeatures", RandomFourierFeatures,
       [](const KerasLayer&, const KerasVersion&) {
         return LayerWeights{{"kernel_scale"}, {"unscaled_kernel", false}, {"bias", false}};
       }},
      {"RepeatVector", RepeatVector},
      {"Reshape", Reshape},
      {"ReversibleEmbedding", ReversibleEmbedding, embedding_weights},
      {"SpectralNormalization", SpectralNormalization,
       [](const KerasLayer&, const KerasVersion&) {
         return LayerWeights{{.name = "vector_u", .trainable = false, .is_unused = true}};
       }},
      {"TimeDistributed", TimeDistributed},
  });
}

}  // namespace pullback::keras
