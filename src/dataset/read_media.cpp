// Folders of pictures or sounds as a data set.
#include <algorithm>
#include <set>

#include "data/text.h"
#include "dataset/media_reader.h"
#include "dataset/sound_feeds.h"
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

/// The files of one medium in a folder, with their classes if the data is labelled.
class FolderListing {
 public:
  FolderListing(const DatasetBuilder& builder, Medium wanted) : medium(wanted) {
    if (!builder.options.labelled) {
      add(builder.path);
      return;
    }
    for (const fs::path& entry : sorted_entries(builder.path)) {
      const int64_t before = files.size();
      is_hidden(entry) ? skip(entry) : add(entry);
      if (files.size() == before) continue;
      if (!fs::is_directory(entry))
        fail("{}: the {} is in no class's folder", entry.string(), noun());
      const int64_t label = std::ssize(classes);
      for (int64_t i = before; i < files.size(); ++i) labels.append(&label, sizeof(label));
      classes.push_back(data::composed(entry.filename().string()));
    }
  }

  [[nodiscard]] const char* noun() const {
    return medium == Medium::kPicture ? "picture" : "sound";
  }

  Medium medium;
  data::TextList::Writer files;
  data::RowWriter labels;
  std::vector<std::string> classes;
  int64_t skipped = 0;
  std::string first_skipped;

 private:
  void skip(const fs::path& path) {
    if (skipped++ == 0) first_skipped = path;
  }

  void add(const fs::path& path) {
    if (!fs::is_directory(path))
      return medium_of(path) == medium ? files.append(path.native()) : skip(path);
    if (!folders_.insert(fs::canonical(path)).second)
      fail("{}: a link leads to this folder a second time", path.string());
    for (const fs::path& entry : sorted_entries(path)) is_hidden(entry) ? skip(entry) : add(entry);
  }

  /// Where the folders so far really lie. Links could otherwise lead round in circles.
  std::set<fs::path> folders_;
};

/// Sounds may come with pictures of their covers or spectra, so the model decides what is tried
/// first.
FolderListing list_folder(const DatasetBuilder& builder) {
  const bool hears = builder.options.sample_rate != 0 || known_sound_recipe(builder.module);
  FolderListing found(builder, hears ? Medium::kSound : Medium::kPicture);
  if (found.files.size() > 0) return found;
  return {builder, hears ? Medium::kPicture : Medium::kSound};
}

}  // namespace

void read_media_folder(DatasetBuilder& builder) {
  FolderListing found = list_folder(builder);
  const int64_t count = found.files.size();
  if (count == 0)
    fail("{}: the folder holds no pictures, sounds, IDX files or .npy files", builder.path);
  if (found.skipped > 0) {
    builder.note(fmt::format("skipped {} that are no {}s, such as {}", found.skipped, found.noun(),
                             found.first_skipped));
  }
  if (builder.options.labelled && !builder.options.labels.empty()) {
    fail("{}: {}s are labelled by their folders, not by {}", builder.path, found.noun(),
         option("label"));
  }
  add_files(builder, found.medium, {found.files.finish()}, [&] {
    builder.add_named_labels(found.labels.finish(DType::kInt64, {count}), found.classes, {});
  });
}

void read_media_file(DatasetBuilder& builder, bool is_sound) {
  if (builder.options.labelled) {
    fail("{}: it is one {}; give a table, or a folder with a folder for each class", builder.path,
         is_sound ? "sound" : "picture");
  }
  data::TextList::Writer name;
  name.append(builder.path);
  add_files(builder, is_sound ? Medium::kSound : Medium::kPicture, {name.finish()}, [] {});
}

}  // namespace pullback::dataset
