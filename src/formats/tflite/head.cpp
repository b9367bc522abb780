#include "formats/tflite/head.h"

#include <algorithm>

#include "analysis/embeddings.h"
#include "analysis/views.h"
#include "formats/tflite/importers.h"
#include "formats/tflite/metadata_edits.h"
#include "formats/tflite/slots.h"
#include "graph/access.h"

namespace pullback::tflite {
namespace {

using analysis::Head;
using formats::NewHead;
namespace options = slots::options;

/// A tensor of the file that is being written.
struct Flow {
  int index;
  DType dtype;
  Dims shape;
  TensorQuantization levels = {};

  [[nodiscard]] bool is_quantized() const { return !levels.scales.empty(); }
};

/// The level that stands for 0 in the middle of a type's range, and the number of its levels.
int64_t middle_of(DType dtype) { return dtype == DType::kUInt8 ? 128 : 0; }
float level_count(DType dtype) { return dtype == DType::kInt16 ? 65536 : 256; }

/// The levels that TFLite's kernels demand for probabilities.
TensorQuantization probability_levels(DType dtype) {
  if (dtype == DType::kInt16) return {{2 / level_count(dtype)}, {0}};
  return {{1 / level_count(dtype)}, {middle_of(dtype) - 128}};
}

/// The first versions of most ops had only floats and uint8.
int version_for(DType dtype) { return dtype == DType::kInt16 ? 3 : dtype == DType::kInt8 ? 2 : 1; }

class TfliteHeadWriter {
 public:
  TfliteHeadWriter(TfliteEditor& editor, const LiteSignature& signature, const NewHead& head)
      : editor_(editor),
        head_(head),
        subgraph_(editor.model().subgraphs[signature.subgraph]),
        ports_(signature.outputs),
        module_(*head.features->node->region->module) {
    for (int i = 0; i < std::ssize(subgraph_.tensors); ++i) {
      if (const ir::Value* value = module_.find(value_name({signature.subgraph, i})))
        tensors_.emplace(value, i);
    }
  }

  bool write() {
    const std::optional<Flow> features = tensor_behind(head_.features);
    const std::optional<Flow> old = tensor_behind(head_.output);
    if (!features || !old) return false;
    const std::optional<Flow> rows = rows_of(*features, old->shape);
    if (!rows || rows->shape.empty()) return false;
    const std::optional<Flow> scores = resize(activate(dense(*rows)));
    if (!scores) return false;
    const Flow output = convert_like(*scores, *old);
    // An app looks the output up by its name in the signature, or by its tensor's.
    const auto port = std::ranges::find(ports_, old->index, &LiteSignature::Port::tensor);
    const bool inherits = port != ports_.end() && head_.name != "logits" && !port->name.empty();
    const std::string_view name = inherits ? port->name : head_.name;
    editor_.rename_tensor(output.index, inherits ? tensor(old->index).name : name);
    editor_.add_operators(std::move(operators_), false);
    editor_.keep_only(output.index, name);
    describe_new_output(editor_, name);
    return true;
  }

 private:
  [[nodiscard]] const TensorDef& tensor(int index) const {
    return subgraph_.tensors[static_cast<size_t>(index)];
  }

  /// The tensor of which an importer has made `value`, by views or by dequantising it.
  [[nodiscard]] std::optional<Flow> tensor_behind(const ir::Value* value) const {
    while (!tensors_.contains(value)) {
      const ir::Node& node = *value->node;
      if (!analysis::is_view(node) && !node.is(ops::kMultiply, ops::kSubtract)) return std::nullopt;
      value = node.inputs[0];
    }
    const int index = tensors_.at(value);
    const TensorDef& found = tensor(index);
    if (!found.dtype() || found.quantization.scales.size() > 1) return std::nullopt;
    Flow flow{index, *found.dtype(), found.signature};
    if (is_integer(flow.dtype)) flow.levels = found.quantization;
    return flow;
  }

  Flow constant(const std::string& name, const Array& values, TensorQuantization levels = {}) {
    const int index = editor_.add_tensor({name, values.dtype, values.shape, levels, values});
    return {index, values.dtype, values.shape, std::move(levels)};
  }

  int integers(const std::string& name, const Dims& values, const Dims& shape) {
    return constant("head/" + name, clone(Array::from_ints(values), DType::kInt32).reshaped(shape))
        .index;
  }

  /// Adds an operator whose output is like `result`.
  Flow apply(NewOperator op, Flow result) {
    const std::string name =
        "head/" + std::to_string(operators_.size()) + '_' + std::string(op.name);
    result.index = op.output =
        editor_.add_tensor({name, result.dtype, result.shape, result.levels});
    op.version = std::max(op.version, version_for(result.dtype));
    operators_.push_back(std::move(op));
    return result;
  }

