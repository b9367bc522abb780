#include <algorithm>
#include <cmath>

#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "dataset/examples.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/generate.h"
#include "tasks/guard.h"
#include "tasks/inputs.h"
#include "tasks/media_predictions.h"
#include "tasks/options.h"
#include "tasks/prediction_columns.h"
#include "tasks/results.h"
#include "tasks/text.h"
#include "tasks/text_predictions.h"
#include "tensor/fail.h"

namespace pullback {
namespace tasks {
namespace {

/// The batches' results end to end. Text is padded by the batch, so shorter rows end in zeros.
Array stacked(const std::string& name, const std::vector<Array>& parts) {
  Dims shape = parts[0].shape;
  for (const Array& part : std::span(parts).subspan(1)) {
    if (part.rank() != shape.size() || shape.empty())
      fail("the results for \"{}\" cannot be joined", name);
    shape[0] += part.shape[0];
    for (size_t axis = 1; axis < shape.size(); ++axis)
      shape[axis] = std::max(shape[axis], part.shape[axis]);
  }
  if (parts.size() == 1) return parts[0];
  Array all = Array::zeros(parts[0].dtype, shape);
  int64_t row = 0;
  for (const Array& part : parts) {
    copy(part, all.view(part.shape, all.strides, row * all.strides[0]));
    row += part.shape[0];
  }
  if (all.dtype == DType::kString) own_strings(all);
  return all;
}

/// The results have the examples first.
Results run_examples(runtime::Runner& runner, const dataset::Examples& examples, int64_t batch_size,
                     const NamedValues& named, const analysis::BatchAxes& axes,
                     const Monitor& monitor) {
  const ir::Values values = without_names(named);
  std::vector<std::vector<Array>> parts(values.size());
  dataset::DataLoader batches(examples, {batch_size});
  for (int64_t done = 0; const std::optional<Batch> batch = batches.next(); done += batch_size) {
    advance_or_stop(monitor, {"running", done, examples.size});
    std::vector<runtime::Feed> feeds = runtime::resolve(runner.module(), batch->feeds);
    const std::vector<Datum> results = dataset::run_in_micro_batches(runner, feeds, values, axes);
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::holds_alternative<List>(results[i])) {
        fail("\"{}\" is a list, which has no rows; choose other values with {}", named[i].first,
             option("fetch"));
      }
      if (const auto* array = std::get_if<Array>(&results[i]))
        parts[i].push_back(dataset::with_axis_moved(*array, axes.of(values[i]).value_or(0), 0));
    }
  }
  Results results;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!parts[i].empty())
      add_result(results, named[i].first, contiguous(stacked(named[i].first, parts[i])));
  }
  return results;
}

/// All at once, unless the user gives a `batch_size`.
Results run_arrays(runtime::Runner& runner, std::vector<runtime::Feed> feeds,
                   std::optional<int64_t> batch_size, const NamedValues& named,
                   const Monitor& monitor) {
  const analysis::BatchAxes axes(without_names(named));
  const int64_t rows = batch_size ? dataset::ResolvedBatch{feeds}.rows(axes) : 0;
  if (batch_size && rows > *batch_size && !axes.answer().value) {
    fail("{} is one example, because {}; leave out {}", describe(axes.main_input()),
         axes.answer().source, option("batch_size"));
  }
  const auto cut_axis = [&](const runtime::Feed& feed) -> std::optional<size_t> {
    const auto* array = std::get_if<Array>(&feed.datum);
    const std::optional<size_t> axis = axes.of(feed.value);
    if (array == nullptr || !axis || array->shape.sub(*axis, *axis + 1) != Dims{rows}) return {};
    const Dims declared = feed.value->type.shape.value_or(Dims()).sub(*axis, *axis + 1);
    return declared == Dims{rows} ? std::nullopt : axis;
  };
  if (!batch_size || rows <= *batch_size ||
      std::ranges::none_of(feeds,
                           [&](const runtime::Feed& feed) { return cut_axis(feed).has_value(); })) {
    const std::vector<Datum> computed =
        dataset::run_in_micro_batches(runner, feeds, without_names(named), axes);
    Results results;
    for (size_t i = 0; i < named.size(); ++i) add_result(results, named[i].first, computed[i]);
    return results;
  }
  const auto read = [&](dataset::Indices positions, auto /*seed*/) {
    Batch batch;
    for (const runtime::Feed& feed : feeds) {
      Datum part = feed.datum;
      if (const std::optional<size_t> axis = cut_axis(feed))
        part = std::get<Array>(part).narrowed(*axis, positions.front(), std::ssize(positions));
      batch.feeds.emplace_back(ir::wrap(feed.value), ir::wrap(part));
    }
    return batch;
  };
  Results results =
      run_examples(runner, {.size = rows, .read = read}, *batch_size, named, axes, monitor);
  for (auto& [name, array] : results.arrays) {
    if (array.dim(0) != rows) {
      fail("\"{}\" has no row for each example, so it cannot be computed in batches; leave out {}",
           name, option("batch_size"));
    }
    const size_t axis = axes.of(runner.module().at(name)).value_or(0);
    array = ir::wrap(contiguous(dataset::with_axis_moved(ir::array_of(array), 0, axis)));
  }
  return results;
}

