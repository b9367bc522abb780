#pragma once

#include <cstdint>
#include <string_view>

#include "pullback/evaluation.h"

namespace pullback::eval {

/// The character and word error rates of transcripts: the insertions, deletions and substitutions
/// over all examples, divided by the length of all references. Any run of white space counts as one
/// space, and as none at either end. Case and punctuation count.
class ErrorRates {
 public:
  void add(std::string_view reference, std::string_view hypothesis);

  /// These are NaN while the references are all empty.
  [[nodiscard]] double characters() const { return characters_.rate(); }
  [[nodiscard]] double words() const { return words_.rate(); }

  /// Adds the metrics "cer" and "wer", and "accuracy": the share of transcripts without an error.
  void finish(Evaluation& evaluation) const;

 private:
  struct Tally {
    std::int64_t errors = 0;
    std::int64_t length = 0;

    [[nodiscard]] double rate() const;
  };

  Tally characters_;
  Tally words_;
  Tally transcripts_;
};

}  // namespace pullback::eval
