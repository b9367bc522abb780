#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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

/// One member of a task's options. The command's flags, Python's keywords and the help of both are
/// made from lists of these, which each task's `options_of` gives.
struct Option {
  /// An optional bool has two `choices`, for false and for true.
  using Member = std::variant<bool*, std::optional<bool>*, char*, int*, std::int64_t*, double*,
                              std::optional<std::int64_t>*, std::optional<double>*, std::string*,
                              std::filesystem::path*, std::vector<std::string>*,
                              std::vector<std::int64_t>*, std::vector<double>*>;

  std::string name;  ///< As a keyword, such as "batch_size".
  Member member;
  std::string placeholder;  ///< What stands for the value in the help.
  std::string help;
  std::optional<double> least = {};
  std::vector<std::string> choices = {};
  std::string group = "Options";

  [[nodiscard]] bool is_list() const;
  /// Sets the member from the text of one value, or adds that to a list.
  void parse(const std::string& text) const;
  /// The help, with the member's present value as the default.
  [[nodiscard]] std::string description() const;
};

using Options = std::vector<Option>;

/// From now on, messages call an option "--batch-size" rather than "`batch_size`".
void name_options_as_flags();

/// `text` with escapes for control characters and invalid UTF-8. Names come from files, so a
/// message needs this before it goes to a terminal. What tasks give as text has had it.
std::string printable(std::string_view text);

}  // namespace pullback
