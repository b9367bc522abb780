#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pullback/data.h"
#include "pullback/task.h"

// Running, differentiating and explaining a model on any number of examples, and converting it.
// For the first three, `data` may be an empty path if `feed` or `data.feeds` give all the inputs.
namespace pullback {

/// Arrays by name, as `pullback run` and `pullback grad` give them.
struct Results {
  /// The columns of the CSV file, each with an element for each row.
  [[nodiscard]] NamedArrays columns() const;
  /// Writes .npy, .npz, .safetensors, .csv or .json, as the extension says.
  void save(const std::filesystem::path& path) const;
  /// What the command prints, without and with --json. A CSV table's text is not made printable.
  void write_text(const TextSink& sink) const;
  void write_json(const TextSink& sink) const;

  /// A list's elements are "NAME/0", "NAME/1" and so on.
  NamedArrays arrays;
  /// For a table: the names of each array's columns, if it has any.
  std::vector<std::vector<std::string>> headings = {};
  /// For a table: the columns that come first, such as the predicted class.
  NamedArrays leading = {};
  /// For a table: its columns that the model does not read, such as an id. They come last.
  NamedArrays carried = {};
  /// Whether there is a row for each example of a table or a folder.
  bool by_example = false;
  /// Where the task wrote them, if anywhere.
  std::string file = {};
  /// A segmenter's masks, unless they were written to files: a list with one for each picture, at
  /// that picture's size. `columns` ends with it.
  NamedArrays masks = {};
};

struct PredictOptions {
  DataOptions data = {};
  /// Inputs, each as "FILE", "NAME=FILE" or "NAME=VALUE".
  std::vector<std::string> feed = {};
  /// A file with the names of the model's classes in order, one a line.
  std::string classes = {};
  /// The values to compute; by default the outputs.
  std::vector<std::string> fetch = {};
  /// By default 32, but all of an array.
  std::optional<std::int64_t> batch_size = {};
  std::optional<std::int64_t> seed = {};
  double time_limit = 0;
  /// A file to write the results to.
  std::string out = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// Prepares the data as the model was trained, and gives the results its classes and units.
Results predict(const Graph& graph, const Data& data, const PredictOptions& options = {},
                const Monitor& monitor = {});

struct DifferentiateOptions {
  Feeds feeds = {};
  std::vector<std::string> feed = {};
  /// The value whose sum is differentiated; by default the output.
  std::string of = {};
  /// By default the float inputs, or else the weights.
  std::vector<std::string> wrt = {};
  bool parameters = false;
  bool jacobian = false;
  bool hessian = false;
  bool per_example = false;
  bool check = false;
  bool straight_through = false;
  /// A file with weights for the sum.
  std::string cotangent = {};
  std::optional<std::int64_t> seed = {};
  std::string out = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
  /// How a table is read.
  DataOptions data = {};
};

/// Derivatives by the names of `wrt`, for as many examples as `data` has.
Results differentiate(const Graph& graph, const Data& data,
                      const DifferentiateOptions& options = {}, const Monitor& monitor = {});

/// What a task has to say of the file that it wrote.
struct Outcome {
  std::string text;
  std::string json;
};

struct ConvertOptions {
  std::vector<std::string> fetch = {};
  bool external_data = false;
  bool fold_scale = false;
};

/// Writes a model of any format as ONNX, but never over one of its own files.
Outcome convert(const Graph& graph, const std::string& path, const ConvertOptions& options = {},
                const Monitor& monitor = {});

struct AttributeOptions {
  DataOptions data = {};
  std::vector<std::string> feed = {};
  std::string classes = {};
  std::string method = "integrated_gradients";
  /// Which example of a table or folder.
  std::int64_t row = 0;
  std::string of = {};
  /// A class's name or number; by default the one with the largest score.
  std::string target = {};
  std::string wrt = {};
  /// A number or a file.
  std::string baseline = {};
  std::optional<std::int64_t> steps = {};
  std::optional<double> noise = {};
  /// How many features to list.
  std::int64_t top = 10;
  std::optional<std::int64_t> seed = {};
  /// A .png heat map, or a file of arrays.
  std::string out = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// `explain` for an example of a table or a picture, in the names and units of its columns.
Outcome attribute(const Graph& graph, const Data& data, const AttributeOptions& options = {},
                  const Monitor& monitor = {});

}  // namespace pullback
