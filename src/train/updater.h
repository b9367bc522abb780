#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/all_ops.h"
#include "graph/module.h"
#include "pullback/train.h"
#include "runtime/arena.h"
#include "train/optimizer.h"
#include "train/peer_group.h"
#include "train/running_statistics.h"
#include "train/update_call.h"

namespace pullback::train {

using ArraysByName = std::map<std::string, Array>;

/// Turns gradients into new weights, and keeps the optimizer's state. A parameter and its state
/// take the layout of its first gradient, so that no later step transposes anything. They lie on
/// the backend's device. `apply` and `accumulate` consume their gradients.
class Updater {
 public:
  struct Parameter {
    const ir::Value* value;
    size_t method;
  };

  /// `statistics` change with each update too, and must outlive the updater.
  Updater(ir::Module& module, const std::vector<Parameter>& parameters,
          RunningStatistics& statistics, const std::vector<OptimizerSpec>& methods,
          const TrainerOptions& options);

  /// Whether every element of the gradients is finite.
  bool finite(std::span<const Datum> gradients);

  /// Asks the schedules for the learning rates. Call it before each update.
  void read_schedules();
  /// Updates the parameters by `scale` times the gradients and moves the statistics, or else
  /// fails and changes nothing. The caller holds the module's `writer_mutex`.
  void apply(std::span<Datum> gradients, double scale);

  /// Adds `factor` times the gradients to one of any number of running sums, or else fails and
  /// leaves the sum alone.
  void accumulate(std::span<Datum> gradients, double factor, size_t sum);
  /// Adds `factor` times one sum to another. The first then starts from zero again.
  void move_sum(size_t from, double factor, size_t to);
  /// `apply` for one sum, added up over all peers. The others must be clear.
  void apply_sum(size_t sum, double scale, PeerGroup& peers);
  /// Makes the sums from `first` on start from zero again.
  void clear_sums(size_t first);

  /// The parameters and the statistics as they are now, which later updates leave alone.
  [[nodiscard]] ArraysByName weights() const;
  void set_weights(const ArraysByName& arrays);
  /// The optimizer's arrays, which the next update overwrites.
  [[nodiscard]] ArraysByName state() const;
  /// Fails unless `arrays` has what `weights` gives, and with `has_state` what `state` gives, all
  /// of the right types. The setters rely on that.
  void check(const ArraysByName& arrays, bool has_state) const;
  /// After `set_weights`, whose layouts it adopts.
  void set_state(const ArraysByName& arrays);

  int64_t updates = 0;
  int64_t epochs = 0;
  /// The first optimizer's learning rate in the last update.
  double rate = 0;

 private:
  struct Entry {
    const ir::Value* value;
    ir::Slot* slot;
    size_t method;
    DType dtype;  ///< What the update is computed in.
    Dims shape;
    std::optional<Dims> strides;
    std::vector<Array> state;
    /// The float32 master copy of a 16-bit weight. It is valid while the slot has `master_version`.
    Array master;
    std::uint64_t master_version = 0;
    Array rearranged;  ///< Room for a gradient that comes in another layout or type.

    [[nodiscard]] bool has_layout(const Array& array) const;
  };

  struct Sum {
    /// The parts of each dtype lie end to end, so that peers exchange few messages.
    std::vector<Array> blocks;
    std::vector<Datum> parts;  ///< One for each parameter.
    bool is_open = false;      ///< Otherwise it counts as zero, whatever it holds.
  };

  [[nodiscard]] Allocator& allocator_for(size_t size) const;
  [[nodiscard]] Array allocate(const Entry& entry, DType dtype) const;
  /// Gives each gradient its parameter's layout, dtype and device. Returns one for each parameter.
  std::span<Datum> arrange(std::span<Datum> gradients);
  Sum& open_sum(size_t number);
  void add_to_sum(std::span<Datum> gradients, double factor, size_t sum);
  void agree_on_layouts(size_t sum, PeerGroup& peers);
  void require_same_rates(PeerGroup& peers) const;
  double squared_norm(std::span<Datum> gradients);
  [[noreturn]] void blame_gradient(std::span<Datum> gradients);
  void make_writable(Entry& entry);

  ir::Module& module_;
  const ir::Backend& backend_;
  std::vector<Entry> entries_;
  RunningStatistics& statistics_;
  std::vector<OptimizerState> optimizers_;
  std::vector<double> rates_;
  std::vector<ops::Coefficients> coefficients_;
  double clip_norm_;
  double clip_value_;
  std::vector<Sum> sums_;
  bool agreed_ = false;

  runtime::Arena scratch_;
  ir::Environment environment_{&scratch_};
  const ir::Attributes no_attributes_;
  ir::Invocation norm_call_{ops::kSquaredNorm, no_attributes_, backend_};
  UpdateCall sum_call_{ops::UpdateRule::kPlain, backend_};
  std::deque<UpdateCall> update_calls_;  ///< One for each method.
};

}  // namespace pullback::train
