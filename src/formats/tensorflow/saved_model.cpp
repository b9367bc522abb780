#include "formats/tensorflow/saved_model.h"

#include <algorithm>

#include "data/storage.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMainFiles[] = {"saved_model.pb", "saved_model.pbtxt"};
constexpr const char* kCheckpoint = "variables/variables";
/// A hash of the weights. TensorFlow loads a model that has none.
constexpr const char* kFingerprint = "fingerprint.pb";
/// What TensorFlow and Keras write about one model, and must not outlast it.
constexpr const char* kDescriptions[] = {kFingerprint, "keras_metadata.pb",
                                         "debug/saved_model_debug_info.pb"};
/// No graph reads this folder, and users keep files of their own in it.
constexpr const char* kExtras = "assets.extra";
constexpr const char* kAssetFolders[] = {"assets", kExtras};
constexpr const char* kPreparation = "assets.extra/pullback.json";

/// Where version 1 of the preparation may lie.
formats::Paths side_files(const fs::path& folder) {
  return {folder / kPreparation,
          formats::side_files_of(platform::link_chain(folder).front()).back()};
}

/// Whether a folder holds anything but empty folders and what a killed save left.
bool holds_files(const fs::path& folder) {
  return std::any_of(fs::directory_iterator(folder), {}, [](const fs::directory_entry& entry) {
    if (entry.path().native().ends_with(platform::Staging::kSuffix)) return false;
    if (entry.is_symlink()) return !platform::Staging::is_link(entry);
    return !entry.is_directory() || holds_files(entry);
  });
}

/// Reports a failure of the file system as any other error.
void on_behalf_of(const fs::path& model, FunctionRef<void()> work) {
  try {
    work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}: {}", model.string(), error.path1().string(), error.code().message());
  }
}

}  // namespace

fs::path saved_model_file(const fs::path& folder) {
  std::error_code ignored;
  for (const char* name : kMainFiles) {
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  return {};
}

SavedModel::SavedModel(ParsedFile contents) : TensorFlowFile(std::move(contents)) {
  const fs::path folder = label();
  std::error_code ignored;
  folder_permissions_ =
      (fs::status(folder, ignored).permissions() & fs::perms::all) | fs::perms::owner_all;
  read_checkpoint(folder / kCheckpoint);
  restrict_like(folder);
  restrict_like((folder / kCheckpoint).parent_path());
  read_metadata(side_files(folder));
  try {
    on_behalf_of(folder, [&] {
      for (const char* name : kDescriptions) read_assets(name);
      for (const char* name : kAssetFolders) read_assets(name);
    });
  } catch (const Error& error) {
    missing_asset_ = error.what();
  }
}

std::string SavedModel::label() const {
  const fs::path parent = fs::path(main()->path()).parent_path();
  return parent.empty() ? "." : parent.string();
}

void SavedModel::read_assets(const fs::path& name) {
  const fs::path path = label() / name;
  // A hidden file is left behind, unless the graph names it, which `companion` then refuses.
  const std::string last = name.filename();
  const bool stray = last.starts_with('.') && main()->bytes().find(last) == std::string_view::npos;
  if (name == kPreparation || stray || !fs::exists(path)) return;
  platform::companion(main()->path(), path);
  if (!fs::is_directory(path)) {
    assets_[name] = platform::MappedFile::open(path, main()->in_place());
    return add_file(path);
  }
  if (fs::is_symlink(path)) {
    fail("{}: a link to a folder is not copied; put the folder in its place", path.string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    read_assets(name / entry.path().filename());
  }
}

fs::path SavedModel::folder_at(const fs::path& path) const {
  if (path.filename() != files()[0].filename())
    return path.has_filename() ? path : path.parent_path();
  return path.has_parent_path() ? path.parent_path() : ".";
}

formats::Paths SavedModel::targets(const fs::path& path) const {
  if (!missing_asset_.empty()) throw Error(missing_asset_);
  const fs::path folder = folder_at(path);
  formats::Paths paths{folder / files()[0].filename()};
  on_behalf_of(path, [&] {
    if (!fs::exists(folder)) return platform::check_writable(folder);
    if (!fs::is_directory(folder)) platform::cannot_write(path, ENOTDIR);
    if (saved_model_file(folder).empty() && holds_files(folder)) {
      fail("{}: this folder holds no SavedModel but other files; choose a new or empty one",
           path.string());
    }
    platform::check_writable(paths[0]);
  });
  for (const fs::path& file : checkpoint_targets(folder / kCheckpoint)) paths.push_back(file);
  for (const auto& asset : assets_) paths.push_back(folder / asset.first);
  for (const char* name : kDescriptions) paths.push_back(folder / name);
  return paths;
}

formats::Notes SavedModel::write(const formats::Destination& folder, const Changes& changes) const {
  const fs::path path = folder.path / files()[0].filename();
  platform::FileSet set(path, folder.permissions);
  write_checkpoint(set, path, folder.path / kCheckpoint, changes);
  auto assets = assets_;
  if (!changes.graph.empty() || !changes.variables.empty()) assets.erase(kFingerprint);
  formats::Notes notes;
  for (const auto& [name, asset] : assets) {
    const std::string_view bytes = asset->bytes();
    const fs::path place = folder.path / name;
    if (*name.begin() != kExtras || !fs::exists(place)) {
      set.write(place, [&](platform::AtomicFile& file) { file.write(bytes); });
    } else if (platform::MappedFile::open(place)->bytes() != bytes) {
      notes.push_back(fmt::format("{} is kept, though the source's differs", place.string()));
    }
  }
  for (const char* name : kDescriptions) {
    if (!assets.contains(name)) set.remove(folder.path / name);
  }
  for (const char* name : kMainFiles) {
    if (name != path.filename()) set.remove(folder.path / name);
  }
  set.write(path, [&](platform::AtomicFile& file) { write_graph(file, changes); });
  if (!folder.trial) set.commit();
  return notes;
}

formats::Notes SavedModel::save(const formats::Destination& to, const formats::Weights& changed,
                                const formats::Metadata& added) const {
  const fs::path folder = folder_at(to.path);
  formats::Notes notes;
  const Changes changes =
      sort_changes(to.path, changed, pack_metadata(added, side_files(folder), notes));
  on_behalf_of(to.path, [&] {
    const fs::path real = platform::real_path(folder);
    if (!fs::exists(real)) {
      const platform::Staging staging(real, to.path);
      const fs::path fresh = staging.slot(0);
      platform::make_folder(fresh, folder_permissions_, to.path);
      data::located(to.path, [&] { write({fresh, to.permissions, to.trial}, changes); });
      if (to.trial) return;
      if (std::rename(fresh.c_str(), real.c_str()) == 0)
        return platform::flush_folder(real.parent_path());
      // A failed rename is no error if another writer has put a model there first.
      if (saved_model_file(real).empty()) platform::cannot_write(to.path);
    }
    platform::Staging::clear(real);
    for (std::string& note : write({folder, to.permissions, to.trial}, changes))
      notes.push_back(std::move(note));
  });
  return notes;
}

}  // namespace pullback::tensorflow
