#include "tasks/inputs.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "data/lazy_arrays.h"
#include "data/numbers.h"
#include "data/option_names.h"
#include "data/text.h"
#include "dataset/builder.h"
#include "dataset/resolved_batch.h"
#include "dataset/scaling.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Null if there is no such file. It is opened once only, since it may be a pipe.
std::unique_ptr<data::InputFile> open_source(const std::string& path, const DataOptions& options) {
  if (!is_there(path) || fs::is_directory(path)) return nullptr;
  auto file = std::make_unique<data::InputFile>(path);
  file->encoding = options.encoding;
  return file;
}

/// Whether a source is for `load_dataset`, which opens any but a table again.
bool holds_examples(const std::string& path, const data::InputFile* file) {
  if (file == nullptr) return is_there(path);
  const data::FileFormat format = data::format_of(*file);
  return format == data::FileFormat::kTable ||
         (fs::is_regular_file(path) &&
          (format == data::FileFormat::kPicture || format == data::FileFormat::kSound ||
           format == data::FileFormat::kIdx));
}

/// Numbers without a type of their own, as the type of `value`, or as reals if that is quantised.
Array as_type_of(const ir::Value* value, const Array& numbers) {
  if (analysis::InputGrid::of(value)) return clone(numbers, DType::kFloat64);
  return dataset::cast_for_input(numbers, value->type.dtype, ir::wrap(value).name());
}

/// A number, a truth value or nested lists of those; for strings, the text itself.
std::optional<Array> parse_value(const ir::Value* value, const std::string& text) {
  if (value->type.dtype == DType::kString) return Array::from_strings({text}, {});
  const std::optional<Array> numbers = data::parse_array(text);
  return numbers ? std::optional(as_type_of(value, *numbers)) : std::nullopt;
}

void warn_if_scaled(const Graph& graph, const Monitor& monitor) {
  if (dataset::stored_preprocessing(*ir::module_of(graph))["scaling"].is_null()) return;
  tell(monitor, Monitor::kWarning,
       "the model was trained on scaled columns, but these numbers are fed and returned as they "
       "are; `pullback convert --fold-scale` makes one that takes the table's units");
}

Dataset with_notes(Dataset examples, const Graph& graph, const DataOptions& options,
                   const Monitor& monitor) {
  const std::vector<std::string>& warnings = dataset::examples_of(examples).warnings;
  for (const std::string& text : examples.notes())
    tell(monitor, std::ranges::count(warnings, text) > 0 ? Monitor::kWarning : Monitor::kNote,
         text);
  if (dataset::examples_of(examples).preprocessing["scaling"].is_null() && options.scale != "none")
    warn_if_scaled(graph, monitor);
  return examples;
}

class InputReader {
 public:
  InputReader(const Graph& graph, const ir::Values& fetches)
      : graph_(graph), module_(*ir::module_of(graph)), fetches_(fetches) {}

  /// The value that an argument names, if any, and the rest of it.
  [[nodiscard]] std::pair<const ir::Value*, std::string> split(const std::string& argument) const {
    const size_t first = argument.find('=');
    if (first == std::string::npos || is_there(argument)) return {nullptr, argument};
    for (size_t sign = first; sign != std::string::npos; sign = argument.find('=', sign + 1)) {
      if (const ir::Value* value = module_.find(argument.substr(0, sign)))
        return {value, argument.substr(sign + 1)};
    }
    return {module_.at(argument.substr(0, first)), argument.substr(first + 1)};
  }

  /// `file` is the opened `source`, if that is a file.
  void read(const ir::Value* value, const std::string& source,
            std::unique_ptr<data::InputFile> file) {
    if (std::error_code ignored; fs::is_directory(source, ignored)) {
      return read_table(value, source, [&](const DataOptions& options) {
        return load_dataset(fs::path(source), graph_, options);
      });
    }
    if (!is_there(source)) {
      if (value == nullptr) value = sole_input();
      const std::optional<Array> literal =
          value != nullptr ? parse_value(value, source) : std::nullopt;
      if (literal) return add(value, *literal);
    }
    if (!file) file = std::make_unique<data::InputFile>(source);
    if (data::format_of(*file) == data::FileFormat::kTable) {
      return read_table(value, source, [&](const DataOptions& options) {
        return dataset::load_table(*file, graph_, options);
      });
    }
    take(value, data::open_arrays(*file), source);
  }

