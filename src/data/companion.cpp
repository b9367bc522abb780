#include "data/companion.h"

#include "tensor/fail.h"

namespace pullback::data {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !path.empty() && !relative.empty() && *relative.begin() != "..";
}

}  // namespace

// `weakly_canonical` resolves only the part of a path that exists, and may then uncover more links
// by dropping "missing/..". So it is repeated until nothing changes.
fs::path destination(const fs::path& path, std::error_code& error) {
  constexpr int kMostSteps = 40;
  fs::path place = fs::absolute(path, error);
  for (int step = 0; step < kMostSteps && !error; ++step) {
    fs::path plain = fs::weakly_canonical(place, error);
    if (!plain.has_filename()) plain = plain.parent_path();
    std::error_code no_link;
    const fs::path link = fs::read_symlink(plain, no_link);
    if (no_link && plain == place) return place;
    place = no_link ? plain : plain.parent_path() / link;
  }
  if (!error) error = std::make_error_code(std::errc::too_many_symbolic_link_levels);
  return {};
}

fs::path companion(const fs::path& model, fs::path file) {
  std::error_code ignored;
  const fs::path named = fs::absolute(model, ignored);
  const fs::path wanted = fs::absolute(file, ignored);
  const fs::path real = destination(wanted, ignored);
  const bool inside = file.native().find('\0') == std::string::npos &&
                      lies_in(wanted.lexically_normal(), named.parent_path().lexically_normal()) &&
                      (lies_in(real, destination(named.parent_path(), ignored)) ||
                       lies_in(real, destination(named, ignored).parent_path()));
  if (!inside) fail("{}: it lies outside the model's folder, or is a link to there", file.string());
  if (fs::is_other(real, ignored)) fail("{}: it is not a regular file", file.string());
  return file;
}

}  // namespace pullback::data
