#include "formats/tflite/archive.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "data/zip_archive.h"
#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

using std::uint16_t;
using std::uint32_t;

constexpr std::string_view kMemberMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr size_t kMemberHeaderSize = 30;
constexpr size_t kEndSize = 22;

template <class T>
T number_at(std::string_view bytes, size_t at) {
  T value;
  std::memcpy(&value, bytes.data() + at, sizeof(value));
  return value;
}

template <class T>
void append(std::string& bytes, size_t number) {
  if (number >= std::numeric_limits<T>::max()) fail("the archive would be too large for MediaPipe");
  const auto value = static_cast<T>(number);
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

/// Where the record lies that ends an archive. Only its comment may follow it.
std::optional<size_t> find_end(std::string_view file) {
  for (size_t comment = 0; comment <= UINT16_MAX && kEndSize + comment <= file.size(); ++comment) {
    const size_t at = file.size() - comment - kEndSize;
    if (file.substr(at).starts_with(kEndMark) && number_at<uint16_t>(file, at + 20) == comment)
      return at;
  }
  return std::nullopt;
}

/// The fields that a member's header and its entry in the directory share.
std::string shared_fields(const std::string& name, const std::string& bytes) {
  constexpr size_t kVersion = 20;
  constexpr size_t kNamesAreUtf8 = 1 << 11;
  constexpr size_t kFirstDay = 1 << 5 | 1;
  std::string fields;
  for (const size_t number : {kVersion, kNamesAreUtf8, size_t{0}, size_t{0}, kFirstDay})
    append<uint16_t>(fields, number);
  const auto sum = static_cast<uint32_t>(
      crc32_z(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()));
  fields.append(reinterpret_cast<const char*>(&sum), sizeof(sum));
  append<uint32_t>(fields, bytes.size());
  append<uint32_t>(fields, bytes.size());
  append<uint16_t>(fields, name.size());
  return fields;
}

/// An extra field, as Android's zipalign writes it, after which data at `start` is aligned.
std::string padding_at(size_t start) {
  constexpr size_t kAlignment = 16;
  constexpr size_t kPaddingId = 0xD935;
  constexpr size_t kLeast = 6;
  if (start % kAlignment == 0) return "";
  const size_t zeros = (kAlignment - (start + kLeast) % kAlignment) % kAlignment;
  std::string field;
  for (const size_t number : {kPaddingId, 2 + zeros, kAlignment}) append<uint16_t>(field, number);
  return field.append(zeros, '\0');
}

}  // namespace

std::optional<ArchiveMembers> read_archive(std::string_view file) {
  const std::optional<size_t> end = find_end(file);
  if (!end) return std::nullopt;
  ArchiveMembers members;
  if (number_at<uint16_t>(file, *end + 10) == 0) return members;
  // Offsets count from the start of the file, or if the archive was only pasted on, from its own.
  const size_t claimed =
      size_t{number_at<uint32_t>(file, *end + 12)} + number_at<uint32_t>(file, *end + 16);
  const bool has_64_bits = *end >= 20 && file.substr(*end - 20).starts_with("PK\6\7");
  const data::ZipArchive archive(claimed < *end && !has_64_bits ? file.substr(*end - claimed)
                                                                : file);
  // Members may overlap, or be archives themselves.
  constexpr size_t kMostGrowth = 100;
  size_t unpacked = 0;
  for (const std::string& name : archive.names()) {
    unpacked += members.emplace_back(name, archive.read(name)).second.size();
    if (unpacked / kMostGrowth > file.size())
      fail("its archive unpacks to more than {} times the file's size", kMostGrowth);
  }
  return members;
}

void append_archive(std::string& file, const ArchiveMembers& members) {
  std::string directory;
  for (const auto& [name, bytes] : members) {
    const std::string fields = shared_fields(name, bytes);
    constexpr size_t kUnusedFields = 12;
    directory.append(kEntryMark).append(fields, 0, 2).append(fields).append(kUnusedFields, '\0');
    append<uint32_t>(directory, file.size());
    directory += name;

    const std::string padding = padding_at(file.size() + kMemberHeaderSize + name.size());
    file.append(kMemberMark).append(fields);
    append<uint16_t>(file, padding.size());
    file.append(name).append(padding).append(bytes);
  }
  const size_t start = file.size();
  file.append(directory).append(kEndMark);
  for (const size_t number : {size_t{0}, size_t{0}, members.size(), members.size()})
    append<uint16_t>(file, number);
  append<uint32_t>(file, directory.size());
  append<uint32_t>(file, start);
  append<uint16_t>(file, 0);
}

const std::string* find_member(const ArchiveMembers& members, std::string_view name) {
  const auto found = std::ranges::find(members, name, &ArchiveMembers::value_type::first);
  return found == members.end() ? nullptr : &found->second;
}

}  // namespace pullback::tflite
