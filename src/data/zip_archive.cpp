#include "data/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <cstdlib>

#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// A source that owns a copy of `bytes`. Where an edit keeps the first members, libzip takes over
/// the memory that holds them, and frees it even if it was only lent.
zip_source_t* owning_source(std::string_view bytes) {
  if (bytes.empty()) return zip_source_buffer_create(nullptr, 0, 0, nullptr);
  auto* copy = static_cast<char*>(std::malloc(bytes.size()));
  if (copy == nullptr) throw std::bad_alloc();
  return zip_source_buffer_create(copy, bytes.copy(copy, bytes.size()), 1, nullptr);
}

/// Edits a copy of an archive in memory.
class ZipWriter {
 public:
  explicit ZipWriter(std::string_view original)
      : memory_(owning_source(original), zip_source_free),
        archive_(zip_open_from_source(memory_.get(), original.empty() ? ZIP_TRUNCATE : 0, nullptr),
                 zip_discard) {
    if (!archive_) fail("cannot start a zip archive");
    zip_source_keep(memory_.get());
  }

  void remove(const std::string& name) {
    const zip_int64_t index = zip_name_locate(archive_.get(), name.c_str(), 0);
    if (index >= 0) zip_delete(archive_.get(), index);
  }

  /// `bytes` must last until `finish`.
  void put(const std::string& name, std::string_view bytes) {
    zip_stat_t old;
    const bool compressed =
        zip_stat(archive_.get(), name.c_str(), 0, &old) == 0 && old.comp_method != ZIP_CM_STORE;
    zip_source_t* source = zip_source_buffer(archive_.get(), bytes.data(), bytes.size(), 0);
    const zip_int64_t index = zip_file_add(archive_.get(), name.c_str(), source, ZIP_FL_OVERWRITE);
    if (index < 0) {
      zip_source_free(source);
      fail("cannot add \"{}\": {}", name, zip_strerror(archive_.get()));
    }
    constexpr zip_uint32_t kFastest = 1;  // Weights hardly shrink at any level.
    zip_set_file_compression(archive_.get(), index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                             compressed ? kFastest : 0);
    constexpr zip_uint16_t kFirstDay = 1 << 5 | 1;
    zip_file_set_dostime(archive_.get(), index, 0, kFirstDay, 0);
  }

  std::string finish() {
    if (zip_close(archive_.get()) < 0)
      fail("cannot write the zip archive: {}", zip_strerror(archive_.get()));
    static_cast<void>(archive_.release());
    zip_stat_t status;
    zip_source_stat(memory_.get(), &status);
    std::string bytes(status.size, '\0');
    if (zip_source_open(memory_.get()) < 0 ||
        zip_source_read(memory_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
      fail("cannot write the zip archive");
    }
    return bytes;
  }

 private:
  std::unique_ptr<zip_source_t, decltype(&zip_source_free)> memory_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_;
};

}  // namespace

ZipArchive::ZipArchive(std::string_view bytes) : bytes_(bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    fail("the zip archive is truncated or damaged");
  }
  archive_ = {archive, zip_discard};
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* name = zip_get_name(archive, i, 0);
    if (name != nullptr) names_.emplace_back(name);
  }
}

bool ZipArchive::mentions(std::string_view bytes, std::string_view name) {
  // An archive ends with the list of its members, and each member begins with its own name.
  constexpr size_t kSearched = 1 << 22;
  return bytes.starts_with("PK\x03\x04") &&
         (bytes.find(name, bytes.size() - std::min(bytes.size(), kSearched)) != bytes.npos ||
          bytes.substr(0, kSearched).find(name) != bytes.npos);
}

bool ZipArchive::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

std::time_t ZipArchive::time_of(const std::string& name) const {
  zip_stat_t status;
  return zip_stat(archive_.get(), name.c_str(), 0, &status) == 0 ? status.mtime : 0;
}

std::string ZipArchive::read(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) < 0) fail("the archive has no {}", name);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive_.get(), status.index, 0), zip_fclose);
  if (!file) fail("cannot read {}: {}", name, zip_strerror(archive_.get()));
  require_within(Limit::kUnpacked, static_cast<int64_t>(std::min<size_t>(status.size, INT64_MAX)));
  MemoryBudget::require_room(status.size);
  // The declared size may be false, so memory is taken only for what arrives. The last read, which
  // gives nothing, compares the checksum.
  std::string bytes;
  bytes.reserve(std::min<size_t>(status.size, bytes_.size()));
  std::vector<char> block(1 << 16);
  while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
    if (count < 0) fail("{} is damaged: {}", name, zip_file_strerror(file.get()));
    if (bytes.append(block.data(), count).size() > status.size) break;
  }
  if (bytes.size() != status.size) fail("{} is damaged: it lacks its declared size", name);
  return bytes;
}

std::string ZipArchive::changed(const ZipChanges& changes) const {
  ZipWriter writer(bytes_);
  for (const auto& [name, bytes] : changes) {
    if (bytes) {
      writer.put(name, *bytes);
    } else {
      writer.remove(name);
    }
  }
  return writer.finish();
}

std::string zip_bytes(const std::vector<std::pair<std::string, std::string>>& members) {
  // libzip writes no file for an archive without members.
  if (members.empty()) return std::string("PK\5\6").append(18, '\0');
  ZipWriter writer({});
  for (const auto& [name, bytes] : members) writer.put(name, bytes);
  return writer.finish();
}

}  // namespace pullback::data
