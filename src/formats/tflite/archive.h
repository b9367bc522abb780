#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The zip archives around TFLite models: the files that follow one, and bundles of several.
namespace pullback::tflite {

/// Names and bytes, in the archive's order.
using ArchiveMembers = std::vector<std::pair<std::string, std::string>>;

/// Those of the archive with which `file` ends, whatever comes before it; nothing if it has none.
std::optional<ArchiveMembers> read_archive(std::string_view file);

/// Appends an archive. MediaPipe uses members where they lie, so they are aligned and uncompressed.
void append_archive(std::string& file, const ArchiveMembers& members);

/// The bytes of a member, or null.
const std::string* find_member(const ArchiveMembers& members, std::string_view name);

}  // namespace pullback::tflite
