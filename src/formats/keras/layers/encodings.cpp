// The layers that turn categories, text and ranges of numbers into ids or counts.
#include <algorithm>
#include <cmath>

#include "formats/keras/translator.h"
#include "ops/strings.h"
#include "pullback/ops/search.h"

namespace pullback::keras {
namespace {

enum class OutputMode : std::uint8_t { kIds, kOneHot, kMultiHot, kCount, kTfIdf };

OutputMode output_mode(const LayerCall& call) {
  // A sparse result has the same elements.
  call.ignore("sparse");
  const std::string mode = call.text("output_mode");
  if (mode == "binary") return OutputMode::kMultiHot;
  if (mode == "tf-idf") return OutputMode::kTfIdf;
  return static_cast<OutputMode>(
      call.choice("output_mode", {"int", "one_hot", "multi_hot", "count", "tf_idf"}));
}

/// Ids as the layer's "output_mode" has them. One outside `depth` counts for nothing.
Tensor encoded(const LayerCall& call, Tensor ids, int64_t depth, DType dtype,
               const Tensor& weights = {}) {
  const OutputMode mode = output_mode(call);
  if (mode == OutputMode::kIds) return ids;
  if (ids.rank() == 0) ids = expand_dims(ids, 0);
  const Tensor count = call.literal(depth);
  ids = where((ids >= 0) & (ids < count), ids, count);
  if (mode == OutputMode::kOneHot) {
    const bool is_column = ids.dim(-1) == 1 && (ids.rank() > 1 || !call.is_keras3());
    return one_hot(is_column ? squeeze(ids, -1) : ids, count, dtype);
  }
  const Tensor ones_or_weights =
      weights.defined() ? astype(weights, dtype) : ones(shape_of(ids), dtype);
  const Tensor totals =
      scatter_along_axis(zeros(joined({shape_part(ids, 0, -1), count + 1}), dtype), ids,
                         ones_or_weights, -1, Combine::kAdd);
  const Tensor counts = slice(totals, 0, -1, -1);
  return mode == OutputMode::kMultiHot ? minimum(counts, 1) : counts;
}

Tensor as_ids(const Tensor& x) { return astype(x, DType::kInt64); }

/// The layer's own dtype, which for these may be an integer's.
DType declared_dtype(const LayerCall& call) {
  const std::string policy = policy_of(call.layer());
  return policy.starts_with("int") && policy.find('_') == std::string::npos ? dtype_named(policy)
                                                                            : call.dtype();
}

LayerOutputs CategoryEncoding(const LayerCall& call) {
  const Tensor weights = call.tensor(call.argument({"count_weights"}, 1));
  const int64_t depth = call.integer("num_tokens", call.integer("max_tokens", 0));
  Tensor ids = as_ids(call.given().value);
  if (!call.is_keras3()) {
    ids = ops::checked(ids, (ids >= 0) & (ids < depth),
                       fmt::format("a category is not from 0 to {}", depth - 1));
  }
  return encoded(call, ids, depth, declared_dtype(call), weights);
}

/// The quantiles in the (values, weights) that `adapt` has kept.
Tensor boundaries_from(const Tensor& summary, int64_t bins) {
  const std::vector<double> values = take(summary, 0).to_vector<double>();
  if (bins < 1 || values.empty()) fail("it has not been adapted");
  if (std::ssize(values) < bins) return slice(take(summary, 0), 0, -1, 0);
  const Tensor weights = astype(take(summary, 1), DType::kFloat64);
  const std::vector<double> shares = (cumsum(weights, 0) / sum(weights)).to_vector<double>();
  std::vector<double> boundaries;
  for (int64_t i = 1; i < bins; ++i) {
    const double share = static_cast<double>(i) / static_cast<double>(bins);
    const size_t after = std::min<size_t>(std::ranges::upper_bound(shares, share) - shares.begin(),
                                          shares.size() - 1);
    const size_t before = after == 0 ? 0 : after - 1;
    const double width = shares[after] - shares[before];
    boundaries.push_back(
        std::lerp(values[before], values[after], width > 0 ? (share - shares[before]) / width : 0));
  }
  return Tensor::from(boundaries);
}

LayerOutputs Discretization(const LayerCall& call) {
  call.ignore({"num_bins", "epsilon"});
  const Tensor x = call.given().value;
  const DType dtype =
      x.dtype() == DType::kFloat64 && call.is_keras3() ? x.dtype() : DType::kFloat32;
  Tensor boundaries;
  if (call.has("bin_boundaries")) {
    boundaries = ir::wrap(array_of(call.setting("bin_boundaries")));
  } else {
    const data::Hdf5File& file = call.translator().contents().weights;
    const Array summary = file.find(call.layer().weights.at(0).place)->value.array();
    boundaries =
        boundaries_from(LayerCall::ranked(ir::wrap(clone(summary)), 2), call.integer("num_bins"));
  }
  const Tensor ids = searchsorted(call.literal(astype(boundaries, dtype)), astype(x, dtype), true);
  if (output_mode(call) == OutputMode::kIds && call.is_keras3()) return astype(ids, DType::kInt32);
  return encoded(call, ids, boundaries.size() + 1, declared_dtype(call));
}

LayerWeights discretization_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  const bool is_given = !layer.config["bin_boundaries"].is_null();
  if (is_given && layer.config["num_bins"].is_null()) return {};
  return {{.name = "summary", .trainable = false, .is_unused = is_given}};
}

Tensor bucket(const Tensor& hashes, int64_t count) {
  if (count < 1) fail("it cannot have {} bins", count);
  return as_ids(hashes % count);
}

/// The bucket of each string or of each integer's digits.
Tensor hashed(const LayerCall& call, const Tensor& x, int64_t count) {
  const Tensor texts = x.dtype() == DType::kString ? x : ops::format_numbers(as_ids(x));
  return bucket(ops::string_hash(texts, call.has("salt") ? call.per_axis("salt", 2) : Shape()),
                count);
}

/// Whether each element of `x` is the token that a setting gives.
Tensor is_token(const LayerCall& call, const Tensor& x, std::string_view name) {
  const Tensor token = call.tensor(call.argument({name}));
  return equal(x, x.dtype() == DType::kString ? token : astype(token, x.dtype()));
}

LayerOutputs Hashing(const LayerCall& call) {
  const Tensor x = call.given().value;
  const int64_t bins = call.integer("num_bins");
  const bool masks = call.has("mask_value") && bins > 1;
  const Tensor ids = masks
                         ? where(is_token(call, x, "mask_value"), 0, hashed(call, x, bins - 1) + 1)
                         : hashed(call, x, bins);
  return encoded(call, ids, bins, declared_dtype(call));
}

/// TensorFlow's FingerprintCat64 of each feature in turn.
LayerOutputs HashedCrossing(const LayerCall& call) {
  constexpr std::uint64_t kMultiplier = 0xc6a4a7935bd1e995;
  const auto mixed = [](const Tensor& x) { return x ^ right_shift(x, 47); };
  Tensor hash = call.literal(scalar(std::uint64_t{0xdecafcaffe}, DType::kUInt64));
  for (const Masked& input : call.inputs()) {
    const Tensor& x = input.value;
    const Tensor feature =
        x.dtype() == DType::kString ? ops::string_hash(x) : astype(as_ids(x), DType::kUInt64);
    hash = (hash ^ kMultiplier ^ (mixed(feature * kMultiplier) * kMultiplier)) * kMultiplier;
    hash = mixed(mixed(hash) * kMultiplier);
  }
  const int64_t bins = call.integer("num_bins");
  return encoded(call, bucket(hash, bins), bins, declared_dtype(call));
}

/// The tokens of a lookup layer. Before them come the mask's id and those of unknown tokens.
class TokenTable {
 public:
  /// A TextVectorization has its own special tokens, which no setting gives.
  explicit TokenTable(const LayerCall& call)
      : call_(call), is_text_(call.is("TextVectorization")), mode_(output_mode(call)) {
    call.ignore({"vocabulary_size", "vocabulary_dtype", "has_input_vocabulary", "encoding",
                 "idf_weights", "oov_method", "salt", "max_tokens"});
    const bool has_strings = !call.is("IntegerLookup");
    mask_ = is_text_ ? (mode_ == OutputMode::kIds ? Json("") : Json()) : call.setting("mask_token");
    unknown_ = is_text_ ? Json("[UNK]") : call.setting("oov_token");
    unknowns_ = call.integer("num_oov_indices", 1);
    first_unknown_ = !mask_.is_null() && mode_ == OutputMode::kIds ? 1 : 0;
    if (unknowns_ < 0 || unknowns_ > INT32_MAX) fail("its num_oov_indices is {}", unknowns_);
    Json::List tokens = read_tokens(has_strings);
    const auto is_special = [&](int64_t i) {
      return i < std::ssize(tokens) &&
             tokens[i].dump() == (i < first_unknown_ ? mask_ : unknown_).dump();
    };
    int64_t special = 0;
    while (special < first_token() && is_special(special)) ++special;
    lists_special_ = special == first_token();
    if (lists_special_) tokens.erase(tokens.begin(), tokens.begin() + special);
    tokens_ = tokens.empty() && has_strings ? Array::from_strings({}, {0}) : array_of(tokens);
  }

