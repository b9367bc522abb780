#include "data/arrow_rows.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "data/json_records.h"
#include "tensor/fail.h"

// Arrow's specification has each consumer declare these, so that none needs a library.
struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  std::int64_t flags;
  std::int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  std::int64_t length;
  std::int64_t null_count;
  std::int64_t offset;
  std::int64_t n_buffers;
  std::int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

namespace pullback::data {
namespace {

constexpr std::pair<std::string_view, DType> kNumberFormats[] = {
    {"b", DType::kBool},   {"c", DType::kInt8},    {"C", DType::kUInt8},   {"s", DType::kInt16},
    {"S", DType::kUInt16}, {"i", DType::kInt32},   {"I", DType::kUInt32},  {"l", DType::kInt64},
    {"L", DType::kUInt64}, {"e", DType::kFloat16}, {"f", DType::kFloat32}, {"g", DType::kFloat64}};

/// One element of an array.
class ArrowCell {
 public:
  ArrowCell(const ArrowSchema& schema, const ArrowArray& array, int64_t index)
      : schema_(schema), array_(array), format_(schema.format), at_(array.offset + index) {}

  [[nodiscard]] ArrowCell field(int64_t i) const { return child(i, at_); }

  /// A float that is `nested` keeps its ".0", since a chat template may print it.
  void append(std::string& json, bool nested) const {
    if (format_ == "+r") return run().append(json, nested);
    if (format_.starts_with("+u")) {
      json += R"({"arrow":"union"})";
    } else if (format_ == "n" ||
               (array_.buffers[0] != nullptr && array_.null_count != 0 && !bit(0))) {
      json += "null";
    } else if (schema_.dictionary != nullptr) {
      ArrowCell(*schema_.dictionary, *array_.dictionary, integer()).append(json, nested);
    } else if (format_[0] == '+') {
      append_nested(json);
    } else if (format_[0] == 't') {
      append_json_string(json, time_text());
    } else if (format_[0] == 'd') {
      json += decimal_text();
    } else if (std::string_view("uUzZvw").find(format_[0]) != std::string_view::npos) {
      const std::string_view text = bytes();
      if (is_utf8(text)) return append_json_string(json, text);
      if (format_.back() == 'u' || format_ == "U") fail("\"{:.60}\" is not UTF-8", printable(text));
      json += fmt::format(R"({{"bytes":{}}})", text.size());
    } else {
      append_number(json, nested);
    }
  }

 private:
  template <class T>
  [[nodiscard]] T read(int buffer, int64_t index) const {
    T value;
    std::memcpy(&value, static_cast<const char*>(array_.buffers[buffer]) + index * sizeof(T),
                sizeof(T));
    return value;
  }

  [[nodiscard]] bool bit(int buffer) const {
    return (read<std::uint8_t>(buffer, at_ / 8) >> at_ % 8 & 1) != 0;
  }

  [[nodiscard]] int64_t offset(int buffer, int64_t index, bool wide) const {
    return wide ? read<int64_t>(buffer, index) : read<std::int32_t>(buffer, index);
  }

  [[nodiscard]] ArrowCell child(int64_t i, int64_t index) const {
    return {*schema_.children[i], *array_.children[i], index};
  }

  /// The number that follows the colon of a format.
  [[nodiscard]] int64_t parameter() const {
    return std::strtoll(schema_.format + format_.find(':') + 1, nullptr, 10);
  }

  [[nodiscard]] int64_t integer() const {
    switch (format_[0]) {
      case 'c':
        return read<std::int8_t>(1, at_);
      case 'C':
        return read<std::uint8_t>(1, at_);
      case 's':
        return read<std::int16_t>(1, at_);
      case 'S':
        return read<std::uint16_t>(1, at_);
      case 'i':
        return read<std::int32_t>(1, at_);
      case 'I':
        return read<std::uint32_t>(1, at_);
      case 'l':
      case 'L':
        return read<int64_t>(1, at_);
      default:
        fail("Arrow's type \"{}\" is not supported", format_);
    }
  }

  template <class T>
  static void append_float(std::string& json, T value, bool nested) {
    const size_t start = json.size();
    if (std::isfinite(value)) {
      fmt::format_to(std::back_inserter(json), "{}", value);
      if (nested && json.find_first_of(".e", start) == std::string::npos) json += ".0";
    } else {
      json += std::isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity";
    }
  }

