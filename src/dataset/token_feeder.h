#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "dataset/builder.h"
#include "dataset/model_tokenizer.h"

namespace pullback::dataset {

/// Keeps rows of tokens, and feeds them to an encoder's inputs: ids, a mask, types and positions.
/// Each batch is padded to its longest row. An example has one row or several.
class TokenFeeder {
 public:
  /// A token without a mark, such as padding.
  static constexpr int64_t kUnmarked = -1;
  /// Adds labels to a batch, from the marks of its tokens: i64[rows, tokens].
  using MarkReader = std::function<void(Indices examples, const Array& marks, Batch&)>;

  /// Claims the inputs. `columns` are the names of those that hold the text.
  TokenFeeder(DatasetBuilder& builder, std::vector<std::string> columns);

  [[nodiscard]] const data::Tokenizer& tokenizer() const { return tokenizer_; }
  /// With the limit on the tokens in a row.
  [[nodiscard]] data::EncodeOptions options() const { return {.max_tokens = limit_}; }
  /// The input for the ids.
  [[nodiscard]] const ir::Value* input() const { return input_; }

  /// `marks` has a number of the reader's own for each token, or is empty.
  void add_row(const data::Encoding& encoding, std::span<const int64_t> marks = {});
  /// Follows the rows of each example.
  void end_example();
  /// Follows the last example. Notes what was done, and stores it with the preprocessing.
  void finish(MarkReader read_marks = {});

 private:
  struct Store;

  DatasetBuilder& builder_;
  std::vector<std::string> columns_;
  ModelTokenizer tokenizer_;
  const ir::Value* input_ = nullptr;
  int64_t limit_ = 0;
  data::RowWriter tokens_;
  data::RowWriter row_ends_;
  data::RowWriter example_ends_;
  int64_t token_count_ = 0;
  int64_t row_count_ = 0;
  int64_t truncated_ = 0;
  std::shared_ptr<Store> store_;
};

/// The output that decides what is done with text: the one that its labels are for, or without
/// labels, the one that was trained. Null for a new head, or if that is in doubt.
const ir::Value* task_output(const DatasetBuilder& builder);

/// Calls `encode`. Its errors name the table's current row, and `column`.
data::Encoding encode_cell(const data::Table& table, size_t column,
                           FunctionRef<data::Encoding()> encode);

}  // namespace pullback::dataset
