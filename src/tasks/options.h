#pragma once

#include "data/option_names.h"
#include "pullback/frontend.h"
#include "pullback/report.h"
#include "tensor/fail.h"

// The options that several tasks share, and the check of any task's.
namespace pullback::tasks {

template <class... Args>
[[noreturn]] void bad_usage(fmt::format_string<Args...> format, Args&&... arguments) {
  throw UsageError(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

/// Adds `more` under a heading of the help.
void add_group(Options& options, const std::string& group, const Options& more);

/// The options that turn a table's columns into numbers.
void add_table_options(Options& options, DataOptions& data);

Option threads_option(int& threads);
/// `check` opens the device, so that a missing one fails before any long work.
Option device_option(std::string& device);
Option precision_option(std::string& precision);
Option seed_option(std::optional<int64_t>& seed);
Option fetch_option(std::vector<std::string>& fetch);
/// How tables, text and pictures are read. With `training`, also how pictures are augmented.
void add_reading_options(Options& options, DataOptions& data, std::string& classes, bool training);
/// The same, with the labels and their losses.
void add_labelled_options(Options& options, DataOptions& data, std::vector<std::string>& feed,
                          std::string& classes, ObjectiveOptions& objective, bool training);

/// Fails for a number that is too small or not finite, and for text that is none of the choices.
void check(const Options& options);

template <class TaskOptions>
void check_options(TaskOptions copy) {
  check(options_of(copy));
}

}  // namespace pullback::tasks
