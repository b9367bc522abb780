#pragma once

#include <string>
#include <vector>

#include "data/tokenizer.h"
#include "dataset/builder.h"

namespace pullback::dataset {

/// Turns a column of text into the inputs of a transformer: ids, a mask, types and positions.
class TextFeeds {
 public:
  /// Registers those inputs with the builder. Their data can be read after `finish`.
  TextFeeds(DatasetBuilder& builder, std::string column);

  void add(std::string_view text);
  void finish();

 private:
  /// A tokeniser, and what a model must keep to make it again.
  struct Source {
    std::string place;
    data::Json description;
  };

  static Source choose_source(const DatasetBuilder& builder);

  struct Tokens {
    data::RowReader ids;    ///< Of all rows, end to end.
    data::RowReader spans;  ///< Each row's start and length.
  };

  DatasetBuilder& builder_;
  std::string column_;
  Source source_;
  data::Tokenizer tokenizer_;
  int64_t limit_ = 0;
  data::RowWriter ids_;
  data::RowWriter spans_;
  int64_t total_ = 0;
  int64_t truncated_ = 0;
  std::shared_ptr<Tokens> tokens_ = std::make_shared<Tokens>();
};

}  // namespace pullback::dataset
