#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string>
#include <vector>

#include "data/json.h"
#include "graph/ir.h"

// Results go to standard output; notes and progress go to standard error.
namespace pullback::cli {

using data::Json;

/// Names come from files, and must not steer the terminal, so both escape control characters.
void write_result(std::string_view text);
void write_message(std::string_view text);
/// A result that keeps every byte, unless it goes to a terminal.
void write_data(std::string_view text);
/// Drops all results and messages from now on.
void silence();

template <class... Args>
void print(fmt::format_string<Args...> format, Args&&... arguments) {
  write_result(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

template <class... Args>
void tell(fmt::format_string<Args...> format, Args&&... arguments) {
  write_message(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

void print_json(const Json& json);
void note(std::string_view text);

using Table = std::vector<std::vector<std::string>>;
/// Prints indented columns. `alignment` has '<' or '>' for each; the last holds for the rest.
void print_table(const Table& rows, std::string_view alignment = "<");

/// "1,234,567".
std::string grouped(int64_t count);
/// "1 weight" or "2 weights".
std::string counted(int64_t count, std::string_view noun);
/// "850 us", "12.3 ms", "4.1 s" or "2:05".
std::string duration(double seconds);

/// A value's name, dtype and shape.
Json describe_json(const std::string& name, const ir::Type& type);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A line on standard error that rewrites itself, if that is a terminal.
class ProgressBar {
 public:
  /// `done` of `total` examples were done before.
  explicit ProgressBar(int64_t total, int64_t done = 0) : total_(total), first_(done) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Whether enough time has passed to draw again.
  [[nodiscard]] bool due() const;
  void draw(int64_t done, std::string_view title, std::string_view detail = {});

 private:
  int64_t total_;
  int64_t first_;
  Stopwatch since_start_;
  double drawn_ = -1;
};

void clear_progress();

}  // namespace pullback::cli
