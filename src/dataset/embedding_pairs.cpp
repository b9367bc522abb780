#include "dataset/embedding_pairs.h"

#include <algorithm>
#include <cmath>

#include "analysis/embeddings.h"
#include "analysis/label_column.h"
#include "data/shuffle.h"
#include "data/text.h"
#include "dataset/token_feeder.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;

/// The output whose embeddings are compared; null for a cross-encoder.
const ir::Value* embedding_output(const DatasetBuilder& builder) {
  const LabelKind kind = builder.known_kind();
  const DataOptions& options = builder.options;
  if (compares_embeddings(kind) && options.new_classes)
    fail("the task \"{}\" compares embeddings, and takes no {}", name_of(kind), option("new_head"));
  const bool was_cross_encoder = !builder.remembered["text"]["second"].is_null();
  if (!compares_embeddings(kind) &&
      (kind != LabelKind::kPlain || options.new_classes || was_cross_encoder)) {
    return nullptr;
  }
  const ir::Value* output = task_output(builder);
  if (output == nullptr) return nullptr;
  output = analysis::pooled_output(builder.module, output);
  if (compares_embeddings(kind)) return output;
  if (const auto answer = analysis::is_embedding(builder.module, output))
    return *answer ? output : nullptr;
  fail(
      "{}: the output {} is {}, which may be the embedding of one text or the scores of a pair; "
      "choose contrastive, similarity, classification or regression as {}",
      builder.module.label, describe(output), to_string(output->type), option("task"));
}

bool is_identifier(std::string_view name) {
  std::string folded = data::fold_case(name);
  folded.erase(folded.find_last_not_of("0123456789_ ") + 1);
  return folded.ends_with("id") || folded == "index" || folded == "idx";
}

/// The column of scores, if the pairs have one.
std::optional<size_t> score_column(const DatasetBuilder& builder, const data::Table& table,
                                   const Columns& free) {
  if (!builder.options.labels.empty()) return label_column_for(builder, table, free, {});
  std::vector<std::string> names;
  for (const LabelInfo& known : stored_labels(builder.remembered)) names = known.columns;
  if (const std::optional<size_t> column = analysis::usual_label_column(table, free))
    names.push_back(table.names()[*column]);
  names.insert(names.end(), {"score", "similarity", "similarity_score", "relatedness",
                             "relatedness_score", "relevance", "is_duplicate"});
  for (const std::string& name : names) {
    const std::optional<size_t> column = table.find(name);
    if (column && std::ranges::count(free, *column) > 0) return column;
  }
  const LabelKind kind = builder.known_kind();
  if (kind == LabelKind::kMatches) return std::nullopt;
  Columns numbers = free;
  std::erase_if(numbers,
                [&](size_t i) { return !table.is_numeric(i) || is_identifier(table.names()[i]); });
  if (kind == LabelKind::kSimilarities && numbers.size() == 1) return numbers[0];
  if (numbers.empty()) return std::nullopt;
  fail(
      "{}: {} may say how alike the texts are; name the scores with {}, or if every pair belongs "
      "together, choose contrastive as {}",
      table.path(), data::quoted_list(table.names_of(numbers)), option("label"), option("task"));
}

/// Small enough for an f64 to hold.
int64_t hash_of(const data::Encoding& encoding) {
  std::uint64_t hash = 0;
  for (const int64_t id : encoding.ids) hash = data::mix({hash, static_cast<std::uint64_t>(id)});
  return static_cast<int64_t>(hash >> 11);
}

class EmbeddingPairs : public ColumnReader {
 public:
  EmbeddingPairs(DatasetBuilder& builder, const data::Table& table, const Columns& texts,
                 const Columns& free, const ir::Value* output)
      : builder_(builder),
        feeder_(builder, table.names_of(texts)),
        output_(output),
        asked_(label_kind_named(builder.options.task)),
        info_{.output = builder.name_of(output), .kind = LabelKind::kMatches} {
    columns = texts;
    gives_labels = true;
    if (!builder.options.labelled) return;
    if (const std::optional<Dims>& shape = feeder_.input()->type.shape;
        shape && (*shape)[0] != kUnknown) {
      fail(
          "{}: comparing embeddings takes all texts of a batch at once, but the input {} is {}; "
          "export the model with a dynamic batch size",
          builder.module.label, describe(feeder_.input()), to_string(feeder_.input()->type));
    }
    if (const std::optional<size_t> column = score_column(builder, table, free)) {
      columns.push_back(*column);
      info_.columns = {table.names()[*column]};
      may_be_classes_ = !compares_embeddings(builder.known_kind()) &&
                        column == analysis::usual_label_column(table, {*column});
    } else if (asked_ == LabelKind::kSimilarities) {
      fail("{}: no column holds the pairs' scores; name it with {}", table.path(), option("label"));
    }
  }