  void append_number(std::string& json, bool nested) const {
    if (format_ == "g") return append_float(json, read<double>(1, at_), nested);
    if (format_ == "f") return append_float(json, read<float>(1, at_), nested);
    if (format_ == "e") {
      const auto bits = read<std::uint16_t>(1, at_);
      const Array wide = clone(Array::from(&bits, DType::kFloat16, {}), DType::kFloat32);
      return append_float(json, *wide.as<float>(), nested);
    }
    json += format_ == "b"   ? (bit(1) ? "true" : "false")
            : format_ == "L" ? std::to_string(read<std::uint64_t>(1, at_))
                             : std::to_string(integer());
  }

  [[nodiscard]] std::string_view bytes() const {
    const auto in = [&](int64_t buffer, int64_t start, int64_t size) {
      return size == 0
                 ? std::string_view()
                 : std::string_view(static_cast<const char*>(array_.buffers[buffer]) + start, size);
    };
    if (format_[0] == 'w') return in(1, at_ * parameter(), parameter());
    if (format_[0] == 'v') {
      // A view holds a short string itself, or else the buffer and the place of a long one.
      const auto word = [&](int i) { return read<std::int32_t>(1, 4 * at_ + i); };
      return word(0) <= 12 ? in(1, 16 * at_ + 4, word(0)) : in(2 + word(2), word(3), word(0));
    }
    const bool wide = format_ == "U" || format_ == "Z";
    const int64_t start = offset(1, at_, wide);
    return in(2, start, offset(1, at_ + 1, wide) - start);
  }

  /// The format is "d:PRECISION,SCALE" and perhaps ",BITS". The value is in two's complement.
  [[nodiscard]] std::string decimal_text() const {
    const std::vector<std::string> parts = split(format_, ',');
    const int scale = std::stoi(parts.at(1));
    std::vector<std::uint32_t> words((parts.size() > 2 ? std::stoi(parts[2]) : 128) / 32);
    for (int64_t i = 0; i < std::ssize(words); ++i)
      words[i] = read<std::uint32_t>(1, at_ * std::ssize(words) + i);
    const bool negative = words.back() >> 31 != 0;
    for (bool carry = true;
         std::uint32_t & word : std::span(words).first(negative ? words.size() : 0)) {
      word = ~word + (carry ? 1 : 0);
      carry = carry && word == 0;
    }
    std::string digits;
    while (std::ssize(digits) <= std::max(scale, 0) || std::ranges::max(words) != 0) {
      std::uint64_t rest = 0;
      for (size_t i = words.size(); i-- > 0; rest %= 10) {
        rest = rest << 32 | words[i];
        words[i] = static_cast<std::uint32_t>(rest / 10);
      }
      digits.insert(digits.begin(), static_cast<char>('0' + rest));
    }
    if (scale > 0) digits.insert(digits.size() - scale, ".");
    return (negative ? "-" : "") + digits + (scale < 0 ? fmt::format("e{}", -scale) : "");
  }

