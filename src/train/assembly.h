#pragma once

#include <string>
#include <vector>

#include "data/arrays.h"
#include "data/option_names.h"
#include "data/table.h"
#include "train/examples.h"

namespace pullback::train {

/// Puts a data set together for a graph. The reader of each kind of data hands it its arrays.
class Assembly {
 public:
  /// Adds its part of some examples to a batch.
  using Part = std::function<void(Positions, std::optional<std::uint64_t> seed, Batch&)>;

  Assembly(std::string data_path, const Graph& graph, const DataOptions& given);

  [[nodiscard]] std::string name_of(const ir::Value* value) const { return module.name_of(value); }
  /// The inputs that the outputs need and that have no data yet.
  [[nodiscard]] ir::Values open_inputs() const;
  /// The value that data without a name is for. `advice` says how else to name one.
  [[nodiscard]] const ir::Value* lone_input(std::string_view advice) const;
  /// The classes of objective `index`, if the user or the model names them.
  [[nodiscard]] std::vector<std::string> known_classes(size_t index) const;

  /// Says how many examples there are, or checks that `what` has as many as the rest.
  void count(int64_t examples_found, std::string_view what);
  /// `stored` gives what the part is made from, for `Examples::read_stored`; by default the part.
  void add(const ir::Values& inputs, Part part, std::function<Array(Positions)> stored = {});
  /// Feeds rows, in the input's shape and dtype. `what` names them in errors.
  void add_feed(const ir::Value* input, const data::Rows& rows, const std::string& what,
                const Scaling& scaling = {});
  /// Adds the next objective's labels, which are numbers.
  void add_labels(const data::Rows& rows, LabelFacts facts);
  /// The same for labels that are text: `rows` holds positions in `names`.
  void add_named_labels(const data::Rows& rows, const std::vector<std::string>& names,
                        LabelFacts facts);
  void add_mask(const data::Rows& rows);
  void note(std::string_view text);

  Dataset finish();

  const std::string path;
  ir::Module& module;
  const DataOptions& options;
  ir::Values outputs;
  const data::Json remembered;
  Examples examples;

 private:
  void add_label_part(const data::Rows& rows, LabelFacts facts,
                      const std::function<Array(Array)>& change);
  /// The output that later commands take the labels of objective `index` to be for.
  [[nodiscard]] std::string output_name(size_t index) const;

  ir::Values fed_;
  std::vector<Part> parts_;
  std::vector<Part> stored_parts_;
};

/// "NAME=rest" as its two parts; the name is empty if there is no "=".
std::pair<std::string, std::string> split_assignment(const std::string& text);

/// A feed as it is, or if it is one number for an input that has axes, that number in every place.
Datum filled_out(const runtime::Feed& feed, int64_t batch_size);

/// `numbers` as `dtype`. Floats may round, but for other types it fails if any number would change.
/// `input` names what they are for.
Array cast_for_input(const Array& numbers, DType dtype, const std::string& input);

/// The shape of one example for `input`, from that of a row of data. `what` names the data.
Dims example_shape(const ir::Value* input, const Dims& row, const std::string& what);

data::NamedRows rows_of(const NamedArrays& arrays);

void read_table(Assembly& assembly, data::Table& table);
/// Reads a folder, or one picture.
void read_pictures(Assembly& assembly);
/// Takes the pictures of a list, but not its labels.
void add_pictures(Assembly& assembly, PictureList list);

}  // namespace pullback::train
