#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/function_ref.h"

// The protobuf wire format, without a schema and without copies. This is the only code that knows
// protozero, whose own getters trust the caller about wire types.
namespace pullback::protobuf {

enum class Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

class Field;

/// A view of an encoded message, read as `for (const Field& field : message)`. Damage is an `Error`
/// that gives its offset from the start of the outermost message.
class Message {
 public:
  class Iterator;
  struct End {};

  /// Parsers recurse as deep as messages nest, so this bounds their stack.
  static constexpr int kMaxDepth = 200;

  Message() = default;
  explicit Message(std::string_view bytes) : bytes_(bytes), origin_(bytes.data()) {}

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] Iterator begin() const;
  [[nodiscard]] static End end() { return {}; }

 private:
  friend class Field;

  std::string_view bytes_;
  const char* origin_ = nullptr;
  int depth_ = 0;
};

/// One occurrence of a field. Each getter fails unless the wire type suits it.
class Field {
 public:
  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] Wire wire() const { return wire_; }
  /// The whole field as it is encoded, key included.
  [[nodiscard]] std::string_view encoded() const { return encoded_; }

  /// An int32, int64, uint32, uint64 or enum.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] bool flag() const { return integer() != 0; }
  [[nodiscard]] std::uint32_t fixed32() const;
  [[nodiscard]] std::uint64_t fixed64() const;
  [[nodiscard]] float float32() const;
  [[nodiscard]] double float64() const;
  /// A string or bytes.
  [[nodiscard]] std::string_view bytes() const;
  [[nodiscard]] Message message() const;

  /// Appends the elements of a repeated field, whether it is packed or not.
  void append_to(std::vector<std::int64_t>& values) const;
  void append_to(std::vector<float>& values) const;
  void append_to(std::vector<double>& values) const;

 private:
  friend class Message::Iterator;

  /// Becomes the field at the start of `rest`.
  void decode(std::string_view rest);
  void expect(Wire wire) const;
  [[noreturn]] void damaged(std::string_view cause) const;
  template <class T>
  void append_fixed(Wire wire, std::vector<T>& values) const;

  Message parent_;
  std::string_view encoded_;
  std::string_view payload_;
  std::uint64_t value_ = 0;
  std::uint32_t number_ = 0;
  Wire wire_ = Wire::kVarint;
};

class Message::Iterator {
 public:
  explicit Iterator(const Message& message);

  const Field& operator*() const { return field_; }
  Iterator& operator++();
  bool operator==(End /*end*/) const { return done_; }

 private:
  Field field_;
  std::string_view rest_;
  bool done_ = false;
};

inline Message::Iterator Message::begin() const { return Iterator(*this); }

/// Takes the pieces of an encoding, in order.
using ByteSink = FunctionRef<void(std::string_view)>;

/// A message being written. Large contents are referred to rather than copied, so that a file of
/// any size is streamed with little memory.
class Builder {
 public:
  Builder& integer(std::uint32_t number, std::int64_t value);
  Builder& fixed32(std::uint32_t number, std::uint32_t value);
  Builder& fixed64(std::uint32_t number, std::uint64_t value);
  Builder& float32(std::uint32_t number, float value);
  Builder& float64(std::uint32_t number, double value);
  /// Copies a string or bytes.
  Builder& bytes(std::uint32_t number, std::string_view value);
  /// A field of `size` bytes, which `produce` gives only when the message is written.
  Builder& deferred(std::uint32_t number, std::size_t size, std::function<void(ByteSink)> produce);
  Builder& message(std::uint32_t number, Builder value);
  /// A field exactly as it was read. Its memory must outlive the builder.
  Builder& keep(const Field& field);
  /// The fields of another builder.
  Builder& append(Builder fields);

  [[nodiscard]] std::size_t size() const { return size_; }
  void write(ByteSink sink) const;
  [[nodiscard]] std::string to_string() const;

 private:
  /// Written in this order.
  struct Chunk {
    std::string owned;
    std::string_view borrowed;
    std::function<void(ByteSink)> produce;
  };

  void put(std::string_view encoded);
  void put_varint(std::uint64_t value);
  void put_key(std::uint32_t number, Wire wire);

  std::vector<Chunk> pieces_;
  std::size_t size_ = 0;
};

/// The contents of a packed field of integers.
std::string pack(const std::vector<std::int64_t>& values);

/// `message` with some fields replaced. `edit` either adds what takes a field's place and returns
/// true, or returns false to keep the field as it is: so unknown fields survive, in their order.
Builder rewrite(const Message& message, FunctionRef<bool(const Field&, Builder&)> edit);

}  // namespace pullback::protobuf