  /// The id of each token. In the modes that count, the mask's is -1.
  [[nodiscard]] Tensor ids_of(const Tensor& given) const {
    const Tensor x = tokens_.dtype == DType::kString ? given : as_ids(given);
    const Tensor found = ops::find_keys(x, tokens_);
    Tensor unknown = call_.literal(first_unknown_);
    if (unknowns_ > 1) {
      const bool divides = x.dtype() != DType::kString && call_.text("oov_method") != "farmhash";
      unknown = unknown + (divides ? x % unknowns_ : hashed(call_, x, unknowns_));
    }
    Tensor ids = where(found >= 0, found + first_token(), unknown);
    Tensor is_known = found >= 0;
    if (!mask_.is_null()) {
      const Tensor is_mask = equal(x, call_.literal(ir::wrap(array_of(mask_))));
      ids = where(is_mask, first_unknown_ - 1, ids);
      is_known = is_known | is_mask;
    }
    return unknowns_ > 0 ? ids : ops::checked(ids, is_known, "a token is not in the vocabulary");
  }

  [[nodiscard]] Tensor tokens_of(const Tensor& given) const {
    const Json& mask = mask_.is_null() ? unknown_ : mask_;
    const Tensor all =
        concatenate({ir::wrap(tokens_), ir::wrap(array_of(Json::List{unknown_, mask}))});
    const Tensor ids = as_ids(given);
    const Tensor at = ids - first_token();
    const int64_t count = tokens_.size();
    const Tensor listed = where((at >= 0) & (at < count), at, count);
    return take(call_.literal(all),
                mask_.is_null() ? listed : where(equal(ids, 0), count + 1, listed));
  }

