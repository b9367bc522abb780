#include "dataset/word_tags.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/classes.h"
#include "analysis/label_column.h"
#include "data/list_cell.h"
#include "data/text.h"
#include "dataset/classes.h"
#include "dataset/token_feeder.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using data::Encoding;
using data::Json;

constexpr int64_t kUnmarked = TokenFeeder::kUnmarked;

/// A column whose cells are sequences: lists, or else items between spaces.
struct SequenceColumn {
  SequenceColumn(const data::Table& table, size_t column) : index(column) {
    int64_t balance = 0;
    for (const data::Row& row : table.sample()) {
      if (index < row.size() && !row[index].empty())
        balance += data::parse_list_cell(row[index]) ? 1 : -1;
    }
    holds_lists = balance > 0;
  }

  [[nodiscard]] std::optional<Names> parse(std::string_view cell) const {
    return holds_lists && !data::trim(cell).empty() ? data::parse_list_cell(cell)
                                                    : data::split_at_spaces(cell);
  }

  [[nodiscard]] Names read(const data::Table& table) const {
    std::optional<Names> items = parse(table.verbatim(index));
    if (!items) table.fail_at(index, "it is no list of strings or numbers, as the other cells are");
    return *std::move(items);
  }

  size_t index;
  bool holds_lists;
};

/// Whether the first rows have an item in `column` for each word, and that can be no accident.
bool has_tag_for_each(const data::Table& table, const SequenceColumn& words, size_t column) {
  const SequenceColumn tags(table, column);
  std::vector<size_t> lengths;
  for (const data::Row& row : table.sample()) {
    if (std::max(words.index, column) >= row.size()) continue;
    const auto first = words.parse(row[words.index]);
    const auto second = tags.parse(row[column]);
    if (first && second && first->size() == second->size()) lengths.push_back(first->size());
  }
  // The name of a class may have two words, and so may a text.
  return 2 * lengths.size() > table.sample().size() &&
         (tags.holds_lists || std::ranges::max(lengths) > 2);
}

/// The `free` columns that may hold the tags.
Columns tag_candidates(const DatasetBuilder& builder, const data::Table& table,
                       const SequenceColumn& words, Columns free) {
  if (builder.options.labels.size() == 1) {
    const std::string& given = builder.options.labels[0];
    const auto column = table.find(table.find(given) ? given : split_assignment(given).second);
    free = column ? Columns{*column} : Columns();
  }
  std::erase_if(free, [&](size_t column) { return !has_tag_for_each(table, words, column); });
  return free;
}

/// The number of tags that an output has scores for; `kUnknown` unless it has some for each token.
int64_t count_tags(const ir::Value* output) {
  const bool fits = output != nullptr && output->type.shape && output->type.shape->size() == 3;
  return fits ? output->type.shape->back() : kUnknown;
}

/// Calls `visit` with the index of each word in `encoding`, and the place of its first token.
void for_each_word(const Encoding& encoding, FunctionRef<void(size_t, size_t)> visit) {
  for (size_t i = 0; i < encoding.origins.size(); ++i) {
    const std::int32_t word = encoding.origins[i].index;
    if (word >= 0 && (i == 0 || encoding.origins[i - 1].index != word)) visit(word, i);
  }
}

/// What reading words takes, with tags or without.
class WordReader : public ColumnReader {
 protected:
  WordReader(DatasetBuilder& builder, const data::Table& table, const SequenceColumn& words)
      : builder_(builder),
        words_(words),
        feeder_(builder, {table.names()[words.index]}),
        output_(task_output(builder)),
        info_{.classes = builder.known_classes(0), .kind = LabelKind::kTags} {
    columns = {words.index};
    if (output_ == nullptr) return;
    const std::optional<Dims>& shape = output_->type.shape;
    if (shape && shape->size() != 3) {
      fail("{}: tags need scores for each token, but the output {} is {}; train with {}",
           table.path(), describe(output_), to_string(output_->type), option("new_head"));
    }
    if (!info_.classes.empty()) return;
    if (const auto own = analysis::class_names(builder.module, output_)) {
      info_.classes = own->value;
      builder.note("the tags follow " + own->source);
    } else {
      formats::require_readable(builder.module, analysis::kClassesKey,
                                "mend it, or name the tags with " + option("classes"));
    }
  }

  [[nodiscard]] Encoding encode(const data::Table& table, std::span<const std::string> words,
                                int64_t max_tokens) const {
    return encode_cell(table, words_.index, [&] {
      return feeder_.tokenizer().encode_words(words, {true, max_tokens, data::RowEnd::kRight});
    });
  }

  DatasetBuilder& builder_;
  SequenceColumn words_;
  TokenFeeder feeder_;
  const ir::Value* output_;  ///< Null for a new head.
  LabelInfo info_;
};

