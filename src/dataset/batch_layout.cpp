// A data set's rows, for models whose examples do not lie along the first axis.
#include "dataset/builder.h"
#include "dataset/micro_batches.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {

data::RowReader rows_along(const data::RowReader& array, size_t axis) {
  return axis == 0 ? array : data::RowReader(clone(with_axis_moved(array.all(), axis, 0)));
}

void DatasetBuilder::add_array(const ir::Value* input, const data::RowReader& array,
                               const std::string& what) {
  size_t axis = batch_axes_.of(input).value_or(0);
  if (axis > 0) {
    Dims any_number = *input->type.shape;
    any_number[axis] = kUnknown;
    if (!ir::compatible(any_number, array.shape)) axis = 0;
  }
  if (axis > 0)
    note(fmt::format("the examples of {} are along axis {}, as the model takes them", what, axis));
  add_feed(input, rows_along(array, axis), what);
}

data::RowReader DatasetBuilder::label_rows(const data::RowReader& array,
                                           const std::string& output) {
  const size_t index = examples.labels.size();
  const ir::Value* value = module.find(output);
  if (value == nullptr && index < outputs.size()) value = outputs[index];
  const size_t axis =
      value != nullptr ? batch_axes_.of_labels(value, array.shape, examples.size) : 0;
  label_axes_[index] = axis;
  return rows_along(array, axis);
}

void DatasetBuilder::fit_batches_to_model() {
  examples.read = [read = examples.read, feed_axes = feed_axes_, label_axes = label_axes_](
                      Indices positions, std::optional<std::uint64_t> seed) {
    Batch batch = read(positions, seed);
    const auto move = [](Tensor& rows, size_t axis) {
      if (axis > 0) rows = ir::wrap(with_axis_moved(ir::array_of(rows), 0, axis));
    };
    for (auto& [key, rows] : batch.feeds) {
      const auto* name = std::get_if<std::string>(&key);
      if (name != nullptr && feed_axes.contains(*name)) move(rows, feed_axes.at(*name));
    }
    for (const auto& [index, axis] : label_axes) {
      if (index < batch.labels.size()) move(batch.labels[index], axis);
    }
    return batch;
  };

  // Each picture, sound or text is an example by nature.
  if (examples.are_pictures() || !examples.preprocessing["sound"].is_null() ||
      !examples.preprocessing["text"].is_null())
    return;
  const auto& [axis, source] = batch_axes_.answer();
  examples.indivisible = !axis || !batch_axes_.independent();
  if (axis || !options.labelled) return;
  const ir::Value* input = batch_axes_.main_input();
  if (const int64_t length = (*input->type.shape)[0];
      length != kUnknown && length != examples.size) {
    fail("{}: its {} rows do not fit the input {}, {}; they are not cut into batches, because {}",
         path, examples.size, describe(input), to_string(input->type), source);
  }
  note(fmt::format("all {} rows are one example, because {}", examples.size, source));
  const std::vector<int64_t> all = iota(examples.size).to_vector();
  examples.read = [all, read = examples.read](Indices /*positions*/,
                                              std::optional<std::uint64_t> seed) {
    return read(all, seed);
  };
  examples.read_stored = [all, read = examples.read_stored](Indices /*positions*/) {
    return read(all);
  };
  examples.size = 1;
}

}  // namespace pullback::dataset
