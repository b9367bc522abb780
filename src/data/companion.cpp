#include "data/companion.h"

#include "tensor/fail.h"

namespace pullback::data {
namespace {

namespace fs = std::filesystem;

/// Where `path` leads, even if no file is there yet. Empty if that cannot be told.
fs::path destination(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path place = path;
  for (int links = 0; links < kMostLinks; ++links) {
    place = fs::weakly_canonical(place, error);
    if (error) break;
    const fs::path link = fs::read_symlink(place, error);
    if (error) return place;
    place = place.parent_path() / link;
  }
  return {};
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

fs::path companion(const fs::path& model, fs::path file) {
  std::error_code ignored;
  const fs::path named = fs::absolute(model, ignored);
  const fs::path wanted = fs::absolute(file, ignored);
  const fs::path real = destination(wanted);
  const bool inside = file.native().find('\0') == std::string::npos &&
                      lies_in(wanted.lexically_normal(), named.parent_path().lexically_normal()) &&
                      (lies_in(real, destination(named.parent_path())) ||
                       lies_in(real, destination(named).parent_path()));
  if (!inside) fail("{}: it lies outside the model's folder, or is a link to there", file.string());
  return file;
}

}  // namespace pullback::data
