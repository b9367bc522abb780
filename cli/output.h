#pragma once

#include <string_view>

#include "pullback/frontend.h"

// Results go to standard output; notes and progress go to standard error.
namespace pullback::cli {

/// Writes a result. It keeps every byte, unless it goes to a terminal.
void print(std::string_view text);
/// Writes a message in place of the progress bar.
void tell(std::string_view text);
void note(std::string_view text);
/// Drops all results and messages from now on.
void silence();
void clear_progress();

/// Prints a task's messages, and its progress as a line that rewrites itself on a terminal.
Monitor terminal();

}  // namespace pullback::cli
