#include "inputs.h"

#include <algorithm>
#include <cmath>

#include "data/arrays.h"
#include "data/records.h"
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
  const DType dtype = value->type.dtype;
  if (dtype == DType::kString) fail("the input {} takes strings", train::describe(value));
  Array cast = clone(numbers, dtype);
  const Array back = clone(cast, DType::kFloat64);
  for (int64_t i = 0; i < back.size() && !is_float(dtype); ++i) {
    if (back.as<double>()[i] == numbers.as<double>()[i]) continue;
    fail("{} does not fit the input {}, which is {}", numbers.as<double>()[i],
         train::describe(value), to_string(value->type));
  }
  return cast;
}

void flatten(const Json& json, size_t depth, Dims& shape, std::vector<double>& numbers) {
  const std::string text = json.dump();
  const bool list = text.starts_with('[');
  if (list && depth == shape.size() && numbers.empty()) shape.push_back(std::ssize(json.list()));
  if (list ? depth >= shape.size() || shape[depth] != std::ssize(json.list())
           : depth != shape.size()) {
    fail("its lists differ in length");
  }
  if (!list) return numbers.push_back(text == "true" ? 1 : text == "false" ? 0 : json.number());
  for (const Json& element : json.list()) flatten(element, depth + 1, shape, numbers);
}

/// A number, a truth value or nested lists of those; for strings, the text itself.
std::optional<Array> parse_value(const ir::Value* value, const std::string& text) {
  if (value->type.dtype == DType::kString) return Array::from_strings({text}, {});
  Dims shape;
  std::vector<double> numbers;
  if (text.starts_with('[')) {
    data::located(text, [&] { flatten(Json::parse(text), 0, shape, numbers); });
  } else if (const std::optional<data::Numeral> numeral = data::parse_numeral(text, '.');
             numeral && text.find(',') == std::string::npos) {
    numbers = {numeral->value};
  } else {
    return std::nullopt;
  }
  return as_type_of(value, Array::from(numbers.data(), DType::kFloat64, shape));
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

void DataFlags::add_to(Command& command, bool training) {
  PictureOptions& pictures = given.pictures;
  command.option("--classes", classes_file, "FILE", "The model's classes in order, one a line");
  command.group("Tables");
  command.option("--features", given.features, "[INPUT=]COLUMNS",
                 "Columns in order, with commas (default: the rest)");
  command.option("--drop", given.drop, "COLUMNS", "Columns to leave out");
  command.option("--scale", given.scale, "HOW", "standard, minmax, none or a JSON file");
  command.option("--decimal", decimal, "MARK", "\".\" or \",\", where the file leaves it in doubt")
      .one_of({".", ","});
  command.option("--text", given.text, "COLUMN", "The column to tokenise");
  command.option("--tokenizer", tokenizer, "FILE", "A tokenizer.json (default: beside the model)");
  command.option("--max-tokens", given.max_tokens, "N", "Cut longer text").at_least(1);
  command.group("Pictures");
  command.option("--preset", pictures.preset, "NAME", "torchvision, caffe, inception, unit or raw")
      .one_of({"torchvision", "caffe", "inception", "unit", "raw"});
  command.option("--size", pictures.size, "H[,W]", "The size (default: the input's)").at_least(1);
  command.option("--fit", fit, "HOW", "resize, or crop to the centre").one_of({"resize", "crop"});
  command.option("--range", pictures.range, "BLACK,WHITE", "The range of the pixels");
  command.option("--mean", pictures.mean, "R,G,B", "What is then subtracted");
  command.option("--std", pictures.std, "R,G,B", "What the rest is divided by");
  command.option("--channels", order, "ORDER", "rgb or bgr").one_of({"rgb", "bgr"});
  if (!training) return;
  command.flag("--flip", pictures.flip, "Mirror half of the training pictures");
  command.flag("--random-crop", pictures.random_crop, "Take a random part of each");
}

DataOptions DataFlags::options() const {
  DataOptions options = given;
  if (!classes_file.empty()) {
    options.classes = data::read_lines(classes_file);
    if (options.classes.empty()) fail("{}: it names no classes", classes_file);
  }
  options.tokenizer = tokenizer;
  options.decimal = decimal.c_str()[0];
  if (!fit.empty()) options.pictures.center_crop = fit == "crop";
  if (!order.empty()) options.pictures.bgr = order == "bgr";
  return options;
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
        "are; "
        "`pullback convert --fold-scale` makes one that takes the table's units");
  }
  train::Step step{train::resolve(*ir::module_of(graph), feeds)};
  const int64_t rows = step.rows();
  for (runtime::Feed& feed : step.feeds) feed.datum = train::filled_out(feed, rows);
  return step.feeds;
}

std::vector<std::pair<std::string, const ir::Value*>> named_values(
    const Graph& graph, const std::vector<std::string>& names, const ir::Values& otherwise) {
  const ir::Module& module = *ir::module_of(graph);
  std::vector<std::pair<std::string, const ir::Value*>> values;
  const auto add = [&](const std::string& name, const ir::Value* value) {
    if (std::ranges::count(values, std::pair(name, value)) == 0) values.emplace_back(name, value);
  };
  for (const std::string& name : names) add(name, module.at(name));
  for (const ir::Value* value : names.empty() ? otherwise : ir::Values())
    add(module.name_of(value), value);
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
