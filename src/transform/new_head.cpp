#include <algorithm>
#include <cmath>

#include "analysis/batch_axes.h"
#include "analysis/claims.h"
#include "analysis/classes.h"
#include "analysis/embeddings.h"
#include "analysis/feature_maps.h"
#include "analysis/named_loss.h"
#include "analysis/parameters.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "dataset/preprocessing.h"
#include "formats/common/new_head.h"
#include "formats/save.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "graph/edited_source.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/quantize.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "pullback/transfer.h"
#include "tensor/fail.h"
#include "transform/class_head.h"
#include "transform/classifier.h"
#include "transform/subgraph.h"

namespace pullback {
namespace {

using formats::NewHead;
using ir::Node;
using ir::Value;

/// The value from which the nodes of a folded scaling compute `value`, if there are any.
const Value* before_scaling(const ir::Module& module, const Value* value) {
  const auto is_scaling = [&](const Value* operand) {
    const Value* source = analysis::behind_views(operand);
    return source->node->is(ops::kStored, ops::kLiteral) &&
           module.name_of(source).starts_with(analysis::kScalingPrefix);
  };
  for (const Value* at = value; !at->node->inputs.empty();) {
    const Node& node = *at->node;
    if (node.inputs.size() == 2 && node.op->has(ir::kElementwise) && is_scaling(node.inputs[1])) {
      value = node.inputs[0];
    } else if (!node.is(ops::kAstype, ops::kIdentity, ops::kIdleDropout)) {
      break;
    }
    at = node.inputs[0];
  }
  return value;
}

/// The new output is not scaled, and a scaling that lay in the replaced layer's weight is gone.
void forget_cut_scaling(ir::Module& module, bool keeps_layers) {
  dataset::ModelScaling scaling = dataset::folded_scaling(module);
  if (scaling.empty()) return;
  scaling.outputs.clear();
  std::erase_if(scaling.inputs, [&](const auto& entry) {
    return module.find(entry.first) == nullptr || (scaling.in_weights && !keeps_layers);
  });
  dataset::store_folded_scaling(module, scaling);
}

/// The copy of a classifier's features, as floats, with a row for each row of `logits`.
Tensor features_of(const transform::Classifier& classifier, const ir::Rewriter& copies,
                   const Tensor& logits) {
  Tensor features = copies[classifier.features];
  if (classifier.scale != nullptr) {
    const Value* zero = classifier.zero_point;
    features =
        dequantize(features, copies[classifier.scale], zero != nullptr ? copies[zero] : Tensor());
  }
  const Node* choice = classifier.token_choice;
  if (choice == nullptr) return features;
  const auto shaped_like = [&](const Tensor& x, const Tensor& scores) {
    const bool merges = scores.has_rank() && scores.rank() == 2 && !(x.has_rank() && x.rank() == 2);
    return merges ? reshape(x, {-1, classifier.width}) : x;
  };
  return shaped_like(take(shaped_like(features, ir::wrap(choice->inputs[0])),
                          copies[choice->inputs[1]], choice->attributes.integer("axis")),
                     logits);
}

/// Whether `value` is [steps, examples, features], as PyTorch's recurrent layers have it.
bool has_steps_first(const Value* value) {
  return value->type.shape.value_or(Dims()).size() == 3 &&
         analysis::BatchAxes({value}).of(value) == 1;
}

/// The last value on the way to `output` that has a vector for each token.
const Value* before_pooling(ir::Module& module, const Value* output) {
  const auto has_tokens = [](const Value* value) {
    const std::optional<Dims>& shape = value->type.shape;
    return value->type.differentiable() && shape && shape->size() == 3 &&
           ((*shape)[1] != 1 || has_steps_first(value));
  };
  if (has_tokens(output)) return output;
  const std::vector<const Node*> nodes = schedule(module.root(), {output});
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!(*node)->is(ops::kTake, ops::kSlice, ops::kSum, ops::kMean, ops::kMax)) continue;
    const Value* pooled = (*node)->inputs[0];
    // A mean also sums the mask, which no weight goes into.
    if (!has_tokens(pooled) || analysis::parameters_of(module, {pooled}).empty()) continue;
    return pooled;
  }
  fail(
      "a head for each token needs floats of [batch, tokens, features], but {} is {}, and was not "
      "pooled from any",
      describe(output), to_string(output->type));
}