class TaggedWords : public WordReader {
 public:
  TaggedWords(DatasetBuilder& builder, const data::Table& table, const SequenceColumn& words,
              size_t tags)
      : WordReader(builder, table, words),
        tags_(table, tags),
        ignored_(std::to_string(builder.options.ignore_index.value_or(-100))) {
    if (!builder.options.mask.empty()) {
      fail("{}: tags take no {}; a word whose tag is {} does not count", table.path(),
           option("mask"), ignored_);
    }
    columns.push_back(tags);
    gives_labels = true;
    info_.columns = {table.names()[tags]};
  }

  void read(data::Table& table) override {
    const Names words = words_.read(table);
    const Names tags = tags_.read(table);
    if (tags.size() != words.size()) {
      table.fail_at(tags_.index,
                    fmt::format("there are {} tags for {} words", tags.size(), words.size()));
    }
    const Encoding encoding = encode(table, words, feeder_.options().max_tokens);
    std::vector<int64_t> marks(encoding.ids.size(), kUnmarked);
    lost_ += std::ssize(words);
    for_each_word(encoding, [&](size_t word, size_t token) {
      if (tags[word] != ignored_) marks[token] = number_of(tags[word], table);
      --lost_;
    });
    feeder_.add_row(encoding, marks);
    feeder_.end_example();
    ++rows_;
  }

  void finish() override {
    if (names_.empty()) fail("{}: no word has a tag", builder_.path);
    const ClassCoding coding = code_tags();
    if (const auto stray = std::ranges::find(coding.indices, -1); stray != coding.indices.end()) {
      const size_t i = stray - coding.indices.begin();
      fail(
          "{}: \"{}\" is not one of the tags, which are {}; list them in your own words with {}, "
          "or train with {}",
          builder_.examples.name(first_rows_[i]), names_[i], data::quoted_list(coding.classes),
          option("classes"), option("new_head"));
    }
    feeder_.finish([indices = coding.indices](Indices, const Array& marks, Batch& batch) {
      const Array counted = Array::empty(DType::kFloat32, marks.shape);
      auto* weight = counted.as<float>();
      for (int64_t& mark : std::span(marks.as<int64_t>(), marks.size())) {
        *weight++ = mark == kUnmarked ? 0 : 1;
        mark = mark == kUnmarked ? 0 : indices[mark];
      }
      batch.labels.push_back(ir::wrap(marks));
      batch.masks.push_back(ir::wrap(counted));
    });
    note_tags(coding);
    info_.classes = coding.classes;
    info_.row_shape = {kUnknown};
    info_.distributions = false;
    info_.most = static_cast<double>(coding.classes.size() - 1);
    builder_.examples.labels.push_back(info_);
  }

 private:
  /// In the order in which the tags first occur.
  int64_t number_of(const std::string& tag, const data::Table& table) {
    constexpr size_t kMostTags = 1 << 16;
    const auto [entry, is_new] = numbers_.try_emplace(tag, std::ssize(names_));
    if (is_new) {
      if (names_.size() == kMostTags)
        table.fail_at(tags_.index, fmt::format("there are more than {} different tags", kMostTags));
      names_.push_back(tag);
      first_rows_.push_back(rows_);
    }
    return entry->second;
  }

  [[nodiscard]] ClassCoding code_tags() const {
    const int64_t scores = count_tags(output_);
    if (!info_.classes.empty()) {
      if (scores == kUnknown || scores == std::ssize(info_.classes))
        return code_by_names(names_, info_.classes);
      fail("the output {} has {} scores for each token, but {} tags are named; train with {}",
           describe(output_), scores, info_.classes.size(), option("new_head"));
    }
    // Numbers keep their meaning, even if some are missing from the data.
    const auto indices = as_indices(names_, 4 * std::ssize(names_) + 64);
    if (scores == kUnknown)
      return indices ? *code_by_count(names_, std::ranges::max(*indices) + 1)
                     : code_by_sorting(names_);
    // An encoder's features are far more than the tags that occur.
    if (std::ssize(names_) == scores || (indices && 4 * std::ssize(names_) >= scores)) {
      if (const std::optional<ClassCoding> coding = code_by_count(names_, scores);
          coding && std::ssize(coding->classes) == scores) {
        return *coding;
      }
    }
    fail(
        "{}: the output {} has {} numbers for each token, and nothing says which of them are {}; "
        "list all tags in order with {}, or train with {}",
        builder_.path, describe(output_), scores, data::quoted_list(names_), option("classes"),
        option("new_head"));
  }

  void note_tags(const ClassCoding& coding) {
    builder_.note(fmt::format(
        "labels: {}, a tag for each word, on its first token{}", data::quoted_list(info_.columns),
        lost_ == 0 ? "" : fmt::format("; {} words are cut off or have no token", lost_)));
    if (coding.sorted) {
      builder_.note("the tags are taken to be, from 0 on: " + data::quoted_list(coding.classes));
    } else if (as_indices(coding.classes, INT64_MAX)) {
      builder_.note("the tags are numbers; to measure entities, name them with " +
                    option("classes"));
    } else if (as_indices(names_, INT64_MAX)) {
      builder_.note("the numbers stand for, from 0 on: " + data::quoted_list(coding.classes));
    }
  }

