#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "analysis/batch_axes.h"
#include "analysis/queries.h"
#include "analysis/scores.h"
#include "analysis/stored_loss.h"
#include "pullback/error.h"
#include "pullback/loss.h"
#include "runtime/runner.h"

namespace pullback::eval {

/// A loss or gradient is not finite.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// The kind of problem that a loss is for, which decides the metrics.
enum class TaskType : std::uint8_t { kClasses, kBinary, kRegression, kSequences, kPairs, kOther };

/// One batch's labels, checked and in the form that the loss takes, with the examples first.
struct Targets {
  Array labels;   ///< Undefined if there are none.
  Array weights;  ///< Shaped like the labels; undefined if all count alike.
  /// Over the labels, with class weights. The mean of the weighted losses is divided by it.
  double mean_weight = 1;
  /// The axis along which the examples were given.
  size_t given_axis = 0;

  /// Divides the weights by `total`, the `mean_weight` of the whole batch.
  void normalize(double total);
};

/// The nodes that compute an objective's loss, for one form of targets.
struct LossGraph {
  const ir::Value* labels = nullptr;
  const ir::Value* weights = nullptr;
  /// Weighted, with the examples in order. Their mean is the loss.
  Tensor losses;
  /// Probabilities with the classes along the last axis, or else the output shaped like the labels.
  Tensor predictions;
  /// The labels and their weights, if any, arranged like the predictions.
  Tensor expected;
  Tensor counted;
  /// Assertions on the labels, which must be fetched with the losses.
  ir::Values checks;

  void add_feeds(const Array& given_labels, const Array& given_weights,
                 std::vector<runtime::Feed>& feeds) const;
};

/// An objective, tied to its graph. Labels come in many forms, so the loss is built for each form
/// when it is first seen.
class Criterion {
 public:
  /// `overlay`, if given, owns the nodes that the criterion adds to the graph.
  Criterion(ir::Module& module, Objective objective, std::shared_ptr<ir::Overlay> overlay = {});

  [[nodiscard]] const Objective& objective() const { return objective_; }
  [[nodiscard]] TaskType task() const;
  /// The value that the loss reads: the output, or the logits behind it.
  /// For a named loss it has the examples first.
  [[nodiscard]] const Tensor& scores() const { return scores_.values; }
  [[nodiscard]] const analysis::BatchAxes& batch_axes() const { return batch_axes_; }
  /// The values from which the loss is computed.
  [[nodiscard]] ir::Values sources() const;

  /// Checks labels and a mask, either of which may be undefined. The mask's axes are the first ones
  /// of the labels. Given their number of `rows`, the examples may lie where the output has them.
  [[nodiscard]] Targets prepare(const Array& given, const Array& mask,
                                int64_t rows = kUnknown) const;
  /// How many terms the loss of `rows` examples is the mean of. A sequence has one for each token.
  int64_t count(const Targets& targets, int64_t rows);
  /// With `trims`, the output may have more rows than the labels, and those are left out.
  const LossGraph& loss_graph(const Targets& targets, bool trims);

 private:
  struct Form {
    std::optional<DType> dtype;
    size_t rank;
    int64_t axis;
    size_t given_axis;
    bool weighted;
    bool trims;
    bool operator==(const Form&) const = default;
  };

  [[nodiscard]] bool labels_have_own_shape() const;
  [[nodiscard]] bool takes_indices(const Array& labels) const;
  [[nodiscard]] Targets with_examples_first(Array labels, const Array& mask, int64_t rows) const;
  void check_shape(const Array& labels) const;
  void check_indices(Targets& targets) const;
  [[nodiscard]] LossGraph build(const Form& form) const;

  ir::Module& module_;
  std::shared_ptr<ir::Overlay> overlay_;
  Objective objective_;
  std::optional<analysis::StoredLoss> stored_;
  bool stored_classifies_ = false;
  analysis::Scores scores_;
  /// The scores as the model lays them out, and the axis of their examples.
  Tensor unmoved_;
  size_t examples_axis_ = 0;
  analysis::BatchAxes batch_axes_{{}};
  /// The scales that the model's own scaling gives its targets, if the loss is measured in those.
  Tensor units_;
  std::deque<std::pair<Form, LossGraph>> built_;
};

}  // namespace pullback::eval