  /// Feeds all rows at once and unscaled, with the columns matched as for any table.
  void read_table(const ir::Value* value, const std::string& name,
                  FunctionRef<Dataset(const DataOptions&)> load) {
    DataOptions options = table_options;
    options.test = true;
    options.labelled = false;
    options.feeds = {};
    options.scale = "none";
    options.outputs = ir::wrap(
        value != nullptr ? ir::Values{value}
                         : analysis::needed_inputs(
                               module_, fetches_.empty() ? module_.outputs() : fetches_, fed_));
    if (value != nullptr) options.input = module_.name_of(value);
    if (options.outputs.empty()) fail("{}: the model has no input left for it", name);
    const Dataset& table = tables.emplace_back(load(options));
    require_complete(dataset::examples_of(table));
    std::vector<int64_t> rows(table.size());
    std::iota(rows.begin(), rows.end(), 0);
    for (const runtime::Feed& feed : runtime::resolve(module_, table.batch(rows).feeds))
      add(feed.value, feed.datum);
  }

  /// Feeds `value`, or else each input that an array is named after, or else the only one left.
  void take(const ir::Value* value, const data::LazyArrays& arrays, const std::string& source) {
    std::vector<std::string> names;
    bool used = false;
    for (const auto& [name, rows] : arrays) {
      names.push_back(name);
      const ir::Value* named = module_.find(name);
      const bool wanted = value != nullptr ? named == value
                                           : named != nullptr && named->node->is(ops::kPlaceholder);
      if (wanted) add(named, rows().all());
      used |= wanted;
    }
    if (used) return;
    const char* usual = std::ranges::count(names, "x") > 0 ? "x" : "X";
    const auto chosen = arrays.size() == 1 ? names.begin() : std::ranges::find(names, usual);
    if (value == nullptr) value = sole_input();
    if (value == nullptr || chosen == names.end()) {
      std::vector<std::string> inputs;
      for (const ir::Value* open : module_.inputs()) inputs.push_back(module_.name_of(open));
      fail("{}: {}; the inputs are {}", source,
           names == std::vector<std::string>{""}
               ? "say which input it is for, as NAME=FILE"
               : "none of its arrays, " + data::quoted_list(names) + ", is named after the input",
           inputs.empty() ? "none" : data::quoted_list(inputs));
    }
    add(value, arrays[chosen - names.begin()].second().all());
  }

  void add(const ir::Value* value, const Datum& datum) {
    if (std::ranges::count(fed_, value) > 0) fail("{} is fed twice", describe(value));
    fed_.push_back(value);
    const auto* array = std::get_if<Array>(&datum);
    const auto grid = array != nullptr ? analysis::InputGrid::of(value) : std::nullopt;
    has_reals |= grid && !grid->takes_as_levels(array->dtype);
    feeds.emplace_back(module_.name_of(value),
                       grid ? ir::wrap(grid->levels_of(*array)) : ir::wrap(datum));
  }

  DataOptions table_options;
  Feeds feeds;
  std::vector<Dataset> tables;
  bool has_reals = false;

 private:
  [[nodiscard]] const ir::Value* sole_input() const {
    const ir::Values open = analysis::needed_inputs(module_, fetches_, fed_);
    if (open.empty() && module_.inputs().size() == 1) return module_.inputs()[0];
    return open.size() == 1 ? open[0] : nullptr;
  }

  const Graph& graph_;
  ir::Module& module_;
  const ir::Values& fetches_;
  ir::Values fed_;
};

}  // namespace

DataOptions InputSources::options() const {
  DataOptions options = given;
  if (classes.empty()) return options;
  options.classes = data::read_lines(classes, given.encoding);
  if (options.classes.empty()) fail("{}: it names no classes", classes);
  return options;
}

std::vector<std::string> InputSources::files() const {
  std::vector<std::string> named = feed;
  named.insert(named.end(), {classes, given.tokenizer, given.scale});
  if (const auto* path = std::get_if<fs::path>(&data)) named.push_back(*path);
  return named;
}

