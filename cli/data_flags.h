#pragma once

#include <string>

#include "command.h"
#include "pullback/data.h"

namespace pullback::cli {

/// How tables, text and pictures are read.
struct DataFlags {
  /// With `training`, also what only training chooses.
  void add_to(Command& command, bool training);
  [[nodiscard]] DataOptions options() const;
  /// `others`, and those of these arguments that may name a file.
  [[nodiscard]] std::vector<std::string> files(std::vector<std::string> others) const;

  DataOptions given;
  std::string classes_file;
  std::string tokenizer;
  std::string decimal;
  std::string fit;
  std::string order;
};

}  // namespace pullback::cli
