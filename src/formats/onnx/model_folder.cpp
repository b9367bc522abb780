#include "formats/onnx/model_folder.h"

#include <algorithm>
#include <set>

#include "formats/save.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

namespace fs = std::filesystem;

/// What transformers, optimum and ONNX Runtime GenAI read beside a model.
constexpr const char* kCompanions[] = {"added_tokens.json",
                                       "chat_template.jinja",
                                       "config.json",
                                       "genai_config.json",
                                       "generation_config.json",
                                       "merges.txt",
                                       "normalizer.json",
                                       "preprocessor_config.json",
                                       "processor_config.json",
                                       "sentencepiece.bpe.model",
                                       "source.spm",
                                       "special_tokens_map.json",
                                       "spiece.model",
                                       "target.spm",
                                       "tokenizer.json",
                                       "tokenizer.model",
                                       "tokenizer_config.json",
                                       "vocab.json",
                                       "vocab.txt"};

/// The merged decoder comes before the one whose name its own begins with.
constexpr std::string_view kRoles[] = {kWholeFile, kEncoderFile, kMergedDecoderFile, kDecoderFile,
                                       kCachedDecoderFile};

fs::path without_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

PartName part_name(const fs::path& file) {
  if (file.extension() != ".onnx") return {};
  const std::string stem = file.stem().string();
  for (const std::string_view role : kRoles) {
    const std::string_view start = role.substr(0, role.rfind('.'));
    if (!stem.starts_with(start)) continue;
    std::string variant = stem.substr(start.size());
    if (variant.empty() || variant.find_first_of("_-.") == 0) return {role, std::move(variant)};
  }
  return {};
}

ModelFolder::ModelFolder(const fs::path& folder, std::vector<FolderPart> parts,
                         analysis::Claims claims)
    : ModelFile(parts[0].file->main(), parts[0].file->stored_metadata()),
      parts_(std::move(parts)),
      claims_(std::move(claims)) {
  for (const FolderPart& part : parts_) {
    for (const fs::path& file : part.file->files()) {
      if (file != files()[0]) add_file(file);
    }
  }
  // Hubs keep the ONNX files in a folder "onnx" beside the others.
  const fs::path own = without_slash(fs::absolute(folder).lexically_normal());
  const fs::path top =
      own.filename() == "onnx" && !is_there(own / "config.json") ? own.parent_path() : own;
  for (const char* name : kCompanions) {
    std::error_code ignored;
    if (!fs::is_regular_file(top / name, ignored)) continue;
    companions_[name] = platform::MappedFile::open(
        platform::companion(main()->path(), top / name, top), main()->in_place());
    add_file(top / name);
  }
}

std::shared_ptr<const OnnxFile> ModelFolder::only_file() const {
  return parts_.size() == 1 ? parts_[0].file : nullptr;
}

std::string ModelFolder::description() const {
  const std::string text = parts_[0].file->description();
  return only_file() ? text : fmt::format("{}, in {} files", text, parts_.size());
}

std::string ModelFolder::metadata(const std::string& key) const {
  if (only_file() || key != analysis::kClaimsKey) return parts_[0].file->metadata(key);
  return analysis::to_text(claims_);
}

bool ModelFolder::suits(const fs::path& path) const { return !formats::is_onnx_name(path); }

formats::Paths ModelFolder::targets(const fs::path& path) const {
  const fs::path folder = without_slash(path);
  formats::Paths paths;
  for (const FolderPart& part : parts_) paths.push_back(folder / part.name);
  const bool holds_model = std::ranges::any_of(paths, is_there);
  for (const auto& companion : companions_) paths.push_back(folder / companion.first);
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) {
    platform::check_writable(folder);
    return paths;
  }
  if (!fs::is_directory(folder, ignored)) platform::cannot_write(path, ENOTDIR);
  // A runtime might prefer a file that is left from another model.
  formats::Paths foreign = holds_model ? formats::Paths() : paths;
  for (const std::string& variant : {std::string(), part_name(paths[0]).variant}) {
    for (const std::string_view role : kRoles) {
      const fs::path file =
          paths[0].parent_path() / (fs::path(role).stem().string() + variant + ".onnx");
      if (std::ranges::count(paths, file) == 0) foreign.push_back(file);
    }
  }
  if (const auto found = std::ranges::find_if(foreign, is_there); found != foreign.end()) {
    fail("{}: this folder holds {}, which belongs to another model; choose a new or empty one",
         path.string(), found->filename().string());
  }
  for (const fs::path& file : paths) {
    if (is_there(file.parent_path())) platform::check_writable(file);
  }
  return paths;
}

