#include "dataset/builder.h"

#include <algorithm>
#include <cmath>

#include "analysis/categories.h"
#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "data/text.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "tensor/elements.h"
#include "tensor/exact.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

/// `wanted` with its unknown lengths taken from `row`, if they differ only in axes of length 1.
std::optional<Dims> aligned_shape(Dims wanted, Dims row) {
  const auto surplus = [&] {
    return std::ssize(row) - (std::ssize(wanted) - std::ranges::count(wanted, 1));
  };
  for (size_t axis = row.size(); axis-- > 0;) {
    if (row[axis] == 1 && surplus() > 0) row.erase(axis);
  }
  // Only an axis for channels is added: the first of those that are unknown.
  if (surplus() == -1 && row.size() >= 2 && wanted[0] == kUnknown) row.insert(0, 1);
  if (surplus() != 0) return std::nullopt;
  const int64_t* next = row.begin();
  for (int64_t& length : wanted) {
    if (length == 1) continue;
    if (length != kUnknown && length != *next) return std::nullopt;
    length = *next++;
  }
  return wanted;
}

std::optional<Dims> filled_shape(Dims wanted, int64_t size) {
  Dims given = wanted;
  std::ranges::replace(given, kUnknown, 1);
  const int64_t known = product(given);
  const auto unknown = std::ranges::count(wanted, kUnknown);
  if (unknown > 1 || known == 0 || (unknown == 0 ? size != known : size % known != 0)) return {};
  std::ranges::replace(wanted, kUnknown, size / known);
  return wanted;
}

/// Numbers in other units than the model's would nearly all be clipped to the ends of its range.
void require_range(const ir::Value* input, const analysis::InputGrid& grid,
                   const data::RowReader& rows, const std::string& what) {
  const auto [bottom, top] = grid.range();
  int64_t far_out = 0;
  rows.scan([&, low = bottom, high = top](const Array& block, int64_t /*first*/) {
    const Array values = clone(block, DType::kFloat64);
    for (const double value : elements(values))
      far_out += std::abs(value - std::clamp(value, low, high)) > (high - low) / 2 ? 1 : 0;
  });
  if (far_out * 10 <= product(rows.shape)) return;
  fail(
      "{}: {} of its {} numbers lie far outside the range of the input {}, which is quantised from "
      "{:.4g} to {:.4g}; give numbers in that range, or the levels as an array of {}",
      what, far_out, product(rows.shape), describe(input), bottom, top, dtype_name(grid.dtype));
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& text) {
  const size_t sign = text.find('=');
  if (sign == std::string::npos) return {"", text};
  return {text.substr(0, sign), text.substr(sign + 1)};
}

Datum broadcast_scalar_feed(const runtime::Feed& feed, int64_t batch_size) {
  const auto* array = std::get_if<Array>(&feed.datum);
  std::optional<Dims> shape = feed.value->type.shape;
  if (array == nullptr || array->rank() > 0 || !shape) return feed.datum;
  if (std::ranges::count(*shape, kUnknown) > 1) {
    fail("one number cannot fill the input {}, which is {}", describe(feed.value),
         to_string(feed.value->type));
  }
  std::ranges::replace(*shape, kUnknown, batch_size);
  return array->broadcast(*shape);
}

Array cast_for_input(const Array& numbers, DType dtype, const std::string& input) {
  if (dtype == DType::kString) fail("the input \"{}\" takes strings", input);
  if (const auto misfit = is_float(dtype) ? std::nullopt : first_misfit(numbers, dtype)) {
    fail("{} does not fit the input \"{}\", which holds {}", *misfit, input, dtype_name(dtype));
  }
  return clone(numbers, dtype);
}

Dims example_shape(const ir::Value* input, const Dims& row, const std::string& what,
                   size_t batch_axis) {
  const std::optional<Dims>& declared = input->type.shape;
  if (!declared) return row.empty() ? Dims{1} : row;
  Dims wanted = *declared;
  if (!wanted.empty()) wanted.erase(batch_axis);
  if (ir::compatible(wanted, row)) return row;
  if (const std::optional<Dims> shape = aligned_shape(wanted, row)) return *shape;
  // Between two shapes of several axes, the order of the elements would be a guess.
  const bool flat = row.size() <= 1 || wanted.size() <= 1;
  const std::optional<Dims> shape = filled_shape(wanted, product(row));
  if (shape && flat) return *shape;
  fail("{}: an example is {}, which does not fit the input {}, {}{}", what,
       row.size() == 1 ? fmt::format("{} numbers", row[0]) : to_string(row), describe(input),
       to_string(input->type), shape ? "; transpose the data to that order" : "");
}