  Flow reduce(std::string_view op, const Flow& x, const Dims& axes) {
    Flow result = x;
    for (size_t i = axes.size(); i-- > 0;) result.shape.erase(static_cast<size_t>(axes[i]));
    const int list =
        integers(std::to_string(operators_.size()) + "_axes", axes, {std::ssize(axes)});
    return apply({op, {x.index, list}, 0, options::kReducer}, result);
  }

  Flow as_floats(const Flow& x) {
    if (x.dtype == DType::kFloat32) return x;
    return apply(
        {x.is_quantized() ? "DEQUANTIZE" : "CAST", {x.index}, 0, 0, {}, version_for(x.dtype)},
        {0, DType::kFloat32, x.shape});
  }

  /// What the dense layer reads. It takes all before the last axis for rows if `keeps_axes_`, and
  /// otherwise cuts its input into rows as wide as `inputs_`.
  std::optional<Flow> rows_of(Flow x, const Dims& old_output) {
    if (!x.is_quantized() && x.dtype != DType::kFloat32) return std::nullopt;
    const int64_t rank = std::ssize(x.shape);
    if (rank == 0) return std::nullopt;
    if (head_.picture != nullptr) {
      inputs_ = x.shape.back();
      keeps_axes_ = true;
      return rank == 4 && inputs_ > 0 && !has_channels_first(x.index) ? std::optional(x)
                                                                      : std::nullopt;
    }
    if (head_.replaces) {
      // One row for each example, however many axes of 1 the old layer had.
      const bool had_one_row =
          old_output.size() <= 2 || product(old_output.sub(1, old_output.size() - 1)) == 1;
      inputs_ = head_.convolves ? x.shape.back() : head_.inputs;
      keeps_axes_ = !had_one_row && head_.pooling != NewHead::kPixels && x.shape.back() == inputs_;
      const bool has_pixels = head_.convolves && rank == 4 && product(x.shape.sub(1, 3)) != 1;
      return has_pixels && !keeps_axes_ ? reduce("MEAN", x, {1, 2}) : x;
    }
    if (head_.pooling == NewHead::kPixels) {
      const int64_t first = has_channels_first(x.index) ? 2 : 1;
      Dims axes;
      for (int64_t axis = first; axis < first + rank - 2; ++axis) axes.push_back(axis);
      x = reduce("MEAN", x, axes);
    } else if (head_.pooling == NewHead::kTokens) {
      const std::optional<Flow> pooled = pool_tokens(x);
      if (!pooled) return std::nullopt;
      x = *pooled;
    }
    inputs_ = x.shape.back();
    keeps_axes_ = x.shape.size() > 2;
    return inputs_ > 0 ? std::optional(x) : std::nullopt;
  }

  /// A model from PyTorch turns its feature maps back at the end.
  [[nodiscard]] bool has_channels_first(int index) const {
    return std::ranges::any_of(subgraph_.operators, [&](const OperatorDef& op) {
      return op.name == "TRANSPOSE" && op.outputs == std::vector{index};
    });
  }

  std::optional<Flow> pool_tokens(const Flow& x) {
    if (x.shape.size() != 3) return std::nullopt;
    const std::string& how = head_.token_pool;
    const ir::Value* mask =
        how == "cls" ? nullptr : analysis::token_mask_for(module_, head_.features);
    if (mask != nullptr) {
      const std::optional<Flow> counts = tensor_behind(mask);
      if (!counts || !(how.empty() || how == "mean")) return std::nullopt;
      return masked_mean(as_floats(x), as_floats(*counts));
    }
    if (how != "cls" && how != "last") return reduce(how == "max" ? "REDUCE_MAX" : "MEAN", x, {1});
    if (how == "last" && x.shape[1] < 1) return std::nullopt;
    const int place = integers("token", {how == "cls" ? 0 : x.shape[1] - 1}, {});
    return apply({"GATHER", {x.index, place}, 0, options::kGather, FlatDraft().set(0, 1)},
                 {0, x.dtype, {x.shape[0], x.shape[2]}, x.levels});
  }

  Flow masked_mean(const Flow& x, const Flow& mask) {
    const Flow column = apply({"EXPAND_DIMS", {mask.index, integers("last_axis", {2}, {})}},
                              {0, mask.dtype, join(mask.shape, {1})});
    const Flow sum =
        reduce("SUM", apply({"MUL", {x.index, column.index}, 0, options::kMul}, x), {1});
    const Flow count = reduce("SUM", column, {1});
    const Flow one = constant("head/one", Array::scalar(1, DType::kFloat32));
    const Flow divisor = apply({"MAXIMUM", {count.index, one.index}}, count);
    return apply({"DIV", {sum.index, divisor.index}, 0, options::kDiv}, sum);
  }