  [[nodiscard]] Tensor encode(const Tensor& ids) const {
    const int64_t depth = call_.flag("pad_to_max_tokens") ? call_.integer("max_tokens")
                                                          : first_token() + tokens_.size();
    const bool counts_in_integers = call_.is_keras3() && mode_ != OutputMode::kTfIdf;
    const Tensor y =
        encoded(call_, ids, depth, counts_in_integers ? DType::kInt64 : DType::kFloat32);
    return mode_ == OutputMode::kTfIdf ? y * idf_weights(depth) : y;
  }

 private:
  [[nodiscard]] int64_t first_token() const { return first_unknown_ + unknowns_; }

  [[nodiscard]] Json::List read_tokens(bool has_strings) const {
    // A string would be the path of a file elsewhere.
    if (const Json given = call_.setting("vocabulary"); given.is_list()) return given.list();
    const auto& files = call_.translator().contents().files;
    const auto file = files.find("assets/" + call_.layer().group + "/vocabulary.txt");
    if (file == files.end()) throw Unsupported("a vocabulary that the file does not hold");
    Json::List tokens;
    for (std::string_view rest = file->second; !rest.empty();) {
      std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      if (line.ends_with('\r')) line.remove_suffix(1);
      tokens.push_back(has_strings ? Json(line) : Json(Json::parse(line).integer()));
    }
    return tokens;
  }

  [[nodiscard]] Tensor idf_weights(int64_t depth) const {
    const data::Hdf5File& file = call_.translator().contents().weights;
    if (const auto* stored = file.find(call_.layer().group + "/vars/idf_weights"))
      return call_.literal(ir::wrap(clone(stored->value.array(), DType::kFloat32)));
    if (!call_.has("idf_weights")) throw Unsupported("idf weights that the file does not hold");
    Tensor weights =
        call_.literal(ir::wrap(clone(array_of(call_.setting("idf_weights")), DType::kFloat32)));
    if (!lists_special_)
      weights = concatenate({broadcast_to(mean(weights), first_token()), weights});
    return pad(weights, 0, depth - size_of(weights, 0));
  }

