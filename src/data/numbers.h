#pragma once

#include <optional>
#include <string>

#include "data/records.h"
#include "data/storage.h"

// From written numbers to arrays, without rounding an integer that need not be rounded.
namespace pullback::data {

/// Collects numbers as f64. If all are integers and f64 cannot be trusted with one of them, they
/// become i64, or u64 if only that holds them.
class NumberWriter {
 public:
  void append(const Numeral& numeral);
  /// An integer that `finish` will round, because no integer type holds all of the numbers.
  [[nodiscard]] std::optional<long double> rounded() const;
  RowReader finish(const Dims& shape);

 private:
  [[nodiscard]] DType dtype() const;

  RowWriter floats_;
  /// The bits of each `Numeral::long_integer`, in order.
  RowWriter long_integers_;
  int64_t count_ = 0;
  int64_t long_count_ = 0;
  bool whole_ = true;
  bool negative_ = false;
  bool beyond_signed_ = false;
  std::optional<long double> inexact_;
};

/// A number, a truth value, or nested lists of those in JSON's syntax, in the dtype that a
/// `NumberWriter` chooses. Nothing if `text` is neither a number nor starts like a list.
std::optional<Array> parse_array(const std::string& text);

/// The shape of nested lists of numbers in JSON's syntax; no axes if `text` is anything else.
Dims list_shape(std::string_view text);
/// Appends their elements in order, or returns false if `text` is no such list of this shape.
bool read_list(std::string_view text, const Dims& shape, std::vector<Numeral>& numbers);

}  // namespace pullback::data
