#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

namespace pullback::formats {

/// A table of a FlatBuffer, whose fields go by the number of their slot. Every read is checked
/// against the buffer's ends. A field that is absent has its default, and so has every field of a
/// table that is absent.
class FlatTable {
 public:
  FlatTable() = default;
  /// Offsets may share a target, so a small file could stand for a huge model. If `allowance` is
  /// given, all that is copied out of this table and those under it counts against those bytes.
  static FlatTable root(std::string_view buffer, size_t* allowance = nullptr);

  [[nodiscard]] bool present() const { return at_ != 0; }
  [[nodiscard]] bool has(int slot) const { return field(slot) != 0; }
  /// One more than the last slot that may be present.
  [[nodiscard]] int slot_count() const { return slot_count_; }

  /// `T` is a number, bool or an enum, as wide as in the schema.
  template <class T>
  [[nodiscard]] T number(int slot, T otherwise = {}) const {
    const size_t at = field(slot);
    if constexpr (std::is_same_v<T, bool>) {
      return at == 0 ? otherwise : read<std::uint8_t>(at) != 0;
    } else {
      return at == 0 ? otherwise : read<T>(at);
    }
  }

  template <class T>
  [[nodiscard]] std::vector<T> numbers(int slot) const {
    const std::string_view stored = bytes(slot, sizeof(T));
    spend(stored.size());
    std::vector<T> values(stored.size() / sizeof(T));
    stored.copy(reinterpret_cast<char*>(values.data()), stored.size());
    return values;
  }

  /// Those of a vector whose elements have `item_size` bytes. They are not copied.
  [[nodiscard]] std::string_view bytes(int slot, size_t item_size = 1) const;
  [[nodiscard]] std::string_view text(int slot) const;
  [[nodiscard]] std::vector<std::string_view> texts(int slot) const;
  [[nodiscard]] FlatTable table(int slot) const;
  [[nodiscard]] std::vector<FlatTable> tables(int slot) const;

  template <class Read>
  [[nodiscard]] auto tables(int slot, const Read& read_one) const {
    std::vector<decltype(read_one(*this))> values;
    for (const FlatTable& each : tables(slot)) values.push_back(read_one(each));
    return values;
  }

  /// The same table, for reading after the allowance is gone.
  [[nodiscard]] FlatTable unmetered() const;

  // For copying a table without its schema.
  /// Where the table starts in the buffer.
  [[nodiscard]] size_t position() const { return at_; }
  /// Where the offset in `slot` points.
  [[nodiscard]] size_t target(int slot) const;
  /// A field's bytes, with any padding up to the next field.
  [[nodiscard]] std::string_view inline_bytes(int slot) const;
  /// Whether a field is present, and could be an offset by its size and its value.
  [[nodiscard]] bool may_be_offset(int slot) const;

 private:
  /// Where a field lies in the buffer; 0 if it is absent.
  [[nodiscard]] size_t field(int slot) const;
  [[nodiscard]] FlatTable table_at(size_t at) const;
  [[nodiscard]] std::string_view vector_at(size_t at, size_t item_size) const;
  [[nodiscard]] std::vector<size_t> targets(int slot) const;
  [[nodiscard]] size_t follow(size_t at) const;
  [[nodiscard]] std::string_view span(size_t at, size_t size) const;
  void spend(size_t size) const;

  template <class T>
  [[nodiscard]] T read(size_t at) const {
    T value;
    std::memcpy(&value, span(at, sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string_view buffer_;
  size_t* allowance_ = nullptr;
  size_t at_ = 0;
  size_t vtable_ = 0;
  int slot_count_ = 0;
};

}  // namespace pullback::formats
