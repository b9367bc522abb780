// Folders of pictures as a data set.
#include <algorithm>
#include <set>

#include "data/arrays.h"
#include "data/text.h"
#include "dataset/builder.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), {});
  std::ranges::sort(entries);
  return entries;
}

struct PictureFiles {
  std::vector<std::string> files;
  std::vector<std::string> skipped;
  /// Where the folders so far really lie. Links could otherwise lead round in circles.
  std::set<fs::path> folders;

  void add(const fs::path& path) {
    constexpr std::string_view kRead[] = {".png",  ".jpg", ".jpeg", ".jpe",
                                          ".jfif", ".bmp", ".pgm",  ".ppm"};
    constexpr std::string_view kUnread[] = {".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"};
    const std::string extension = data::extension_of(path);
    if (fs::is_directory(path)) {
      if (!folders.insert(fs::canonical(path)).second) {
        fail("{}: a link leads to this folder a second time", path.string());
      }
      for (const fs::path& entry : sorted_entries(path)) {
        is_hidden(entry) ? skipped.push_back(entry) : add(entry);
      }
    } else if (std::ranges::count(kUnread, extension) > 0) {
      fail("{}: pictures of this format are not read; convert it to PNG or JPEG", path.string());
    } else {
      (std::ranges::count(kRead, extension) > 0 ? files : skipped).push_back(path);
    }
  }
};

}  // namespace

void read_pictures(DatasetBuilder& builder) {
  PictureFiles found;
  std::vector<std::string> classes;
  std::vector<int64_t> labels;
  const bool labelled = builder.options.labelled;
  if (!fs::is_directory(builder.path)) {
    if (labelled)
      fail("{}: it is one picture; give a folder with a folder for each class", builder.path);
    found.files = {builder.path};
  } else if (!labelled) {
    found.add(builder.path);
  }
  for (const fs::path& entry : labelled ? sorted_entries(builder.path) : std::vector<fs::path>()) {
    is_hidden(entry) ? found.skipped.push_back(entry) : found.add(entry);
    if (found.files.size() == labels.size()) continue;
    if (!fs::is_directory(entry)) fail("{}: the picture is in no class's folder", entry.string());
    labels.resize(found.files.size(), std::ssize(classes));
    classes.push_back(data::composed(entry.filename().string()));
  }
  if (found.files.empty())
    fail("{}: the folder holds no pictures, IDX files or .npy files", builder.path);
  if (!found.skipped.empty()) {
    builder.note(fmt::format("skipped {} that are no pictures, such as {}", found.skipped.size(),
                             found.skipped[0]));
  }

  if (labelled && !builder.options.labels.empty())
    fail("{}: pictures are labelled by their folders, not by {}", builder.path, option("label"));
  add_pictures(builder, {{found.files.begin(), found.files.end()}}, [&] {
    builder.add_named_labels(data::RowReader(Array::from_ints(labels)), classes, {});
  });
}

}  // namespace pullback::dataset
