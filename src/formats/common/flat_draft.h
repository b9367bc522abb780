#pragma once

#include <map>
#include <string>

#include "formats/common/flatbuffer.h"

namespace pullback::formats {

/// A table of a FlatBuffer that is being written. It may start as a copy of an old one, whose
/// buffer must outlast it.
///
/// Offsets only point forwards. So whatever cannot be copied, for lack of its schema, stays where
/// it is: the old buffer then follows the new tables whole, and they point into it.
class FlatDraft {
 public:
  FlatDraft() = default;
  /// `layout` has a letter for each slot: '.' for a number, 's' for a string, '1', '2', '4' or '8'
  /// for a vector of numbers with so many bytes, and 'o' for any other offset. What an 'o' points
  /// at stays in the old buffer unless `open` copies it. The table itself stays there if it has a
  /// further field that may be an offset, and any change to it then fails.
  FlatDraft(const FlatTable& old, std::string_view layout);
  /// A table that stays in the old buffer.
  static FlatDraft kept(const FlatTable& old);

  /// Puts what `copy` makes of the table in a slot of `old`, or of each table, in its place.
  template <class Copy>
  void open(const FlatTable& old, int slot, const Copy& copy) {
    if (kept_at_ == 0 && old.has(slot)) set_table(slot, copy(old.table(slot)));
  }
  template <class Copy>
  void open_each(const FlatTable& old, int slot, const Copy& copy) {
    if (kept_at_ == 0 && old.has(slot)) set_tables(slot, old.tables(slot, copy));
  }

  [[nodiscard]] bool has(int slot) const { return fields_.contains(slot); }

  template <class T>
  [[nodiscard]] T number(int slot) const {
    T value{};
    bytes(slot).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }
  template <class T>
  [[nodiscard]] std::vector<T> numbers(int slot) const {
    std::vector<T> values(bytes(slot).size() / sizeof(T));
    bytes(slot).copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }
  /// Of a number, a vector or a string.
  [[nodiscard]] std::string_view bytes(int slot) const;
  /// These two add an empty one if the field is absent.
  FlatDraft& table(int slot);
  std::vector<FlatDraft>& tables(int slot);

  template <class T>
  FlatDraft& set(int slot, T value) {
    return put(slot, {.kind = Field::kNumber, .own = bytes_of(&value, 1)});
  }
  template <class T>
  FlatDraft& set_numbers(int slot, const std::vector<T>& values) {
    return put(slot, {Field::kVector, sizeof(T), bytes_of(values.data(), values.size())});
  }
  FlatDraft& set_bytes(int slot, std::string bytes);
  FlatDraft& set_text(int slot, std::string_view text);
  FlatDraft& set_table(int slot, FlatDraft table);
  FlatDraft& set_tables(int slot, std::vector<FlatDraft> tables);
  void erase(int slot);

  /// A buffer with this table as its root. Vectors of bytes start at multiples of 16.
  [[nodiscard]] std::string finish(const char* identifier, std::string_view old_buffer) const;

 private:
  class Serializer;

  struct Field {
    enum Kind : std::uint8_t { kNumber, kVector, kText, kTable, kTables, kKept };

    Kind kind;
    size_t item_size = 1;
    std::string own = {};
    /// If the field is as it was: its bytes, and where its offset points in the old buffer.
    std::string_view old = {};
    size_t old_at = 0;
    std::vector<FlatDraft> tables = {};
  };

  template <class T>
  static std::string bytes_of(const T* values, size_t count) {
    return count == 0 ? "" : std::string(reinterpret_cast<const char*>(values), count * sizeof(T));
  }

  FlatDraft& put(int slot, Field field);
  Field& child(int slot, Field::Kind kind);
  void require_open() const;

  std::map<int, Field> fields_;
  size_t kept_at_ = 0;
};

}  // namespace pullback::formats
