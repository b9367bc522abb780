#include "dataset/token_feeder.h"

#include <algorithm>
#include <numeric>

#include "analysis/position_limit.h"
#include "data/text.h"
#include "dataset/labels.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

/// What is known of each token. The first three are stored, in this order.
enum class TokenField : std::uint8_t { kId, kType, kMark, kMask, kPosition };
constexpr int64_t kStoredFields = 3;
constexpr int64_t kFields = 5;

struct TokenInput {
  std::string name;
  TokenField field;
  DType dtype;
};

std::optional<TokenField> field_for(const std::string& name, const ir::Type& type) {
  const std::string folded = data::fold_case(name);
  const auto says = [&](const char* word) { return folded.find(word) != std::string::npos; };
  if (type.shape && type.shape->size() != 2) return std::nullopt;
  if (says("mask")) return TokenField::kMask;
  if (says("type") || says("segment")) return TokenField::kType;
  if (says("position")) return TokenField::kPosition;
  return is_integer(type.dtype) ? std::optional(TokenField::kId) : std::nullopt;
}

int64_t choose_limit(const DatasetBuilder& builder, const data::Tokenizer& tokenizer) {
  constexpr int64_t kUsualLimit = 512;
  if (builder.options.max_tokens > 0) return builder.options.max_tokens;
  if (const Json& known = builder.remembered["text"]["max_tokens"]; !known.is_null())
    return known.integer();
  if (tokenizer.max_length > 0) return tokenizer.max_length;
  return tokenizer.model_max_length > 0 ? std::min(tokenizer.model_max_length, kUsualLimit)
                                        : kUsualLimit;
}

/// What `input` gets for a text of so many tokens, none of which is padding.
Array trial_row(const TokenInput& input, int64_t tokens, int64_t pad) {
  const bool is_one =
      input.field == TokenField::kMask || (input.field == TokenField::kId && pad == 0);
  std::vector<int64_t> row(tokens, is_one ? 1 : 0);
  if (input.field == TokenField::kPosition) std::iota(row.begin(), row.end(), 0);
  return clone(Array::from(row.data(), DType::kInt64, {1, tokens}), input.dtype);
}

/// The positions that entry `index` spans, from a 0 and then the end of each entry.
std::vector<int64_t> span_of(const data::RowReader& ends, int64_t index) {
  const Array bounds = ends.gather(std::array{index, index + 1});
  std::vector<int64_t> positions(bounds.as<int64_t>()[1] - bounds.as<int64_t>()[0]);
  std::iota(positions.begin(), positions.end(), bounds.as<int64_t>()[0]);
  return positions;
}

}  // namespace

struct TokenFeeder::Store {
  /// i64[fields, rows, tokens].
  [[nodiscard]] Array padded(Indices examples) const {
    std::vector<Array> rows;
    int64_t longest = 1;
    for (const int64_t example : examples) {
      for (const int64_t row : span_of(example_ends, example)) {
        rows.push_back(tokens.gather(span_of(row_ends, row)));
        longest = std::max(longest, rows.back().shape[0]);
      }
    }
    // Each width needs a plan of its own, so there should be few.
    const int64_t width = has_fixed_width ? limit : std::min(round_up(longest, 8), limit);
    Array all = Array::empty(DType::kInt64, {kFields, std::ssize(rows), width});
    auto* place = all.as<int64_t>();
    for (const Array& row : rows) {
      const int64_t first = pads_left ? width - row.shape[0] : 0;
      for (int64_t i = -first; i < width - first; ++i, ++place) {
        const bool present = i >= 0 && i < row.shape[0];
        const int64_t* token = present ? row.as<int64_t>() + i * kStoredFields : padding.data();
        const int64_t fields[kFields] = {token[0], token[1], token[2], present ? 1 : 0,
                                         std::max<int64_t>(i, 0)};
        for (int64_t field = 0; field < kFields; ++field)
          place[field * all.strides[0]] = fields[field];
      }
    }
    return all;
  }

  void feed(Indices examples, Batch& batch) const {
    const Array all = padded(examples);
    const auto part = [&](TokenField field) { return all.at(0, static_cast<int64_t>(field)); };
    for (const auto& [name, field, dtype] : inputs)
      batch.feeds.emplace_back(name, ir::wrap(cast_for_input(part(field), dtype, name)));
    if (read_marks) read_marks(examples, clone(part(TokenField::kMark)), batch);
  }

