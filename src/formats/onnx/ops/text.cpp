// Strings and n-grams.
#include <algorithm>
#include <map>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/strings.h"

namespace pullback::onnx {
namespace {

OpOutputs StringConcat(const OnnxNode& node) {
  return ops::string_join(node.input(0), node.input(1));
}

OpOutputs RegexFullMatch(const OnnxNode& node) {
  return ops::string_matches(node.input(), node.text("pattern", ""));
}

OpOutputs StringSplit(const OnnxNode& node) {
  const ops::Pieces result =
      ops::string_split(node.input(), node.text("delimiter", ""), node.integer("maxsplit", -1));
  return {result.pieces, result.counts};
}

OpOutputs StringNormalizer(const OnnxNode& node) {
  node.ignore("locale");  // Cases are Unicode's own.
  const size_t change = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const bool keeps_case = node.flag("is_case_sensitive");
  const auto comparable = [&](const Tensor& x) {
    return keeps_case ? x : ops::string_case(x, false);
  };
  Tensor y = node.input();
  if (!node.texts("stopwords").empty()) {
    const Tensor found =
        ops::find_keys(comparable(ravel(y)), ir::array_of(comparable(node.tensor("stopwords"))));
    y = take(y, ravel(argwhere(found < 0)), -1);
    y = pad_last(
        y, 0,
        equal(size_of(y, -1), 0));  // If every word is removed, the result is one empty string.
  }
  return change == 0 ? y : ops::string_case(y, change == 2);
}

/// The n-grams of a pool as a tree. A prefix has a number among those of its length, and its key is
/// that of the prefix before it, times the number of tokens, plus its last token.
struct Prefixes {
  std::map<int64_t, int64_t> numbers;
  Shape keys;
  Shape columns;  ///< Where each one is counted, or -1 if it is not a whole n-gram.
};

std::vector<Prefixes> prefixes_of(const OnnxNode& node, const Dims& tokens) {
  const Shape starts = node.integers("ngram_counts");
  const Shape columns = node.integers("ngram_indexes");
  std::vector<Prefixes> levels(starts.size());
  auto column = columns.begin();
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(tokens);
    for (int64_t first = starts[length - 1]; first < end; first += length) {
      if (first < 0 || first > std::ssize(tokens) - length || column == columns.end() ||
          *column < 0) {
        fail("ngram_counts and ngram_indexes do not fit the pool");
      }
      int64_t number = 0;
      for (int64_t i = 0; i < length; ++i) {
        Prefixes& level = levels[i];
        const int64_t key = number * std::ssize(tokens) + tokens[first + i];
        number = level.numbers.emplace(key, level.keys.size()).first->second;
        if (number < std::ssize(level.keys)) continue;
        level.keys.push_back(key);
        level.columns.push_back(-1);
      }
      levels[length - 1].columns[number] = *column++;
    }
  }
  return levels;
}

OpOutputs TfIdfVectorizer(const OnnxNode& node) {
  const Tensor pool = node.tensor(node.has("pool_strings") ? "pool_strings" : "pool_int64s");
  const Tensor x = ops::as_matrix(ops::find_keys(node.input(), ir::array_of(pool)));
  const std::vector<Prefixes> levels =
      prefixes_of(node, ir::array_of(ops::find_keys(pool, ir::array_of(pool))).to_ints());
  const int64_t shortest = node.count("min_gram_length");
  const int64_t longest = std::min(node.count("max_gram_length"), std::ssize(levels));
  const int64_t most_skipped = node.count("max_skip_count", {}, 0);
  constexpr int64_t kMostSkipped = 1000;
  if (most_skipped > kMostSkipped)
    throw Unsupported(fmt::format("max_skip_count={}", most_skipped));
  const Tensor width = max(node.tensor("ngram_indexes")) + 1;
  // One more column, the last, counts what is not in the pool.
  Tensor counts = zeros(joined({size_of(x, 0), width + 1}));
  // The strides share one copy of each table.
  std::vector<Array> keys;
  Tensors columns;
  for (int64_t i = 0; i < longest; ++i) {
    keys.push_back(Array::from_ints(levels[i].keys));
    columns.push_back(node.literal(joined({levels[i].columns, -1})));
  }
  for (int64_t stride = 1; stride <= most_skipped + 1; ++stride) {
    Tensor prefix = scalar(0, DType::kInt64);
    for (int64_t i = 0; i < longest; ++i) {
      const Tensor tokens =
          slice(pad_last(x, 0, i * stride, {.value = -1}), i * stride, INT64_MAX, 1);
      prefix = ops::find_keys(where(tokens < 0, -1, prefix * pool.size() + tokens), keys[i]);
      if (i + 1 < shortest || (i == 0 && stride > 1)) continue;
      counts = scatter_along_axis(counts, take(columns[i], prefix), scalar(1, counts.dtype()), 1,
                                  Combine::kAdd);
    }
  }
  Tensor y = slice(counts, 0, -1, 1);
  const size_t mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == 1) y = minimum(y, 1);
  if (!node.numbers("weights").empty() && mode != 0) y = y * node.tensor("weights");
  return reshape(y, joined({shape_part(node.input(), 0, -1), width}));
}

