#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "pullback/arrays.h"
#include "pullback/graph.h"
#include "pullback/session.h"

struct ArrowArrayStream;

namespace pullback {

namespace dataset {
struct DatasetAccess;
struct Examples;
}  // namespace dataset

/// A table in memory.
struct DataFrame {
  /// Each a vector of numbers or of strings.
  NamedArrays columns;
  /// Record batches by Arrow's C stream interface, whose columns come before `columns`. It is read
  /// to its end once, and the pointer's deleter releases it.
  std::shared_ptr<ArrowArrayStream> stream = {};
};

/// Pictures in memory or in files, or files of sound.
struct PictureList {
  /// Each a path, or u8[height, width, 3].
  std::vector<std::variant<std::filesystem::path, Tensor>> pictures;
  /// A row for each picture: a class's name or number, or values. Undefined if there are none.
  Tensor labels = {};
};

/// Where examples come from. Arrays are named as those of an `.npz` file are.
using Data = std::variant<std::filesystem::path, NamedArrays, DataFrame, PictureList>;

/// Examples, laid out as the model takes and gives them.
struct Batch {
  Feeds feeds;
  /// One array for each objective. Integers are classes, and floats are values or probabilities.
  Tensors labels = {};
  /// None, or for each objective how much each example or label counts; undefined for all alike.
  Tensors masks = {};
};

/// How pictures become an input. What is left unset follows the model, or else a preset.
struct PictureOptions {
  /// "torchvision", "caffe", "inception", "unit" (0 to 1) or "raw" (0 to 255).
  std::string preset = {};
  /// The height and width, or one number for both; by default those that the input declares.
  std::vector<std::int64_t> size = {};
  /// Keep the aspect and cut out the centre, rather than stretch.
  std::optional<bool> center_crop = {};
  /// What black and white become, before `mean` is subtracted and the rest divided by `std`.
  std::vector<double> range = {};
  std::vector<double> mean = {};
  std::vector<double> std = {};
  std::optional<bool> bgr = {};
  /// In training, mirror half of the pictures.
  bool flip = false;
  /// In training, take a random part of each picture.
  bool random_crop = false;
};

/// What is left unset follows what the model remembers of its training, if anything.
struct DataOptions {
  /// Read `t10k-*` rather than `train-*` among IDX files, and test/ or val/ rather than train/.
  bool test = false;
  /// False for data that has no labels.
  bool labelled = true;
  /// The values that will be computed, which tell what must be fed; by default the outputs.
  Tensors outputs = {};
  /// The value that the data feeds, if that is not the only input left.
  std::string input = {};
  /// Other inputs: with a row for each example, or else the same for every batch.
  Feeds feeds = {};
  /// For each objective, an array's name or columns as "a,b,c"; either may follow "OUTPUT=".
  std::vector<std::string> labels = {};
  /// The array or column that says how much each example counts.
  std::string mask = {};
  /// The names of the classes, in the order of the model's outputs; by default the model's own.
  std::vector<std::string> classes = {};
  /// The labels are for a new head, so the classes that the model remembers do not apply.
  bool new_classes = false;

  /// For each input, columns as "a,b,c" or "INPUT=a,b,c"; by default all that have no other use.
  std::vector<std::string> features = {};
  /// Columns to leave out.
  std::vector<std::string> drop = {};
  /// '.' or ',', where a table does not show which is its decimal mark.
  char decimal = 0;
  /// "standard", "minmax", "none" or a JSON file: how to scale a table's features.
  std::string scale = {};
  /// Whether `scale` applies to labels too; by default, unless they look like classes.
  std::optional<bool> scale_labels = {};

  /// The column to tokenise, or two: a pair, or a prompt and its answer.
  std::vector<std::string> text = {};
  /// A `tokenizer.json`; by default the one beside the model.
  std::filesystem::path tokenizer = {};
  /// The most tokens in a row; by default the tokeniser's limit, or 512.
  std::int64_t max_tokens = 0;

  PictureOptions pictures = {};

  /// Whether whole numbers among the labels are classes or values; by default, as they look.
  std::optional<bool> labels_are_classes = {};
  /// A label that the loss leaves out, and that is therefore no class's code.
  std::optional<std::int64_t> ignore_index = {};
  /// The encoding of a table that is not UTF-8, by iconv's name, such as "cp1252" or "utf-16".
  std::string encoding = {};

  /// A column that names picture files, and one that names sound files. A relative path starts
  /// at the table's folder.
  std::string image = {};
  std::string audio = {};
  /// Columns that become a feature for each of their values: "a,b,c", or "COLUMN=x,y,z" to list the
  /// values of one.
  std::vector<std::string> one_hot = {};
  /// "mean" fills an empty cell of numbers, and "drop" leaves its row out. By default it is an
  /// error.
  std::string missing = {};
  /// What the labels are, where they and the model's outputs leave doubt: "classification",
  /// "regression", "generation", "tagging", "contrastive", "similarity", "segmentation",
  /// "keypoints" or "ctc".
  std::string task = {};
  /// The sheet of a workbook that has several tables.
  std::string sheet = {};
  /// The samples in a second of the sound that the model takes, if its files do not say.
  std::int64_t sample_rate = 0;
};

/// Examples to train or evaluate on. Copying a `Dataset` copies the handle.
class Dataset {
 public:
  /// Gives one batch after another, and nothing at the end.
  using Pass = std::function<std::optional<Batch>()>;

  /// All examples along the first axis of arrays, which are shared and not copied. A feed of rank 0
  /// goes to every batch.
  Dataset(const Batch& examples);
  /// Batches that the caller makes, and that are used as they come. Each epoch calls `start`.
  explicit Dataset(std::function<Pass()> start);

  /// The number of examples; `kUnknown` if the caller makes the batches.
  [[nodiscard]] std::int64_t size() const;
  /// The examples at these positions.
  [[nodiscard]] Batch batch(const std::vector<std::int64_t>& rows) const;
  /// The rest, and a random `fraction` of the examples.
  [[nodiscard]] std::pair<Dataset, Dataset> split(double fraction, std::uint64_t seed = 0) const;

  /// The names of the classes, if they have any.
  [[nodiscard]] const std::vector<std::string>& classes() const;
  /// What was done to the data and what was assumed about it, a sentence each.
  [[nodiscard]] const std::vector<std::string>& notes() const;
  /// Makes `graph` remember the classes, columns and preprocessing, for `load_dataset`. `save`
  /// writes them into the file, and folds a fitted scaling in as `fold_scale` does.
  void describe_in(Graph& graph) const;

 private:
  friend struct dataset::DatasetAccess;
  explicit Dataset(dataset::Examples examples);

  std::shared_ptr<const dataset::Examples> examples_;
};

/// Reads a table, an `.npz` or safetensors file, a folder of Parquet, IDX or `.npy` files, or a
/// folder of pictures or sounds with a folder for each class, or takes data in memory, and fits it
/// to the inputs of `graph`. Large data stays on the disk.
Dataset load_dataset(const Data& data, const Graph& graph, const DataOptions& options = {});

}  // namespace pullback