  std::vector<TokenInput> inputs;
  /// The widest batch, which is also the narrowest if the inputs have a fixed width.
  int64_t limit = 0;
  bool has_fixed_width = false;
  bool pads_left = false;
  std::array<int64_t, kStoredFields> padding = {};
  data::RowReader tokens;
  data::RowReader row_ends;
  data::RowReader example_ends;
  MarkReader read_marks;
};

TokenFeeder::TokenFeeder(DatasetBuilder& builder, std::vector<std::string> columns)
    : builder_(builder),
      columns_(std::move(columns)),
      tokenizer_(tokenizer_for(builder.module, builder.options)),
      limit_(choose_limit(builder, tokenizer_)),
      store_(std::make_shared<Store>()) {
  ir::Values values;
  int64_t fixed_width = kUnknown;
  for (const ir::Value* value : builder.unfed_inputs()) {
    const std::optional<TokenField> field = field_for(builder.name_of(value), value->type);
    if (!field) continue;
    values.push_back(value);
    if (field == TokenField::kId) input_ = value;
    store_->inputs.push_back({builder.name_of(value), *field, value->type.dtype});
    if (value->type.shape) fixed_width = std::max(fixed_width, value->type.shape->back());
  }
  if (const auto count = std::ranges::count(store_->inputs, TokenField::kId, &TokenInput::field);
      count != 1) {
    fail("{}: text needs one input of integers for its tokens, but the model has {}", builder.path,
         count);
  }
  store_->has_fixed_width = fixed_width != kUnknown;
  if (!store_->has_fixed_width) {
    limit_ = analysis::position_limit(
        builder.outputs, limit_, [&](const ir::Value* input, int64_t tokens) {
          const size_t i = std::ranges::find(values, input) - values.begin();
          return i < values.size() ? trial_row(store_->inputs[i], tokens, tokenizer_.pad) : Array();
        });
  }
  store_->limit = store_->has_fixed_width ? fixed_width : limit_;
  limit_ = std::min(limit_, store_->limit);
  if (limit_ < 1) fail("{}: the model's input has no room for tokens", builder.path);
  store_->pads_left = tokenizer_.padding_side == data::RowEnd::kLeft;
  store_->padding = {tokenizer_.pad, tokenizer_.pad_type, kUnmarked};
  builder.add(values, [store = store_](Indices examples, auto /*seed*/, Batch& batch) {
    store->feed(examples, batch);
  });
  row_ends_.append(&token_count_, sizeof(token_count_));
  end_example();
}

void TokenFeeder::add_row(const data::Encoding& encoding, std::span<const int64_t> marks) {
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    const int64_t token[kStoredFields] = {encoding.ids[i], encoding.types[i],
                                          marks.empty() ? kUnmarked : marks[i]};
    tokens_.append(token, sizeof(token));
  }
  token_count_ += std::ssize(encoding.ids);
  row_ends_.append(&token_count_, sizeof(token_count_));
  ++row_count_;
  truncated_ += encoding.truncated ? 1 : 0;
}

void TokenFeeder::end_example() { example_ends_.append(&row_count_, sizeof(row_count_)); }

void TokenFeeder::finish(MarkReader read_marks) {
  store_->tokens = tokens_.finish(DType::kInt64, {token_count_, kStoredFields});
  store_->row_ends = row_ends_.finish(DType::kInt64, {row_count_ + 1});
  store_->example_ends = example_ends_.finish(DType::kInt64, {builder_.examples.size + 1});
  store_->read_marks = std::move(read_marks);
  builder_.note(fmt::format(
      "text: {}, tokenised by {} and padded by the batch; {} of {} rows are cut to {} tokens",
      data::quoted_list(columns_), tokenizer_.place, truncated_, row_count_, limit_));
  Json text = Json::object({{"column", columns_[0]}, {"max_tokens", limit_}});
  if (columns_.size() > 1) text.set("second", columns_[1]);
  builder_.examples.preprocessing.set("text", std::move(text));
  tokenizer_.store_in(builder_.examples.preprocessing);
}

const ir::Value* task_output(const DatasetBuilder& builder) {
  if (builder.options.new_classes) return nullptr;
  if (builder.options.labelled || builder.module.outputs().empty())
    return objective_output(builder, 0, "");
  const std::vector<LabelInfo> stored = stored_labels(builder.remembered);
  return output_for(builder.module, stored.empty() ? LabelInfo() : stored[0]);
}

data::Encoding encode_cell(const data::Table& table, size_t column,
                           FunctionRef<data::Encoding()> encode) {
  try {
    return encode();
  } catch (const Error& error) {
    table.fail_at(column, error.what());
  }
}

}  // namespace pullback::dataset
