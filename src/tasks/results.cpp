#include "tasks/results.h"

#include <algorithm>
#include <unordered_map>

#include "data/arrays.h"
#include "data/records.h"
#include "data/table.h"
#include "graph/access.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback {
namespace tasks {
namespace {

using Sink = const TextSink&;

/// About this many elements are turned into text at a time.
constexpr int64_t kBlock = 1 << 14;

std::string json_text(const std::string& text, DType dtype) {
  if (dtype == DType::kString) return printable(Json(text).dump());
  // JSON has no NaN or infinity, so they go as the strings that JavaScript and Python parse.
  if (text.ends_with("nan")) return "\"NaN\"";
  if (text.ends_with("inf")) return text[0] == '-' ? "\"-Infinity\"" : "\"Infinity\"";
  return text;
}

/// Calls `visit` with the text and the position of `count` elements from `first` on.
void for_each_text(const Array& flat, int64_t first, int64_t count,
                   FunctionRef<void(const std::string&, int64_t)> visit) {
  for (int64_t at = first; at < first + count;) {
    const Array block = flat.narrowed(0, at, std::min(kBlock, first + count - at));
    for (const std::string& text : data::element_texts(block)) visit(text, at++);
  }
}

Array flattened(const Array& array) { return contiguous(array).reshaped({array.size()}); }

/// Nested lists in JSON's syntax.
void write_nested(const Array& array, Sink sink) {
  if (array.size() == 0) return sink("[]");
  sink(std::string(array.rank(), '['));
  for_each_text(flattened(array), 0, array.size(), [&](const std::string& text, int64_t at) {
    size_t ended = 0;  // The lists that end before this element.
    for (int64_t rest = at; rest > 0 && rest % array.shape[array.rank() - 1 - ended] == 0;)
      rest /= array.shape[array.rank() - ++ended];
    if (at > 0) sink(std::string(ended, ']') + ", " + std::string(ended, '['));
    sink(json_text(text, array.dtype));
  });
  sink(std::string(array.rank(), ']'));
}

/// As NumPy prints: with `brief`, only the ends of long axes.
std::string numpy_text(const Array& array, bool brief, size_t indent) {
  if (array.rank() == 0) {
    const std::string text = data::element_texts(array)[0];
    return array.dtype == DType::kString ? json_text(text, array.dtype) : text;
  }
  if (array.size() == 0) return "[]";  // It may still have billions of rows.
  constexpr int64_t kEdge = 3;
  const std::string separator = array.rank() == 1 ? ", " : ",\n" + std::string(indent + 1, ' ');
  std::string text;
  for (int64_t i = 0; i < array.shape[0]; ++i) {
    if (brief && i == kEdge && array.shape[0] > 2 * kEdge) {
      text += separator + "...";
      i = array.shape[0] - kEdge;
    }
    text += (i == 0 ? "" : separator) + numpy_text(array.at(0, i), brief, indent + 1);
  }
  return '[' + text + ']';
}

/// The CSV file's columns for one array.
std::vector<std::string> column_names(const Results& results, size_t i) {
  const auto& [name, tensor] = results.arrays[i];
  const Array& array = ir::array_of(tensor);
  const size_t width = array.rank() == 0 ? 1 : product(array.shape.sub(1));
  if (i < results.headings.size() && results.headings[i].size() == width)
    return results.headings[i];
  std::vector<std::string> names;
  for (size_t j = 0; j < width; ++j)
    names.push_back(width == 1 ? name : fmt::format("{}[{}]", name, j));
  return names;
}

int64_t count_rows(const Results& results) {
  if (!is_tabular(results))
    fail("the results differ in their numbers of rows, so they are no table");
  // A table without rows still has its heading, but empty arrays may declare any lengths.
  constexpr int64_t kLongestEmpty = 1 << 20;
  for (const auto& [name, tensor] : results.arrays) {
    const Array& array = ir::array_of(tensor);
    if (array.size() > 0 || array.shape[0] + product(array.shape.sub(1)) <= kLongestEmpty) continue;
    fail("\"{}\" is {}, which is no table", name, describe(array));
  }
  const Tensor& first = results.arrays[0].second;
  return first.rank() == 0 ? 1 : first.dim(0);
}

/// The CSV file's header. A name that comes again gets ".1" and so on, as pandas would read it.
std::vector<std::string> header_of(const Results& results) {
  std::vector<std::string> names;
  for (const auto& column : results.leading) names.push_back(column.first);
  for (size_t i = 0; i < results.arrays.size(); ++i)
    std::ranges::move(column_names(results, i), std::back_inserter(names));
  for (const auto& column : results.carried) names.push_back(column.first);
  std::unordered_map<std::string, int> repeats;
  for (std::string& name : names) {
    for (const std::string first = name; !repeats.emplace(name, 0).second;)
      name = fmt::format("{}.{}", first, ++repeats[first]);
  }
  return names;
}

/// What the CSV file holds, from left to right.
std::vector<Array> parts_of(const Results& results) {
  std::vector<Array> parts;
  for (const NamedArrays* group : {&results.leading, &results.arrays, &results.carried}) {
    for (const auto& entry : *group) parts.push_back(ir::array_of(entry.second));
  }
  return parts;
}

void write_csv(const Results& results, Sink sink) {
  const int64_t rows = count_rows(results);
  std::string line;
  const auto end_line = [&] {
    if (!line.empty()) line.pop_back();
    sink(line += '\n');
    line.clear();
  };
  for (const std::string& name : header_of(results)) line += data::csv_cell(name) + ',';
  end_line();
  std::vector<Array> flats = parts_of(results);
  for (Array& part : flats) part = flattened(part);
  for (int64_t row = 0; row < rows; ++row) {
    for (const Array& flat : flats) {
      const int64_t width = flat.size() / rows;
      for_each_text(flat, row * width, width, [&](const std::string& text, int64_t /*at*/) {
        (line += flat.dtype == DType::kString ? data::csv_cell(text) : text) += ',';
      });
    }
    end_line();
  }
}

/// The values are spliced in as text, since a double would not hold every 64-bit integer.
void write_json_of(const Results& results, const std::string& written_to, Sink sink) {
  const auto quoted = [](const Json& json) { return printable(json.dump()); };
  sink("{\"results\": [");
  std::string_view separator;
  for (const auto& [name, tensor] : results.arrays) {
    std::string entry = quoted(describe_json(name, ir::type_of(tensor)));
    entry.pop_back();
    sink(std::exchange(separator, ", "));
    sink(entry);
    if (written_to.empty()) {
      sink(", \"values\": ");
      write_nested(ir::array_of(tensor), sink);
    }
    sink("}");
  }
  sink(written_to.empty() ? "]" : "], \"file\": " + quoted(written_to));
  const auto write_columns = [&](const NamedArrays& columns, std::string_view before) {
    for (const auto& [name, cells] : columns) {
      sink(fmt::format("{}{}: ", std::exchange(before, ", "), quoted(name)));
      write_nested(ir::array_of(cells), sink);
    }
  };
  if (written_to.empty()) write_columns(results.leading, ", ");
  if (written_to.empty() && !results.carried.empty()) {
    write_columns(results.carried, ", \"columns\": {");
    sink("}");
  }
  sink("}\n");
}

}  // namespace

void add_result(Results& results, const std::string& name, const Datum& datum) {
  if (const auto* array = std::get_if<Array>(&datum))
    results.arrays.emplace_back(name, ir::wrap(*array));
  const auto* list = std::get_if<List>(&datum);
  if (list == nullptr) return;
  const Array& keys = (*list)->keys;
  const std::vector<std::string> names =
      keys.defined() ? data::element_texts(keys) : std::vector<std::string>();
  for (size_t i = 0; i < (*list)->elements.size(); ++i) {
    const Array& element = (*list)->elements[i];
    if (element.defined())
      add_result(results, name + '/' + (i < names.size() ? names[i] : std::to_string(i)), element);
  }
}

void check_result_name(const std::string& path, size_t count) {
  if (path.empty()) return;
  constexpr std::string_view kKnown[] = {".npy", ".npz", ".safetensors", ".bin", ".csv", ".json"};
  const std::string extension = data::extension_of(path);
  if (std::ranges::count(kKnown, extension) == 0) {
    bad_usage("{}: the name must end in .npy, .npz, .safetensors, .bin, .csv or .json", path);
  }
  if ((extension == ".npy" || extension == ".bin") && count != 1) {
    fail("{}: a {} file holds one array, not {}; use .npz, or choose one value", path, extension,
         count);
  }
}

bool is_tabular(const Results& results) {
  return !results.arrays.empty() && std::ranges::all_of(results.arrays, [&](const auto& entry) {
    return ir::array_of(entry.second).shape.sub(0, 1) ==
           ir::array_of(results.arrays[0].second).shape.sub(0, 1);
  });
}

Results delivered(Results results, const std::string& path) {
  if (!path.empty()) results.save(path);
  results.file = path;
  return results;
}

}  // namespace tasks

