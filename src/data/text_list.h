#pragma once

#include <string>
#include <string_view>

#include "data/storage.h"

namespace pullback::data {

/// Strings that are read by their position, from any thread. Many of them lie in a temporary file.
class TextList {
 public:
  class Writer {
   public:
    void append(std::string_view text);
    [[nodiscard]] int64_t size() const { return count_; }
    TextList finish();

   private:
    RowWriter bytes_;
    RowWriter spans_;
    int64_t count_ = 0;
    int64_t byte_count_ = 0;
  };

  [[nodiscard]] int64_t size() const { return spans_.shape.empty() ? 0 : spans_.shape[0]; }
  std::string operator[](int64_t index) const;

 private:
  RowReader bytes_;
  RowReader spans_;  ///< The start and the length of each.
};

}  // namespace pullback::data
