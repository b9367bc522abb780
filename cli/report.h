#pragma once

#include <string>
#include <vector>

#include "output.h"
#include "pullback/evaluation.h"
#include "pullback/train.h"

namespace pullback::cli {

/// What `--report` shows.
struct Report {
  std::string title;
  /// Pairs of a name and a value.
  Table settings;
  std::vector<std::string> notes;
  std::vector<Objective> objectives;
  /// For each objective; `before` is empty for an evaluation alone.
  std::vector<Evaluation> before;
  std::vector<Evaluation> after;
  History history = {};
  /// Whether the examples are named by picture files.
  bool pictures = false;
};

/// One page that needs no other file and runs no script.
std::string to_html(const Report& report);

}  // namespace pullback::cli
