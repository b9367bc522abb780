#include "fuzz/mutator.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <limits>

#include "formats/common/protobuf.h"
#include "formats/tensorflow/sstable.h"
#include "pullback/error.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t room);

namespace pullback::fuzz {
namespace {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Wire;
using std::int64_t;

/// What libFuzzer would do by itself.
std::string at_random(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

bool is_name(std::string_view bytes) {
  return !bytes.empty() && std::ranges::all_of(bytes, [](char c) { return c >= ' ' && c <= '~'; });
}

/// None if `bytes` are no message.
std::vector<Field> fields_of(std::string_view bytes) {
  std::vector<Field> fields;
  try {
    for (const Field& field : protobuf::Message(bytes)) fields.push_back(field);
  } catch (const Error&) {
    fields.clear();
  }
  return fields;
}

}  // namespace

int64_t Mutator::integer_for(int64_t old) {
  const auto step = static_cast<int64_t>(below(3)) - 1;
  const auto plus = [](std::uint64_t a, std::uint64_t b) { return static_cast<int64_t>(a + b); };
  if (one_in(4)) return plus(old, step);
  if (!one_in(3)) return static_cast<int64_t>(below(one_in(4) ? 30 : 8)) - 2;
  constexpr int kPowers[] = {7, 10, 16, 20, 30, 31, 31, 32, 40, 58, 62, 63, 63};
  const std::uint64_t power = std::uint64_t{1} << kPowers[below(std::size(kPowers))];
  return plus(one_in(4) ? -power : power, step);
}

float Mutator::real() {
  using Float = std::numeric_limits<float>;
  constexpr float kValues[] = {
      0, 0.5, 1, 3, 1e-30, 1e9, 1e19, Float::max(), Float::infinity(), Float::quiet_NaN()};
  return kValues[below(std::size(kValues))] * (one_in(3) ? -1.0F : 1.0F);
}

void Mutator::collect_names(std::string_view bytes, int depth) {
  const std::vector<Field> fields = fields_of(bytes);
  for (int i = 0; i < 3 && depth > 0 && !fields.empty(); ++i) {
    const Field& field = fields[below(fields.size())];
    if (field.wire() != Wire::kBytes) continue;
    if (is_name(field.bytes())) {
      names_.push_back(field.bytes());
    } else {
      collect_names(field.bytes(), depth - 1);
    }
  }
}

std::string Mutator::message(const std::string& bytes, std::uint64_t path) {
  const std::vector<Field> fields = fields_of(bytes);
  if (fields.empty()) return words(bytes);
  // Of two fields the larger, which is more often the graph than the name of its producer.
  const Field& field = *std::max(
      &fields[below(fields.size())], &fields[below(fields.size())],
      [](const Field* a, const Field* b) { return a->encoded().size() < b->encoded().size(); });
  const std::string old(field.encoded());
  const std::uint64_t inner = path * 1009 + field.number();
  constexpr size_t kRemembered = 512;
  std::vector<std::string>& others = seen_[inner];
  if (others.size() < kRemembered) others.emplace_back();
  std::string& other = others.back().empty() ? others.back() : others[below(others.size())];
  other = old;

  std::string changed;
  const bool is_small = old.size() < 64;
  if (one_in(is_small ? 5 : 30)) {
    const std::string& stranger = others[below(others.size())];
    const std::string choices[] = {"", old + old, stranger, stranger, old + stranger};
    changed = choices[below(std::size(choices))];
  } else if (field.wire() == Wire::kVarint) {
    changed = Builder().integer(field.number(), integer_for(field.integer())).to_string();
  } else if (field.wire() == Wire::kBytes) {
    changed =
        Builder().bytes(field.number(), contents(std::string(field.bytes()), inner)).to_string();
  } else {
    changed = Builder().float32(field.number(), real()).to_string();
  }
  return std::string(bytes).replace(field.encoded().data() - bytes.data(), old.size(), changed);
}

std::string Mutator::contents(const std::string& bytes, std::uint64_t path) {
  if (bytes.ends_with("\x24\x75\x47\xdb")) return checkpoint_index(bytes);
  if (is_name(bytes) && !one_in(8)) {
    collect_names(file_, 5);
    return names_.empty() || one_in(4) ? text(bytes) : std::string(names_[below(names_.size())]);
  }
  if (!fields_of(bytes).empty()) return message(bytes, path);
  return one_in(3) ? packed_integers(bytes) : words(bytes);
}

/// With the right checksums, which would otherwise stop every change.
std::string Mutator::checkpoint_index(const std::string& bytes) {
  try {
    tensorflow::SSTable table = tensorflow::read_table(bytes);
    if (table.empty() || one_in(10)) return words(bytes);
    std::string& entry =
        std::next(table.begin(), static_cast<int64_t>(below(table.size())))->second;
    entry = message(entry, 1);
    return tensorflow::encode_table(table);
  } catch (const Error&) {
    return words(bytes);
  }
}

std::string Mutator::packed_integers(const std::string& bytes) {
  std::vector<int64_t> values;
  try {
    const std::string field = Builder().bytes(1, bytes).to_string();
    fields_of(field)[0].append_to(values);
  } catch (const Error&) {
    return words(bytes);
  }
  if (values.empty() || one_in(6)) values.push_back(1);
  int64_t& value = values[below(values.size())];
  value = integer_for(value);
  if (one_in(6)) values.pop_back();
  return protobuf::pack(values);
}

/// Replaces an aligned number of either byte order, by preference one that is small but not zero.
std::string Mutator::words(std::string bytes) {
  const size_t width = std::array<size_t, 4>{1, 4, 8, 8}[below(4)];
  if (bytes.size() < width || one_in(10)) return at_random(bytes);
  const bool big_endian = one_in(5);
  char* word = nullptr;
  int64_t value = 0;
  for (size_t tries = below(12) + 1; tries > 0 && (value <= 0 || value > 12); --tries) {
    word = bytes.data() + below(bytes.size() / width) * width;
    std::string stored(word, width);
    if (big_endian) std::ranges::reverse(stored);
    std::memcpy(&(value = 0), stored.data(), width);
  }
  value = integer_for(value);
  std::memcpy(word, &value, width);
  if (const float number = real(); width == sizeof(number) && one_in(4)) {
    std::memcpy(word, &number, width);
  }
  if (big_endian) std::reverse(word, word + width);
  return bytes;
}

/// Replaces a number by an odd one, or a word by another of the text.
std::string Mutator::text(std::string bytes) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '/'; };
  const auto word_from = [&](std::string::iterator start) {
    auto first = std::find_if(start, bytes.end(), is_letter);
    while (first != bytes.begin() && is_letter(first[-1])) --first;
    return std::pair(first, std::find_if_not(first, bytes.end(), is_letter));
  };
  if (bytes.empty() || one_in(3)) return at_random(bytes);
  const auto anywhere = [&] { return bytes.begin() + static_cast<int64_t>(below(bytes.size())); };
  const bool number = !one_in(3);
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  const auto [first, last] =
      word_from(number ? std::find_if(anywhere(), bytes.end(), is_digit) : anywhere());
  const auto [from, to] = word_from(anywhere());
  return bytes.replace(first, last,
                       number ? std::to_string(integer_for(1)) : std::string(from, to));
}

/// NumPy's format and safetensors give the length of a header of text.
std::string Mutator::header_and_data(const std::string& bytes) {
  const bool is_npy = bytes.starts_with("\x93NUMPY");
  const size_t start = is_npy ? 10 : 8;
  if (bytes.size() < start || one_in(4)) return words(bytes);
  std::string front = bytes.substr(0, start);
  char* const stored = front.data() + (is_npy ? 8 : 0);
  std::uint16_t length = 0;
  std::memcpy(&length, stored, sizeof(length));
  const std::string header = text(bytes.substr(start, length));
  const std::string data = one_in(3) ? "" : bytes.substr(std::min(bytes.size(), start + length));
  length = static_cast<std::uint16_t>(header.size());
  std::memcpy(stored, &length, sizeof(length));
  return front + header + data;
}

std::string Mutator::mutate(std::string bytes, Layout layout, unsigned seed) {
  random_.seed(seed);
  names_.clear();
  file_ = std::move(bytes);
  if (one_in(25)) return at_random(file_);
  if (layout == Layout::kProtobuf) return message(file_, 0);
  if (layout == Layout::kText) return text(file_);
  return layout == Layout::kFlat ? words(file_) : header_and_data(file_);
}

}  // namespace pullback::fuzz
