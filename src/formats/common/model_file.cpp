#include "formats/common/model_file.h"

#include <algorithm>

#include "data/arrays.h"
#include "data/json.h"
#include "data/storage.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::formats {

namespace fs = std::filesystem;
using data::Json;

/// Of the text that holds a model's metadata.
constexpr int64_t kPackedVersion = 1;

ModelFile::ModelFile(std::shared_ptr<const platform::MappedFile> main, Metadata stored)
    : main_(std::move(main)), stored_(std::move(stored)) {
  add_file(main_->path());
}

void ModelFile::add_file(const fs::path& path) {
  files_.push_back(fs::absolute(path));
  restrict_like(path);
}

void ModelFile::restrict_like(const fs::path& path) {
  permissions_ &= platform::allowed_in_copies(path);
}

bool ModelFile::ends_in(const fs::path& path, std::string_view extension) const {
  const std::string given = data::extension_of(path);
  return given == extension || (given != ".onnx" && given == data::extension_of(main_->path()));
}

std::string ModelFile::metadata(const std::string& key) const {
  const auto found = stored_.find(key);
  return found == stored_.end() ? "" : found->second;
}

void ModelFile::unpack_metadata(std::string_view packed, const Paths& side_files) {
  has_packed_metadata_ = !packed.empty();
  if (has_packed_metadata_) {
    return data::located(main_->path() + ": its metadata", [&] {
      const Json json = Json::parse(packed);
      if (json["version"].integer() != kPackedVersion)
        fail("its version is {}, and only {} can be read", json["version"].dump(), kPackedVersion);
      for (const auto& [key, text] : json["entries"].members()) stored_[key] = text.text();
    });
  }
  std::error_code ignored;
  for (const fs::path& side : side_files) {
    if (!fs::exists(side, ignored)) continue;
    // "MODEL.pullback.json" is a companion of that name, which may be a link's or a folder's.
    const bool beside = side.stem().extension() == ".pullback";
    const fs::path model =
        beside ? side.parent_path() / side.stem().stem() : fs::path(main_->path());
    stored_[kPreparationKey] =
        platform::MappedFile::open(platform::companion(model, side))->bytes();
    return add_file(side_file_ = side);
  }
}

std::string ModelFile::pack_metadata(const Metadata& added, const Paths& side_files,
                                     Notes& notes) const {
  bool needed = has_packed_metadata_;
  std::error_code ignored;
  for (const fs::path& side : side_files) {
    if (!fs::exists(side, ignored)) continue;
    needed = true;
    notes.push_back(unneeded("the model", platform::shortened(side)));
  }
  Metadata all = added;
  all.insert(stored_.begin(), stored_.end());
  std::erase_if(all, [](const auto& entry) { return entry.second.empty(); });
  if (all.empty() && !needed) return "";
  const Json::Members entries(all.begin(), all.end());
  return Json::object({{"version", kPackedVersion}, {"entries", entries}}).dump();
}

Paths ModelFile::targets(const fs::path& path) const {
  platform::check_writable(path);
  return {path};
}

Paths side_files_of(const fs::path& model) {
  Paths places = platform::link_chain(model);
  if (places.empty()) places.push_back(model);
  places[0] = model;
  std::ranges::reverse(places);
  for (fs::path& place : places) place += ".pullback.json";
  return places;
}

void write_model(const Destination& to, const platform::FileSet::Writer& write_main,
                 const std::function<void(platform::FileSet&)>& write_rest) {
  if (platform::is_stream(to.path)) {
    platform::AtomicFile stream(to.path);
    write_main(stream);
    return stream.commit();
  }
  const fs::path path = fs::is_symlink(to.path) ? platform::write_target(to.path) : to.path;
  platform::FileSet files(path, to.permissions);
  if (write_rest) write_rest(files);
  files.write(path, write_main);
  if (!to.trial) files.commit();
}

std::string unneeded(const fs::path& model, const fs::path& file) {
  return fmt::format("{} no longer needs {}, which can be deleted unless another model does",
                     model.string(), file.string());
}

}  // namespace pullback::formats
