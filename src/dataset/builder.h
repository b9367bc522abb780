#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/batch_axes.h"
#include "data/arrays.h"
#include "data/option_names.h"
#include "data/table.h"
#include "dataset/examples.h"
#include "runtime/runner.h"

namespace pullback::dataset {

/// Builds a `Dataset` for a graph, from the arrays that the reader of each kind of data adds.
class DatasetBuilder {
 public:
  /// Adds one feed, or one set of labels or masks, of the given examples to a batch.
  using Part = std::function<void(Indices, std::optional<std::uint64_t> seed, Batch&)>;

  DatasetBuilder(std::string data_path, const Graph& graph, const DataOptions& given);

  [[nodiscard]] std::string name_of(const ir::Value* value) const { return module.name_of(value); }
  /// The inputs that the outputs need and that have no data yet.
  [[nodiscard]] ir::Values unfed_inputs() const;
  [[nodiscard]] const ir::Values& fed_inputs() const { return fed_; }
  /// The value that data without a name is for. `advice` says how else to name one.
  [[nodiscard]] const ir::Value* only_input(std::string_view advice) const;
  /// The classes of objective `index`, if the user names them or training stored them.
  [[nodiscard]] std::vector<std::string> known_classes(size_t index) const;
  /// The kind of labels that the user names or training stored; `kPlain` if neither does.
  [[nodiscard]] LabelKind known_kind() const;

  /// The first call sets the number of examples. Later ones check that `what` has as many.
  void count(int64_t examples_found, std::string_view what);
  /// `stored` gives the part's data before any preprocessing, for `Examples::read_stored`. By
  /// default that is the part itself.
  void add(const ir::Values& inputs, Part part, const std::function<Array(Indices)>& stored = {});
  /// Feeds rows, in the input's shape and dtype. `what` names them in errors.
  void add_feed(const ir::Value* input, const data::RowReader& rows, const std::string& what,
                const ColumnScaling& scaling = {});
  /// The same for an array, which may have the examples where the input has them.
  void add_array(const ir::Value* input, const data::RowReader& array, const std::string& what);
  /// The rows of an array of labels for the next objective, which may be laid out like its output.
  [[nodiscard]] data::RowReader label_rows(const data::RowReader& array, const std::string& output);
  /// Adds the next objective's labels, which are numbers.
  void add_labels(const data::RowReader& rows, LabelInfo info);
  /// The same for labels that are text: `rows` holds positions in `names`.
  void add_named_labels(const data::RowReader& rows, const std::vector<std::string>& names,
                        LabelInfo info);
  void add_mask(const data::RowReader& array);
  void note(std::string_view text);
  /// Some examples, as far as the parts that have been added give them.
  [[nodiscard]] Batch read_so_far(Indices positions) const;

  Dataset finish();

  const std::string path;
  ir::Module& module;
  const DataOptions& options;
  ir::Values outputs;
  const data::Json remembered;
  Examples examples;

 private:
  void add_label_part(const data::RowReader& rows, LabelInfo info,
                      const std::function<Array(Array)>& change);
  /// The output that later commands take the labels of objective `index` to be for.
  [[nodiscard]] std::string output_name(size_t index) const;

  /// Makes the batches as the model takes them: with the examples along their axis, or in one
  /// piece.
  void fit_batches_to_model();

  analysis::BatchAxes batch_axes_{{}};
  /// Where the examples go in the feeds that have a row for each, and in each objective's labels.
  std::map<std::string, size_t> feed_axes_;
  std::map<size_t, size_t> label_axes_;
  ir::Values fed_;
  std::vector<Part> parts_;
  std::vector<Part> stored_parts_;
};

/// "NAME=rest" as its two parts; the name is empty if there is no "=".
std::pair<std::string, std::string> split_assignment(const std::string& text);

/// Broadcasts a scalar feed to its input's shape. Any other feed is returned as it is.
Datum broadcast_scalar_feed(const runtime::Feed& feed, int64_t batch_size);

/// `numbers` as `dtype`. Floats may round, but for other types it fails if any number would change.
/// `input` names what they are for.
Array cast_for_input(const Array& numbers, DType dtype, const std::string& input);

/// The shape of one example for `input`, from that of a row of data. `what` names the data.
Dims example_shape(const ir::Value* input, const Dims& row, const std::string& what,
                   size_t batch_axis = 0);

/// The entries along one axis of an array, as rows.
data::RowReader rows_along(const data::RowReader& array, size_t axis);

data::NamedRows rows_of(const NamedArrays& arrays);

void read_table(DatasetBuilder& builder, data::Table& table);
/// Reads a folder of pictures or sounds, or one such file.
void read_media_folder(DatasetBuilder& builder);
void read_media_file(DatasetBuilder& builder, bool is_sound);
/// Takes the pictures of a list. If the data is labelled, `add_labels` is called to add the labels.
void add_pictures(DatasetBuilder& builder, PictureList list, FunctionRef<void()> add_labels);

}  // namespace pullback::dataset
