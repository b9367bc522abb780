#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct zip;

namespace pullback::data {

/// By a member's name, its new bytes; or nothing, to leave it out.
using ZipChanges = std::map<std::string, std::optional<std::string_view>>;

/// A zip archive in memory, for one thread. Its bytes must outlast it.
class ZipArchive {
 public:
  /// Fails if the list of its members is missing or damaged.
  explicit ZipArchive(std::string_view bytes);

  /// Whether `bytes` begin as an archive does, and mention this name. It tells formats apart even
  /// if the archive is truncated.
  static bool mentions(std::string_view bytes, std::string_view name);

  /// In the archive's order.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool contains(const std::string& name) const;
  /// When a member was last written, by its writer's clock; 0 if it is missing.
  [[nodiscard]] std::time_t time_of(const std::string& name) const;
  /// A member, unpacked within the limits. Fails if it is missing or damaged.
  [[nodiscard]] std::string read(const std::string& name) const;

  /// The bytes of a copy with `changes`. Other members are not unpacked. A replaced member is
  /// compressed if it was before, and a new one is not.
  [[nodiscard]] std::string changed(const ZipChanges& changes) const;

 private:
  std::string_view bytes_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
};

/// The bytes of a new archive of (name, bytes), without compression. Equal members give equal
/// bytes.
std::string zip_bytes(const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace pullback::data
