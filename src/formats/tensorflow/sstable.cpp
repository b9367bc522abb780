#include "formats/tensorflow/sstable.h"

#include <array>
#include <bit>
#include <cstring>

#include "formats/common/protobuf.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kFooterSize = 48;
constexpr size_t kBlockSize = 1 << 18;

/// `kCrcSteps[k][b]` is the remainder of the byte `b` followed by `k` zero bytes.
constexpr auto kCrcSteps = [] {
  constexpr std::uint32_t kCastagnoli = 0x82F63B78;
  std::array<std::array<std::uint32_t, 256>, 8> steps{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& step : steps) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * kCastagnoli;
      step[byte] = crc;
    }
  }
  return steps;
}();

template <class T>
T load(std::string_view bytes) {
  T value = 0;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

/// Keys share their beginnings and handles may share a block, so a small file can stand for many
/// bytes. These count them.
struct BlockSizes {
  size_t stored = 0;
  size_t unpacked = 0;
};

/// The entries of the block that `handle` points to. A key is stored as how much it shares with
/// the one before, and the rest.
SSTable read_block(std::string_view file, std::string_view handle, BlockSizes& totals) {
  const size_t file_size = file.size();
  take_bytes(file, take_varint(handle));
  const std::string_view block = take_bytes(file, take_varint(handle));
  const std::string_view trailer = take_bytes(file, 5);
  totals.stored += block.size();
  if (totals.stored > file_size) fail("the blocks of the index overlap");
  if (masked_checksum({block.data(), block.size() + 1}) != load<std::uint32_t>(trailer.substr(1))) {
    fail("a block of the index does not match its checksum");
  }
  if (trailer[0] != 0) fail("the index is compressed, which is not supported");

  // The block ends with the offsets of the keys that share nothing, and their number.
  const size_t words = block.size() / 4;
  const size_t restarts = words == 0 ? 0 : load<std::uint32_t>(block.substr(block.size() - 4));
  if (restarts >= words) fail("a block of the index is damaged");
  std::string_view rest = block.substr(0, block.size() - 4 * (restarts + 1));
  SSTable entries;
  std::string key;
  while (!rest.empty()) {
    const std::uint64_t shared = take_varint(rest);
    const std::uint64_t unshared = take_varint(rest);
    const std::uint64_t value_size = take_varint(rest);
    if (shared > key.size()) fail("a block of the index is damaged");
    key.resize(shared);
    key += take_bytes(rest, unshared);
    const std::string_view value = take_bytes(rest, value_size);
    totals.unpacked += key.size() + value.size();
    MemoryBudget::require_room(totals.unpacked);
    entries[key] = value;
  }
  return entries;
}

/// Appends a block, and returns its handle.
std::string append_block(std::string& file, const SSTable& entries) {
  std::string block;
  std::string restarts;
  for (const auto& [key, value] : entries) {
    append_fixed32(restarts, static_cast<std::uint32_t>(block.size()));
    block.append(protobuf::pack({0, std::ssize(key), std::ssize(value)})).append(key).append(value);
  }
  if (entries.empty()) append_fixed32(restarts, 0);
  block += restarts;
  append_fixed32(block, static_cast<std::uint32_t>(restarts.size() / 4));
  std::string handle = protobuf::pack({std::ssize(file), std::ssize(block)});
  block += '\0';  // Not compressed.
  file += block;
  append_fixed32(file, masked_checksum(block));
  return handle;
}

}  // namespace

SSTable read_table(std::string_view file) {
  if (file.size() < kFooterSize || !file.ends_with(kMagic)) {
    fail("this is not the index of a checkpoint, or it is cut short");
  }
  std::string_view footer = file.substr(file.size() - kFooterSize);
  take_varint(footer);  // The handle of the metadata, of which checkpoints have none.
  take_varint(footer);
  SSTable table;
  BlockSizes totals;
  for (const auto& entry : read_block(file, footer, totals)) {
    table.merge(read_block(file, entry.second, totals));
  }
  return table;
}

std::string encode_table(const SSTable& table) {
  std::string file;
  SSTable index;
  SSTable block;
  size_t size = 0;
  for (const auto& [key, value] : table) {
    block[key] = value;
    size += key.size() + value.size();
    if (size >= kBlockSize || key == table.rbegin()->first) {
      index[key] = append_block(file, block);
      block.clear();
      size = 0;
    }
  }
  std::string footer = append_block(file, {});
  footer += append_block(file, index);
  footer.resize(kFooterSize - kMagic.size());
  return file.append(footer).append(kMagic);
}

std::uint32_t masked_checksum(std::string_view bytes) {
  std::uint32_t crc = ~std::uint32_t{0};
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const std::uint64_t word = load<std::uint64_t>(bytes) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) crc ^= kCrcSteps[7 - i][word >> 8 * i & 0xFF];
  }
  for (const char byte : bytes) crc = crc >> 8 ^ kCrcSteps[0][(crc ^ byte) & 0xFF];
  constexpr std::uint32_t kMaskOffset = 0xA282EAD8;
  return std::rotr(~crc, 15) + kMaskOffset;
}

std::uint64_t take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take_bytes(rest, 1)[0]);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail("a number is too long");
}

std::string_view take_bytes(std::string_view& rest, std::uint64_t count) {
  if (count > rest.size()) fail("the file is cut short");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

void append_fixed32(std::string& out, std::uint32_t value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace pullback::tensorflow
