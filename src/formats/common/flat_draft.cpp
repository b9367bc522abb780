#include "formats/common/flat_draft.h"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <bit>

#include "tensor/fail.h"

namespace pullback::formats {

using flatbuffers::uoffset_t;

class FlatDraft::Serializer {
 public:
  Serializer(const FlatDraft& root, std::string_view old_buffer) {
    if (!points_into_old(root)) return;
    // Its start is aligned as that of any buffer, so all in it stays aligned.
    builder_.PreAlign(old_buffer.size(), kAlignment);
    push(old_buffer);
    old_start_ = builder_.GetSize();
  }

  std::string finish(const FlatDraft& root, const char* identifier) {
    builder_.Finish(Offset(write(root)), identifier);
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  using Offset = flatbuffers::Offset<void>;

  static constexpr size_t kAlignment = 16;

  static bool points_into_old(const FlatDraft& table) {
    return table.kept_at_ != 0 || std::ranges::any_of(table.fields_, [](const auto& entry) {
             return entry.second.kind == Field::kKept ||
                    std::ranges::any_of(entry.second.tables, points_into_old);
           });
  }

  /// The builder counts from the end of the buffer.
  [[nodiscard]] uoffset_t in_old(size_t at) const {
    return old_start_ - static_cast<uoffset_t>(at);
  }

  void push(std::string_view bytes) {
    constexpr size_t kRoomForTables = 1 << 26;
    if (builder_.GetSize() + bytes.size() + kRoomForTables > FLATBUFFERS_MAX_BUFFER_SIZE)
      fail("a FlatBuffer cannot hold more than 2 GiB");
    builder_.PushBytes(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  }

  uoffset_t write(const FlatDraft& table) {
    if (table.kept_at_ != 0) return in_old(table.kept_at_);
    std::map<int, uoffset_t> targets;
    for (const auto& [slot, field] : table.fields_) {
      if (field.kind != Field::kNumber) targets[slot] = write(field);
    }
    const uoffset_t start = builder_.StartTable();
    for (const auto& [slot, field] : table.fields_) {
      const auto at = flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(slot));
      if (field.kind == Field::kNumber) {
        builder_.Align(field.own.size());
        push(field.own);
        builder_.TrackField(at, builder_.GetSize());
      } else {
        builder_.AddOffset(at, Offset(targets[slot]));
      }
    }
    return builder_.EndTable(start);
  }

  uoffset_t write(const Field& field) {
    if (field.kind == Field::kTable) return write(field.tables[0]);
    if (field.kind == Field::kTables) {
      std::vector<Offset> offsets;
      for (const FlatDraft& table : field.tables) offsets.emplace_back(write(table));
      return builder_.CreateVector(offsets).o;
    }
    if (field.old_at == 0) return write_vector(field, field.own);
    if (old_start_ != 0) return in_old(field.old_at);
    // What the old buffer shared stays shared.
    uoffset_t& copy = copies_[{field.old_at, field.item_size}];
    if (copy == 0) copy = write_vector(field, field.old);
    return copy;
  }

  uoffset_t write_vector(const Field& field, std::string_view bytes) {
    if (field.kind == Field::kText) return builder_.CreateString(bytes.data(), bytes.size()).o;
    const size_t alignment = field.item_size == 1 ? kAlignment : field.item_size;
    builder_.PreAlign(bytes.size(), std::max(alignment, sizeof(uoffset_t)));
    push(bytes);
    return builder_.PushElement(static_cast<uoffset_t>(bytes.size() / field.item_size));
  }

  flatbuffers::FlatBufferBuilder builder_;
  uoffset_t old_start_ = 0;
  std::map<std::pair<size_t, size_t>, uoffset_t> copies_;
};

FlatDraft::FlatDraft(const FlatTable& old, std::string_view layout) {
  // Finding the ends of fields takes time that grows with the square of their number.
  constexpr int kMostSlots = 64;
  for (int slot = 0; slot < old.slot_count(); ++slot) {
    if (slot == kMostSlots || (slot >= std::ssize(layout) && old.may_be_offset(slot))) {
      *this = kept(old);
      return;
    }
    if (!old.has(slot)) continue;
    const char letter = slot < std::ssize(layout) ? layout[static_cast<size_t>(slot)] : '.';
    Field& field = fields_[slot];
    if (letter == '.') {
      // Any padding that is copied with a number lies after it, where no reader looks.
      const std::string_view bytes = old.inline_bytes(slot);
      field.kind = Field::kNumber;
      field.own = bytes.substr(0, std::bit_floor(std::min(bytes.size(), sizeof(double))));
      continue;
    }
    field.kind = letter == 'o' ? Field::kKept : letter == 's' ? Field::kText : Field::kVector;
    field.old_at = old.target(slot);
    if (field.kind == Field::kVector) field.item_size = static_cast<size_t>(letter - '0');
    if (field.kind != Field::kKept) field.old = old.bytes(slot, field.item_size);
  }
}

FlatDraft FlatDraft::kept(const FlatTable& old) {
  FlatDraft draft;
  draft.kept_at_ = old.position();
  return draft;
}

std::string_view FlatDraft::bytes(int slot) const {
  require_open();
  const auto found = fields_.find(slot);
  if (found == fields_.end()) return {};
  return found->second.old_at != 0 ? found->second.old : found->second.own;
}

FlatDraft& FlatDraft::table(int slot) {
  if (!has(slot)) set_table(slot, {});
  return child(slot, Field::kTable).tables[0];
}

std::vector<FlatDraft>& FlatDraft::tables(int slot) {
  if (!has(slot)) set_tables(slot, {});
  return child(slot, Field::kTables).tables;
}

FlatDraft& FlatDraft::set_bytes(int slot, std::string bytes) {
  return put(slot, {.kind = Field::kVector, .own = std::move(bytes)});
}

FlatDraft& FlatDraft::set_text(int slot, std::string_view text) {
  return put(slot, {.kind = Field::kText, .own = std::string(text)});
}

FlatDraft& FlatDraft::set_table(int slot, FlatDraft table) {
  put(slot, {Field::kTable});
  fields_[slot].tables.push_back(std::move(table));
  return *this;
}

FlatDraft& FlatDraft::set_tables(int slot, std::vector<FlatDraft> tables) {
  return put(slot, {.kind = Field::kTables, .tables = std::move(tables)});
}

void FlatDraft::erase(int slot) {
  require_open();
  fields_.erase(slot);
}

std::string FlatDraft::finish(const char* identifier, std::string_view old_buffer) const {
  return Serializer(*this, old_buffer).finish(*this, identifier);
}

FlatDraft& FlatDraft::put(int slot, Field field) {
  require_open();
  fields_.insert_or_assign(slot, std::move(field));
  return *this;
}

FlatDraft::Field& FlatDraft::child(int slot, Field::Kind kind) {
  Field& field = fields_.at(slot);
  if (field.kind != kind) fail("a part of the file that has to change is of an unknown kind");
  return field;
}

void FlatDraft::require_open() const {
  if (kept_at_ != 0) fail("a part of the file that has to change has fields of a newer schema");
}

}  // namespace pullback::formats