DatasetBuilder::DatasetBuilder(std::string data_path, const Graph& graph, const DataOptions& given)
    : path(std::move(data_path)),
      module(*ir::module_of(graph)),
      options(given),
      remembered(stored_preprocessing(module)) {
  for (const Tensor& output : options.outputs) outputs.push_back(ir::import_value(module, output));
  if (outputs.empty()) outputs = module.outputs();
  batch_axes_ = analysis::BatchAxes(outputs);
  for (const runtime::Feed& feed : runtime::resolve(module, options.feeds))
    fed_.push_back(feed.value);
  examples.name = [place = path](int64_t row) { return fmt::format("{}: row {}", place, row); };
}

LabelKind DatasetBuilder::known_kind() const {
  if (!options.task.empty() || options.new_classes) return label_kind_named(options.task);
  const std::vector<LabelInfo> stored = stored_labels(remembered);
  return stored.empty() ? LabelKind::kPlain : stored[0].kind;
}

ir::Values DatasetBuilder::unfed_inputs() const {
  return analysis::needed_inputs(module, outputs, fed_);
}

const ir::Value* DatasetBuilder::only_input(std::string_view advice) const {
  if (!options.input.empty()) return module.at(options.input);
  const ir::Values open = unfed_inputs();
  if (open.size() == 1) return open[0];
  if (open.empty()) fail("{}: the model has no input left for this data", path);
  std::vector<std::string> names;
  for (const ir::Value* input : open) names.push_back(name_of(input));
  fail("{}: the model has the inputs {}; {}", path, data::quoted_list(names), advice);
}

void DatasetBuilder::count(int64_t examples_found, std::string_view what) {
  if (examples_found == 0) fail("{}: there are no examples", what);
  if (examples.size != kUnknown && examples_found != examples.size) {
    fail("{}: there are {} examples, but the rest of the data has {}", what, examples_found,
         examples.size);
  }
  examples.size = examples_found;
}

void DatasetBuilder::add(const ir::Values& inputs, Part part,
                         const std::function<Array(Indices)>& stored) {
  for (const ir::Value* input : inputs) {
    if (std::ranges::find(fed_, input) != fed_.end()) fail("{} is fed twice", describe(input));
    fed_.push_back(input);
    feed_axes_[name_of(input)] = batch_axes_.of(input).value_or(0);
  }
  const Part as_stored = [stored](Indices positions, auto /*seed*/, Batch& batch) {
    batch.feeds.emplace_back("", ir::wrap(stored(positions)));
  };
  stored_parts_.push_back(stored ? as_stored : part);
  parts_.push_back(std::move(part));
}

void DatasetBuilder::add_feed(const ir::Value* input, const data::RowReader& rows,
                              const std::string& what, const ColumnScaling& scaling) {
  if (rows.shape.empty()) fail("{}: it is one number, not a row for each example", what);
  count(rows.shape[0], what);
  const Dims shape =
      example_shape(input, rows.shape.sub(1), what, batch_axes_.of(input).value_or(0));
  const DType dtype = input->type.dtype;
  if ((dtype == DType::kString) != (rows.dtype == DType::kString)) {
    fail("{}: it holds {}, but the input {} is {}", what, dtype_name(rows.dtype), describe(input),
         to_string(input->type));
  }
  const std::optional<analysis::InputGrid> grid = analysis::InputGrid::of(input);
  if (grid && !grid->takes_as_levels(rows.dtype) && scaling.empty())
    require_range(input, *grid, rows, what);
  const bool takes_reals = is_float(dtype) || grid;
  if (!scaling.empty() && !takes_reals) {
    fail("{}: scaled numbers cannot feed the input {}, which is {}", what, describe(input),
         to_string(input->type));
  }
  if (is_float(rows.dtype) && !analysis::fills_gaps(input, outputs)) {
    rows.scan([&](const Array& block, int64_t first) {
      const Array values = clone(block, DType::kFloat64);
      for (const double& value : elements(values)) {
        if (takes_reals ? !std::isnan(value) : is_safe_integer(value)) continue;
        const int64_t row = first + (&value - values.as<double>()) / product(shape);
        fail("{}: {} is not {}, as the input {} needs", examples.name(row), value,
             takes_reals                             ? "a number"
             : std::abs(value) < kFirstUnsafeInteger ? "an integer"
                                                     : "an exact integer of 64 bits",
             describe(input));
      }
    });
  }
  // The runner narrows integers, and checks that they fit.
  const DType wide = rows.dtype == DType::kUInt64 ? rows.dtype : DType::kInt64;
  const DType fed = is_integer(dtype) ? wide : dtype;
  add(
      {input},
      [=, name = name_of(input)](Indices positions, auto /*seed*/, Batch& batch) {
        Array array = rows.gather(positions);
        if (!scaling.empty()) array = scaling.apply(array);
        if (grid) array = grid->levels_of(array);
        if (array.dtype != dtype) array = clone(array, fed);
        batch.feeds.emplace_back(name,
                                 ir::wrap(array.reshaped(join({std::ssize(positions)}, shape))));
      },
      [rows](Indices positions) { return rows.gather(positions); });
}

