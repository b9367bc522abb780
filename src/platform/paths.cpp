#include "platform/paths.h"

#include <algorithm>

#include "platform/file.h"

namespace pullback::platform {
namespace {

namespace fs = std::filesystem;
using LinkChain = std::vector<fs::path>;

constexpr size_t kMostLinks = 40;

/// `path` with the links among its folders followed, but not its last part.
fs::path in_real_folder(fs::path path) {
  if (!path.has_filename()) path = path.parent_path();
  const bool named = path.filename() != "." && path.filename() != "..";
  fs::path folder = named ? path.parent_path() : path;
  // `weakly_canonical` resolves only the part of a path that exists, and may then uncover more
  // links by dropping "missing/..". So it is repeated until nothing changes.
  for (size_t step = 0; step < kMostLinks; ++step) {
    std::error_code error;
    fs::path plain = fs::weakly_canonical(folder, error);
    if (error) return path;  // Whatever uses the path meets the same error, and reports it.
    if (!plain.has_filename()) plain = plain.parent_path();
    if (plain == folder) return named ? folder / path.filename() : folder;
    folder = plain;
  }
  return {};
}

bool is_in_blobs(const fs::path& place) { return place.parent_path().filename() == "blobs"; }

/// A Hugging Face cache links each file to REPOSITORY/blobs, and a large one from there on to
/// CACHE/blobs, which all repositories share.
bool is_blob_of_same_repository(const LinkChain& file, const LinkChain& model) {
  const auto blob = std::ranges::find_if(model, is_in_blobs);
  if (blob == model.end() || file.size() < 2) return false;
  const fs::path blobs = blob->parent_path();
  return file[file.size() - 2].parent_path() == blobs &&
         lies_in(file.back(), real_path(blobs.parent_path().parent_path() / "blobs"));
}

/// Whether the way to `path` takes a hidden name after it has left the way to `known`.
bool is_hidden(const fs::path& path, const fs::path& known, const fs::path& model) {
  const auto first = std::mismatch(path.begin(), path.end(), known.begin(), known.end()).first;
  // A model whose own name is hidden has companions that are named after it.
  const std::string own = model.stem().string() + '.';
  return std::any_of(first, path.end(), [&](const fs::path& part) {
    return part.native().starts_with('.') && !part.native().starts_with(own);
  });
}

}  // namespace

LinkChain link_chain(const fs::path& path) {
  std::error_code no_link;
  LinkChain chain;
  for (fs::path next = fs::absolute(path, no_link); chain.size() <= kMostLinks;) {
    const fs::path place = in_real_folder(next);
    if (place.empty()) break;
    chain.push_back(place);
    next = place.parent_path() / fs::read_symlink(place, no_link);
    if (no_link) return chain;
  }
  return {};
}

fs::path real_path(const fs::path& path) {
  const LinkChain chain = link_chain(path);
  return chain.empty() ? fs::path() : chain.back();
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !path.empty() && !relative.empty() && *relative.begin() != "..";
}

fs::path shortened(const fs::path& path) {
  std::error_code gone;
  const fs::path here = fs::current_path(gone);
  return lies_in(path, here) ? path.lexically_relative(here) : path;
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, ignored) || real_path(a) == real_path(b));
}

bool is_cached_blob(const fs::path& path) {
  return std::ranges::any_of(link_chain(path), [](const fs::path& place) {
    const fs::path above = place.parent_path().parent_path();
    std::error_code ignored;
    return (is_in_blobs(place) && fs::is_directory(above / "snapshots", ignored)) ||
           fs::exists(above / ".huggingface-shared-blobs", ignored);
  });
}

fs::path companion(const fs::path& model, fs::path file, const fs::path& folder) {
  std::error_code ignored;
  const fs::path named = fs::absolute(model, ignored).lexically_normal();
  const fs::path wanted = fs::absolute(file, ignored).lexically_normal();
  const fs::path home = folder.empty() ? fs::absolute(model, ignored).parent_path() : folder;
  const LinkChain of_model = link_chain(model);
  const LinkChain of_file = link_chain(file);
  const auto holds_it = [&](const fs::path& place) {
    return lies_in(of_file.back(), place.parent_path());
  };
  const bool inside =
      file.native().find('\0') == std::string::npos && !of_file.empty() && !of_model.empty() &&
      lies_in(wanted, home.lexically_normal()) &&
      (lies_in(of_file.back(), real_path(home)) || std::ranges::any_of(of_model, holds_it) ||
       is_blob_of_same_repository(of_file, of_model));
  if (!inside) fail_at(file, "it lies outside the model's folder, or is a link to there");
  const auto hides_it = [&](const fs::path& place) {
    return is_hidden(of_file.back(), place, named);
  };
  if (is_hidden(wanted, named, named) || std::ranges::all_of(of_model, hides_it)) {
    fail_at(file, "it is hidden or is a link to a hidden file, which a model may not name");
  }
  if (fs::is_other(of_file.back(), ignored)) fail_at(file, "it is not a regular file");
  return file;
}

}  // namespace pullback::platform