  SequenceColumn tags_;
  std::string ignored_;
  Names names_;
  std::unordered_map<std::string, int64_t> numbers_;
  /// The example in which each tag first occurs.
  std::vector<int64_t> first_rows_;
  int64_t rows_ = 0;
  int64_t lost_ = 0;
};

class UntaggedWords : public WordReader {
 public:
  UntaggedWords(DatasetBuilder& builder, const data::Table& table, const SequenceColumn& words)
      : WordReader(builder, table, words) {
    for (const LabelInfo& known : stored_labels(builder.remembered)) info_.columns = known.columns;
    info_.details = Json::object({{"lists", words.holds_lists}});
    if (output_ != nullptr) info_.output = builder.name_of(output_);
  }

  void read(data::Table& table) override {
    const Names words = words_.read(table);
    const Encoding whole = encode(table, words, 0);
    std::vector<int64_t> sizes(words.size());
    int64_t room = feeder_.options().max_tokens;
    for (const Encoding::Origin& origin : whole.origins)
      origin.index < 0 ? --room : ++sizes[origin.index];
    size_t first = 0;
    do {
      size_t end = first;
      for (int64_t used = 0; end < words.size() && (end == first || used + sizes[end] <= room);)
        used += sizes[end++];
      add_row(table, std::span(words).subspan(first, end - first));
      first = end;
    } while (first < words.size());
    feeder_.end_example();
    const int64_t count = std::ssize(words);
    counts_.append(&count, sizeof(count));
  }

  void finish() override {
    feeder_.finish([counts = counts_.finish(DType::kInt64, {builder_.examples.size})](
                       Indices examples, const Array& marks, Batch& batch) {
      batch.labels = {ir::wrap(marks), ir::wrap(counts.gather(examples))};
    });
    builder_.examples.labels.push_back(info_);
  }

 private:
  void add_row(const data::Table& table, std::span<const std::string> words) {
    const Encoding encoding = encode(table, words, feeder_.options().max_tokens);
    std::vector<int64_t> marks(encoding.ids.size(), kUnmarked);
    for_each_word(encoding, [&](size_t word, size_t token) {
      marks[token] = word_count_ + static_cast<int64_t>(word);
    });
    feeder_.add_row(encoding, marks);
    word_count_ += std::ssize(words);
  }

  data::RowWriter counts_;
  int64_t word_count_ = 0;
};

}  // namespace

Columns usual_words_column(const DatasetBuilder& builder, const data::Table& table,
                           const Columns& free) {
  for (const char* name : {"tokens", "words"}) {
    const std::optional<size_t> column = table.find(name);
    if (!column || std::ranges::count(free, *column) == 0) continue;
    // Lists of numbers are ids.
    const auto holds_words = [&](const data::Row& row) {
      return *column < row.size() && row[*column].find_first_of("'\"") != std::string::npos;
    };
    if (SequenceColumn(table, *column).holds_lists &&
        std::ranges::any_of(table.sample(), holds_words) &&
        has_tokenizer(builder.module, builder.options)) {
      return {*column};
    }
  }
  return {};
}

std::unique_ptr<ColumnReader> tag_reader(DatasetBuilder& builder, data::Table& table, size_t column,
                                         const Columns& free) {
  const LabelKind kind = builder.known_kind();
  if (kind != LabelKind::kTags && kind != LabelKind::kPlain) return nullptr;
  const SequenceColumn words(table, column);
  const ir::Value* output = task_output(builder);
  const bool is_tagger =
      kind == LabelKind::kTags ||
      (count_tags(output) > 1 &&
       (!builder.options.classes.empty() || analysis::class_names(builder.module, output)));
  if (!builder.options.labelled)
    return is_tagger ? std::make_unique<UntaggedWords>(builder, table, words) : nullptr;
  const Columns candidates = tag_candidates(builder, table, words, free);
  if (candidates.empty() && !is_tagger && !words.holds_lists) return nullptr;
  // Beside a label for the whole text, another column may have as many words as the text has.
  if (!is_tagger && !words.holds_lists && builder.options.labels.empty()) {
    const std::optional<size_t> usual = analysis::usual_label_column(table, free);
    if (usual && std::ranges::count(candidates, *usual) == 0) return nullptr;
  }
  const size_t tags = label_column_for(builder, table, candidates.empty() ? free : candidates,
                                       {"ner_tags", "tags", "labels"});
  return std::make_unique<TaggedWords>(builder, table, words, tags);
}

}  // namespace pullback::dataset
