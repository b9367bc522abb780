#include "formats/common/model_file.h"

#include "data/arrays.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::formats {

namespace fs = std::filesystem;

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

bool ModelFile::read_side_file(const fs::path& model, const fs::path& side) {
  std::error_code ignored;
  if (!fs::exists(side, ignored)) return false;
  std::string& text = stored_[kPreparationKey] =
      platform::MappedFile::open(platform::companion(model, side))->bytes();
  if (text.ends_with('\n')) text.pop_back();
  add_file(side_file_ = side);
  return true;
}

void ModelFile::read_side_file() {
  // A save through a link puts it beside the file itself, so the last place counts first.
  Paths places = platform::link_chain(main_->path());
  if (!places.empty()) places[0] = main_->path();
  while (!places.empty() && !read_side_file(places.back(), side_file_of(places.back())))
    places.pop_back();
}

std::string ModelFile::preparation(const Metadata& added) const {
  const auto found = added.find(kPreparationKey);
  return found == added.end() ? metadata(kPreparationKey) : found->second;
}

Paths ModelFile::targets(const fs::path& path) const {
  platform::check_writable(path);
  return {path, side_file_of(path)};
}

void ModelFile::save_with_side_file(const Destination& to, const Metadata& added,
                                    const platform::FileSet::Writer& write_main,
                                    FunctionRef<void(platform::FileSet&)> write_rest) const {
  const std::string text = preparation(added);
  if (platform::is_stream(to.path) && text.empty()) {
    platform::AtomicFile stream(to.path);
    write_main(stream);
    return stream.commit();
  }
  const fs::path path = fs::is_symlink(to.path) ? platform::write_target(to.path) : to.path;
  platform::FileSet files(path, to.permissions);
  write_rest(files);
  if (text.empty()) {
    files.remove(side_file_of(path));  // It describes the model that is replaced.
  } else {
    files.write(side_file_of(path), [&](platform::AtomicFile& file) { file.write(text + '\n'); });
  }
  files.write(path, write_main);
  if (!to.trial) files.commit();
}

fs::path side_file_of(const fs::path& model) { return model.string() + ".pullback.json"; }

std::string unneeded(const fs::path& model, const fs::path& file) {
  return fmt::format("{} no longer needs {}, which can be deleted unless another model does",
                     model.string(), file.string());
}

}  // namespace pullback::formats
