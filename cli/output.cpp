#include "output.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>

namespace pullback::cli {
namespace {

bool silent = false;
bool progress_shown = false;

void write(std::string_view text, std::FILE* stream) {
  if (silent) return;
  clear_progress();
  std::fwrite(text.data(), 1, text.size(), stream);
}

class ProgressBar {
 public:
  void operator()(const Monitor::Work& work) {
    static const bool kTerminal = isatty(STDERR_FILENO) != 0;
    if (!kTerminal || silent) return;
    const Clock::time_point now = Clock::now();
    if (work.total != total_ || work.done < last_) *this = ProgressBar(work, now);
    last_ = work.done;
    if (now - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = now;
    std::string line = text_of(work, std::chrono::duration<double>(now - start_).count());
    winsize size{};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1) {
      line = line.substr(0, size.ws_col - 1);
    }
    std::fprintf(stderr, "\r%s\033[K", line.c_str());
    progress_shown = true;
  }

  ProgressBar() = default;

 private:
  using Clock = std::chrono::steady_clock;

  ProgressBar(const Monitor::Work& first, Clock::time_point now)
      : total_(first.total), first_(first.done), start_(now) {}

  [[nodiscard]] std::string text_of(const Monitor::Work& work, double seconds) const {
    std::string line(work.title);
    if (total_ > 0) {
      constexpr int64_t kWidth = 16;
      line += fmt::format(" [{:.<{}}]",
                          std::string(std::min(work.done * kWidth / total_, kWidth), '#'), kWidth);
    }
    if (work.loss) line += fmt::format(" loss {:#.4g},", *work.loss);
    if (work.done == first_) return line;
    const double rate = static_cast<double>(work.done - first_) / seconds;
    line += fmt::format(" {:.{}f} examples/s", rate, rate < 10 ? 1 : 0);
    const auto left = static_cast<int64_t>(static_cast<double>(total_ - work.done) / rate);
    return total_ > 0 ? fmt::format("{}, {}:{:02} left", line, left / 60, left % 60) : line;
  }

  int64_t total_ = -1;
  int64_t first_ = 0;
  int64_t last_ = 0;
  Clock::time_point start_;
  Clock::time_point drawn_;
};

}  // namespace

void print(std::string_view text) {
  static const bool kTerminal = isatty(STDOUT_FILENO) != 0;
  kTerminal ? write(printable(text), stdout) : write(text, stdout);
}

void tell(std::string_view text) {
  std::fflush(stdout);
  write(printable(text), stderr);
}

void note(std::string_view text) { tell(fmt::format("note: {}\n", text)); }
void silence() { silent = true; }

void clear_progress() {
  if (std::exchange(progress_shown, false)) std::fputs("\r\033[K", stderr);
}

Monitor terminal() {
  const auto on_message = [](Monitor::Level level, const std::string& text) {
    constexpr const char* kLeads[] = {"", "note: ", "warning: "};
    tell(kLeads[level] + text + '\n');
  };
  return {.on_message = on_message, .on_progress = ProgressBar()};
}

}  // namespace pullback::cli
