#pragma once

#include <filesystem>
#include <optional>

#include "data/json.h"
#include "dataset/examples.h"
#include "train/checkpoint_folder.h"
#include "train/trainer.h"

namespace pullback::train {

/// How far `Trainer::fit` has come.
struct FitPosition {
  int64_t epoch = 0;
  int64_t step = 0;
  double loss_sum = 0;  ///< Over this epoch's examples.
  double examples = 0;
  size_t losses = 0;  ///< How many of `History::losses` belong to the steps up to here.
};

/// All that `Trainer::fit` needs to resume, besides the trainer.
struct FitState {
  FitPosition position;
  History history;
  ArraysByName best;  ///< The weights of the best epoch, if they are kept.
};

/// The choices that a run began with, and that it must keep when it is resumed.
struct EarlierRun {
  bool keep_best;
  std::string scaling;
  size_t optimizers;
};

/// From the newest whole checkpoint in `folder`, if there is one.
std::optional<EarlierRun> earlier_run(const std::filesystem::path& folder);

/// The checkpoints of a run. Each is a safetensors file that appears whole or not at all.
class Checkpoints {
 public:
  /// To be resumed, a run must have the same model, data, optimizer and options.
  Checkpoints(TrainerImpl& trainer, const dataset::Examples& examples, const FitOptions& options);

  /// Puts the newest whole checkpoint into the trainer.
  std::optional<FitState> restore();
  /// Adds one, and then removes all but the newest `kept`, unless that is 0.
  void save(const FitState& state, size_t kept);

 private:
  CheckpointFolder folder_;
  TrainerImpl& trainer_;
  data::Json settings_;
};

}  // namespace pullback::train
