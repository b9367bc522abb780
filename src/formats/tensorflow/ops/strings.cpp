// Cleaning, cutting, joining and hashing text, as the preprocessing layers of Keras do.
#include "ops/strings.h"

#include "formats/tensorflow/node.h"
#include "formats/tensorflow/ops/rows.h"
#include "graph/all_ops.h"
#include "pullback/ops/search.h"

namespace pullback::tensorflow {
namespace {

Tensor text_of(std::string_view text) {
  return ir::wrap(Array::from_strings({std::string(text)}, {}));
}

std::string known_text(const TfNode& node, size_t i) {
  const Array* text = constant_behind(node.input(i));
  if (text == nullptr) throw Unsupported(fmt::format("input {} computed during the run", i));
  if (text->dtype != DType::kString || text->size() != 1) fail("input {} must be one string", i);
  return text->to_strings()[0];
}

Tensor join_with(std::string_view separator, const Tensors& parts) {
  Tensor whole = parts.at(0);
  for (size_t i = 1; i < parts.size(); ++i) {
    whole = ops::string_join(ops::string_join(whole, text_of(separator)), parts[i]);
  }
  return whole;
}

Tensor as_text(const Tensor& x) {
  if (x.dtype() == DType::kString) return x;
  if (x.dtype() == DType::kBool) return where(x, text_of("true"), text_of("false"));
  if (is_float(x.dtype())) throw Unsupported("of floats");
  return ops::format_numbers(x);
}

TfOutputs AsString(const TfNode& node) {
  // These attributes apply only to floats, or together with a width.
  node.ignore({"precision", "scientific", "shortest", "fill"});
  if (node.integer("width", -1) > 0) throw Unsupported("a width");
  return as_text(node.input());
}

TfOutputs StringToNumber(const TfNode& node) {
  return ops::parse_numbers(node.input(), node.dtype("out_type", DType::kFloat32));
}

TfOutputs StringJoin(const TfNode& node) {
  return join_with(node.text("separator"), node.inputs());
}

TfOutputs ChangeCase(const TfNode& node) {
  return ops::string_case(node.input(), node.is("StringUpper"),
                          node.choice("encoding", {"", "utf-8"}) == 0);
}

TfOutputs StringStrip(const TfNode& node) {
  return ops::string_replace(node.input(), "^[[:space:]]+|[[:space:]]+$", "", true);
}

/// The static ops have as attributes what the others have as inputs.
std::string setting(const TfNode& node, std::string_view name, size_t i) {
  return node.input_count() == 1 ? std::string(node.text(name)) : known_text(node, i);
}

TfOutputs RegexFullMatch(const TfNode& node) {
  return ops::string_matches(node.input(), setting(node, "pattern", 1));
}

TfOutputs RegexReplace(const TfNode& node) {
  return ops::string_replace(node.input(), setting(node, "pattern", 1), setting(node, "rewrite", 2),
                             node.flag("replace_global", true));
}

/// Gives a sparse matrix with a row for each string: its coordinates, its values and its shape.
TfOutputs StringSplitV2(const TfNode& node) {
  const int64_t limit = node.integer("maxsplit", -1);
  // With no cut to make, not even spaces are dropped.
  const std::string separator = limit == 0 ? " " : known_text(node, 1);
  auto [pieces, counts] = ops::string_split(node.input(0, 1), separator, limit);
  if (separator.empty() && limit > 0) {
    // What is left after the last cut is a piece even if it is empty.
    counts = where(equal(counts, limit), counts + 1, counts);
    pieces = pad(pieces, {0, 0}, {0, 1});
  }
  const RaggedRows rows(counts);
  const Tensor places = stack({rows.numbers, rows.columns}, 1);
  return {places, gather_nd(pieces, places), joined({size_of(counts), maximum(max(counts), 0)})};
}

/// Bad text is always an error here.
void require_utf8(const TfNode& node, std::string_view encoding) {
  node.ignore({"errors", "replacement_char"});
  static_cast<void>(node.choice(encoding, {"UTF-8", "utf-8", "UTF8", "utf8"}));
  if (node.flag("replace_control_characters")) throw Unsupported("replace_control_characters");
}

TfOutputs UnicodeDecode(const TfNode& node) {
  require_utf8(node, "input_encoding");
  const auto [codes, counts] = ops::decode_characters(ravel(node.input()));
  const RaggedRows rows(counts);
  return {astype(rows.splits, node.dtype("Tsplits", DType::kInt64)),
          gather_nd(codes, stack({rows.numbers, rows.columns}, 1))};
}

TfOutputs UnicodeEncode(const TfNode& node) {
  require_utf8(node, "output_encoding");
  return ops::encode_characters(node.input(0, 1), diff(node.indices(1)));
}

/// Each run of `width` words in each row, and the number of its row.
std::pair<Tensor, Tensor> runs_of_words(const TfNode& node, int64_t width) {
  constexpr int64_t kWidest = 64;
  if (width < 1 || width > kWidest) throw Unsupported(fmt::format("n-grams of {} words", width));
  const int64_t wanted = node.integer("pad_width");
  const int64_t padding = wanted < 0 ? width - 1 : std::min(wanted, width - 1);
  const Tensor splits = node.indices(1);
  const Tensor lengths = diff(splits);
  const RaggedRows rows(maximum(lengths + 2 * padding - width + 1, 0));
  const Tensor words = concatenate(
      {node.input(0, 1), stack({text_of(node.text("left_pad")), text_of(node.text("right_pad"))})});
  Tensors parts;
  for (int64_t i = 0; i < width; ++i) {
    const Tensor at = rows.columns + (i - padding);
    const Tensor inside =
        where(at < take(lengths, rows.numbers), take(splits, rows.numbers) + at, -1);
    parts.push_back(take(words, where(at < 0, -2, inside)));
  }
  return {join_with(node.text("separator"), parts), rows.numbers};
}

TfOutputs StringNGrams(const TfNode& node) {
  if (node.flag("preserve_short_sequences")) throw Unsupported("preserve_short_sequences");
  Tensors runs;
  Tensors rows;
  for (const int64_t width : node.integers("ngram_widths")) {
    std::tie(runs.emplace_back(), rows.emplace_back()) = runs_of_words(node, width);
  }
  const Tensor counts = bincount(concatenate(rows), {}, size_of(node.input(1)) - 1);
  return {take(concatenate(runs), argsort(concatenate(rows))),
          astype(RaggedRows(counts).splits, node.input(1).dtype())};
}

Tensor bucket_of(const Tensor& hash, int64_t count) {
  if (count < 1) fail("it cannot hash into {} buckets", count);
  return astype(hash % count, DType::kInt64);
}

TfOutputs ToHashBucket(const TfNode& node) {
  const bool is_keyed = node.is("StringToHashBucketStrong");
  const Shape key = is_keyed ? node.integers("key") : Shape();
  if (is_keyed && key.empty()) fail("it has no key");
  return bucket_of(ops::string_hash(node.input(), Dims(key)), node.integer("num_buckets"));
}

/// TensorFlow's FingerprintCat64.
Tensor chain_hashes(const Tensor& first, const Tensor& second) {
  const Tensor factor = Tensor::from<std::uint64_t>({0xc6a4a7935bd1e995});
  const auto mixed = [](const Tensor& x) { return x ^ right_shift(x, 47); };
  const Tensor both = first ^ factor ^ (mixed(second * factor) * factor);
  return mixed(mixed(both * factor) * factor);
}

/// For each example, every way to choose one value from each feature; the last varies fastest. The
/// inputs are the sparse features' coordinates, their values, their shapes, and the dense features.
TfOutputs SparseCross(const TfNode& node) {
  node.ignore({"dense_types", "out_type", "internal_type"});
  const size_t sparse = node.list("sparse_types", &AttrValue::data_types).size();
  const Tensor batch =
      sparse > 0 ? take(node.indices(2 * sparse), 0) : size_of(node.input(0, 2), 0);
  Tensors values;
  Tensors counts;
  for (size_t i = 0; i < sparse; ++i) {
    values.push_back(node.input(sparse + i, 1));
    counts.push_back(bincount(take(node.input(i, 2), 0, 1), {}, batch));
  }
  for (size_t i = 3 * sparse; i < node.input_count(); ++i) {
    values.push_back(ravel(node.input(i, 2)));
    counts.push_back(full(batch, size_of(node.input(i), 1), DType::kInt64));
  }
  const Tensor totals = prod(stack(counts), 0);
  const RaggedRows rows(totals);
  Tensor choices = rows.columns;
  for (size_t i = values.size(); i-- > 0;) {
    const Tensor count = take(counts[i], rows.numbers);
    values[i] = take(values[i], take(RaggedRows(counts[i]).splits, rows.numbers) + choices % count);
    choices = floor_divide(choices, count);
  }

  const int64_t buckets = node.integer("num_buckets", 0);
  Tensor crossed = astype(Tensor::from(Shape{node.integer("hash_key", 0)}), DType::kUInt64);
  if (node.flag("hashed_output")) {
    for (const Tensor& x : values) {
      const bool is_text = x.dtype() == DType::kString;
      crossed = chain_hashes(crossed, is_text ? ops::string_hash(x) : astype(x, DType::kUInt64));
    }
    crossed = bucket_of(crossed, buckets > 0 ? buckets : INT64_MAX);
  } else {
    for (Tensor& x : values) x = as_text(x);
    crossed = join_with("_X_", values);
  }
  return {stack({rows.numbers, rows.columns}, 1), crossed,
          joined({batch, maximum(max(totals), 0)})};
}

}  // namespace

void add_strings_importers(Importers& table) {
  table.add({
      {"AsString", AsString},
      {"StringToNumber", StringToNumber, &ops::kParseNumbers},
      {"StringJoin", StringJoin},
      {"StringLower", ChangeCase, &ops::kStringCase},
      {"StringUpper", ChangeCase, &ops::kStringCase},
      {"StringStrip", StringStrip},
      {"RegexFullMatch", RegexFullMatch, &ops::kStringMatches},
      {"StaticRegexFullMatch", RegexFullMatch, &ops::kStringMatches},
      {"RegexReplace", RegexReplace, &ops::kStringReplace},
      {"StaticRegexReplace", RegexReplace, &ops::kStringReplace},
      {"StringSplitV2", StringSplitV2, nullptr, "indices values shape"},
      {"UnicodeDecode", UnicodeDecode, nullptr, "row_splits char_values"},
      {"UnicodeEncode", UnicodeEncode, &ops::kEncodeCharacters},
      {"StringNGrams", StringNGrams, nullptr, "ngrams ngrams_splits"},
      {"StringToHashBucketFast", ToHashBucket},
      {"StringToHashBucketStrong", ToHashBucket},
      {"SparseCross", SparseCross, nullptr, "output_indices output_values output_shape"},
  });
}

}  // namespace pullback::tensorflow
