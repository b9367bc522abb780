#include "data/numbers.h"

#include <algorithm>
#include <cmath>

#include "data/json.h"
#include "tensor/exact.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// Adds the lengths of the first lists to `shape`, and checks that the others have them too.
void measure(const Json& json, size_t depth, Dims& shape, bool& is_first) {
  const std::string text = json.dump();
  const bool list = text.starts_with('[');
  if (list && depth == shape.size() && is_first) shape.push_back(std::ssize(json.list()));
  if (list ? depth >= shape.size() || shape[depth] != std::ssize(json.list())
           : depth != shape.size()) {
    fail("its lists differ in length");
  }
  if (list) {
    for (const Json& element : json.list()) measure(element, depth + 1, shape, is_first);
    return;
  }
  if (text != "true" && text != "false") static_cast<void>(json.number());
  is_first = false;
}

/// Passes `c` and the spaces before it, if it comes next.
bool skip(std::string_view& text, char c) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

bool take_list(std::string_view& text, const Dims& shape, size_t axis,
               std::vector<Numeral>& numbers) {
  if (axis == shape.size()) {
    const std::string_view word = text.substr(0, text.find_first_of(",]"));
    text.remove_prefix(word.size());
    const std::optional<Numeral> numeral =
        parse_numeral(word.substr(word.starts_with(' ') ? 1 : 0), '.');
    // In "[1 234]", as NumPy prints, the space is no mark between thousands.
    if (!numeral || trim(word).find(' ') != std::string_view::npos) return false;
    numbers.push_back(*numeral);
    return true;
  }
  for (int64_t i = 0; i < shape[axis]; ++i) {
    if (!skip(text, i == 0 ? '[' : ',') || !take_list(text, shape, axis + 1, numbers)) return false;
  }
  return skip(text, ']');
}

}  // namespace

Dims list_shape(std::string_view text) {
  constexpr size_t kDeepest = 8;
  Dims shape;
  for (std::string_view rest = text; shape.size() < kDeepest && skip(rest, '[');)
    shape.push_back(1);
  // The lists that are still open, of those that come first on their level.
  size_t first_lists = shape.size();
  size_t depth = 0;
  for (size_t i = 0; i < text.size() && first_lists > 0; ++i) {
    if (text[i] == '[') ++depth;
    if (text[i] == ']') first_lists = std::min(first_lists, --depth);
    if (text[i] == ',' && depth == first_lists) ++shape[depth - 1];
  }
  std::vector<Numeral> numbers;
  return !shape.empty() && read_list(text, shape, numbers) ? shape : Dims();
}

bool read_list(std::string_view text, const Dims& shape, std::vector<Numeral>& numbers) {
  return take_list(text, shape, 0, numbers) && trim(text).empty();
}

void NumberWriter::append(const Numeral& numeral) {
  floats_.append(&numeral.value, sizeof(double));
  ++count_;
  negative_ |= numeral.value < 0;
  if (!numeral.long_integer) {
    whole_ = whole_ && is_safe_integer(numeral.value);
    return;
  }
  const long double integer = *numeral.long_integer;
  const std::uint64_t bits = integer < 0 ? static_cast<std::uint64_t>(static_cast<int64_t>(integer))
                                         : static_cast<std::uint64_t>(integer);
  long_integers_.append(&bits, sizeof(bits));
  ++long_count_;
  beyond_signed_ |= integer > INT64_MAX;
  if (!inexact_ && integer != numeral.value) inexact_ = integer;
}

DType NumberWriter::dtype() const {
  if (long_count_ == 0 || !whole_ || (negative_ && beyond_signed_)) return DType::kFloat64;
  return beyond_signed_ ? DType::kUInt64 : DType::kInt64;
}

std::optional<long double> NumberWriter::rounded() const {
  return dtype() == DType::kFloat64 ? inexact_ : std::nullopt;
}

RowReader NumberWriter::finish(const Dims& shape) {
  if (dtype() == DType::kFloat64) return floats_.finish(DType::kFloat64, shape);
  const RowReader long_integers = long_integers_.finish(DType::kInt64, {long_count_});
  RowWriter integers;
  int64_t taken = 0;
  floats_.finish(DType::kFloat64, {count_}).scan([&](const Array& block, int64_t /*first*/) {
    const std::span values(block.as<double>(), block.size());
    std::vector<int64_t> positions;
    for (const double value : values) {
      if (!is_safe_integer(value)) positions.push_back(taken++);
    }
    const Array exact = long_integers.gather(positions);
    const auto* next = exact.as<int64_t>();
    for (const double value : values) {
      const int64_t bits = is_safe_integer(value) ? static_cast<int64_t>(value) : *next++;
      integers.append(&bits, sizeof(bits));
    }
  });
  return integers.finish(dtype(), shape);
}

std::optional<Array> parse_array(const std::string& text) {
  Dims shape;
  std::string cells = text;
  if (text.starts_with('[')) {
    bool is_first = true;
    located(text, [&] { measure(Json::parse(text), 0, shape, is_first); });
    // The numbers are read from the text, since a JSON value does not hold every u64.
    std::erase_if(cells, [](char c) { return c == '[' || c == ']'; });
  } else if (text.find(',') != std::string::npos) {
    return std::nullopt;
  }
  NumberWriter numbers;
  for (const std::string& cell :
       shape.contains(0) ? std::vector<std::string>() : split(cells, ',')) {
    const std::optional<Numeral> numeral = parse_numeral(cell, '.');
    if (!numeral && shape.empty()) return std::nullopt;
    if (!numeral) fail("{}: {} is beyond the range of float64", text, cell);
    numbers.append(*numeral);
  }
  return numbers.finish(shape).all();
}

}  // namespace pullback::data
