// A file holds the source, a line that names the compiler, a zero byte, the binary and a checksum.
#include "backends/gpu/kernel_cache.h"

#include <farmhash.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "platform/atomic_file.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashLength = 16;

std::string hash_of(std::string_view bytes) {
  return fmt::format("{:016x}", util::Fingerprint64(bytes.data(), bytes.size()));
}

/// Empty if the user has no home.
fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", "pullback/kernels"),
                                        std::pair("HOME", ".cache/pullback/kernels")}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base == '/') return fs::path(base) / below;
  }
  return {};
}

std::string stored_binary(const fs::path& path, const std::string& key) {
  std::ifstream file(path, std::ios::binary);
  const std::string entry(std::istreambuf_iterator<char>(file), {});
  if (entry.size() <= key.size() + kHashLength || !entry.starts_with(key)) return {};
  std::string binary = entry.substr(key.size(), entry.size() - key.size() - kHashLength);
  return entry.ends_with(hash_of(binary)) ? std::move(binary) : std::string();
}

}  // namespace

std::string compile_cached(const Driver& driver, const std::string& name,
                           const std::string& source) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return driver.compile(source);
  const std::string key = fmt::format("{}// {}\n{}", source, driver.properties().compiler, '\0');
  const fs::path path = folder / fmt::format("{}-{}", name, hash_of(key));
  std::string binary = stored_binary(path, key);
  if (!binary.empty()) {
    // A file's time is that of its last use, so that the unused ones can be found and deleted.
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return binary;
  }
  binary = driver.compile(source);
  try {
    // The files are code, so nobody else may write them.
    if (fs::create_directories(folder)) fs::permissions(folder, fs::perms::owner_all);
    platform::write_file(path, key + binary + hash_of(binary));
  } catch (const std::exception&) {  // The next process compiles it again.
  }
  return binary;
}

}  // namespace pullback::gpu