using namespace tasks;

NamedArrays Results::columns() const {
  const int64_t rows = count_rows(*this);
  const std::vector<std::string> names = header_of(*this);
  NamedArrays all;
  for (const Array& part : parts_of(*this)) {
    const int64_t width = part.rank() == 0 ? 1 : product(part.shape.sub(1));
    const Array table = contiguous(part).reshaped({rows, width});
    for (int64_t j = 0; j < width; ++j)
      all.emplace_back(names[all.size()], ir::wrap(table.at(1, j)));
  }
  all.insert(all.end(), masks.begin(), masks.end());
  return all;
}

void Results::save(const std::filesystem::path& path) const {
  check_result_name(path, arrays.size());
  const std::string extension = data::extension_of(path);
  if (extension != ".csv" && extension != ".json") return save_arrays(path, arrays);
  data::located(path, [&] {
    platform::AtomicFile output(path);
    const TextSink sink = [&](std::string_view text) { output.write(text); };
    extension == ".csv" ? write_csv(*this, sink) : write_json_of(*this, "", sink);
    output.commit();
  });
}

void Results::write_json(const TextSink& sink) const { write_json_of(*this, file, sink); }

void Results::write_text(const TextSink& sink) const {
  if (by_example && file.empty()) return write_csv(*this, sink);
  constexpr int64_t kMostInFull = 200;
  for (const auto& [name, tensor] : arrays) {
    const Array& array = ir::array_of(tensor);
    sink(printable(fmt::format("{}: {}\n", name, describe(array))));
    if (file.empty()) sink(numpy_text(array, array.size() > kMostInFull, 0) + '\n');
  }
  if (!file.empty()) sink(printable(fmt::format("wrote {}\n", file)));
}

}  // namespace pullback