/// The fetched values themselves, for examples that need no more than that.
Results predict_values(runtime::Runner& runner, const dataset::Examples& examples,
                       NamedValues named, std::optional<int64_t> batch_size,
                       const Monitor& monitor) {
  for (auto& entry : named) entry.second = ir::value_of(analysis::unzipped(ir::wrap(entry.second)));
  const analysis::BatchAxes axes(without_names(named));
  const bool at_once = examples.indivisible && !(batch_size && axes.answer().value);
  Results results = run_examples(runner, examples,
                                 at_once           ? examples.size
                                 : examples.ragged ? 1
                                                   : batch_size.value_or(32),
                                 named, axes, monitor);
  results.by_example = is_tabular(results) && results.arrays[0].second.rank() > 0 &&
                       results.arrays[0].second.dim(0) == examples.size;
  return results;
}

/// `array` with NaN or no text in these rows. Integers become floats for that, as in pandas.
Array with_blank_rows(const Array& array, const std::vector<int64_t>& rows) {
  const bool is_text = array.dtype == DType::kString;
  const Array result =
      clone(array, is_text || is_float(array.dtype) ? array.dtype : DType::kFloat64);
  const Array blank = is_text ? Array::from_strings({""}, {}) : Array::scalar(NAN, result.dtype);
  for (const int64_t row : rows) copy(blank.broadcast(array.shape.sub(1)), result.at(0, row));
  return is_text ? Array::from_strings(result.to_strings(), result.shape) : result;
}

/// A row that was dropped for a missing value keeps its place, so that the others do too.
void blank_rows(Results& results, const dataset::Examples& examples) {
  if (examples.incomplete_rows.empty()) return;
  if (!results.by_example) require_complete(examples);
  for (NamedArrays* group : {&results.leading, &results.arrays}) {
    for (auto& entry : *group)
      entry.second =
          ir::wrap(with_blank_rows(ir::array_of(entry.second), examples.incomplete_rows));
  }
}

/// Adds the columns that tell which example a row is for.
void name_rows(Results& results, const dataset::Examples& examples) {
  results.carried = examples.other_columns;
  if (examples.file_heading.empty()) return;
  std::vector<std::string> files;
  for (int64_t row = 0; row < examples.size; ++row) files.push_back(examples.name(row));
  results.leading.emplace(results.leading.begin(), examples.file_heading,
                          ir::wrap(Array::from_strings(files, {examples.size})));
}

}  // namespace
}  // namespace tasks

using namespace tasks;

Results predict(const Graph& graph, const Data& data, const PredictOptions& options,
                const Monitor& monitor) {
  check_options(options);
  const std::shared_ptr<ir::Module>& module = ir::module_of(graph);
  NamedValues named = fetched_values(graph, options.fetch);
  const ir::Values values = without_names(named);
  const InputSources sources{data, options.data, options.feed, options.classes};
  const bool writes_masks = wants_masks(*module, options);
  data::OutputGuard guard = guard_of(graph, sources.files());
  if (!writes_masks) {
    check_result_name(options.out, values.size());
    guard.claim(options.out);
  }
  const Inputs inputs = read_inputs(graph, sources, values, true);
  runtime::Runner runner(module, {.threads = options.threads,
                                  .seed = options.seed,
                                  .time_limit = options.time_limit,
                                  .device = options.device,
                                  .precision = options.precision});
  DataOptions reading = sources.options();
  if (writes_masks) reading.task = name_of(dataset::LabelKind::kMasks);

  if (!inputs.examples) {
    for (auto& entry : named) {
      if (inputs.has_reals) entry.second = analysis::real_value(entry.second);
    }
    Results results = run_arrays(runner, feeds_for_run(graph, inputs.feeds, monitor),
                                 options.batch_size, named, monitor);
    interpret(results, *module, reading.classes, false);
    return delivered(std::move(results), options.out);
  }
  const Dataset loaded = load_unlabelled(inputs, graph, ir::wrap(values), reading, monitor);
  const dataset::Examples& examples = dataset::examples_of(loaded);
  const auto compute = [&]() -> Results {
    if (options.fetch.empty()) {
      if (examples.language) return generate_rows(graph, examples, options, monitor);
      if (auto found = predict_text(runner, examples, options.batch_size.value_or(32), monitor))
        return *std::move(found);
    }
    if (auto found = predict_media(runner, examples, options, guard, monitor)) {
      found->by_example = true;
      return *std::move(found);
    }
    Results results = predict_values(runner, examples, named, options.batch_size, monitor);
    interpret(results, *module, reading.classes, reading.scale != "none");
    return results;
  };
  Results results = compute();
  blank_rows(results, examples);
  if (results.by_example) name_rows(results, examples);
  return delivered(std::move(results), writes_masks ? "" : options.out);
}

Options options_of(PredictOptions& options) {
  Options all{threads_option(options.threads),
              device_option(options.device),
              precision_option(options.precision),
              {"feed", &options.feed, "[NAME=]FILE|VALUE",
               "Arrays, a table, pictures, sound, or a value like 3 or [1,2]"},
              {"out", &options.out, "FILE",
               "Write .npy, .npz, .safetensors, .bin, .csv or .json; masks into a folder"},
              seed_option(options.seed),
              fetch_option(options.fetch),
              {"batch_size", &options.batch_size, "N",
               "Examples at a time (default: 32, but all of an array)", 1},
              {"time_limit", &options.time_limit, "SECONDS", "Stop a run that takes longer", 0}};
  add_reading_options(all, options.data, options.classes, false);
  return all;
}

}  // namespace pullback