formats::Weights ModelFolder::weights_of(const FolderPart& part,
                                         const formats::Weights& changed) const {
  if (only_file()) return changed;
  if (!changed.empty() && !part.stray_weight.empty()) {
    fail(
        "{}: its weight \"{}\" has no equal in {}, so the files cannot be tuned as one; export "
        "them again, or move this one out of the folder",
        part.file->main()->path(), part.stray_weight, parts_[0].name.string());
  }
  formats::Weights own;
  for (const auto& [key, place] : part.places) {
    const auto found = changed.find(key);
    if (found == changed.end()) continue;
    own[place.key] = place.transposed ? found->second.transposed({1, 0}) : found->second;
  }
  return own;
}

void ModelFolder::write(const formats::Destination& folder, const formats::Weights& changed,
                        const formats::Metadata& added) const {
  for (const FolderPart& part : parts_) {
    part.file->save({folder.path / part.name, folder.permissions, folder.trial},
                    weights_of(part, changed),
                    &part == parts_.data() ? added : formats::Metadata());
  }
  for (const auto& [name, file] : companions_) {
    platform::AtomicFile copy(folder.path / name, folder.permissions);
    copy.write(file->bytes());
    copy.commit();
  }
}

formats::Notes ModelFolder::replace(const formats::Destination& folder,
                                    const formats::Weights& changed,
                                    const formats::Metadata& added) const {
  platform::Staging staging(folder.path / parts_[0].name.filename(), folder.path);
  const fs::path fresh = staging.slot(SIZE_MAX);
  const fs::path inner = parts_[0].name.parent_path();
  fs::create_directories(fresh / inner);
  // External data never replaces a file, so empty ones stand for the names that are taken.
  std::set<fs::path> taken;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.path / inner, missing)) {
    const fs::path name = entry.path().filename();
    const auto names_it = [&](const FolderPart& part) {
      return name.string().starts_with(part.name.filename().string());
    };
    if (name.string().ends_with("data") && std::ranges::any_of(parts_, names_it))
      platform::write_file(fresh / *taken.insert(inner / name).first, "");
  }
  write({fresh, folder.permissions, folder.trial}, changed, added);
  if (folder.trial) return {};

  formats::Paths places;
  for (const fs::path& file : formats::Paths(fs::recursive_directory_iterator(fresh), {})) {
    const fs::path name = file.lexically_relative(fresh);
    if (fs::is_directory(file) || taken.contains(name)) continue;
    fs::rename(file, staging.slot(places.size()));
    places.push_back(folder.path / name);
  }
  fs::create_directories(folder.path / inner);
  staging.commit(places);
  formats::Notes notes;
  for (const fs::path& name : taken)
    notes.push_back(formats::unneeded("the model", platform::shortened(folder.path / name)));
  return notes;
}

formats::Notes ModelFolder::save(const formats::Destination& to, const formats::Weights& changed,
                                 const formats::Metadata& added) const {
  try {
    const fs::path real =
        without_slash(platform::real_path(without_slash(to.path)).lexically_normal());
    if (fs::exists(real)) return replace({real, to.permissions, to.trial}, changed, added);
    const platform::Staging staging(real, to.path);
    const fs::path fresh = staging.slot(0);
    fs::create_directories(fresh / parts_[0].name.parent_path());
    write({fresh, to.permissions, to.trial}, changed, added);
    if (to.trial) return {};
    fs::rename(fresh, real);
    platform::flush_folder(real.parent_path());
    return {};
  } catch (const fs::filesystem_error& error) {
    fail("{}: cannot write it: {}", to.path.string(), error.code().message());
  }
}

}  // namespace pullback::onnx
