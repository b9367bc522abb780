#pragma once

#include <string>

#include "pullback/tensor.h"
#include "tensor/array.h"

// Ops on UTF-8 text. Patterns have RE2's syntax.
namespace pullback::ops {

/// Each string of `a` followed by that of `b`. They broadcast.
Tensor string_join(const Tensor& a, const Tensor& b);

/// Each string in upper or lower case. With `ascii`, only the letters from A to Z change.
Tensor string_case(const Tensor& x, bool upper, bool ascii = false);

/// Each string with the first match of `pattern`, or `every` one, replaced by `rewrite`, in which
/// \1 stands for a group.
Tensor string_replace(const Tensor& x, const std::string& pattern, const std::string& rewrite,
                      bool every);

/// Each string's uint64 Fingerprint64 from FarmHash; or with a `key` of two words, its SipHash-2-4.
Tensor string_hash(const Tensor& x, const Dims& key = {});

/// Whether the whole of each string matches `pattern`.
Tensor string_matches(const Tensor& x, const std::string& pattern);

struct Pieces {
  Tensor pieces;  ///< Along a new last axis, which empty strings or zeros fill up.
  Tensor counts;
};

/// Cuts each string at `delimiter`, or if that is empty at runs of spaces, no more than `limit`
/// times unless that is negative.
Pieces string_split(const Tensor& x, const std::string& delimiter, int64_t limit = -1);

/// The longest matches of `pattern` in each string, or with `between` the text around them. Pieces
/// of fewer than `shortest` characters are left out.
Pieces string_tokens(const Tensor& x, const std::string& pattern, bool between, int64_t shortest);

/// The int32 code points of each string.
Pieces decode_characters(const Tensor& x);

/// The strings that a vector of int32 code points spells, with `counts[i]` of them in string `i`.
Tensor encode_characters(const Tensor& codes, const Tensor& counts);

/// Each number as the shortest text that reads back as it.
Tensor format_numbers(const Tensor& x);

/// The number that each string spells. Any other text is an error.
Tensor parse_numbers(const Tensor& x, DType dtype);

/// The int64 position of each element of `x` among `keys`, or -1. Of equal keys the last counts,
/// and NaN equals NaN. It takes any dtype.
Tensor find_keys(const Tensor& x, const Array& keys);

}  // namespace pullback::ops
