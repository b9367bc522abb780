#include "formats/common/flatbuffer.h"

#include <algorithm>
#include <bit>

#include "tensor/fail.h"

namespace pullback::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

using std::size_t;
using std::uint16_t;
using std::uint32_t;

/// A vtable starts with its own size and its table's.
constexpr size_t kVtableHeader = 2 * sizeof(uint16_t);

void require(bool sound) {
  if (!sound) fail("the file is damaged or cut short");
}

}  // namespace

FlatTable FlatTable::root(std::string_view buffer, size_t* allowance) {
  FlatTable start;
  start.buffer_ = buffer;
  start.allowance_ = allowance;
  return start.table_at(start.follow(0));
}

std::string_view FlatTable::bytes(int slot, size_t item_size) const {
  return has(slot) ? vector_at(target(slot), item_size) : std::string_view();
}

std::string_view FlatTable::text(int slot) const {
  const std::string_view found = bytes(slot);
  spend(found.size());
  return found;
}

std::vector<std::string_view> FlatTable::texts(int slot) const {
  std::vector<std::string_view> found;
  for (const size_t at : targets(slot)) spend(found.emplace_back(vector_at(at, 1)).size());
  return found;
}

FlatTable FlatTable::table(int slot) const {
  return has(slot) ? table_at(target(slot)) : FlatTable();
}

std::vector<FlatTable> FlatTable::tables(int slot) const {
  std::vector<FlatTable> found;
  for (const size_t at : targets(slot)) found.push_back(table_at(at));
  return found;
}

FlatTable FlatTable::unmetered() const {
  FlatTable copy = *this;
  copy.allowance_ = nullptr;
  return copy;
}

size_t FlatTable::target(int slot) const { return follow(field(slot)); }

std::string_view FlatTable::inline_bytes(int slot) const {
  const size_t start = field(slot);
  size_t end = at_ + read<uint16_t>(vtable_ + sizeof(uint16_t));
  for (int other = 0; other < slot_count_; ++other) {
    if (field(other) > start) end = std::min(end, field(other));
  }
  require(start < end);
  return span(start, end - start);
}

bool FlatTable::may_be_offset(int slot) const {
  if (!has(slot) || inline_bytes(slot).size() < sizeof(uint32_t)) return false;
  const auto offset = number<uint32_t>(slot);
  return offset != 0 && offset % sizeof(uint32_t) == 0 && offset < buffer_.size() - field(slot);
}

size_t FlatTable::field(int slot) const {
  if (slot >= slot_count_) return 0;
  const auto offset =
      read<uint16_t>(vtable_ + kVtableHeader + sizeof(uint16_t) * static_cast<size_t>(slot));
  return offset == 0 ? 0 : at_ + offset;
}

FlatTable FlatTable::table_at(size_t at) const {
  spend(sizeof(std::int32_t));
  FlatTable found = *this;
  found.at_ = at;
  // A position before the buffer wraps around, and so lies past its end.
  found.vtable_ = at - static_cast<size_t>(read<std::int32_t>(at));
  const size_t size = span(found.vtable_, read<uint16_t>(found.vtable_)).size();
  require(size >= kVtableHeader);
  found.slot_count_ = static_cast<int>((size - kVtableHeader) / sizeof(uint16_t));
  return found;
}

std::string_view FlatTable::vector_at(size_t at, size_t item_size) const {
  return span(at + sizeof(uint32_t), read<uint32_t>(at) * item_size);
}

std::vector<size_t> FlatTable::targets(int slot) const {
  const std::string_view offsets = bytes(slot, sizeof(uint32_t));
  spend(offsets.size());
  std::vector<size_t> found;
  for (size_t i = 0; i < offsets.size(); i += sizeof(uint32_t)) {
    found.push_back(follow(static_cast<size_t>(offsets.data() - buffer_.data()) + i));
  }
  return found;
}

size_t FlatTable::follow(size_t at) const {
  const auto offset = read<uint32_t>(at);
  require(offset != 0 && offset < buffer_.size() - at);
  return at + offset;
}

std::string_view FlatTable::span(size_t at, size_t size) const {
  require(at <= buffer_.size() && size <= buffer_.size() - at);
  return buffer_.substr(at, size);
}

void FlatTable::spend(size_t size) const {
  if (allowance_ == nullptr) return;
  require(size <= *allowance_);
  *allowance_ -= size;
}

}  // namespace pullback::formats
