#include "dataset/text_feeds.h"

#include <algorithm>

#include "data/text.h"
#include "dataset/embedding_pairs.h"
#include "dataset/model_tokenizer.h"
#include "dataset/token_feeder.h"
#include "dataset/word_tags.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// A text, or a pair that the model reads as one row. Its labels are ordinary ones.
class TextFeeds : public ColumnReader {
 public:
  TextFeeds(DatasetBuilder& builder, const data::Table& table, const data::Columns& texts)
      : feeder_(builder, table.names_of(texts)) {
    columns = texts;
  }

  void read(data::Table& table) override {
    feeder_.add_row(encode_cell(table, columns[0], [&] {
      const std::string first = table.verbatim(columns[0]);
      if (columns.size() == 1) return feeder_.tokenizer().encode(first, feeder_.options());
      return feeder_.tokenizer().encode_pair(first, table.verbatim(columns[1]), feeder_.options());
    }));
    feeder_.end_example();
  }

  void finish() override { feeder_.finish(); }

 private:
  TokenFeeder feeder_;
};

/// Those that the user names, or that the model remembers; none if the table holds no text for it.
data::Columns text_columns(const DatasetBuilder& builder, const data::Table& table,
                           const data::Columns& free) {
  const DataOptions& options = builder.options;
  std::vector<std::string> names;
  for (const std::string& given : options.text) {
    for (std::string& name : table.find(given) ? std::vector{given} : data::split(given, ','))
      names.push_back(std::move(name));
  }
  if (names.size() > 2) fail("{} names one column or two, not {}", option("text"), names.size());
  if (names.empty()) {
    const data::Json& known = builder.remembered["text"];
    // As transformers names the halves of a pair.
    const bool lacks_pair =
        known.is_null() || (!known["second"].is_null() && !table.find(known["second"].text()));
    if (lacks_pair && table.find("text") && table.find("text_pair") &&
        has_tokenizer(builder.module, options))
      return {table.at("text"), table.at("text_pair")};
    if (known.is_null()) return usual_words_column(builder, table, free);
    names = {known["column"].text()};
    if (!known["second"].is_null()) names.push_back(known["second"].text());
    if (!table.find(names[0])) {
      if (data::Columns words = usual_words_column(builder, table, free); !words.empty())
        return words;
    }
    // A table for one named input need not have the text.
    if (!options.input.empty() && !table.find(names[0])) return {};
  }
  data::Columns columns;
  for (const std::string& name : names) columns.push_back(table.at(name));
  return columns;
}

}  // namespace

std::unique_ptr<ColumnReader> text_reader(DatasetBuilder& builder, data::Table& table,
                                          const data::Columns& free) {
  const bool is_fed = builder.unfed_inputs().empty();
  if (is_fed && builder.options.text.empty()) return nullptr;
  const data::Columns texts = text_columns(builder, table, free);
  // An earlier reader has taken the text.
  if (is_fed && std::ranges::count(free, texts[0]) == 0) return nullptr;
  const LabelKind asked = label_kind_named(builder.options.task);
  const size_t needed = asked == LabelKind::kTags ? 1 : compares_embeddings(asked) ? 2 : 0;
  if (needed > 0 && texts.size() != needed) {
    fail("{}: the task \"{}\" needs {} of {}", table.path(), name_of(asked),
         needed == 1 ? "one column" : "two columns", option("text"));
  }
  if (texts.empty()) return nullptr;
  data::Columns rest = free;
  for (const size_t column : texts) std::erase(rest, column);
  std::unique_ptr<ColumnReader> reader = texts.size() == 2
                                             ? embedding_pair_reader(builder, table, texts, rest)
                                             : tag_reader(builder, table, texts[0], rest);
  if (reader) return reader;
  return std::make_unique<TextFeeds>(builder, table, texts);
}

}  // namespace pullback::dataset