Inputs read_inputs(const Graph& graph, const InputSources& sources, const ir::Values& fetches,
                   bool takes_examples) {
  Inputs inputs{.examples_input = sources.given.input};
  InputReader reader(graph, fetches);
  // Where there are examples, the options that name columns are for those alone.
  reader.table_options =
      takes_examples ? DataOptions{.decimal = sources.given.decimal} : sources.given;
  for (const runtime::Feed& feed : runtime::resolve(*ir::module_of(graph), sources.given.feeds))
    reader.add(feed.value, feed.datum);
  std::vector<std::string> arguments = sources.feed;
  const auto* path = std::get_if<fs::path>(&sources.data);
  const auto* arrays = std::get_if<NamedArrays>(&sources.data);
  if (path != nullptr && !path->empty()) {
    if (!is_there(*path)) fail("{}: cannot open it: {}", path->string(), std::strerror(ENOENT));
    arguments.insert(arguments.begin(), *path);
  } else if (path == nullptr && arrays == nullptr) {
    if (takes_examples) inputs.examples = sources.data;
  }
  // Named ones go first, since they tell which input is left for the others.
  for (const bool named : {true, false}) {
    for (const std::string& argument : arguments) {
      const auto [value, source] = reader.split(argument);
      if ((value != nullptr) != named) continue;
      std::unique_ptr<data::InputFile> file = open_source(source, sources.given);
      if (takes_examples && !inputs.examples && holds_examples(source, file.get())) {
        inputs.examples = source;
        if (file && data::format_of(*file) == data::FileFormat::kTable)
          inputs.table = std::move(file);
        if (named) inputs.examples_input = ir::module_of(graph)->name_of(value);
      } else {
        reader.read(value, source, std::move(file));
      }
    }
  }
  if (arrays != nullptr)
    reader.take(nullptr, data::as_lazy(dataset::rows_of(*arrays)), dataset::name_of(sources.data));
  if (path == nullptr && arrays == nullptr && !takes_examples) {
    reader.read_table(nullptr, dataset::name_of(sources.data), [&](const DataOptions& options) {
      return load_dataset(sources.data, graph, options);
    });
  }
  inputs.feeds = std::move(reader.feeds);
  inputs.has_reals = reader.has_reals;
  inputs.fed_tables = std::move(reader.tables);
  return inputs;
}

std::vector<runtime::Feed> feeds_for_run(const Graph& graph, const Feeds& feeds,
                                         const Monitor& monitor) {
  if (!feeds.empty()) warn_if_scaled(graph, monitor);
  dataset::ResolvedBatch step{runtime::resolve(*ir::module_of(graph), feeds)};
  const analysis::BatchAxes axes(ir::module_of(graph)->outputs());
  const dataset::ResolvedBatch given = step;
  for (runtime::Feed& feed : step.feeds) {
    const auto* array = std::get_if<Array>(&feed.datum);
    if (array != nullptr && array->rank() == 0 && feed.value->type.shape != Dims())
      feed.datum = dataset::broadcast_scalar_feed(feed, given.rows(axes));
  }
  return step.feeds;
}

NamedValues named_values(const Graph& graph, const std::vector<std::string>& names,
                         const ir::Values& otherwise) {
  const ir::Module& module = *ir::module_of(graph);
  NamedValues values;
  const auto add = [&](const std::string& name, const ir::Value* value) {
    if (std::ranges::count(values, std::pair(name, value)) == 0) values.emplace_back(name, value);
  };
  for (const std::string& name : names) add(name, module.at(name));
  for (const ir::Value* value : names.empty() ? otherwise : ir::Values())
    add(module.name_of(value), value);
  return values;
}

NamedValues fetched_values(const Graph& graph, const std::vector<std::string>& names) {
  const ir::Module& module = *ir::module_of(graph);
  NamedValues values = named_values(graph, names, module.outputs());
  if (values.empty())
    fail("{}: it has no outputs; choose values with {}", module.label, option("fetch"));
  return values;
}

ir::Values without_names(const NamedValues& named) {
  ir::Values values;
  for (const auto& entry : named) values.push_back(entry.second);
  return values;
}

void require_complete(const dataset::Examples& examples, std::optional<int64_t> row) {
  for (const int64_t one : examples.incomplete_rows) {
    if (one != row.value_or(one)) continue;
    const data::Json& rule = examples.preprocessing["missing"];
    if (!rule.is_text() || rule.text() != "drop")
      fail("{}: the row has no value for any feature; fill or delete it", examples.name(one));
    fail("{}: the row lacks a value; fill it, or give {} as mean", examples.name(one),
         option("missing"));
  }
}

Tensor read_array(const std::string& path) {
  const NamedArrays arrays = load_arrays(path);
  if (arrays.size() != 1) fail("{}: it holds {} arrays, not one", path, arrays.size());
  return arrays[0].second;
}

Dataset load_unlabelled(const Inputs& inputs, const Graph& graph, const Tensors& outputs,
                        DataOptions options, const Monitor& monitor) {
  options.test = true;
  options.labelled = false;
  options.outputs = outputs;
  options.input = inputs.examples_input;
  options.feeds = inputs.feeds;
  if (!inputs.table) return load_with_notes(*inputs.examples, graph, options, monitor);
  dataset::refuse_fitting(*ir::module_of(graph), options.scale);
  return with_notes(dataset::load_table(*inputs.table, graph, options), graph, options, monitor);
}

Dataset load_with_notes(const Data& data, const Graph& graph, const DataOptions& options,
                        const Monitor& monitor) {
  if (options.test) dataset::refuse_fitting(*ir::module_of(graph), options.scale);
  return with_notes(load_dataset(data, graph, options), graph, options, monitor);
}

}  // namespace pullback::tasks
