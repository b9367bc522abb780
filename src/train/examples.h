#pragma once

#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "train/access.h"
#include "train/criterion.h"
#include "train/preparation.h"

namespace pullback::train {

using Positions = std::span<const int64_t>;

/// What stands behind a `Dataset`.
struct Examples {
  int64_t size = kUnknown;
  /// With a seed, pictures are augmented; each one's changes follow from the seed and its row.
  std::function<Batch(Positions, std::optional<std::uint64_t>)> read;
  /// The examples as their files hold them, before any scaling or decoding, which is what a
  /// checkpoint knows them by. Null if `read` gives that.
  std::function<Batch(Positions)> read_stored;
  /// Instead of `read`, for batches that the user makes.
  std::function<Dataset::Pass()> start;
  /// An example's place, such as "train.csv:214".
  std::function<std::string(int64_t)> name;
  /// Whether reading is slow enough to be worth a thread.
  bool slow = false;
  std::vector<LabelFacts> labels;
  std::vector<std::string> notes;
  /// What a model must remember for other data to be read alike; null if nothing.
  data::Json preparation;

  /// Whether `name` gives each example's picture file.
  bool picture_files = false;

  [[nodiscard]] bool are_pictures() const { return !preparation["pictures"].is_null(); }
};

/// The path of `data`, or what to call it instead.
std::string name_of(const Data& data);

/// Fails, with its place, for a label that a criterion would refuse in some later batch.
void check_labels(const Examples& examples, const std::vector<Criterion>& criteria);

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
