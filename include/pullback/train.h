#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pullback/data.h"
#include "pullback/loss.h"
#include "pullback/optim.h"

namespace pullback {

namespace train {
class TrainerImpl;
struct TrainerAccess;
}  // namespace train

/// Parameters that have an optimizer of their own.
struct ParameterGroup {
  Tensors parameters;
  optim::Optimizer optimizer;
};

/// Processes that train one model, each on a part of every batch. They must start with the same
/// weights and options. A step or a `fit` that fails on one of them fails on all.
struct Peers {
  int rank = 0;
  int count = 1;
  /// Replaces `size` float32 or float64 numbers by their sums over all processes.
  std::function<void(void* data, std::int64_t size, DType dtype)> sum = {};
};

struct TrainerOptions {
  /// The stored values to train; by default the trainable weights that the outputs read.
  std::optional<Tensors> parameters = {};
  /// As in `Objective`, for a trainer with one loss.
  Tensor output = {};
  std::optional<bool> from_logits = {};
  /// As for a `Session`.
  int threads = 0;
  /// Decides the order of the examples and the draws of random ops.
  std::uint64_t seed = 0;
  /// These are trained too, whether or not `parameters` lists them.
  std::vector<ParameterGroup> groups = {};
  /// Scales the gradients down to this joint Euclidean norm; 0 means no limit.
  double clip_norm = 0;
  /// After that, limits each element of the gradients; 0 means no limit.
  double clip_value = 0;
  /// The steps that make one update: that of all their examples as one batch.
  std::int64_t accumulate = 1;
  Peers peers = {};
  /// As for a `Session`. The parameters and the optimizer's state stay there between steps.
  std::string device = "cpu";
  /// As for a `Session`. The parameters and the optimizer's state keep their dtypes.
  std::string precision = "float32";
  /// Switches the model's own dropout on, in training steps only.
  bool dropout = false;
  /// Steps normalise by each batch's statistics, and update the batch norms' running ones.
  bool train_norms = false;
};

/// Where `Trainer::fit` stands after a step.
struct Progress {
  std::int64_t epoch = 0;     ///< From 0.
  std::int64_t step = 0;      ///< The steps done in this epoch.
  std::int64_t steps = 0;     ///< The steps in an epoch, or `kUnknown`.
  std::int64_t examples = 0;  ///< In this step.
  double loss = 0;            ///< Of this step.
  double mean_loss = 0;       ///< Over this epoch so far.
  double lr = 0;              ///< The learning rate of the last update.
};

/// One finished epoch.
struct Epoch {
  double loss = 0;
  double lr = 0;  ///< The learning rate of its last update.
  std::optional<double> validation_loss = {};
  std::optional<double> validation_accuracy = {};
};

struct History {
  std::vector<Epoch> epochs;
  /// The loss of each step.
  std::vector<float> losses;
  /// The epoch with the lowest validation loss, from 0.
  std::optional<std::int64_t> best_epoch = {};
  /// The steps that a checkpoint already held.
  std::int64_t resumed_steps = 0;
  /// Whether `patience` ran out.
  bool stopped_early = false;
  /// Whether a callback ended the training.
  bool interrupted = false;
  /// Why the latest checkpoint could not be written, as on a full disk; otherwise empty.
  std::string checkpoint_error = {};
  /// Whether `stop_when_converged` ended the training.
  bool converged = false;
};

struct FitOptions {
  std::int64_t epochs = 1;
  /// Over all peers.
  std::int64_t batch_size = 32;
  bool shuffle = true;
  /// Evaluated after each epoch.
  std::optional<Dataset> validation = {};
  /// Stop after this many epochs without a lower validation loss; 0 means never.
  std::int64_t patience = 0;
  /// End with the weights of the epoch that had the lowest validation loss.
  bool keep_best = false;
  /// A folder that gets a checkpoint after each epoch, every `checkpoint_seconds`, and when a
  /// callback stops the training or throws.
  std::filesystem::path checkpoint = {};
  double checkpoint_seconds = 180;
  /// Go on from the newest whole checkpoint, if there is one.
  bool resume = false;
  /// Either returns false to stop the training.
  std::function<bool(const Progress&)> on_step = {};
  std::function<bool(const History&)> on_epoch = {};
  /// The epochs from one validation to the next. The last epoch is validated too.
  std::int64_t validate_every = 1;
  /// How many of the newest checkpoints stay; 0 means all.
  std::int64_t keep_checkpoints = 2;
  /// Stop once the classes are fitted, or the losses have stopped falling.
  bool stop_when_converged = false;
};

/// Trains the weights of a graph in place: its sessions see them, and `save` writes them. A graph
/// whose inputs have a fixed batch size is fed in micro-batches. A step that fails changes nothing.
class Trainer {
 public:
  Trainer(const Graph& graph, const Loss& loss, const optim::Optimizer& optimizer,
          const TrainerOptions& options = {});
  Trainer(const Graph& graph, const std::vector<Objective>& objectives,
          const optim::Optimizer& optimizer, const TrainerOptions& options = {});

  /// Learns from one batch, and returns its mean loss before the update. A loss or gradient that
  /// is not finite is an error.
  double step(const Feeds& feeds, const Tensor& labels);
  double step(const Batch& batch);

  /// Takes steps over `data`. The same seed and thread count give the same weights, bit for bit,
  /// however often the training is stopped and resumed.
  History fit(const Dataset& data, const FitOptions& options = {});

  /// The values that are trained.
  [[nodiscard]] Tensors parameters() const;
  /// The updates made so far.
  [[nodiscard]] std::int64_t updates() const;
  /// A sentence for each op that keeps the gradient from weights that would otherwise be trained.
  [[nodiscard]] const std::vector<std::string>& warnings() const;

 private:
  friend struct train::TrainerAccess;

  std::shared_ptr<train::TrainerImpl> impl_;
};

/// A learning rate that suits the model and the data. A few steps are taken at each of several
/// rates, by the trainer that `make` builds for it, and the weights are then put back.
double find_rate(const std::function<Trainer(const optim::Schedule&)>& make, const Dataset& data,
                 const FitOptions& options = {});

}  // namespace pullback