  void read(data::Table& table) override {
    for (const size_t column : std::span(columns).first(2)) {
      const data::Encoding encoding = encode_cell(table, column, [&] {
        return feeder_.tokenizer().encode(table.verbatim(column), feeder_.options());
      });
      feeder_.add_row(encoding);
      const int64_t hash = hash_of(encoding);
      hashes_.append(&hash, sizeof(hash));
    }
    feeder_.end_example();
    if (columns.size() == 2) return;
    const double score = read_score(table, columns[2]);
    scores_.append(&score, sizeof(score));
    least_ = std::min(least_, score);
    most_ = std::max(most_, score);
    may_be_classes_ = may_be_classes_ && score == std::trunc(score);
  }

  void finish() override {
    feeder_.finish();
    note_embeddings();
    const bool all_match = columns.size() == 2 || (least_ == 1 && most_ == 1);
    if (builder_.options.labelled)
      all_match&& asked_ != LabelKind::kSimilarities ? add_matches() : add_similarities();
    builder_.examples.labels.push_back(info_);
  }

 private:
  double read_score(data::Table& table, size_t column) const {
    const std::string word = data::fold_case(table.text(column));
    const bool yes = word == "true" || word == "yes";
    const bool no = word == "false" || word == "no";
    if (!yes && !no && !table.is_numeric(column)) {
      table.fail_at(column, fmt::format("\"{}\" is no score; for classes of pairs, train with {}",
                                        table.text(column), option("new_head")));
    }
    const double score = yes ? 1 : no ? 0 : table.number(column).value;
    if (!std::isfinite(score)) table.fail_at(column, fmt::format("the score is {}", score));
    if (asked_ == LabelKind::kMatches && score != 1) {
      table.fail_at(column, fmt::format("the label is {}, but a contrastive loss takes only pairs "
                                        "that belong together, whose label is 1",
                                        score));
    }
    return score;
  }

  void note_embeddings() {
    std::string text = "embeddings: " + describe(output_);
    if (output_->type.shape && output_->type.shape->size() == 3) {
      const std::string pooling = analysis::stored_pooling(builder_.module);
      if (pooling.empty()) {
        formats::require_readable(builder_.module, analysis::kPoolingKey,
                                  "choose one with " + option("pool"));
      }
      info_.details.set("pooling", pooling.empty() ? "mean" : pooling);
      text +=
          ", pooled by " + (pooling.empty() ? "mean, since the model names no pooling" : pooling);
    }
    builder_.note(text);
  }

  void add_matches() {
    builder_.note("each second text is taken to belong to its first, and to no other");
    info_.row_shape = {2};
    builder_.add({}, [hashes = hashes_.finish(DType::kInt64, {builder_.examples.size, 2})](
                         Indices positions, auto /*seed*/, Batch& batch) {
      batch.labels.push_back(ir::wrap(hashes.gather(positions)));
    });
  }

  /// Scores such as 0 to 5 are brought into the range of a cosine.
  [[nodiscard]] double choose_divisor() const {
    const double needed = std::max(1.0, std::ceil(std::max(most_, -least_)));
    for (const LabelInfo& known : stored_labels(builder_.remembered)) {
      if (known.kind == LabelKind::kSimilarities && known.columns == info_.columns)
        return std::max(needed, known.details["divisor"].number());
    }
    return needed;
  }

  void add_similarities() {
    // In SNLI and MultiNLI, 2 is a contradiction: the least alike, and not the most.
    if (may_be_classes_ && most_ == 2) {
      fail(
          "{}: {} has 0, 1 and 2, which may be classes of pairs or grades of likeness; for classes "
          "train with {}, and for grades choose similarity as {}",
          builder_.path, data::quoted_list(info_.columns), option("new_head"), option("task"));
    }
    const double divisor = choose_divisor();
    builder_.note(fmt::format("labels: {}, as cosines{}", data::quoted_list(info_.columns),
                              divisor == 1 ? "" : fmt::format(" once divided by {}", divisor)));
    info_.kind = LabelKind::kSimilarities;
    info_.row_shape = {1};
    info_.details.set("divisor", divisor);
    builder_.add({}, [scores = scores_.finish(DType::kFloat64, {builder_.examples.size, 1}),
                      scaling = ColumnScaling{{0}, {divisor}}](Indices positions, auto /*seed*/,
                                                               Batch& batch) {
      batch.labels.push_back(
          ir::wrap(clone(scaling.apply(scores.gather(positions)), DType::kFloat32)));
    });
  }

  DatasetBuilder& builder_;
  TokenFeeder feeder_;
  const ir::Value* output_;
  LabelKind asked_;
  LabelInfo info_;
  data::RowWriter hashes_;
  data::RowWriter scores_;
  double least_ = INFINITY;
  double most_ = -INFINITY;
  bool may_be_classes_ = false;
};

}  // namespace

std::unique_ptr<ColumnReader> embedding_pair_reader(DatasetBuilder& builder, data::Table& table,
                                                    const Columns& texts, const Columns& free) {
  const ir::Value* output = embedding_output(builder);
  if (output == nullptr) return nullptr;
  if (builder.options.labelled) builder.outputs = {output};
  return std::make_unique<EmbeddingPairs>(builder, table, texts, free, output);
}

}  // namespace pullback::dataset