/// `tokens` with each one cut further at the matches of `separator`.
ops::Pieces cut_again(const ops::Pieces& tokens, const std::string& separator, int64_t shortest) {
  const ops::Pieces parts = ops::string_tokens(tokens.pieces, separator, true, shortest);
  const Tensor is_padding = ops::positions_along(parts.pieces, -1) >= expand_dims(parts.counts, -1);
  const Tensor order = argsort(astype(merge_from(is_padding, -2), DType::kInt32));
  const Tensor counts = sum(parts.counts, -1);
  return {take_along_axis(merge_from(parts.pieces, -2),
                          slice(order, 0, maximum(max(counts), 0), -1), -1),
          counts};
}

ops::Pieces tokens_of(const OnnxNode& node) {
  const std::vector<std::string> separators = node.texts("separators");
  const std::string pattern = node.text("tokenexp", "");
  const int64_t shortest = node.integer("mincharnum");
  if (pattern.empty() == separators.empty()) fail("it needs either tokenexp or separators");
  if (pattern == "." || separators == std::vector<std::string>{""})
    return ops::string_tokens(node.input(), "(?s).", false, shortest);
  if (separators.empty()) return ops::string_tokens(node.input(), pattern, false, shortest);
  // Separators apply in turn, which matters where their matches overlap.
  ops::Pieces tokens = ops::string_tokens(node.input(), separators[0], true, shortest);
  for (size_t i = 1; i < separators.size(); ++i)
    tokens = cut_again(tokens, separators[i], shortest);
  return tokens;
}

OpOutputs Tokenizer(const OnnxNode& node) {
  const ops::Pieces tokens = tokens_of(node);
  const Tensor counts = expand_dims(tokens.counts, -1);
  const Tensor width = size_of(tokens.pieces, -1);
  const Tensor padded = where(arange(0, width) < counts, tokens.pieces, node.tensor("pad_value"));
  if (!node.flag("mark")) return padded;
  const auto column = [&](const Tensor& text) { return broadcast_to(text, shape_of(counts)); };
  const auto mark = [](const char* text) { return ir::wrap(Array::from_strings({text}, {})); };
  const Tensor started =
      concatenate({column(mark("\x02")), padded, column(node.tensor("pad_value"))}, -1);
  const Tensor marked = where(equal(arange(0, width + 2), counts + 1), mark("\x03"), started);
  // If no string has a token, there are no marks either.
  return slice(marked, 0, where(equal(width, 0), 0, width + 2), -1);
}

}  // namespace

void add_text_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"RegexFullMatch", RegexFullMatch, &ops::kStringMatches},
                                {"StringConcat", StringConcat, &ops::kStringJoin},
                                {"StringNormalizer", StringNormalizer},
                                {"StringSplit", StringSplit, &ops::kStringSplit},
                                {"TfIdfVectorizer", TfIdfVectorizer},
                            });

  table.add(kMicrosoftDomain, {{"Tokenizer", Tokenizer, &ops::kStringTokens}});
}

}  // namespace pullback::onnx
