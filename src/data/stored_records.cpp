#include "data/stored_records.h"

#include <algorithm>
#include <cstring>

#include "tensor/fail.h"

namespace pullback::data {
namespace {

struct RecordHead {
  RecordPlace place;
  size_t size;
  size_t bytes;
};

struct CellHead {
  std::uint32_t column : 24;
  std::uint32_t type : 8;
  std::uint32_t bytes;
};
static_assert(kMostCells < 1 << 24);

}  // namespace

std::unique_ptr<StoredRecords> StoredRecords::copy_of(Records& source) {
  auto copy = std::make_unique<StoredRecords>(source.path());
  source.restart();
  for (source.stream(); source.next(); copy->end_record(source.place(), source.size())) {
    for (size_t i = 0; i < source.size(); ++i) copy->add_cell(i, source.type(i), source.raw(i));
  }
  copy->finish(false);
  return copy;
}

void StoredRecords::add_cell(size_t column, CellType type, std::string_view text) {
  if (text.empty()) return;
  if (text.size() > UINT32_MAX) fail("{}: a cell has more than {} bytes", path(), UINT32_MAX);
  const CellHead head{static_cast<std::uint32_t>(column), static_cast<std::uint32_t>(type),
                      static_cast<std::uint32_t>(text.size())};
  record_.append(reinterpret_cast<const char*>(&head), sizeof(head)).append(text);
}

void StoredRecords::end_record(const RecordPlace& place, size_t size) {
  const RecordHead head{place, size, record_.size()};
  writer_.append(&head, sizeof(head));
  writer_.append(record_.data(), record_.size());
  length_ += sizeof(head) + record_.size();
  widest_ = std::max(widest_, size);
  record_.clear();
}

void StoredRecords::finish(bool pads) {
  pads_ = pads;
  bytes_ = writer_.finish(DType::kUInt8, {static_cast<int64_t>(length_)});
}

void StoredRecords::move_columns(std::vector<size_t> columns, size_t count) {
  moved_ = std::move(columns);
  widest_ = count;
}

void StoredRecords::restart() { position_ = 0; }

const char* StoredRecords::take(size_t size) {
  constexpr size_t kBlock = 1 << 18;
  if (!block_.defined() || position_ < block_start_ ||
      position_ + size > block_start_ + block_.byte_size()) {
    block_start_ = position_;
    const size_t count = std::min(std::max(size, kBlock), length_ - position_);
    block_ = bytes_.range(static_cast<int64_t>(position_), static_cast<int64_t>(count));
  }
  return block_.as<char>() + (std::exchange(position_, position_ + size) - block_start_);
}

bool StoredRecords::next() {
  for (const size_t column : filled_) cells_[column] = {};
  filled_.clear();
  if (position_ == length_) return false;
  RecordHead record{};
  std::memcpy(&record, take(sizeof(record)), sizeof(record));
  place_ = record.place;
  cells_.resize(pads_ ? widest_ : record.size);
  for (std::string_view rest(take(record.bytes), record.bytes); !rest.empty();) {
    CellHead cell{};
    std::memcpy(&cell, rest.data(), sizeof(cell));
    const size_t column = moved_.empty() ? cell.column : moved_[cell.column];
    cells_[column] = {rest.substr(sizeof(cell), cell.bytes), static_cast<CellType>(cell.type)};
    filled_.push_back(column);
    rest.remove_prefix(sizeof(cell) + cell.bytes);
  }
  return true;
}

}  // namespace pullback::data
