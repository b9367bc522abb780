#include "output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "data/text.h"

namespace pullback::cli {
namespace {

bool silent = false;
bool progress_shown = false;

void write(std::string_view text, std::FILE* stream) {
  if (silent) return;
  clear_progress();
  std::fwrite(text.data(), 1, text.size(), stream);
}

/// With escapes for line feeds and tabs too, so that a name cannot pass for other lines or columns.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char c : data::printable(text)) {
    line += c == '\n' ? "\\n" : c == '\t' ? "\\t" : std::string(1, c);
  }
  return line;
}

}  // namespace

void write_result(std::string_view text) { write(data::printable(text), stdout); }

void write_data(std::string_view text) {
  return isatty(STDOUT_FILENO) != 0 ? write_result(text) : write(text, stdout);
}

void write_message(std::string_view text) {
  std::fflush(stdout);
  write(data::printable(text), stderr);
}

void silence() { silent = true; }
void print_json(const Json& json) { print("{}\n", json.dump()); }
void note(std::string_view text) { tell("note: {}\n", on_one_line(text)); }

void print_table(const Table& rows, std::string_view alignment) {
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
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      const bool left = alignment[std::min(i, alignment.size() - 1)] == '<';
      line += "  " + (left ? row[i] + padding : padding + row[i]);
    }
    print("{}\n", on_one_line(line.substr(0, line.find_last_not_of(' ') + 1)));
  }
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

ProgressBar::~ProgressBar() { clear_progress(); }

bool ProgressBar::due() const {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal && !silent && (drawn_ < 0 || since_start_.seconds() - drawn_ > 0.1);
}

void ProgressBar::draw(int64_t done, std::string_view title, std::string_view detail) {
  if (!due()) return;
  drawn_ = since_start_.seconds();
  std::string line(title);
  if (total_ > 0) {
    constexpr int64_t kWidth = 16;
    line += fmt::format(" [{:.<{}}]", std::string(std::min(done * kWidth / total_, kWidth), '#'),
                        kWidth);
  }
  if (!detail.empty()) line += fmt::format(" {},", detail);
  if (const double rate = static_cast<double>(done - first_) / drawn_; rate > 0) {
    line += fmt::format(" {} examples/s", rate < 10 ? fmt::format("{:.2g}", rate)
                                                    : grouped(static_cast<int64_t>(rate)));
    const auto left = static_cast<int64_t>(static_cast<double>(total_ - done) / rate);
    if (total_ > 0) line += fmt::format(", {}:{:02} left", left / 60, left % 60);
  }
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1) {
    line = line.substr(0, size.ws_col - 1);
  }
  std::fprintf(stderr, "\r%s\033[K", line.c_str());
  progress_shown = true;
}

void clear_progress() {
  if (std::exchange(progress_shown, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace pullback::cli
