#include "data/table_files.h"

#include <zip.h>

#include <algorithm>
#include <cstdlib>

#include "data/arrays.h"
#include "data/csv_records.h"
#include "data/json_records.h"
#include "data/option_names.h"
#include "data/table_layout.h"
#include "platform/child_process.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

namespace fs = std::filesystem;

/// Set once, as the Python module is imported.
std::string own_python;

/// The first entry of the path is the working folder, whose files must not stand in for modules.
constexpr const char* kProgram = R"(import sys
sys.path = [entry for entry in sys.path if entry]
try:
    from pullback._table_files import main
except ImportError:
    sys.exit(f"{sys.executable} lacks the package pullback; {sys.argv[1]}")
main(*sys.argv[1:])
)";

std::string python() {
  const char* chosen = std::getenv("PULLBACK_PYTHON");
  if (chosen != nullptr && *chosen != 0) return chosen;
  // A build folder has this script, since its package is not installed.
  const fs::path built = platform::library_folder() / "pullback-python";
  std::error_code ignored;
  return fs::exists(built, ignored) ? built.string() : own_python.empty() ? "python3" : own_python;
}

/// Runs the reader of `kind`, which is also the name of the package's extra, and has `read` take
/// what it writes.
std::unique_ptr<Records> read_with_python(const std::string& path, const std::string& kind,
                                          const std::vector<std::string>& arguments,
                                          FunctionRef<std::unique_ptr<Records>(MoreText)> read) {
  const std::string advice = fmt::format(
      "reading it takes `pip install \"pullback[{}]\"`, and PULLBACK_PYTHON may name that Python",
      kind);
  std::vector<std::string> command{python(), "-c", kProgram, advice, kind, path};
  command.insert(command.end(), arguments.begin(), arguments.end());
  platform::ChildProcess reader(command);
  if (!reader.started()) fail("{}: cannot run {}; {}", path, command[0], advice);
  int64_t total = 0;
  std::string said;
  std::unique_ptr<Records> records = read([&](std::string& text, int64_t /*line*/) {
    const size_t count = reader.read(text);
    total += static_cast<int64_t>(count);
    located(path, [&] { require_within(Limit::kUnpacked, total); });
    if (count > 0) return true;
    // A reader that fails leaves its last row unfinished, so its own error must come first.
    const bool succeeded = reader.wait(said);
    if (!succeeded) fail("{}: {}", path, split(trim(said), '\n').back());
    return false;
  });
  for (const std::string& line : split(said, '\n')) {
    if (line.starts_with("note: ")) records->notes.push_back(line.substr(6));
  }
  return records;
}

void add_parts(const fs::path& folder, int depth, std::vector<fs::path>& parts, bool& has_others) {
  constexpr int kDeepest = 16;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    // Spark leaves "_SUCCESS" and ".part-0.crc" beside the parts.
    if (name.starts_with('.') || name.starts_with('_')) continue;
    const std::string extension = extension_of(name);
    if (!entry.is_directory()) {
      if (extension == ".parquet" || extension == ".parq" || extension == ".pq")
        parts.push_back(entry.path());
    } else if (name.find('=') == std::string::npos || depth == kDeepest) {
      has_others = true;
    } else if (!has_others) {
      add_parts(entry.path(), depth + 1, parts, has_others);
    }
  }
}

}  // namespace

bool is_parquet(const InputFile& input) {
  // A CSV file's header may start so too, but then text follows.
  const std::string_view start = input.start();
  return start.starts_with("PAR1") &&
         std::ranges::any_of(start, [](unsigned char c) { return c < '\t' || c == 0x15; });
}

bool is_workbook(const InputFile& input) {
  if (!input.start().starts_with("PK\3\4")) return false;
  if (!input.plain()) return input.start().find(".xml") != std::string_view::npos;
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(input.path().c_str(), ZIP_RDONLY, nullptr), zip_discard);
  return archive && zip_name_locate(archive.get(), "xl/workbook.xml", ZIP_FL_NOCASE) >= 0;
}

std::vector<fs::path> parquet_parts(const fs::path& folder) {
  std::vector<fs::path> parts;
  bool has_others = false;
  add_parts(folder, 0, parts, has_others);
  if (has_others) parts.clear();
  std::ranges::sort(parts, {}, &fs::path::native);
  return parts;
}

std::unique_ptr<Records> parquet_records(const std::string& path,
                                         const std::vector<fs::path>& parts) {
  return read_with_python(path, "parquet", {parts.begin(), parts.end()},
                          [&](MoreText more) { return read_named_json_rows(path, {}, more); });
}

std::unique_ptr<Records> open_records(InputFile& input, const std::string& sheet) {
  const std::string& path = input.path();
  const bool workbook = is_workbook(input);
  if (!workbook && !is_parquet(input)) {
    auto text = std::make_unique<TextInput>(input);
    std::string start;
    text->read_more(start, 1);
    if (is_json(path, start)) {
      return read_json_records(path, std::move(start), [&](std::string& more, int64_t line) {
        return text->read_more(more, line);
      });
    }
    auto records = std::make_unique<CsvRecords>(path, std::move(text), std::move(start));
    choose_separator(*records);
    return records;
  }
  if (!input.plain()) fail("{}: it must be a plain file, not a pipe or a gzip file", path);
  if (!workbook) return parquet_records(path, {path});
  return read_with_python(path, "xlsx", {sheet, option("sheet")},
                          [&](MoreText more) { return read_json_records(path, {}, more); });
}

void set_python(const std::string& interpreter) { own_python = interpreter; }

}  // namespace pullback::data
