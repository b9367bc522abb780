#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "pullback/tensor.h"

namespace pullback {

struct LossOptions {
  /// One weight for each class; for `binary_cross_entropy`, those of 0 and of 1.
  std::vector<double> class_weights = {};
  /// The share of each label that is spread evenly over all classes.
  double label_smoothing = 0;
  /// An integer label that does not count, such as that of padding. For `ctc` it is the blank,
  /// which also pads the labels; 0 by default.
  std::optional<std::int64_t> ignore_index = {};
  /// Where `huber` turns from a square into a line; 1 by default.
  std::optional<double> delta = {};
};

/// How far an output is from its labels. Training lowers the mean.
class Loss {
 public:
  /// Builds the loss from an output and its labels, which are undefined if a step has none.
  using Function = std::function<Tensor(const Tensor& output, const Tensor& labels)>;

  /// One of `loss_names()`.
  Loss(std::string name, LossOptions options = {});
  Loss(const char* name) : Loss(std::string(name)) {}

  template <class Callable>
  requires std::is_invocable_r_v<Tensor, Callable, const Tensor&, const Tensor&> Loss(
      Callable function)
      : function_(std::move(function)) {}

  /// Empty for a function.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const LossOptions& options() const { return options_; }
  /// Empty for a named loss.
  [[nodiscard]] const Function& function() const { return function_; }

 private:
  std::string name_;
  LossOptions options_;
  Function function_;
};

/// "cross_entropy", "binary_cross_entropy", "mse" and the others that have names.
std::vector<std::string> loss_names();

/// A loss on one output. Training on several lowers their weighted sum.
struct Objective {
  Loss loss;
  /// By default the graph's only output, or else its first that is a float, a ZipMap or an ArgMax.
  Tensor output = {};
  /// Whether the output holds logits rather than probabilities. By default the graph's last ops
  /// tell, or else a trial run.
  std::optional<bool> from_logits = {};
  double weight = 1;
};

}  // namespace pullback
