#include "train/text_feeds.h"

#include <algorithm>
#include <numeric>

#include "data/text.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::train {
namespace {

namespace fs = std::filesystem;

enum class Role : std::uint8_t { kIds, kMask, kTypes, kPositions };

struct TextInput {
  std::string name;
  Role role;
  DType dtype;
};

std::optional<Role> role_of(const std::string& name, const ir::Type& type) {
  const std::string folded = data::fold_case(name);
  const auto says = [&](const char* word) { return folded.find(word) != std::string::npos; };
  if (type.shape && type.shape->size() != 2) return std::nullopt;
  if (says("mask")) return Role::kMask;
  if (says("type") || says("segment")) return Role::kTypes;
  if (says("position")) return Role::kPositions;
  return is_integer(type.dtype) ? std::optional(Role::kIds) : std::nullopt;
}

/// Hubs keep a model in a folder "onnx" beside its tokeniser, so the folder above counts too.
std::string find_tokenizer(const Assembly& assembly) {
  if (!assembly.options.tokenizer.empty()) return assembly.options.tokenizer;
  constexpr std::string_view kName = "tokenizer.json";
  std::error_code ignored;
  if (const data::Json& known = assembly.remembered["text"]["tokenizer"]; !known.is_null()) {
    // The path comes from the model, which must not have us read just any file.
    const fs::path place = known.text();
    if (place.filename() != kName || known.text().find('\0') != std::string::npos) {
      fail("{} was trained with \"{}\"; name that file with --tokenizer", assembly.module.label,
           known.text());
    }
    if (fs::exists(place, ignored)) return place;
  }
  const fs::path model = fs::absolute(assembly.module.label.empty() ? "." : assembly.module.label);
  for (const fs::path& folder : {model, model.parent_path(), model.parent_path().parent_path()}) {
    if (fs::exists(folder / kName, ignored)) return folder / kName;
  }
  fail("there is no tokenizer.json beside {}; name one with --tokenizer", assembly.module.label);
}

Array fill(const TextInput& input, const std::vector<Array>& rows, int64_t width, int64_t padding) {
  const Array values = Array::zeros(DType::kInt64, {std::ssize(rows), width});
  auto* value = values.as<int64_t>();
  for (const Array& row : rows) {
    for (int64_t i = 0; i < width; ++i, ++value) {
      const bool present = i < row.shape[0];
      if (input.role == Role::kIds) *value = present ? row.as<int64_t>()[i] : padding;
      if (input.role == Role::kMask) *value = present ? 1 : 0;
      if (input.role == Role::kPositions) *value = i;
    }
  }
  return clone(values, input.dtype);
}

}  // namespace

TextFeeds::TextFeeds(Assembly& assembly, std::string column)
    : assembly_(assembly),
      column_(std::move(column)),
      path_(find_tokenizer(assembly)),
      tokenizer_(path_) {
  ir::Values values;
  std::vector<TextInput> inputs;
  int64_t fixed_width = kUnknown;
  for (const ir::Value* value : assembly.open_inputs()) {
    const std::optional<Role> role = role_of(assembly.name_of(value), value->type);
    if (!role) continue;
    values.push_back(value);
    inputs.push_back({assembly.name_of(value), *role, value->type.dtype});
    if (value->type.shape) fixed_width = std::max(fixed_width, value->type.shape->back());
  }
  if (const auto count = std::ranges::count(inputs, Role::kIds, &TextInput::role); count != 1) {
    fail("{}: text needs one input of integers for its tokens, but the model has {}", assembly.path,
         count);
  }
  constexpr int64_t kUsualLimit = 512;
  const data::Json& known = assembly.remembered["text"]["max_tokens"];
  limit_ = assembly.options.max_tokens > 0 ? assembly.options.max_tokens
           : !known.is_null()              ? known.integer()
           : tokenizer_.limit > 0          ? tokenizer_.limit
                                           : kUsualLimit;
  if (fixed_width != kUnknown) limit_ = std::min(limit_, fixed_width);

  assembly.add(values, [=, tokens = tokens_, limit = limit_, padding = tokenizer_.padding](
                           Positions positions, auto /*seed*/, Batch& batch) {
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
    for (const TextInput& input : inputs) {
      batch.feeds.emplace_back(input.name, ir::wrap(fill(input, rows, width, padding)));
    }
  });
}

void TextFeeds::add(std::string_view text) {
  bool cut = false;
  const std::vector<int64_t> ids = tokenizer_.encode(text, limit_, cut);
  const int64_t span[] = {total_, std::ssize(ids)};
  ids_.append(ids.data(), ids.size() * sizeof(int64_t));
  spans_.append(span, sizeof(span));
  total_ += std::ssize(ids);
  truncated_ += cut ? 1 : 0;
}

void TextFeeds::finish() {
  const int64_t rows = assembly_.examples.size;
  *tokens_ = {ids_.finish(DType::kInt64, {total_}), spans_.finish(DType::kInt64, {rows, 2})};
  assembly_.note(
      fmt::format("text: \"{}\", tokenised by {} and padded by the batch; "
                  "{} of {} rows are cut to {} tokens",
                  column_, path_, truncated_, rows, limit_));
  assembly_.examples.preparation.set(
      "text", data::Json::object({{"column", column_},
                                  {"tokenizer", fs::absolute(path_).string()},
                                  {"max_tokens", limit_}}));
}

}  // namespace pullback::train