/// A model of sound has a mask for each sample, and far fewer steps. Each takes that of its first.
Tensor mask_for(const Tensor& steps, const Tensor& mask) {
  const auto takes_floats = [](const Value* input) { return is_float(input->type.dtype); };
  ir::Values inputs = analysis::needed_inputs(*ir::module_of(steps), {ir::value_of(steps)});
  std::erase(inputs, ir::value_of(mask));
  const auto convolves = [](const Node* node) { return node->is(ops::kConv); };
  if (!std::ranges::all_of(inputs, takes_floats) ||
      std::ranges::none_of(schedule(ir::module_of(steps)->root(), {ir::value_of(steps)}),
                           convolves))
    return mask;
  const Tensor count = size_of(steps, 1);
  return take(mask, floor_divide(arange(0, count) * size_of(mask, 1), count), 1);
}

Array faint_weight(DType dtype, int64_t inputs, int64_t outputs) {
  const Array weight = Array::empty(DType::kFloat64, {inputs, outputs});
  for (int64_t i = 0; i < weight.size(); ++i) weight.as<double>()[i] = 1e-3 * std::sin(i);
  return clone(weight, dtype);
}

int64_t width_of(const Tensor& features, const Tensor& output) {
  if (features.has_rank() && features.rank() >= 2 && features.dim(-1) != kUnknown)
    return features.dim(-1);
  // The layer that read them knows, where a reshape has lost their number.
  const std::optional<transform::Classifier> old = transform::find_classifier(
      analysis::head_of(analysis::default_output(*ir::module_of(output))));
  if (old && old->features == ir::value_of(output) && old->width != kUnknown) return old->width;
  fail("a new head needs to know how many features {} has, but they are {}",
       describe(ir::value_of(output)), to_string(ir::type_of(features)));
}

/// Lets `module` be saved in the format of `original`, if that has a place for the head.
void keep_format(const Graph& original, ir::Module& module, const NewHead& head) {
  ir::EditedSource edits = ir::edits_of(*ir::module_of(original));
  const std::shared_ptr<const formats::ModelFile> file = formats::file_of(original);
  if (!file || edits.restructured) return;
  edits.original = file->with_head(head);
  if (!edits.original) return;
  module.source = std::make_shared<ir::EditedSource>(std::move(edits));
  for (const char* key : {NewHead::kWeightKey, NewHead::kBiasKey}) {
    ir::Slot& slot = *ir::slot_of(module.at(key));
    slot.key = key;
    slot.modified = true;
  }
}

