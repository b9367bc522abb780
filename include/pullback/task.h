#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "pullback/error.h"

// What the tasks share. A task is a whole job, such as `fine_tune` or `predict`. Each is one of the
// command's subcommands, and has its flags as options.
namespace pullback {

/// A task's options make no sense, whatever the files hold.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Watches a task. Any of its functions may be empty.
struct Monitor {
  enum Level : std::uint8_t { kInfo, kNote, kWarning };

  struct Work {
    std::string_view title;
    std::int64_t done = 0;   ///< Examples.
    std::int64_t total = 0;  ///< Zero if unknown.
    std::optional<double> loss = {};
  };

  /// Gets each line that the command prints to standard error.
  std::function<void(Level, const std::string&)> on_message = {};
  /// Called for each batch.
  std::function<void(const Work&)> on_progress = {};
  /// Asked after each batch. Returning true ends the task with `Interrupted`.
  std::function<bool()> should_stop = {};
};

/// Takes text piece by piece, so that a large result is never whole in memory.
using TextSink = std::function<void(std::string_view)>;

}  // namespace pullback
