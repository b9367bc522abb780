#pragma once

#include <string>
#include <vector>

#include "data/tokenizer.h"
#include "train/assembly.h"

namespace pullback::train {

/// Turns a column of text into the inputs of a transformer: ids, a mask, types and positions.
class TextFeeds {
 public:
  /// Claims those inputs at once; their data is there after `finish`.
  TextFeeds(Assembly& assembly, std::string column);

  void add(std::string_view text);
  void finish();

 private:
  /// A tokeniser, and what a model must keep to make it again.
  struct Source {
    std::string place;
    data::Json description;
  };

  static Source choose_source(const Assembly& assembly);

  struct Tokens {
    data::Rows ids;    ///< Of all rows, end to end.
    data::Rows spans;  ///< Each row's start and length.
  };

  Assembly& assembly_;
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

}  // namespace pullback::train
