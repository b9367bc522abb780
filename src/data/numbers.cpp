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

}  // namespace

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
