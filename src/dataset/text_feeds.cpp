#include "dataset/text_feeds.h"

#include <algorithm>
#include <numeric>

#include "data/text.h"
#include "dataset/model_tokenizer.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

enum class TokenRole : std::uint8_t { kIds, kMask, kTypes, kPositions };

struct TokenInput {
  std::string name;
  TokenRole role;
  DType dtype;
};

std::optional<TokenRole> role_of(const std::string& name, const ir::Type& type) {
  const std::string folded = data::fold_case(name);
  const auto says = [&](const char* word) { return folded.find(word) != std::string::npos; };
  if (type.shape && type.shape->size() != 2) return std::nullopt;
  if (says("mask")) return TokenRole::kMask;
  if (says("type") || says("segment")) return TokenRole::kTypes;
  if (says("position")) return TokenRole::kPositions;
  return is_integer(type.dtype) ? std::optional(TokenRole::kIds) : std::nullopt;
}

Array fill(const TokenInput& input, const std::vector<Array>& rows, int64_t width,
           int64_t padding) {
  const Array values = Array::zeros(DType::kInt64, {std::ssize(rows), width});
  auto* value = values.as<int64_t>();
  for (const Array& row : rows) {
    for (int64_t i = 0; i < width; ++i, ++value) {
      const bool present = i < row.shape[0];
      if (input.role == TokenRole::kIds) *value = present ? row.as<int64_t>()[i] : padding;
      if (input.role == TokenRole::kMask) *value = present ? 1 : 0;
      if (input.role == TokenRole::kPositions) *value = i;
    }
  }
  return cast_for_input(values, input.dtype, input.name);
}

class TextFeeds : public ColumnReader {
 public:
  TextFeeds(DatasetBuilder& builder, std::string column);

  void read(data::Table& table) override;
  void finish() override;

 private:
  struct Tokens {
    data::RowReader ids;    ///< Of all rows, end to end.
    data::RowReader spans;  ///< Each row's start and length.
  };

  DatasetBuilder& builder_;
  std::string column_;
  ModelTokenizer tokenizer_;
  int64_t limit_ = 0;
  data::RowWriter ids_;
  data::RowWriter spans_;
  int64_t total_ = 0;
  int64_t truncated_ = 0;
  std::shared_ptr<Tokens> tokens_ = std::make_shared<Tokens>();
};

TextFeeds::TextFeeds(DatasetBuilder& builder, std::string column)
    : builder_(builder),
      column_(std::move(column)),
      tokenizer_(tokenizer_for(builder.module, builder.options)) {
  ir::Values values;
  std::vector<TokenInput> inputs;
  int64_t fixed_width = kUnknown;
  for (const ir::Value* value : builder.unfed_inputs()) {
    const std::optional<TokenRole> role = role_of(builder.name_of(value), value->type);
    if (!role) continue;
    values.push_back(value);
    inputs.push_back({builder.name_of(value), *role, value->type.dtype});
    if (value->type.shape) fixed_width = std::max(fixed_width, value->type.shape->back());
  }
  if (const auto count = std::ranges::count(inputs, TokenRole::kIds, &TokenInput::role);
      count != 1) {
    fail("{}: text needs one input of integers for its tokens, but the model has {}", builder.path,
         count);
  }
  constexpr int64_t kUsualLimit = 512;
  const Json& known = builder.remembered["text"]["max_tokens"];
  limit_ = builder.options.max_tokens > 0 ? builder.options.max_tokens
           : !known.is_null()             ? known.integer()
           : tokenizer_.max_length > 0    ? tokenizer_.max_length
                                          : kUsualLimit;
  if (fixed_width != kUnknown) limit_ = std::min(limit_, fixed_width);

  builder.add(values, [=, tokens = tokens_, limit = limit_, padding = tokenizer_.pad](
                          Indices positions, auto /*seed*/, Batch& batch) {
    const Array spans = tokens->spans.gather(positions);
    std::vector<Array> rows;
    int64_t width = fixed_width;
    for (size_t i = 0; i < positions.size(); ++i) {
      std::vector<int64_t> places(spans.as<int64_t>()[2 * i + 1]);
      std::iota(places.begin(), places.end(), spans.as<int64_t>()[2 * i]);
      rows.push_back(tokens->ids.gather(places));
      width = std::max(width, std::ssize(places));
    }
    // Each width needs a plan of its own, so there should be few.
    if (fixed_width == kUnknown) width = std::min(round_up(width, 8), limit);
    for (const TokenInput& input : inputs) {
      batch.feeds.emplace_back(input.name, ir::wrap(fill(input, rows, width, padding)));
    }
  });
}

void TextFeeds::read(data::Table& table) {
  const auto [ids, types, origins, cut] =
      tokenizer_.encode(table.text(columns[0]), {.max_tokens = limit_});
  const int64_t span[] = {total_, std::ssize(ids)};
  ids_.append(ids.data(), ids.size() * sizeof(int64_t));
  spans_.append(span, sizeof(span));
  total_ += std::ssize(ids);
  truncated_ += cut ? 1 : 0;
}

void TextFeeds::finish() {
  const int64_t rows = builder_.examples.size;
  *tokens_ = {ids_.finish(DType::kInt64, {total_}), spans_.finish(DType::kInt64, {rows, 2})};
  builder_.note(
      fmt::format("text: \"{}\", tokenised by {} and padded by the batch; "
                  "{} of {} rows are cut to {} tokens",
                  column_, tokenizer_.place, truncated_, rows, limit_));
  Json& preprocessing = builder_.examples.preprocessing;
  preprocessing.set("text", Json::object({{"column", column_}, {"max_tokens", limit_}}));
  tokenizer_.store_in(preprocessing);
}

}  // namespace

std::unique_ptr<ColumnReader> text_reader(DatasetBuilder& builder, data::Table& table,
                                          const data::Columns& /*free*/) {
  const DataOptions& options = builder.options;
  const Json& known = builder.remembered["text"]["column"];
  if (options.text.empty() && known.is_null()) return nullptr;
  const std::string& name = options.text.empty() ? known.text() : options.text[0];
  // A table for one named input need not have the text.
  if (options.text.empty() && !options.input.empty() && !table.find(name)) return nullptr;
  const size_t column = table.at(name);
  auto reader = std::make_unique<TextFeeds>(builder, table.names()[column]);
  reader->columns = {column};
  return reader;
}

}  // namespace pullback::dataset
