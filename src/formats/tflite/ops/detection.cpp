// Choosing among boxes. The results are filled up with zeros to a fixed length.
#include <cmath>

#include "formats/tensorflow/ops/boxes.h"
#include "formats/tflite/custom_options.h"
#include "formats/tflite/node.h"
#include "pullback/ops/array.h"
#include "pullback/ops/image.h"
#include "pullback/ops/search.h"

namespace pullback::tflite {
namespace {

Tensor filled_up(const Tensor& x, const Operand& length) {
  const Tensor rest = zeros(ops::axes_after(x, 0), DType::kInt64);
  const Tensor padded = pad(x, joined({0, rest}), joined({length - size_of(x, 0), rest}));
  return reshape(padded, joined({scalar(length, DType::kInt64), shape_part(x, 1)}));
}

/// Unlike TensorFlow, it drops a box that overlaps by just the threshold, and does so in the soft
/// kind too.
OpOutputs NonMaxSuppression(const LiteNode& node) {
  const Tensor boxes = node.input(0, 2);
  const Tensor scores = node.input(1, 1);
  const Tensor limit = ops::as_scalar(node.indices(2));
  const Tensor overlap = ops::as_scalar(node.input(3));
  const bool is_soft = node.is("NON_MAX_SUPPRESSION_V5");
  const auto lower = [&](const Tensor& left, const Tensor& best) {
    const Tensor shared = tensorflow::intersections_over_unions(boxes, best);
    if (!is_soft) return where(shared >= overlap, -HUGE_VAL, left);
    const Tensor sigma = ops::as_scalar(node.input(5));
    const Tensor steepness = where(sigma > 0, 0.5 / where(sigma > 0, sigma, 1), 0);
    const Tensor lowered = where(isfinite(left), left, 0) * exp(-steepness * square(shared));
    return where(shared >= overlap, -HUGE_VAL, lowered);
  };
  const tensorflow::Selection kept =
      tensorflow::select_greedily(scores, limit, ops::as_scalar(node.input(4)), lower);
  Tensors outputs{astype(filled_up(kept.indices, limit), DType::kInt32)};
  if (is_soft) outputs.push_back(filled_up(kept.scores, limit));
  outputs.push_back(astype(size_of(kept.indices), DType::kInt32));
  return outputs;
}

/// The corners of each box. Codes and anchors hold y, x, height and width; keypoints may follow.
Tensor decode_boxes(const Tensor& codes, const Tensor& anchors, const CustomOptions& options) {
  std::vector<double> scales;
  for (const char* name : {"y_scale", "x_scale", "h_scale", "w_scale"}) {
    scales.push_back(options.number(name));
  }
  const Tensors code =
      split(slice(codes, 0, 4, 1) / astype(Tensor::from(scales), codes.dtype()), {2, 2}, 1);
  const Tensors anchor = split(anchors, {2, 2}, 1);
  const Tensor centers = code[0] * anchor[1] + anchor[0];
  const Tensor halves = 0.5 * exp(code[1]) * anchor[1];
  return concatenate({centers - halves, centers + halves}, 1);
}

/// One box and one class for each detection, best first.
struct Detections {
  Tensor boxes;
  Tensor classes;
  Tensor count;
};

/// The rows (class, box) that are kept of `scores`, which is [classes, boxes].
Tensor suppress(const Tensor& boxes, const Tensor& scores, int64_t limit,
                const CustomOptions& options) {
  // A score that equals the threshold is kept.
  const Tensor eligible = where(scores >= options.number("nms_score_threshold"), scores, -HUGE_VAL);
  const Tensor kept =
      non_max_suppression(expand_dims(boxes, 0), expand_dims(eligible, 0),
                          {.limit = limit, .overlap = options.number("nms_iou_threshold")});
  return slice(kept, 1, 3, 1);
}

/// Suppresses within each class, and takes the best of all.
Detections detect_by_class(const Tensor& boxes, const Tensor& scores, int64_t limit,
                           const CustomOptions& options) {
  const Tensor by_class = transpose(scores);
  const Tensor kept =
      suppress(boxes, by_class, options.integer("detections_per_class", 100), options);
  const Tensor best = take(kept, slice(argsort(gather_nd(by_class, kept), 0, true), 0, limit, 0));
  return {take(best, 1, 1), take(best, 0, 1), size_of(best, 0)};
}

/// Suppresses once, by each box's best score, and lists the `each` best classes of those kept.
Detections detect_by_box(const Tensor& boxes, const Tensor& scores, int64_t limit, int64_t each,
                         const CustomOptions& options) {
  const Tensor kept = take(suppress(boxes, expand_dims(max(scores, 1), 0), limit, options), 1, 1);
  const Tensor classes = top_k(take(scores, kept), each).indices;
  return {ravel(broadcast_to(expand_dims(kept, 1), shape_of(classes))), ravel(classes),
          size_of(kept)};
}

/// Takes the codes of the boxes of one picture, their scores and the anchors. Gives the boxes,
/// classes and scores of the detections and their number, all as floats.
OpOutputs DetectionPostProcess(const LiteNode& node) {
  const CustomOptions options(node.definition().custom_options);
  const int64_t limit = options.integer("max_detections");
  const int64_t each = options.integer("max_classes_per_detection");
  const int64_t classes = options.integer("num_classes");
  if (limit < 0 || each < 1 || classes < 1) {
    fail("it cannot give {} detections with {} of {} classes", limit, each, classes);
  }
  const Tensor boxes = decode_boxes(squeeze(node.input(0, 3), 0), node.input(2, 2), options);
  // The score of the background, if there is one, comes first.
  const Tensor scores = ops::ensure_shape(
      slice(squeeze(node.input(1, 3), 0), -classes, INT64_MAX, 1), {kUnknown, classes});
  const Detections found =
      options.integer("use_regular_nms", 0) != 0
          ? detect_by_class(boxes, scores, limit, options)
          : detect_by_box(boxes, scores, limit, std::min(each, classes), options);
  const auto output = [&](const Tensor& x) {
    return expand_dims(filled_up(astype(x, scores.dtype()), limit * each), 0);
  };
  return {output(take(boxes, found.boxes)), output(found.classes),
          output(gather_nd(scores, stack({found.boxes, found.classes}, 1))),
          astype(ravel(found.count), scores.dtype())};
}

}  // namespace

void add_detection_importers(LiteImporters& table) {
  table.add({
      {"NON_MAX_SUPPRESSION_V4", NonMaxSuppression},
      {"NON_MAX_SUPPRESSION_V5", NonMaxSuppression},
  });
  table.add({{"TFLite_Detection_PostProcess", DetectionPostProcess}}, LiteFamily::kCustom);
}

}  // namespace pullback::tflite
