#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "pullback/graph.h"
#include "pullback/session.h"

namespace pullback {

struct ExplainOptions {
  /// "saliency" (the gradient's magnitude), "integrated_gradients", "smoothgrad" (the saliency
  /// averaged over noisy copies) or "gradcam".
  std::string method = "integrated_gradients";
  /// The scores; by default the logits behind the graph's output.
  Tensor output = {};
  /// Which of an example's scores to explain; by default the largest.
  std::optional<std::int64_t> target = {};
  /// What to attribute the score to: by default the only float that is fed. It may be computed, as
  /// the embeddings of tokens are. For "gradcam", by default the last convolutional feature map.
  Tensor wrt = {};
  /// Where integrated gradients start, broadcast to the shape of `wrt`. By default what the model's
  /// own scaling turns into zeros, or else zeros.
  Tensor baseline = {};
  /// The points on the path, or the noisy copies. By default 32 copies, and as many points as bring
  /// the attributions within 0.1% of the change in score, up to 1024.
  std::optional<std::int64_t> steps = {};
  /// The deviation of SmoothGrad's noise, as a share of the range of each example's elements.
  double noise = 0.15;
  std::uint64_t seed = 0;
  /// As for a `Session`.
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// Data, each with an entry for each example.
struct Explanation {
  /// Shaped like `wrt`; for "gradcam", [examples, height, width] at that value's resolution.
  Tensor attributions;
  Tensor targets;
  Tensor scores;
  /// For integrated gradients, whose attributions add up to `scores - baseline_scores`.
  Tensor baseline_scores = {};
};

/// Says which parts of its input make a model give a score. The graph is not changed.
Explanation explain(const Graph& graph, const Feeds& feeds, const ExplainOptions& options = {});

/// One example's attributions painted over its picture, as u8[height, width, 3]. Both may have
/// their channels first, last or not at all; the picture is u8, or floats of any range.
Tensor heat_map(const Tensor& picture, const Tensor& attributions);

}  // namespace pullback
