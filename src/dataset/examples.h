#pragma once

#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "dataset/preprocessing.h"
#include "pullback/data.h"

namespace pullback::data {
class InputFile;
struct Placement;
}  // namespace pullback::data

namespace pullback::dataset {

class LanguageTokenizer;

using Indices = std::span<const int64_t>;

/// The implementation of `Dataset`.
struct Examples {
  int64_t size = kUnknown;
  /// With a seed, pictures are augmented; each one's changes follow from the seed and its row.
  std::function<Batch(Indices, std::optional<std::uint64_t>)> read;
  /// The examples as their files hold them, before any scaling or decoding, for the checksum in a
  /// checkpoint. Null if `read` gives that.
  std::function<Batch(Indices)> read_stored;
  /// Instead of `read`, for batches that the user makes.
  std::function<Dataset::Pass()> start;
  /// An example's place, such as "train.csv:214".
  std::function<std::string(int64_t)> name;
  /// Whether reading is slow enough to be worth a thread.
  bool slow = false;
  /// Whether the model needs all rows at once, since they affect each other's results.
  bool indivisible = false;
  /// Whether they are the arrays of a `Batch`, cut along the first axis whatever the model.
  bool from_batch = false;
  std::vector<LabelInfo> labels;
  /// The float inputs that a table's columns feed, each with the names of those columns.
  std::vector<std::pair<std::string, std::vector<std::string>>> float_columns;
  /// Of a table without labels: the columns that the model does not read, as they are written.
  NamedArrays other_columns;
  /// Of a table without labels: the rows, in order, that lack a value and so get no prediction.
  std::vector<int64_t> incomplete_rows;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  /// What to store with a model, so that later data is preprocessed alike; null if nothing.
  data::Json preprocessing;

  /// If the examples are pictures in files: each one's path.
  std::function<std::string(int64_t)> picture_file;
  /// If they are pictures: the part of each that the model sees, without augmentation.
  std::function<data::Placement(int64_t)> placement;
  /// If `name` gives each example's file: what to call a column of those.
  std::string file_heading;
  /// Whether they differ in length, so that a batch's padding could change their results. They are
  /// then evaluated and run one at a time.
  bool ragged = false;
  /// For the examples of a language model: what made their tokens, and whether from conversations.
  std::shared_ptr<const LanguageTokenizer> language;
  bool are_chats = false;
  /// The batch size that suits examples as large as these; 0 if the usual one does.
  int64_t usual_batch_size = 0;

  [[nodiscard]] bool are_pictures() const { return !preprocessing["pictures"].is_null(); }
};

/// What messages call `data`: its path, or a phrase such as "the table".
std::string name_of(const Data& data);

/// `load_dataset` for a table that has been opened, since a pipe cannot be opened again.
Dataset load_table(data::InputFile& input, const Graph& graph, const DataOptions& options);

/// Reaches the private members of `Dataset`.
struct DatasetAccess {
  static Dataset make(Examples examples) { return Dataset(std::move(examples)); }
  static const Examples& examples(const Dataset& data) { return *data.examples_; }
};

inline const Examples& examples_of(const Dataset& data) { return DatasetAccess::examples(data); }

/// One pass over the examples, in batches.
class DataLoader {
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
  DataLoader(const Examples& examples, const Order& order, int64_t skipped = 0);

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

}  // namespace pullback::dataset
