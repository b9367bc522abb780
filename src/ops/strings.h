#pragma once

#include <string>

#include "pullback/tensor.h"
#include "tensor/array.h"

// Ops on UTF-8 text. Patterns have RE2's syntax.
namespace pullback::ops {

/// Each string of `a` followed by that of `b`. They broadcast.
Tensor string_join(const Tensor& a, const Tensor& b);

/// Each string in upper or lower case.
Tensor string_case(const Tensor& x, bool upper);

/// Whether the whole of each string matches `pattern`.
Tensor string_matches(const Tensor& x, const std::string& pattern);

struct Pieces {
  Tensor pieces;  ///< Along a new last axis, which empty strings fill up.
  Tensor counts;
};

/// Cuts each string at `delimiter`, or if that is empty at runs of spaces, no more than `limit`
/// times unless that is negative.
Pieces string_split(const Tensor& x, const std::string& delimiter, int64_t limit = -1);

/// The longest matches of `pattern` in each string, or with `between` the text around them. Pieces
/// of fewer than `shortest` characters are left out.
Pieces string_tokens(const Tensor& x, const std::string& pattern, bool between, int64_t shortest);

/// Each number as the shortest text that reads back as it.
Tensor format_numbers(const Tensor& x);

/// The number that each string spells. Any other text is an error.
Tensor parse_numbers(const Tensor& x, DType dtype);

/// The int64 position of each element of `x` among `keys`, or -1. Of equal keys the last counts,
/// and NaN equals NaN. It takes any dtype.
Tensor find_keys(const Tensor& x, const Array& keys);

}  // namespace pullback::ops
