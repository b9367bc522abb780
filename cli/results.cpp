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

/// Nested lists in JSON's syntax.
std::string nested(const Array& array) {
  if (array.size() == 0) return "[]";
  std::vector<std::string> parts = texts_of(array);
  for (std::string& text : parts) {
    // JSON has no NaN or infinity, so they go as the strings that JavaScript and Python parse.
    if (array.dtype == DType::kString) {
      text = Json(text).dump();
    } else if (text.ends_with("nan") || text.ends_with("inf")) {
      text = text.ends_with("nan") ? "\"NaN\"" : text[0] == '-' ? "\"-Infinity\"" : "\"Infinity\"";
    }
  }
  for (size_t axis = array.rank(); axis-- > 0;) {
    std::vector<std::string> lists(product(array.shape.sub(0, axis)));
    auto part = parts.begin();
    for (std::string& list : lists) {
      for (int64_t i = 0; i < array.shape[axis]; ++i) list += (i == 0 ? "" : ", ") + *part++;
      list = '[' + list + ']';
    }
    parts = std::move(lists);
  }
  return parts[0];
}

/// As NumPy prints: with `brief`, only the ends of long axes.
std::string summary(const Array& array, bool brief, size_t indent) {
  if (array.rank() == 0) return array.dtype == DType::kString ? nested(array) : texts_of(array)[0];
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
std::string to_json(const Results& results, const std::string& written_to) {
  std::string entries;
  for (const auto& [name, array] : results.arrays) {
    std::string entry = describe_json(name, ir::type_of(array)).dump();
    if (written_to.empty()) entry.insert(entry.size() - 1, ", \"values\": " + nested(array));
    entries += (entries.empty() ? "" : ", ") + entry;
  }
  std::string rest = written_to.empty() ? "" : ", \"file\": " + Json(written_to).dump();
  for (const auto& [name, cells] : results.leading) {
    if (written_to.empty()) rest += fmt::format(", {}: {}", Json(name).dump(), Json(cells).dump());
  }
  return fmt::format("{{\"results\": [{}]{}}}\n", entries, rest);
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

void check_destination(const std::string& path, size_t count) {
  if (path.empty()) return;
  constexpr std::string_view kKnown[] = {".npy", ".npz", ".safetensors", ".csv", ".json"};
  const std::string extension = data::extension_of(path);
  if (std::ranges::count(kKnown, extension) == 0) {
    throw UsageError(path + ": the name must end in .npy, .npz, .safetensors, .csv or .json");
  }
  if (extension == ".npy" && count != 1) {
    fail("{}: a .npy file holds one array, not {}; use .npz, or choose one value", path, count);
  }
  data::check_writable(path);
}

bool is_tabular(const Results& results) {
  return !results.arrays.empty() && std::ranges::all_of(results.arrays, [&](const auto& entry) {
    return entry.second.shape.sub(0, 1) == results.arrays[0].second.shape.sub(0, 1);
  });
}

std::string to_csv(const Results& results) {
  if (!is_tabular(results))
    fail("the results differ in their numbers of rows, so they are no table");
  // A table without rows still has its heading, but empty arrays may declare any lengths.
  constexpr int64_t kLongestEmpty = 1 << 20;
  for (const auto& [name, array] : results.arrays) {
    if (array.size() > 0 || array.shape[0] + product(array.shape.sub(1)) <= kLongestEmpty) continue;
    fail("\"{}\" is {}, which is no table", name, describe(array));
  }
  const Array& first = results.arrays[0].second;
  const size_t rows = first.rank() == 0 ? 1 : first.shape[0];
  std::vector<std::string> lines(rows + 1);
  for (const auto& [name, cells] : results.leading) {
    lines[0] += data::csv_cell(name) + ',';
    for (size_t row = 0; row < rows; ++row) lines[row + 1] += data::csv_cell(cells[row]) + ',';
  }
  for (size_t i = 0; i < results.arrays.size(); ++i) {
    const auto& [name, array] = results.arrays[i];
    const size_t width = array.rank() == 0 ? 1 : product(array.shape.sub(1));
    const bool headed = i < results.headings.size() && results.headings[i].size() == width;
    for (size_t j = 0; j < width; ++j) {
      lines[0] += data::csv_cell(headed       ? results.headings[i][j]
                                 : width == 1 ? name
                                              : fmt::format("{}[{}]", name, j)) +
                  ',';
    }
    const std::vector<std::string> texts = texts_of(array);
    for (size_t j = 0; j < texts.size(); ++j) {
      lines[j / width + 1] +=
          (array.dtype == DType::kString ? data::csv_cell(texts[j]) : texts[j]) + ',';
    }
  }
  std::string text;
  for (const std::string& line : lines) text.append(line, 0, line.size() - 1) += '\n';
  return text;
}

void deliver(const Results& results, const std::string& path, bool json) {
  const std::string extension = data::extension_of(path);
  if (extension == ".csv" || extension == ".json") {
    data::located(path, [&] {
      data::write_file(path, extension == ".csv" ? to_csv(results) : to_json(results, ""));
    });
  } else if (!path.empty()) {
    data::write_arrays(path, results.arrays);
  }
  if (json) return write_result(to_json(results, path));
  constexpr int64_t kMostInFull = 200;
  for (const auto& [name, array] : results.arrays) {
    print("{}: {}\n", name, describe(array));
    if (path.empty()) print("{}\n", summary(array, array.size() > kMostInFull, 0));
  }
  if (!path.empty()) print("wrote {}\n", path);
}

}  // namespace pullback::cli
