#include "tasks/text.h"

#include <algorithm>
#include <cmath>

#include "data/text.h"
#include "graph/access.h"
#include "graph/module.h"

namespace pullback::tasks {
namespace {

/// With escapes for line feeds and tabs too, so that a name cannot pass for other lines or columns.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char c : data::printable(text)) {
    line += c == '\n' ? "\\n" : c == '\t' ? "\\t" : std::string(1, c);
  }
  return line;
}

}  // namespace

void tell(const Monitor& monitor, Monitor::Level level, std::string_view text) {
  if (monitor.on_message) monitor.on_message(level, on_one_line(text));
}

bool advance(const Monitor& monitor, const Monitor::Work& work) {
  if (monitor.on_progress) monitor.on_progress(work);
  return !monitor.should_stop || !monitor.should_stop();
}

void advance_or_stop(const Monitor& monitor, const Monitor::Work& work) {
  if (!advance(monitor, work)) throw Interrupted("stopped");
}

std::string json_line(const Json& json) { return data::printable(json.dump()) + '\n'; }

std::string columns_text(const TextRows& rows, std::string_view alignment) {
  // A longer cell sticks out, rather than have every row padded to its length.
  constexpr size_t kWidest = 200;
  const auto width_of = [](const std::string& cell) {
    return std::min(data::code_points(on_one_line(cell)).size(), size_t{kWidest});
  };
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      const bool left = alignment[std::min(i, alignment.size() - 1)] == '<';
      line += "  " + (left ? row[i] + padding : padding + row[i]);
    }
    text += on_one_line(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
  }
  return text;
}

std::string grouped(int64_t count) {
  if (count < 1000) return count < 0 ? "?" : std::to_string(count);
  return fmt::format("{},{:03}", grouped(count / 1000), count % 1000);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string duration(double seconds) {
  if (seconds < 999e-6) return fmt::format("{:.3g} us", seconds * 1e6);
  if (seconds < 0.999) return fmt::format("{:.3g} ms", seconds * 1e3);
  if (seconds < 60) return fmt::format("{:.3g} s", seconds);
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string name_of(const Graph& graph) {
  const std::string& label = ir::module_of(graph)->label;
  return label.empty() ? "a graph" : label;
}

Json describe_json(const std::string& name, const ir::Type& type) {
  Json::List lengths;
  for (const int64_t length : type.shape.value_or(Dims())) {
    lengths.push_back(length == kUnknown ? Json() : Json(length));
  }
  Json json = Json::object({{"name", name},
                            {"dtype", dtype_name(type.dtype)},
                            {"shape", type.shape ? Json(lengths) : Json()}});
  if (type.kind != Kind::kArray) json.set("kind", type.kind == Kind::kList ? "list" : "none");
  return json;
}

std::string metric_text(std::string_view name, double value) {
  if (std::isnan(value)) return "-";
  if (name == "support") return grouped(static_cast<int64_t>(value));
  return name.ends_with("accuracy") ? fmt::format("{:.2f}%", 100 * value)
                                    : fmt::format("{:#.4g}", value);
}

}  // namespace pullback::tasks
