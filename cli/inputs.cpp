#include "inputs.h"

#include <algorithm>
#include <cmath>

#include "data/arrays.h"
#include "data/numbers.h"
#include "graph/access.h"
#include "output.h"
#include "tensor/fail.h"
#include "train/assembly.h"
#include "train/step.h"

namespace pullback::cli {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Whether a path is for `load_dataset`. A pipe is not, since looking would use it up.
bool holds_examples(const std::string& path) {
  if (!is_there(path)) return false;
  if (!fs::is_regular_file(path)) return fs::is_directory(path);
  const data::Format format = data::format_of(data::Input(path));
  return format == data::Format::kTable || format == data::Format::kPicture ||
         format == data::Format::kIdx;
}

/// Numbers without a type of their own, as the type of `value`.
Array as_type_of(const ir::Value* value, const Array& numbers) {
  return train::cast_for_input(numbers, value->type.dtype, ir::wrap(value).name());
}

/// A number, a truth value or nested lists of those; for strings, the text itself.
std::optional<Array> parse_value(const ir::Value* value, const std::string& text) {
  if (value->type.dtype == DType::kString) return Array::from_strings({text}, {});
  const std::optional<Array> numbers = data::parse_array(text);
  return numbers ? std::optional(as_type_of(value, *numbers)) : std::nullopt;
}

class InputReader {
 public:
  InputReader(const Graph& graph, const ir::Values& fetches)
      : module_(*ir::module_of(graph)), fetches_(fetches) {}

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

  void read(const ir::Value* value, const std::string& source) {
    if (!is_there(source)) {
      if (value == nullptr) value = sole_input();
      const std::optional<Array> literal =
          value != nullptr ? parse_value(value, source) : std::nullopt;
      if (literal) return add(value, *literal);
    }
    data::Input input(source);
    const bool table = data::format_of(input) == data::Format::kTable;
    const data::NamedRows arrays = data::read_arrays(input);
    std::vector<std::string> names;
    bool used = false;
    for (const auto& [name, rows] : arrays) {
      names.push_back(name);
      const ir::Value* named = module_.find(name);
      const bool wanted =
          value != nullptr ? named == value : named != nullptr && named->node->is("placeholder");
      if (wanted) add(named, rows.all());
      used |= wanted;
    }
    if (used) return;
    const auto chosen = arrays.size() == 1 ? names.begin() : std::ranges::find(names, "x");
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
    const Array array = arrays[chosen - names.begin()].second.all();
    if (!table) return add(value, array);
    const Dims row = train::example_shape(value, array.shape.sub(1), source);
    add(value, as_type_of(value, array).reshaped(join({array.shape[0]}, row)));
  }

  Feeds feeds;

 private:
  [[nodiscard]] const ir::Value* sole_input() const {
    const ir::Values open = train::needed_inputs(module_, fetches_, fed_);
    if (open.empty() && module_.inputs().size() == 1) return module_.inputs()[0];
    return open.size() == 1 ? open[0] : nullptr;
  }

  void add(const ir::Value* value, const Array& array) {
    if (std::ranges::count(fed_, value) > 0) fail("{} is fed twice", train::describe(value));
    fed_.push_back(value);
    feeds.emplace_back(module_.name_of(value), ir::wrap(array));
  }

  ir::Module& module_;
  const ir::Values& fetches_;
  ir::Values fed_;
};

}  // namespace

void RunFlags::add_to(Command& command, const std::string& takes, const std::string& writes) {
  command.common(common);
  command.option("-i,--feed", inputs, "[NAME=]FILE|VALUE", takes);
  command.option("-o,--out", output, "FILE", writes);
  command.option("--seed", seed, "N", "Make random draws repeatable").at_least(0);
}

Inputs read_inputs(const Graph& graph, const std::vector<std::string>& arguments,
                   const ir::Values& fetches, bool takes_data) {
  Inputs inputs;
  InputReader reader(graph, fetches);
  // Named ones go first, since they tell which input is left for the others.
  for (const bool named : {true, false}) {
    for (const std::string& argument : arguments) {
      const auto [value, source] = reader.split(argument);
      if ((value != nullptr) != named) continue;
      if (takes_data && inputs.data.empty() && holds_examples(source)) {
        inputs.data = source;
        if (named) inputs.data_input = ir::module_of(graph)->name_of(value);
      } else {
        reader.read(value, source);
      }
    }
  }
  inputs.feeds = std::move(reader.feeds);
  return inputs;
}

std::vector<runtime::Feed> feeds_for_run(const Graph& graph, const Feeds& feeds) {
  if (!feeds.empty() && !train::remembered_by(*ir::module_of(graph))["scaling"].is_null()) {
    note(
        "the model was trained on scaled columns, but these numbers are fed and returned as they "
        "are; `pullback convert --fold-scale` makes one that takes the table's units");
  }
  train::Step step{train::resolve(*ir::module_of(graph), feeds)};
  const int64_t rows = step.rows();
  for (runtime::Feed& feed : step.feeds) feed.datum = train::filled_out(feed, rows);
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
  if (values.empty()) fail("{}: it has no outputs; choose values with --fetch", module.label);
  return values;
}

ir::Values without_names(const NamedValues& named) {
  ir::Values values;
  for (const auto& entry : named) values.push_back(entry.second);
  return values;
}

Tensor read_array(const std::string& path) {
  const NamedArrays arrays = load_arrays(path);
  if (arrays.size() != 1) fail("{}: it holds {} arrays, not one", path, arrays.size());
  return arrays[0].second;
}

Dataset load_unlabelled(const Inputs& inputs, const Graph& graph, const Tensors& outputs,
                        DataOptions options) {
  options.test = true;
  options.labelled = false;
  options.outputs = outputs;
  options.input = inputs.data_input;
  options.feeds = inputs.feeds;
  return load_with_notes(inputs.data, graph, options);
}

Dataset load_with_notes(const std::string& path, const Graph& graph, const DataOptions& options) {
  Dataset data = load_dataset(path, graph, options);
  for (const std::string& text : data.notes()) note(text);
  return data;
}

}  // namespace pullback::cli