  const LayerCall& call_;
  bool is_text_;
  OutputMode mode_;
  Json mask_;
  Json unknown_;
  int64_t unknowns_ = 1;
  int64_t first_unknown_ = 0;
  bool lists_special_ = false;
  Array tokens_;
};

LayerOutputs Lookup(const LayerCall& call) {
  const TokenTable table(call);
  call.ignore("pad_to_max_tokens");
  const Tensor& x = call.given().value;
  return call.flag("invert") ? table.tokens_of(x) : table.encode(table.ids_of(x));
}

/// All runs of `widths` neighbouring pieces, width by width, with spaces between the pieces.
ops::Pieces ngrams(const ops::Pieces& words, const Shape& widths) {
  const Tensor space = Tensor::from<std::string>({" "}, {});
  Tensors all;
  Tensors is_real;
  for (const int64_t width : widths) {
    constexpr int64_t kWidest = 64;
    if (width < 1 || width > kWidest) fail("it cannot have n-grams of {} words", width);
    const Tensor count = maximum(size_of(words.pieces, -1) - width + 1, 0);
    Tensor runs = slice(words.pieces, 0, count, -1);
    for (int64_t i = 1; i < width; ++i)
      runs = ops::string_join(ops::string_join(runs, space), slice(words.pieces, i, count + i, -1));
    all.push_back(runs);
    is_real.push_back(arange(0, count) + width <= expand_dims(words.counts, -1));
  }
  const Tensor real = as_ids(concatenate(is_real, -1));
  return {take_along_axis(concatenate(all, -1), argsort(1 - real), -1), sum(real, -1)};
}

LayerOutputs TextVectorization(const LayerCall& call) {
  const TokenTable table(call);
  Tensor x = call.given().value;
  const size_t standardize =
      call.choice("standardize", {"", "lower", "strip_punctuation", "lower_and_strip_punctuation"});
  if (standardize % 2 == 1) x = ops::string_case(x, false, true);
  if (standardize >= 2) x = ops::string_replace(x, "[[:punct:]]", "", true);
  const size_t split = call.choice("split", {"", "whitespace", "character"});
  if (split != 0 && x.rank() > 1) x = squeeze(x, -1);
  ops::Pieces words{
      x, broadcast_to(size_of(split == 0 ? x : expand_dims(x, -1), -1), shape_part(x, 0, -1))};
  if (split != 0) words = ops::string_tokens(x, split == 1 ? "[^ \\t-\\r]+" : "(?s).", false, 1);
  words.counts = as_ids(words.counts);
  if (call.has("ngrams")) {
    Shape widths = call.integers("ngrams");
    if (!call.setting("ngrams").is_list())
      widths = iota(std::clamp<int64_t>(widths[0], 0, 65) + 1).sub(1).to_vector();
    words = ngrams(words, widths);
  }
  const Tensor is_word = arange(0, size_of(words.pieces, -1)) < expand_dims(words.counts, -1);
  const Tensor ids = table.ids_of(words.pieces);
  if (output_mode(call) != OutputMode::kIds) return table.encode(where(is_word, ids, -1));
  call.ignore("pad_to_max_tokens");
  const Tensor length = call.has("output_sequence_length")
                            ? call.literal(call.integer("output_sequence_length"))
                            : maximum(max(words.counts), 0);
  const Shape none(ids.rank(), 0);
  const Tensor padded =
      pad(where(is_word, ids, 0), none, joined({Shape(ids.rank() - 1, 0), length}));
  const Tensor y = slice(padded, 0, length, -1);
  Dims shape = y.shape();
  shape.back() = call.integer("output_sequence_length", kUnknown);
  return ops::ensure_shape(y, shape);
}

}  // namespace

void add_encodings_importers(Importers& table) {
  table.add({
      {"CategoryEncoding", CategoryEncoding},
      {"Discretization", Discretization, discretization_weights},
      {"HashedCrossing", HashedCrossing},
      {"Hashing", Hashing},
      {"IntegerLookup", Lookup},
      {"StringLookup", Lookup},
      {"TextVectorization", TextVectorization},
  });
}

}  // namespace pullback::keras