Graph with_head(const Graph& graph, int64_t width, const HeadOptions& options, bool is_exclusive) {
  ir::Module& source = *ir::module_of(graph);
  const Tensor output =
      options.output.defined() ? options.output : analysis::default_output(source);
  if (ir::module_of(output) != &source) fail("the output is not a value of the graph");
  if (width < 1) fail("a head needs 1 output or more, not {}", width);
  const bool each_token = options.pool == "none";
  const ir::Scope temporary(ir::temporary_nodes(source));
  const Value* unscaled = before_scaling(source, ir::value_of(output));
  if (each_token) unscaled = before_pooling(source, unscaled);
  const analysis::Head old = analysis::head_of(ir::wrap(unscaled));
  const transform::Classifier classifier =
      (options.pool.empty() || each_token ? transform::find_classifier(old) : std::nullopt)
          .value_or(transform::Classifier());
  const bool replaces = classifier.features != nullptr;
  const Value* start = replaces ? classifier.features : unscaled;
  const std::optional<Dims>& shape = start->type.shape;
  const int64_t rank = shape ? std::ssize(*shape) : 0;
  const bool has_floats = start->type.differentiable() || classifier.scale != nullptr;
  if (!has_floats || (!options.pool.empty() && !each_token && rank != 3)) {
    fail("a new head needs floats{}, but {} is {}",
         options.pool.empty() ? "" : " of [batch, tokens, features] to pool", describe(start),
         to_string(start->type));
  }

  const Value* chosen =
      classifier.token_choice != nullptr ? classifier.token_choice->inputs[1] : nullptr;
  ir::Values roots{start, classifier.scale, classifier.zero_point, chosen};
  std::erase(roots, nullptr);
  transform::Subgraph subgraph(source, roots);
  Tensor features =
      replaces ? features_of(classifier, subgraph.copies, old.logits) : subgraph.copies[start];
  const bool spatial = replaces ? classifier.convolves : rank > 3;
  // A head that gave scores for each pixel is replaced by one that does so too.
  const bool dense = !replaces || !old.logits.has_rank() || old.logits.rank() <= 2 ||
                     product(ir::type_of(old.logits).shape->sub(2)) == 1;
  const bool pools_tokens = !spatial && !replaces && !each_token && rank == 3;
  // Keras and TensorFlow give their feature maps with the channels last.
  const bool has_channels_last =
      spatial && !replaces && analysis::feature_maps(start).channel_axes[start] == 3;
  if (has_channels_last) features = moveaxis(features, -1, 1);
  if (spatial) {
    features = dense ? mean(features, arange(2, rank)) : moveaxis(features, 1, -1);
  } else if (pools_tokens) {
    const Value* mask = analysis::token_mask_for(source, start);
    if (mask == nullptr && has_steps_first(start)) features = moveaxis(features, 1, 0);
    features = analysis::pool_tokens(
        features, mask != nullptr ? mask_for(features, subgraph.copies[mask]) : Tensor(),
        options.pool);
  }

  ir::Module& module = *subgraph.module;
  const ir::Values parameters = analysis::parameters_of(source, {start, ir::value_of(output)});
  const bool variables = !parameters.empty() && ir::slot_of(parameters[0])->variable;
  // A random start learns no better, and can lead the search for a learning rate to one that is too
  // low.
  const auto zeros = [&](const Dims& lengths, const std::string& name) {
    return transform::add_weight(module, Array::zeros(features.dtype(), lengths), name, variables);
  };
  const int64_t inputs =
      classifier.width != kUnknown ? classifier.width : width_of(features, output);
  const bool steps_first = each_token && has_steps_first(unscaled);
  // Only a trial run may show that the examples come second, and zeros would hide them from it.
  const Tensor weight =
      steps_first ? transform::add_weight(module, faint_weight(features.dtype(), inputs, width),
                                          "head.weight", variables)
                  : zeros({inputs, width}, "head.weight");
  if (each_token && !spatial && rank == 3 && has_steps_first(start) != steps_first)
    features = moveaxis(features, 1, 0);
  Tensor y = matmul(features, weight);
  y = y + zeros({width}, "head.bias");
  using Head = analysis::Head;
  Head::Kind activation = options.keep_activation ? classifier.activation : Head::kNone;
  if (activation == Head::kSigmoid && is_exclusive) activation = Head::kSoftmax;
  if (activation != Head::kNone && width == 1) activation = Head::kSigmoid;
  if (activation != Head::kNone) {
    y = activation == Head::kSigmoid   ? sigmoid(y)
        : activation == Head::kSoftmax ? softmax(y)
                                       : log_softmax(y);
  }
  // The classes stay before the pixels or the steps, if the old ones were.
  const bool classes_first =
      replaces && (spatial || !each_token) && transform::axis_of_scores(classifier, old) == 1;
  if (classes_first) y = moveaxis(y, -1, 1);
  const std::string name =
      replaces && !old.argmax && !output.name().empty() ? output.name() : "logits";
  module.bind(name, ir::value_of(y));
  module.set_outputs({ir::value_of(y)});
  ir::mark_restructured(module, subgraph.keep_names());
  Graph result = ir::wrap(subgraph.module);
  if (chosen == nullptr) {
    const NewHead head{.features = start,
                       .output = unscaled,
                       .replaces = replaces,
                       .convolves = classifier.convolves,
                       .pooling = spatial && dense ? NewHead::kPixels
                                  : pools_tokens   ? NewHead::kTokens
                                                   : NewHead::kNone,
                       .token_pool = options.pool,
                       .inputs = inputs,
                       .outputs = width,
                       .axis = classes_first ? 1 : -1,
                       .activation = activation,
                       .name = name,
                       .has_channels_last = has_channels_last};
    keep_format(graph, module, head);
    result = formats::reload_with_head(graph, head).value_or(result);
  }
  analysis::forget_named_losses(*ir::module_of(result));
  analysis::forget_classes(*ir::module_of(result));
  forget_cut_scaling(*ir::module_of(result), !analysis::parameters_of(source, {start}).empty());
  return result;
}

}  // namespace

Graph with_new_head(const Graph& graph, int64_t width, const HeadOptions& options) {
  return with_head(graph, width, options, false);
}

Graph transform::with_class_head(const Graph& graph, int64_t width, const HeadOptions& options) {
  return with_head(graph, width, options, true);
}

}  // namespace pullback
