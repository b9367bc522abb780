#include "formats/common/protobuf.h"

#include <array>
#include <bit>
#include <cstring>
#include <iterator>
#include <protozero/exception.hpp>
#include <protozero/varint.hpp>

#include "tensor/fail.h"

namespace pullback::protobuf {
namespace {

static_assert(std::endian::native == std::endian::little, "fixed-width fields are read in place");

constexpr std::uint64_t kLargestFieldNumber = (1U << 29) - 1;
constexpr std::string_view kCutShort = "a field runs past the end, as in a truncated file";

std::string_view wire_name(Wire wire) {
  switch (wire) {
    case Wire::kVarint:
      return "an integer";
    case Wire::kFixed64:
      return "a 64-bit number";
    case Wire::kBytes:
      return "a string or message";
    case Wire::kFixed32:
      break;
  }
  return "a 32-bit number";
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

void Field::damaged(std::string_view cause) const {
  fail("damaged at byte {}: {}", encoded_.data() - parent_.origin_, cause);
}

void Field::decode(std::string_view rest) {
  encoded_ = rest;
  const char* position = rest.data();
  const char* const end = position + rest.size();
  std::uint64_t length = 0;
  try {
    const std::uint64_t key = protozero::decode_varint(&position, end);
    if (key >> 3 == 0 || key >> 3 > kLargestFieldNumber) damaged("a field has no valid number");
    number_ = static_cast<std::uint32_t>(key >> 3);
    wire_ = static_cast<Wire>(key & 7);
    switch (wire_) {
      case Wire::kVarint:
        value_ = protozero::decode_varint(&position, end);
        break;
      case Wire::kFixed64:
        length = 8;
        break;
      case Wire::kBytes:
        length = protozero::decode_varint(&position, end);
        break;
      case Wire::kFixed32:
        length = 4;
        break;
      default:
        damaged("a field has no valid wire type");
    }
  } catch (const protozero::varint_too_long_exception&) {
    damaged("an integer is too long");
  } catch (const protozero::end_of_buffer_exception&) {
    damaged(kCutShort);
  }
  if (length > static_cast<std::uint64_t>(end - position)) damaged(kCutShort);
  payload_ = {position, length};
  encoded_ = {rest.data(), position + length};
}

void Field::expect(Wire wire) const {
  if (wire_ == wire) return;
  damaged(fmt::format("field {} is {}, not {}", number_, wire_name(wire_), wire_name(wire)));
}

std::int64_t Field::integer() const {
  expect(Wire::kVarint);
  return static_cast<std::int64_t>(value_);
}

std::uint32_t Field::fixed32() const {
  expect(Wire::kFixed32);
  std::uint32_t value = 0;
  std::memcpy(&value, payload_.data(), sizeof(value));
  return value;
}

std::uint64_t Field::fixed64() const {
  expect(Wire::kFixed64);
  std::uint64_t value = 0;
  std::memcpy(&value, payload_.data(), sizeof(value));
  return value;
}

float Field::float32() const { return std::bit_cast<float>(fixed32()); }

double Field::float64() const { return std::bit_cast<double>(fixed64()); }

std::string_view Field::bytes() const {
  expect(Wire::kBytes);
  return payload_;
}

Message Field::message() const {
  Message inner = parent_;
  inner.bytes_ = bytes();
  if (++inner.depth_ > Message::kMaxDepth) damaged("messages are nested too deeply");
  return inner;
}

void Field::append_to(std::vector<std::int64_t>& values) const {
  if (wire_ != Wire::kBytes) {
    values.push_back(integer());
    return;
  }
  const char* position = payload_.data();
  const char* const end = position + payload_.size();
  try {
    while (position != end) {
      values.push_back(static_cast<std::int64_t>(protozero::decode_varint(&position, end)));
    }
  } catch (const protozero::exception&) {
    damaged("a list of integers is malformed");
  }
}

template <class T>
void Field::append_fixed(Wire wire, std::vector<T>& values) const {
  if (wire_ != Wire::kBytes) expect(wire);
  if (payload_.size() % sizeof(T) != 0) damaged("a list of numbers ends inside one");
  if (payload_.empty()) return;
  const std::size_t start = values.size();
  values.resize(start + payload_.size() / sizeof(T));
  std::memcpy(values.data() + start, payload_.data(), payload_.size());
}

void Field::append_to(std::vector<float>& values) const { append_fixed(Wire::kFixed32, values); }

void Field::append_to(std::vector<double>& values) const { append_fixed(Wire::kFixed64, values); }

Message::Iterator::Iterator(const Message& message) : rest_(message.bytes()) {
  field_.parent_ = message;
  ++*this;
}

Message::Iterator& Message::Iterator::operator++() {
  done_ = rest_.empty();
  if (!done_) {
    field_.decode(rest_);
    rest_.remove_prefix(field_.encoded_.size());
  }
  return *this;
}

void Builder::put(std::string_view encoded) {
  if (pieces_.empty() || !pieces_.back().borrowed.empty() || pieces_.back().produce) {
    pieces_.emplace_back();
  }
  pieces_.back().owned += encoded;
  size_ += encoded.size();
}

void Builder::put_varint(std::uint64_t value) {
  std::array<char, protozero::max_varint_length> buffer{};
  const int length = protozero::add_varint_to_buffer(buffer.data(), value);
  put({buffer.data(), static_cast<std::size_t>(length)});
}

void Builder::put_key(std::uint32_t number, Wire wire) {
  put_varint(std::uint64_t{number} << 3 | static_cast<std::uint64_t>(wire));
}

Builder& Builder::integer(std::uint32_t number, std::int64_t value) {
  put_key(number, Wire::kVarint);
  put_varint(static_cast<std::uint64_t>(value));
  return *this;
}

Builder& Builder::fixed32(std::uint32_t number, std::uint32_t value) {
  put_key(number, Wire::kFixed32);
  put(bytes_of(value));
  return *this;
}

Builder& Builder::fixed64(std::uint32_t number, std::uint64_t value) {
  put_key(number, Wire::kFixed64);
  put(bytes_of(value));
  return *this;
}

Builder& Builder::float32(std::uint32_t number, float value) {
  return fixed32(number, std::bit_cast<std::uint32_t>(value));
}

Builder& Builder::float64(std::uint32_t number, double value) {
  return fixed64(number, std::bit_cast<std::uint64_t>(value));
}

Builder& Builder::bytes(std::uint32_t number, std::string_view value) {
  put_key(number, Wire::kBytes);
  put_varint(value.size());
  put(value);
  return *this;
}

Builder& Builder::deferred(std::uint32_t number, std::size_t size,
                           std::function<void(ByteSink)> produce) {
  put_key(number, Wire::kBytes);
  put_varint(size);
  pieces_.back().produce = std::move(produce);
  size_ += size;
  return *this;
}

Builder& Builder::message(std::uint32_t number, Builder value) {
  put_key(number, Wire::kBytes);
  put_varint(value.size());
  return append(std::move(value));
}

Builder& Builder::keep(const Field& field) {
  constexpr std::size_t kWorthBorrowing = 256;
  if (field.encoded().size() < kWorthBorrowing) {
    put(field.encoded());
  } else {
    pieces_.push_back({.borrowed = field.encoded()});
    size_ += field.encoded().size();
  }
  return *this;
}

Builder& Builder::append(Builder fields) {
  const std::size_t total = size_ + fields.size_;
  for (Chunk& piece : fields.pieces_) {
    put(piece.owned);
    pieces_.back().borrowed = piece.borrowed;
    pieces_.back().produce = std::move(piece.produce);
  }
  size_ = total;
  return *this;
}

void Builder::write(ByteSink sink) const {
  for (const Chunk& piece : pieces_) {
    if (!piece.owned.empty()) sink(piece.owned);
    if (!piece.borrowed.empty()) sink(piece.borrowed);
    if (piece.produce) piece.produce(sink);
  }
}

std::string Builder::to_string() const {
  std::string encoded;
  encoded.reserve(size_);
  write([&](std::string_view piece) { encoded += piece; });
  return encoded;
}

std::string pack(const std::vector<std::int64_t>& values) {
  std::string packed;
  for (const std::int64_t value : values) {
    protozero::write_varint(std::back_inserter(packed), static_cast<std::uint64_t>(value));
  }
  return packed;
}

Builder rewrite(const Message& message, FunctionRef<bool(const Field&, Builder&)> edit) {
  Builder result;
  for (const Field& field : message) {
    if (!edit(field, result)) result.keep(field);
  }
  return result;
}

}  // namespace pullback::protobuf
