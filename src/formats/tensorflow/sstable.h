#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// LevelDB's sorted table, in which a checkpoint keeps its index, and the encodings that it uses.
namespace pullback::tensorflow {

using SSTable = std::map<std::string, std::string, std::less<>>;

/// Checks the checksum of every block.
SSTable read_table(std::string_view file);
std::string encode_table(const SSTable& table);

/// The CRC-32C of `bytes`, rotated and offset as these files store it.
std::uint32_t masked_checksum(std::string_view bytes);

/// Each takes from the front of `rest`, and fails if that is too short.
std::uint64_t take_varint(std::string_view& rest);
std::string_view take_bytes(std::string_view& rest, std::uint64_t count);

void append_fixed32(std::string& out, std::uint32_t value);

}  // namespace pullback::tensorflow
