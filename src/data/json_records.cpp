#include "data/json_records.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "data/stored_records.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

constexpr int kEnd = -1;
constexpr int kDeepest = 64;
/// Each key is a column, and records whose keys are ids would make one for each row.
constexpr size_t kMostKeys = 1 << 16;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kRecordsKey = "data";

bool is_word_character(int c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '.' ||
         c == '-' || c == '+';
}

bool is_scalar(std::string_view word) {
  constexpr std::string_view kWords[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
  if (word.empty() || word.back() < '0' || word.back() > '9')
    return std::ranges::count(kWords, word) > 0;
  double value = 0;
  const char* end = word.data() + word.size();
  return std::from_chars(word.data(), end, value).ptr == end;
}

/// Reads JSON a value at a time, and holds only the text that it has yet to pass.
class JsonScanner {
 public:
  JsonScanner(const std::string& path, std::string start, MoreText more)
      : path_(path), text_(std::move(start)), more_(more) {}

  [[nodiscard]] int64_t line() const { return line_; }

  /// The next character that is no white space, or `kEnd`.
  int peek() {
    for (;; ++at_) {
      const int c = current();
      if (c != ' ' && c != '\t' && c != '\r' && c != '\n') return c;
      if (c == '\r' || (c == '\n' && !after_return_)) ++line_;
      after_return_ = c == '\r';
    }
  }

  bool accept(char c) {
    if (peek() != c) return false;
    ++at_;
    after_return_ = false;
    return true;
  }

  /// Calls `element` for each one of a list or an object whose opening bracket has been passed.
  void elements(char close, FunctionRef<void()> element) {
    if (accept(close)) return;
    const int64_t first = line_;
    for (element(); !accept(close); element()) {
      if (accept(',')) continue;
      if (peek() == kEnd || (line_ > first && peek() == '{'))
        fail("{}:{}: bad JSON: '{}' is missing", path_, first, close);
      refuse(fmt::format("',' or '{}'", close));
    }
  }

  /// Reads a member's name and its colon.
  void key(std::string& name) {
    name.clear();
    if (!accept('"')) refuse("a name in double quotes");
    string(name);
    if (!accept(':')) refuse("':'");
  }

  /// Reads any value. Null leaves `text` empty.
  CellType cell(std::string& text) {
    text.clear();
    if (accept('"')) {
      string(text);
      return CellType::kText;
    }
    copy_value(text, 0);
    if (text[0] == '[' || text[0] == '{') return CellType::kText;
    if (text == "null") text.clear();
    return CellType::kNumber;
  }

  [[noreturn]] void refuse(std::string_view expected) {
    const std::string_view rest = std::string_view(text_).substr(at_, 100);
    if (rest.empty())
      fail("{}:{}: bad JSON: expected {}, but the file ends", path_, line_, expected);
    fail("{}:{}: bad JSON: expected {}, but found: {}", path_, line_, expected,
         printable(rest.substr(0, std::min<size_t>(rest.find_first_of("\r\n"), 30))));
  }

 private:
  int current() {
    while (at_ == text_.size()) {
      text_.clear();
      at_ = 0;
      if (ended_ || !more_(text_, line_)) ended_ = true;
      if (ended_ && text_.empty()) return kEnd;
    }
    return static_cast<unsigned char>(text_[at_]);
  }

  /// Appends characters for as long as they pass `test`.
  template <class Test>
  void copy_while(std::string& text, Test test) {
    while (current() != kEnd) {
      const size_t first = at_;
      while (at_ < text_.size() && test(static_cast<unsigned char>(text_[at_]))) ++at_;
      text.append(text_, first, at_ - first);
      if (at_ < text_.size()) return;
      located(fmt::format("{}:{}", path_, line_),
              [&] { MemoryBudget::require_room(2 * text.size()); });
    }
  }

  char32_t code_unit() {
    char32_t unit = 0;
    for (int i = 0; i < 4; ++i, ++at_) {
      const auto c = static_cast<char>(current());
      unsigned digit = 0;
      if (std::from_chars(&c, &c + 1, digit, 16).ptr == &c) refuse("four hexadecimal digits");
      unit = unit * 16 + digit;
    }
    return unit;
  }

  /// Appends a string whose opening quote has been passed. Half of a surrogate pair, as text that
  /// was cut within an emoji has, becomes U+FFFD.
  void string(std::string& text) {
    constexpr std::string_view kEscapes = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    constexpr std::string_view kReplacement = "\xef\xbf\xbd";
    for (char32_t high = 0;;) {
      const size_t before = text.size();
      copy_while(text, [](int c) { return c != '"' && c != '\\' && c != '\n' && c != '\r'; });
      const int c = current();
      if (c != '"' && c != '\\') fail("{}:{}: bad JSON: a string is not closed", path_, line_);
      ++at_;
      if (c == '"') return;
      if (const size_t escape = kEscapes.find(static_cast<char>(current()));
          escape != std::string_view::npos) {
        text += kMeanings[escape];
        ++at_;
        high = 0;
        continue;
      }
      if (current() != 'u') refuse("an escape after '\\'");
      ++at_;
      const char32_t unit = code_unit();
      if (unit >> 10 == 0xdc00 >> 10 && high != 0 && text.size() == before) {
        text.resize(before - kReplacement.size());
        append_utf8(text, 0x10000 + ((high & 0x3ff) << 10) + (unit & 0x3ff));
      } else {
        append_utf8(text, unit >> 11 == 0xd800 >> 11 ? 0xfffd : unit);
      }
      high = unit >> 10 == 0xd800 >> 10 ? unit : 0;
    }
  }

  /// Appends a value as JSON, without white space.
  void copy_value(std::string& json, int depth) {
    if (depth > kDeepest)
      fail("{}:{}: the JSON is nested more than {} deep", path_, line_, kDeepest);
    if (accept('"')) {
      string_.clear();
      string(string_);
      return append_json_string(json, string_);
    }
    const bool is_object = accept('{');
    if (is_object || accept('[')) {
      json += is_object ? '{' : '[';
      const size_t start = json.size();
      elements(is_object ? '}' : ']', [&] {
        if (json.size() > start) json += ',';
        if (is_object) {
          key(string_);
          append_json_string(json, string_);
          json += ':';
        }
        copy_value(json, depth + 1);
      });
      json += is_object ? '}' : ']';
      return;
    }
    const size_t start = json.size();
    copy_while(json, is_word_character);
    after_return_ = false;
    const std::string_view word = std::string_view(json).substr(start);
    if (word.empty()) refuse("a value");
    if (!is_scalar(word)) fail("{}:{}: bad JSON: {:.30} is no value", path_, line_, word);
  }

  const std::string& path_;
  std::string text_;
  MoreText more_;
  size_t at_ = 0;
  int64_t line_ = 1;
  bool ended_ = false;
  bool after_return_ = false;
  std::string string_;
};

/// Takes the records from a scanner into a store.
class JsonTableReader {
 public:
  JsonTableReader(const std::string& path, std::string start, MoreText more)
      : path_(path),
        scanner_(path, std::move(start), more),
        records_(std::make_unique<StoredRecords>(path)) {}

  std::unique_ptr<Records> read(bool is_one_list, bool is_wrapped) {
    if (is_wrapped && scanner_.accept('{')) {
      scanner_.elements('}', [&] { read_outer_member(); });
    } else if (is_one_list && scanner_.accept('[')) {
      scanner_.elements(']', [&] { read_record(); });
    }
    if ((is_wrapped || is_one_list) && scanner_.peek() != kEnd)
      scanner_.refuse("nothing after the list of records");
    while (scanner_.peek() != kEnd) read_record();
    if (count_ == 1 && objects_ > 1 && objects_ == names_.size()) {
      fail(
          "{}: it is one object of objects, not a list of records; pandas writes those with "
          "to_json(orient=\"records\")",
          path_);
    }
    if (!are_lists_) name_columns();
    records_->finish(true);
    return std::move(records_);
  }

  std::unique_ptr<Records> read_named_rows() {
    if (!scanner_.accept('[')) scanner_.refuse("the names of the columns");
    scanner_.elements(']', [&] { scanner_.cell(names_.emplace_back()); });
    for (; scanner_.accept('['); ++count_) records_->end_record({.line = count_}, read_cells());
    if (scanner_.peek() != kEnd) scanner_.refuse("a row");
    records_->names = std::move(names_);
    records_->counts_rows = true;
    records_->finish(true);
    return std::move(records_);
  }

 private:
  /// The keys that differ only in letter case.
  struct KeyGroup {
    size_t first_column = 0;
    int64_t last_record = 0;
    bool share_a_record = false;
  };

  /// Keys that differ only in case are one column, unless a record has two of them.
  void name_columns() {
    std::vector<std::string>& names = records_->names.emplace();
    std::vector<size_t> columns;
    for (size_t i = 0; i < names_.size(); ++i) {
      const KeyGroup& group = *group_of_[i];
      const bool is_own = group.share_a_record || group.first_column == i;
      columns.push_back(is_own ? names.size() : columns[group.first_column]);
      if (is_own) {
        names.push_back(names_[i]);
      } else {
        records_->notes.push_back(fmt::format("the key \"{:.60}\" is read as \"{:.60}\"", names_[i],
                                              names_[group.first_column]));
      }
    }
    records_->move_columns(std::move(columns), names.size());
  }

  void read_outer_member() {
    scanner_.key(key_);
    if (key_ == kRecordsKey && scanner_.accept('['))
      return scanner_.elements(']', [&] { read_record(); });
    if (records_->notes.empty())
      records_->notes.push_back(
          fmt::format("only \"{}\" is read, and not \"{:.60}\"", kRecordsKey, key_));
    scanner_.cell(cell_);
  }

  void read_record() {
    if (count_++ == 0) are_lists_ = scanner_.peek() == '[';
    if (!scanner_.accept(are_lists_ ? '[' : '{'))
      scanner_.refuse(are_lists_ ? "a row in square brackets" : "a record in braces");
    place_.line = scanner_.line();
    has_text_ = false;
    const size_t size = are_lists_ ? read_cells() : read_members();
    if (!are_lists_ || has_text_) return records_->end_record(std::exchange(place_, {}), size);
    place_.empty.add(place_.line);
    place_.skipped.add(place_.line);
  }

  void read_cell(size_t column) {
    const CellType type = scanner_.cell(cell_);
    has_text_ = has_text_ || !trim(cell_).empty();
    records_->add_cell(column, type, cell_);
  }

  size_t read_cells() {
    size_t count = 0;
    scanner_.elements(']', [&] {
      if (count == kMostCells)
        fail("{}:{}: the row has more than {} cells", path_, scanner_.line(), kMostCells);
      read_cell(count++);
    });
    return count;
  }

  size_t read_members() {
    size_t column = 0;
    scanner_.elements('}', [&] {
      scanner_.key(key_);
      // Most records have their keys in the same order.
      if (column >= names_.size() || names_[column] != key_) column = column_for_key();
      if (std::exchange(last_record_[column], count_) == count_)
        fail("{}:{}: the record has the key \"{:.60}\" twice", path_, scanner_.line(), key_);
      KeyGroup& group = *group_of_[column];
      if (std::exchange(group.last_record, count_) == count_) group.share_a_record = true;
      objects_ += scanner_.peek() == '{' ? 1 : 0;
      read_cell(column++);
    });
    return names_.size();
  }

  size_t column_for_key() {
    const auto [entry, added] = columns_.try_emplace(key_, names_.size());
    if (!added) return entry->second;
    if (names_.size() == kMostKeys)
      fail("{}:{}: the records have more than {} different keys", path_, scanner_.line(),
           kMostKeys);
    names_.push_back(key_);
    last_record_.push_back(0);
    group_of_.push_back(
        &groups_.try_emplace(fold_case(key_), KeyGroup{entry->second}).first->second);
    return entry->second;
  }

  const std::string& path_;
  JsonScanner scanner_;
  std::unique_ptr<StoredRecords> records_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, size_t> columns_;
  /// For each column, the count of records when it last had a cell.
  std::vector<int64_t> last_record_;
  std::unordered_map<std::string, KeyGroup> groups_;
  std::vector<KeyGroup*> group_of_;
  int64_t count_ = 0;
  /// How many cells were objects.
  size_t objects_ = 0;
  bool are_lists_ = false;
  bool has_text_ = false;
  RecordPlace place_;
  std::string key_;
  std::string cell_;
};

/// The first two characters that are no white space.
std::string opening_of(std::string_view text) {
  std::string opening;
  for (size_t at = 0; opening.size() < 2; opening += text[at++]) {
    at = text.find_first_not_of(kSpaces, at);
    if (at == std::string_view::npos) break;
  }
  return opening;
}

/// Whether a file that starts so is one object with a list of records, and not JSON Lines.
bool wraps_records(const std::string& path, const std::string& start) {
  if (path.ends_with(".jsonl") || path.ends_with(".jsonl.gz")) return false;
  const auto no_more = [](std::string& /*text*/, int64_t /*line*/) { return false; };
  JsonScanner scanner(path, start, no_more);
  if (!scanner.accept('{')) return false;
  bool found = false;
  std::string text;
  try {
    scanner.elements('}', [&] {
      scanner.key(text);
      if (text == kRecordsKey && scanner.accept('[')) {
        found = scanner.peek() == '{';
        scanner.elements(']', [&] { scanner.cell(text); });
      } else {
        scanner.cell(text);
      }
    });
  } catch (const Error&) {
    return found;  // The object goes on beyond `start`, or has a fault that the reader will name.
  }
  return found && scanner.peek() == kEnd;
}

}  // namespace

bool is_json(const std::string& path, std::string_view start) {
  const std::string opening = opening_of(start);
  if (opening == "{\"" || opening == "{}" || opening == "[{" || opening == "[[") return true;
  // Otherwise the name decides, since a CSV file's first cell may be "[id]" or a GUID in braces.
  const std::string name =
      fold_case(path.ends_with(".gz") ? path.substr(0, path.size() - 3) : path);
  return name.ends_with(".json") || name.ends_with(".jsonl") || name.ends_with(".ndjson");
}

std::unique_ptr<Records> read_json_records(const std::string& path, std::string start,
                                           MoreText more) {
  const std::string opening = opening_of(start);
  const bool is_wrapped = wraps_records(path, start);
  return JsonTableReader(path, std::move(start), more)
      .read(opening == "[{" || opening == "[[", is_wrapped);
}

std::unique_ptr<Records> read_named_json_rows(const std::string& path, std::string start,
                                              MoreText more) {
  return JsonTableReader(path, std::move(start), more).read_named_rows();
}

void append_json_string(std::string& json, std::string_view text) {
  json += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      json += c == '\n' ? "\\n" : fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      if (c == '"' || c == '\\') json += '\\';
      json += c;
    }
  }
  json += '"';
}

}  // namespace pullback::data