  Flow dense(const Flow& x) {
    Flow y{0, x.dtype, x.shape.sub(0, x.shape.size() - 1)};
    if (!keeps_axes_) y.shape = {x.shape.contains(-1) ? -1 : product(x.shape) / inputs_};
    y.shape.push_back(head_.outputs);

    DType weight_type = x.dtype;
    DType bias_type = x.dtype;
    TensorQuantization weight_levels;
    TensorQuantization bias_levels;
    if (x.is_quantized()) {
      // Training widens both ranges as far as it needs.
      constexpr float kWeightStep = 1e-5F;
      constexpr float kScoreRange = 16;
      weight_type = x.dtype == DType::kUInt8 ? DType::kUInt8 : DType::kInt8;
      bias_type = x.dtype == DType::kInt16 ? DType::kInt64 : DType::kInt32;
      weight_levels = {{kWeightStep}, {middle_of(weight_type)}};
      bias_levels = {{kWeightStep * x.levels.scales[0]}, {0}};
      // A zero point in the middle stays there, as it must for 16 bits. Any other may follow the
      // values.
      const int64_t zero_point = middle_of(x.dtype) + (x.dtype == DType::kInt16 ? 0 : 1);
      y.levels = {{kScoreRange / level_count(x.dtype)}, {zero_point}};
    }
    const Array zero = Array::scalar(static_cast<double>(middle_of(weight_type)), weight_type);
    const Flow weight =
        constant(NewHead::kWeightKey, zero.broadcast({head_.outputs, inputs_}), weight_levels);
    const Flow bias =
        constant(NewHead::kBiasKey, Array::zeros(bias_type, {head_.outputs}), bias_levels);
    constexpr int kKeepsAxes = 2;
    const int version = x.dtype == DType::kInt16  ? 7
                        : keeps_axes_             ? 5
                        : x.dtype == DType::kInt8 ? 4
                                                  : 1;
    return apply({"FULLY_CONNECTED",
                  {x.index, weight.index, bias.index},
                  0,
                  options::kFullyConnected,
                  FlatDraft().set(kKeepsAxes, keeps_axes_),
                  version},
                 y);
  }

  Flow activate(Flow x) {
    if (head_.activation == Head::kNone) return x;
    if (head_.activation == Head::kLogSoftmax) {
      if (x.dtype == DType::kInt16) x = as_floats(x);
      Flow y = x;
      if (x.is_quantized()) y.levels = {{16 / level_count(x.dtype)}, {middle_of(x.dtype) + 127}};
      return apply({"LOG_SOFTMAX", {x.index}}, y);
    }
    Flow y = x;
    if (x.is_quantized()) y.levels = probability_levels(x.dtype);
    if (head_.activation == Head::kSigmoid) return apply({"LOGISTIC", {x.index}}, y);
    return apply({"SOFTMAX", {x.index}, 0, options::kSoftmax, FlatDraft().set(0, 1.0F)}, y);
  }

  /// Scores for each pixel get the picture's size, which has to be known.
  std::optional<Flow> resize(const Flow& x) {
    if (head_.picture == nullptr) return x;
    const Dims picture = head_.picture->type.shape.value_or(Dims(4, -1));
    const Dims size = picture.sub(1, 3);
    if (size.contains(-1) || (picture[3] != 1 && picture[3] != 3)) return std::nullopt;
    if (size == x.shape.sub(1, 3)) return x;
    constexpr int kHalfPixelCenters = 3;
    return apply({"RESIZE_BILINEAR",
                  {x.index, integers("size", size, {2})},
                  0,
                  options::kResizeBilinear,
                  FlatDraft().set(kHalfPixelCenters, true),
                  3},
                 {0, x.dtype, {x.shape[0], size[0], size[1], x.shape[3]}, x.levels});
  }

  /// A model of int8 may give floats or uint8 at its end.
  Flow convert_like(const Flow& x, const Flow& old) {
    if (!x.is_quantized() || x.dtype == old.dtype) return x;
    if (!old.is_quantized() || item_size(old.dtype) != 1 || item_size(x.dtype) != 1)
      return as_floats(x);
    Flow y{0, old.dtype, x.shape, x.levels};
    y.levels.zero_points[0] += middle_of(old.dtype) - middle_of(x.dtype);
    return apply({"QUANTIZE", {x.index}}, y);
  }

  TfliteEditor& editor_;
  const NewHead& head_;
  const SubgraphDef& subgraph_;
  const std::vector<LiteSignature::Port>& ports_;
  ir::Module& module_;
  std::map<const ir::Value*, int> tensors_;
  std::vector<NewOperator> operators_;
  int64_t inputs_ = 0;
  bool keeps_axes_ = false;
};

}  // namespace

bool add_head(TfliteEditor& editor, const LiteSignature& signature, const NewHead& head) {
  return TfliteHeadWriter(editor, signature, head).write();
}

}  // namespace pullback::tflite
