#include "formats/keras/config.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/common/importer.h"

namespace pullback::keras {
namespace {

/// A number that JSON lacks is parsed as a string: this mark, and then Python's word for it.
constexpr std::string_view kMark = "\x01";
constexpr std::string_view kEscapedMark = "\\u0001";
constexpr std::pair<std::string_view, double> kWords[] = {
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()}};

const std::pair<std::string_view, double>* word_in(const Json& value) {
  if (!value.is_text() || !value.text().starts_with(kMark)) return nullptr;
  const auto* found = std::ranges::find(kWords, std::string_view(value.text()).substr(kMark.size()),
                                        &std::pair<std::string_view, double>::first);
  return found == std::end(kWords) ? nullptr : found;
}

void dump_to(std::string& text, const Json& value) {
  if (value.is_list() || value.is_object()) {
    text += value.is_list() ? '[' : '{';
    const size_t start = text.size();
    const auto separate = [&] { text += text.size() > start ? ", " : ""; };
    if (value.is_list()) {
      for (const Json& item : value.list()) {
        separate();
        dump_to(text, item);
      }
    } else {
      for (const auto& [key, item] : value.members()) {
        separate();
        dump_to(text += Json(key).dump() + ": ", item);
      }
    }
    text += value.is_list() ? ']' : '}';
  } else if (const auto* word = word_in(value)) {
    text += word->first;
  } else {
    const std::string dumped = value.dump();
    const bool looks_whole = dumped.find_first_not_of("-0123456789") == std::string::npos;
    text += looks_whole && !value.is_integer() ? dumped + ".0" : dumped;
  }
}

void collect(const Json& given, const Dims& shape, size_t axis, std::vector<const Json*>& leaves) {
  const Json& value = plain(given);
  if (axis == shape.size() && !value.is_list()) return leaves.push_back(&value);
  if (axis == shape.size() || std::ssize(value.list()) != shape[axis])
    fail("the lists of an array differ in length");
  for (const Json& item : value.list()) collect(item, shape, axis + 1, leaves);
}

}  // namespace

Json parse_config(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto* word = in_string ? std::end(kWords) : std::ranges::find_if(kWords, [&](auto& each) {
      return text[i] == each.first[0] && text.substr(i).starts_with(each.first);
    });
    if (word != std::end(kWords)) {
      strict += fmt::format("\"{}{}\"", kEscapedMark, word->first);
      i += word->first.size() - 1;
      continue;
    }
    strict += text[i];
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (text[i] == '\\' && i + 1 < text.size()) {
      strict += text[++i];
    }
  }
  return Json::parse(strict);
}

std::string dump_config(const Json& config) {
  std::string text;
  dump_to(text, config);
  return text;
}

const Json& member(const Json& value, std::string_view key) {
  static const Json kNull;
  return value.is_object() ? value[key] : kNull;
}

bool has_class(const Json& value, std::string_view name) {
  const Json& found = member(value, "class_name");
  return found.is_text() && found.text() == name;
}

const Json& plain(const Json& value) {
  if (!value.is_object()) return value;
  for (const char* name : {"__tuple__", "__numpy__", "__tensor__", "__bytes__", "TensorShape"}) {
    if (!has_class(value, name)) continue;
    if (!value["config"].is_null()) return value["config"]["value"];
    return value["items"].is_null() ? value["value"] : value["items"];
  }
  // Keras 2.0 to 2.2 wrote NumPy's values so.
  const Json& type = value["type"];
  return type.is_text() && type.text() == "ndarray" ? value["value"] : value;
}

Json without(const Json& object, std::string_view key) {
  Json::Members members;
  for (const auto& each : object.members()) {
    if (each.first != key) members.push_back(each);
  }
  return members;
}

double number_of(const Json& value) {
  const Json& number = plain(value);
  if (number.is_flag()) return number.flag() ? 1 : 0;
  const auto* word = word_in(number);
  return word != nullptr ? word->second : number.number();
}

Dims lengths_of(const Json& value) {
  const Json& given = plain(value);
  if (!given.is_list()) return {given.integer()};
  Dims lengths;
  for (const Json& item : given.list())
    lengths.push_back(item.is_null() ? kUnknown : item.integer());
  return lengths;
}

Array array_of(const Json& value) {
  Dims shape;
  for (const Json* at = &plain(value); at->is_list(); at = &plain(at->list()[0])) {
    shape.push_back(std::ssize(at->list()));
    if (at->list().empty()) break;
  }
  std::vector<const Json*> leaves;
  collect(value, shape, 0, leaves);
  const auto all = [&](bool (Json::*is)() const) {
    return std::ranges::all_of(leaves, [&](const Json* leaf) { return (leaf->*is)(); });
  };
  if (!leaves.empty() && leaves[0]->is_text() && word_in(*leaves[0]) == nullptr) {
    std::vector<std::string> texts(leaves.size());
    std::ranges::transform(leaves, texts.begin(), &Json::text);
    return Array::from_strings(std::move(texts), shape);
  }
  const bool is_whole = all(&Json::is_integer);
  Array array = Array::empty(is_whole ? DType::kInt64 : DType::kFloat64, shape);
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (is_whole) {
      array.as<int64_t>()[i] = leaves[i]->integer();
    } else {
      array.as<double>()[i] = number_of(*leaves[i]);
    }
  }
  const Json& noted = member(member(value, "config"), "dtype");
  if (noted.is_text()) return clone(array, dtype_named(noted.text()));
  return !is_whole && all(&Json::is_flag) ? clone(array, DType::kBool) : array;
}

Json lists_of(const Array& values) {
  if (values.rank() == 0) return values.item();
  Json::List items;
  for (int64_t i = 0; i < values.shape[0]; ++i) items.push_back(lists_of(values.at(0, i)));
  return items;
}

DType dtype_named(std::string_view name) {
  if (name == "half") return DType::kFloat16;
  if (name == "float") return DType::kFloat32;
  if (name == "double") return DType::kFloat64;
  if (name == "int") return DType::kInt32;
  try {
    return parse_dtype(name);
  } catch (const Error&) {
    throw formats::Unsupported(std::string(name));
  }
}

}  // namespace pullback::keras