void DatasetBuilder::add_mask(const data::RowReader& array) {
  const size_t axis = label_axes_[0] < array.shape.size() ? label_axes_[0] : 0;
  const data::RowReader rows = rows_along(array, axis);
  count(rows.shape.empty() ? 1 : rows.shape[0], path + ": the mask");
  add({}, [rows, axis](Indices positions, auto /*seed*/, Batch& batch) {
    batch.masks.assign(batch.labels.size(),
                       ir::wrap(with_axis_moved(rows.gather(positions), 0, axis)));
  });
}

void DatasetBuilder::note(std::string_view text) {
  examples.notes.push_back(data::printable(text));
}

Batch DatasetBuilder::read_so_far(Indices positions) const {
  Batch batch;
  for (const Part& part : parts_) part(positions, std::nullopt, batch);
  return batch;
}

std::string DatasetBuilder::output_name(size_t index) const {
  const std::vector<LabelInfo>& labels = examples.labels;
  const auto is_named = [](const LabelInfo& info) { return !info.output.empty(); };
  const bool in_order = outputs.size() == labels.size() && std::ranges::none_of(labels, is_named);
  const bool needs_no_name = outputs.size() == 1 && outputs == module.outputs();
  if (!in_order || needs_no_name || options.new_classes ||
      outputs[index]->node->is(ops::kPlaceholder)) {
    return labels[index].output;
  }
  return name_of(outputs[index]);
}

Dataset DatasetBuilder::finish() {
  if (const ir::Values open = unfed_inputs(); !open.empty()) {
    fail("{}: there is no data for the input {}; give it with {}", path, describe(open[0]),
         option("feed"));
  }
  for (const runtime::Feed& feed : runtime::resolve(module, options.feeds)) {
    const std::string name = name_of(feed.value);
    const auto* array = std::get_if<Array>(&feed.datum);
    std::erase(fed_, feed.value);
    const size_t axis = batch_axes_.of(feed.value).value_or(0);
    if (array != nullptr && axis < array->rank() && array->shape[axis] == examples.size) {
      add_array(feed.value, data::RowReader(*array), fmt::format("the feed for \"{}\"", name));
      continue;
    }
    add({feed.value}, [name, feed](Indices positions, auto /*seed*/, Batch& batch) {
      batch.feeds.emplace_back(name, ir::wrap(broadcast_scalar_feed(feed, std::ssize(positions))));
    });
    feed_axes_.erase(name);
  }
  Json::List labels;
  bool described = !examples.preprocessing.is_null();
  // Arrays have no columns, and stand for those that the model knows.
  const std::vector<LabelInfo> before = stored_labels(options.new_classes ? Json() : remembered);
  for (const LabelInfo& info : examples.labels) {
    const bool inherits = info.columns.empty() && before.size() == examples.labels.size();
    labels.push_back(Json::object({{"output", output_name(labels.size())},
                                   {"columns", (inherits ? before[labels.size()] : info).columns},
                                   {"classes", info.classes}}));
    if (info.kind != LabelKind::kPlain) labels.back().set("task", dataset::name_of(info.kind));
    if (!info.details.is_null()) labels.back().set("details", info.details);
    described |= !info.classes.empty() || info.kind != LabelKind::kPlain || !remembered.is_null();
  }
  if (described) examples.preprocessing.set("labels", labels);
  const auto assemble = [](const std::vector<Part>& parts, Indices positions,
                           std::optional<std::uint64_t> seed) {
    Batch batch;
    for (const Part& part : parts) part(positions, seed, batch);
    return batch;
  };
  examples.read = std::bind_front(assemble, parts_);
  examples.read_stored = [assemble, parts = stored_parts_](Indices positions) {
    return assemble(parts, positions, std::nullopt);
  };
  fit_batches_to_model();
  return DatasetAccess::make(std::move(examples));
}

}  // namespace pullback::dataset
