#pragma once

#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "data/json.h"
#include "pullback/data.h"
#include "train/criterion.h"

namespace pullback::train {

using Positions = std::span<const int64_t>;

/// (x - offset) / scale, with one of each for each column; empty for none.
struct Scaling {
  std::vector<double> offsets;
  std::vector<double> scales;

  [[nodiscard]] bool empty() const { return offsets.empty(); }
  /// Both give new arrays of f64.
  [[nodiscard]] Array apply(const Array& rows) const;
  [[nodiscard]] Array undo(const Array& rows) const;
};

/// What is known of one objective's labels.
struct LabelFacts {
  std::string output;  ///< The name of the value that they are for, if the user gave it.
  std::vector<std::string> columns;
  std::vector<std::string> classes;
  Scaling scaling;
  Dims row_shape;
  bool whole = true;
  /// Whether each row is 0 or more and adds up to 1.
  bool distributions = true;
  double least = 0;
  double most = 0;
  /// The labels of the examples that hold those two, each with its place in the data.
  std::vector<std::pair<std::string, Array>> extremes;
};

/// What stands behind a `Dataset`.
struct Examples {
  int64_t size = kUnknown;
  /// With a seed, pictures are augmented; each one's changes follow from the seed and its row.
  std::function<Batch(Positions, std::optional<std::uint64_t>)> read;
  /// Instead of `read`, for batches that the user makes.
  std::function<Dataset::Pass()> start;
  /// An example's place, such as "train.csv:214".
  std::function<std::string(int64_t)> name;
  /// Whether reading is slow enough to be worth a thread.
  bool slow = false;
  std::vector<LabelFacts> labels;
  /// The scaling of each input that has one.
  std::vector<std::pair<std::string, Scaling>> scalings;
  std::vector<std::string> notes;
  /// What a model must remember for other data to be read alike; null if nothing.
  data::Json preparation;
};

/// Fails, with its place, for a label that a criterion would refuse in some later batch.
void check_labels(const Examples& examples, const std::vector<Criterion>& criteria);

inline constexpr const char* kMetadataKey = "pullback.preparation";

/// What `Dataset::describe_in` left with a graph or its file; null if nothing.
data::Json remembered_by(const ir::Module& module);

/// What the labels of each objective were, as far as `remembered` says.
std::vector<LabelFacts> remembered_labels(const data::Json& remembered);

/// The scaling that a preparation gives to these columns.
Scaling scaling_of(const data::Json& table, const std::vector<std::string>& columns);

/// One pass over the examples, in batches.
class Batches {
 public:
  struct Order {
    int64_t batch_size;
    std::optional<std::uint64_t> shuffle = {};
    std::optional<std::uint64_t> augment = {};
    /// Take only part `rank` of `parts` of each batch, which may be empty.
    int rank = 0;
    int parts = 1;
  };

  /// Starts after `skipped` batches.
  Batches(const Examples& examples, const Order& order, int64_t skipped = 0);

  /// The batches in the whole pass, or `kUnknown`.
  [[nodiscard]] int64_t count() const;
  /// The examples in a batch over all parts, or `kUnknown`.
  [[nodiscard]] int64_t rows_in(int64_t batch) const;
  std::optional<Batch> next();

 private:
  [[nodiscard]] Batch read(int64_t batch) const;

  const Examples& examples_;
  Order order_;
  int64_t position_;
  Dataset::Pass pass_;
  std::future<Batch> ahead_;
};

}  // namespace pullback::train
