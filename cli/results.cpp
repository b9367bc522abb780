#include "results.h"

#include <algorithm>

#include "command.h"
#include "data/records.h"
#include "output.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::cli {
namespace {

/// The elements in row-major order, each in the fewest digits that give it back.
std::vector<std::string> texts_of(const Array& array) {
  if (array.dtype == DType::kString) return array.to_strings();
  const Array wide = clone(array, compute_type(array.dtype));
  std::vector<std::string> texts;
  with_compute_type(wide.dtype, [&]<class T>() {
    for (const T value : std::span(wide.as<T>(), wide.size())) {
      texts.push_back(array.dtype == DType::kBool ? (value != 0 ? "true" : "false")
                                                  : fmt::format("{}", value));
    }
  });
  return texts;
}

/// About as many elements are turned into text at a time.
constexpr int64_t kBlock = 1 << 14;

std::string json_text(const std::string& text, DType dtype) {
  if (dtype == DType::kString) return Json(text).dump();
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
    for (const std::string& text : texts_of(block)) visit(text, at++);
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
std::string summary(const Array& array, bool brief, size_t indent) {
  if (array.rank() == 0) {
    const std::string text = texts_of(array)[0];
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
    text += (i == 0 ? "" : separator) + summary(array.at(0, i), brief, indent + 1);
  }
  return '[' + text + ']';
}

/// The values are spliced in as text, since a double would not hold every 64-bit integer.
void write_json(const Results& results, const std::string& written_to, Sink sink) {
  sink("{\"results\": [");
  std::string_view separator;
  for (const auto& [name, array] : results.arrays) {
    std::string entry = describe_json(name, ir::type_of(array)).dump();
    entry.pop_back();
    sink(std::exchange(separator, ", "));
    sink(entry);
    if (written_to.empty()) {
      sink(", \"values\": ");
      write_nested(array, sink);
    }
    sink("}");
  }
  sink(written_to.empty() ? "]" : "], \"file\": " + Json(written_to).dump());
  for (const auto& [name, cells] : results.leading) {
    if (written_to.empty()) sink(fmt::format(", {}: {}", Json(name).dump(), Json(cells).dump()));
  }
  sink("}\n");
}

std::string csv_heading(const Results& results) {
  std::string line;
  for (const auto& column : results.leading) line += data::csv_cell(column.first) + ',';
  for (size_t i = 0; i < results.arrays.size(); ++i) {
    const auto& [name, array] = results.arrays[i];
    const size_t width = array.rank() == 0 ? 1 : product(array.shape.sub(1));
    const bool headed = i < results.headings.size() && results.headings[i].size() == width;
    for (size_t j = 0; j < width; ++j) {
      line += data::csv_cell(headed       ? results.headings[i][j]
                             : width == 1 ? name
                                          : fmt::format("{}[{}]", name, j)) +
              ',';
    }
  }
  return line;
}

}  // namespace

void Results::add(const std::string& name, const Datum& datum) {
  if (const auto* array = std::get_if<Array>(&datum)) arrays.emplace_back(name, *array);
  const auto* list = std::get_if<List>(&datum);
  if (list == nullptr) return;
  const Array& keys = (*list)->keys;
  const std::vector<std::string> names =
      keys.defined() ? texts_of(keys) : std::vector<std::string>();
  for (size_t i = 0; i < (*list)->elements.size(); ++i) {
    const Array& element = (*list)->elements[i];
    if (element.defined())
      add(name + '/' + (i < names.size() ? names[i] : std::to_string(i)), element);
  }
}

void check_result_name(const std::string& path, size_t count) {
  if (path.empty()) return;
  constexpr std::string_view kKnown[] = {".npy", ".npz", ".safetensors", ".csv", ".json"};
  const std::string extension = data::extension_of(path);
  if (std::ranges::count(kKnown, extension) == 0) {
    throw UsageError(path + ": the name must end in .npy, .npz, .safetensors, .csv or .json");
  }
  if (extension == ".npy" && count != 1) {
    fail("{}: a .npy file holds one array, not {}; use .npz, or choose one value", path, count);
  }
}

bool is_tabular(const Results& results) {
  return !results.arrays.empty() && std::ranges::all_of(results.arrays, [&](const auto& entry) {
    return entry.second.shape.sub(0, 1) == results.arrays[0].second.shape.sub(0, 1);
  });
}

void write_csv(const Results& results, Sink sink) {
  if (!is_tabular(results))
    fail("the results differ in their numbers of rows, so they are no table");
  // A table without rows still has its heading, but empty arrays may declare any lengths.
  constexpr int64_t kLongestEmpty = 1 << 20;
  for (const auto& [name, array] : results.arrays) {
    if (array.size() > 0 || array.shape[0] + product(array.shape.sub(1)) <= kLongestEmpty) continue;
    fail("\"{}\" is {}, which is no table", name, describe(array));
  }
  const Array& first = results.arrays[0].second;
  const int64_t rows = first.rank() == 0 ? 1 : first.shape[0];
  const auto write_line = [&](std::string line) {
    if (!line.empty()) line.pop_back();
    sink(line + '\n');
  };
  write_line(csv_heading(results));
  std::vector<Array> flats;
  for (const auto& entry : results.arrays) flats.push_back(flattened(entry.second));
  for (int64_t row = 0; row < rows; ++row) {
    std::string line;
    for (const auto& column : results.leading) line += data::csv_cell(column.second[row]) + ',';
    for (const Array& flat : flats) {
      const int64_t width = flat.size() / rows;
      for_each_text(flat, row * width, width, [&](const std::string& text, int64_t /*at*/) {
        (line += flat.dtype == DType::kString ? data::csv_cell(text) : text) += ',';
      });
    }
    write_line(std::move(line));
  }
}

void deliver(const Results& results, const std::string& path, bool json) {
  const std::string extension = data::extension_of(path);
  if (extension == ".csv" || extension == ".json") {
    data::located(path, [&] {
      data::AtomicFile file(path);
      const auto sink = [&](std::string_view text) { file.write(text); };
      extension == ".csv" ? write_csv(results, sink) : write_json(results, "", sink);
      file.commit();
    });
  } else if (!path.empty()) {
    data::write_arrays(path, results.arrays);
  }
  if (json) return write_json(results, path, [](std::string_view text) { write_result(text); });
  constexpr int64_t kMostInFull = 200;
  for (const auto& [name, array] : results.arrays) {
    print("{}: {}\n", name, describe(array));
    if (path.empty()) print("{}\n", summary(array, array.size() > kMostInFull, 0));
  }
  if (!path.empty()) print("wrote {}\n", path);
}

}  // namespace pullback::cli
