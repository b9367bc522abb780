#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string>
#include <vector>

#include "data/json.h"
#include "graph/ir.h"
#include "pullback/frontend.h"
#include "pullback/graph.h"

// How tasks put numbers, tables and messages into words.
namespace pullback::tasks {

using data::Json;
using TextRows = std::vector<std::vector<std::string>>;

/// Indented columns. `alignment` has '<' or '>' for each; the last holds for the rest.
std::string columns_text(const TextRows& rows, std::string_view alignment = "<");
/// One printable line.
std::string json_line(const Json& json);

/// "1,234,567".
std::string grouped(int64_t count);
/// "1 weight" or "2 weights".
std::string counted(int64_t count, std::string_view noun);
/// "850 us", "12.3 ms", "4.1 s" or "2:05".
std::string duration(double seconds);
/// A metric as people read it: a share as a percentage.
std::string metric_text(std::string_view name, double value);

/// What to call a model: the path that it was loaded from.
std::string name_of(const Graph& graph);

/// A value's name, dtype and shape.
Json describe_json(const std::string& name, const ir::Type& type);

/// Sends one printable line.
void tell(const Monitor& monitor, Monitor::Level level, std::string_view text);
inline void note(const Monitor& monitor, std::string_view text) {
  tell(monitor, Monitor::kNote, text);
}
/// Reports progress, and returns whether the task is to go on.
bool advance(const Monitor& monitor, const Monitor::Work& work);
/// The same, but it throws `Interrupted` to stop.
void advance_or_stop(const Monitor& monitor, const Monitor::Work& work);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace pullback::tasks