  /// A date alone if the time is midnight. A time with a zone is given in UTC.
  [[nodiscard]] std::string time_text() const {
    constexpr int64_t kDay = 86'400;
    const char kind = format_[1];
    const char unit = format_[2];
    if (kind == 'i') return "an interval";
    const int places = unit == 'm' ? 3 : unit == 'u' ? 6 : unit == 'n' ? 9 : 0;
    const auto per_second = static_cast<int64_t>(std::pow(10, places));
    const bool wide = unit != 'D' && (kind != 't' || places > 3);
    const int64_t ticks = offset(1, at_, wide) * (unit == 'D' ? kDay : 1);
    if (kind == 'D')
      return fmt::format("PT{}S", static_cast<double>(ticks) / static_cast<double>(per_second));
    const auto divide = [](int64_t a, int64_t b) {
      return a % b < 0 ? std::pair(a / b - 1, a % b + b) : std::pair(a / b, a % b);
    };
    const auto [seconds, fraction] = divide(ticks, per_second);
    const auto [days, second] = divide(seconds, kDay);
    std::string time =
        fmt::format("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
    if (fraction != 0) time += fmt::format(".{:0{}}", fraction, places);
    if (kind == 't') return time;
    const std::chrono::year_month_day day{std::chrono::sys_days(std::chrono::days(days))};
    const std::string date =
        fmt::format("{:04}-{:02}-{:02}", static_cast<int>(day.year()),
                    static_cast<unsigned>(day.month()), static_cast<unsigned>(day.day()));
    const bool has_zone = format_.size() > 4;
    return time == "00:00:00" && !has_zone ? date : date + ' ' + time + (has_zone ? "Z" : "");
  }

  /// The value of the run that this element lies in.
  [[nodiscard]] ArrowCell run() const {
    int64_t low = 0;
    for (int64_t high = array_.children[0]->length - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      child(0, middle).integer() > at_ ? high = middle : low = middle + 1;
    }
    return child(1, low);
  }

  void append_nested(std::string& json) const {
    const bool wide = format_.back() == 'L';
    std::pair<int64_t, int64_t> span{0, schema_.n_children};
    if (format_[1] == 'w') {
      span = {at_ * parameter(), (at_ + 1) * parameter()};
    } else if (format_[1] == 'v') {
      span = {offset(1, at_, wide), offset(1, at_, wide) + offset(2, at_, wide)};
    } else if (format_ != "+s") {
      span = {offset(1, at_, wide), offset(1, at_ + 1, wide)};
    }
    const bool is_object = format_ == "+s" || format_ == "+m";
    json += is_object ? '{' : '[';
    for (int64_t i = span.first; i < span.second; ++i) {
      if (i > span.first) json += ',';
      if (format_ == "+s") {
        const char* name = schema_.children[i]->name;
        append_json_string(json, name != nullptr ? name : "");
        field(i).append(json += ':', true);
      } else if (format_ == "+m") {
        std::string key;
        child(0, i).field(0).append(key, true);
        key[0] == '"' ? void(json += key) : append_json_string(json, key);
        child(0, i).field(1).append(json += ':', true);
      } else {
        child(0, i).append(json, true);
      }
    }
    json += is_object ? '}' : ']';
  }

  const ArrowSchema& schema_;
  const ArrowArray& array_;
  std::string_view format_;
  int64_t at_;
};

template <class T>
void release(T& owned) {
  if (owned.release != nullptr) owned.release(&owned);
  owned = {};
}

}  // namespace

struct ArrowRows::State {
  explicit State(ArrowArrayStream& source) : stream(source) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    release(batch);
    release(schema);
  }

  void check(int status) const {
    if (status == 0) return;
    const char* cause = stream.get_last_error(&stream);
    fail("{}", cause != nullptr ? cause : std::strerror(status));
  }

  ArrowArrayStream& stream;
  ArrowSchema schema{};
  ArrowArray batch{};
  int64_t next_in_batch = 0;
  int64_t row = 0;
};

ArrowRows::ArrowRows(ArrowArrayStream& stream) : state_(std::make_unique<State>(stream)) {
  if (stream.release == nullptr) fail("its Arrow stream has been read already");
  ArrowSchema& schema = state_->schema;
  state_->check(stream.get_schema(&stream, &schema));
  if (std::string_view(schema.format) != "+s") fail("its Arrow stream is one column, not a table");
  for (const ArrowSchema* column : std::span(schema.children, schema.n_children)) {
    names.emplace_back(column->name != nullptr ? column->name : "");
    const std::string_view format =
        (column->dictionary != nullptr ? column->dictionary : column)->format;
    const auto* number =
        std::ranges::find(kNumberFormats, format, &std::pair<std::string_view, DType>::first);
    dtypes.push_back(number != std::end(kNumberFormats) ? std::optional(number->second)
                                                        : std::nullopt);
  }
}

ArrowRows::~ArrowRows() = default;

bool ArrowRows::append_row(std::string& json) {
  State& state = *state_;
  while (state.next_in_batch == state.batch.length) {
    release(state.batch);
    state.next_in_batch = 0;
    state.check(state.stream.get_next(&state.stream, &state.batch));
    if (state.batch.release == nullptr) return false;
  }
  const ArrowCell row(state.schema, state.batch, state.next_in_batch++);
  for (int64_t i = 0; i < std::ssize(names); ++i) {
    if (i > 0) json += ',';
    try {
      row.field(i).append(json, false);
    } catch (const Error& error) {
      fail("row {}: column \"{}\": {}", state.row, names[i], error.what());
    }
  }
  ++state.row;
  return true;
}

}  // namespace pullback::data
