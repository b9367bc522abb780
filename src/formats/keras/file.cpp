#include "formats/keras/file.h"

#include <algorithm>

#include "analysis/named_loss.h"
#include "data/arrays.h"
#include "data/storage.h"
#include "data/zip_archive.h"
#include "formats/common/new_head.h"
#include "formats/common/warning.h"
#include "formats/formats.h"
#include "formats/keras/container.h"
#include "formats/keras/edits.h"
#include "formats/keras/translator.h"
#include "formats/keras/weights.h"
#include "platform/paths.h"

namespace pullback::keras {
namespace {

namespace fs = std::filesystem;
using data::Hdf5File;

/// The attribute of the HDF5 file's root that holds our metadata. Keras passes over it.
constexpr const char* kMetadataAttribute = "pullback";
constexpr const char* kOutputNameKey = "pullback.output_name";
constexpr std::string_view kAssets = "assets";

bool is_model(std::string_view bytes) {
  return bytes.starts_with(Hdf5File::kMagic) || data::ZipArchive::mentions(bytes, "model.weights.");
}

fs::path main_file_in(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::is_regular_file(folder / name, ignored); };
  return has(kConfigFile) && has(kWeightsFile) ? folder / kConfigFile : fs::path();
}

Hdf5File read_weights(std::string_view bytes) {
  Hdf5File file;
  data::located(kWeightsFile, [&] { file = Hdf5File::read(bytes, kOptimizerGroups); });
  return file;
}

void store_weights(const KerasLayer& model, const formats::Weights& changed, Hdf5File& file) {
  for_each_layer(model, [&](const KerasLayer& layer) {
    for (const LayerWeight& weight : layer.weights) {
      const auto found = changed.find(weight.key);
      if (found == changed.end() || weight.place.empty()) continue;
      data::located(fmt::format("weight \"{}\"", weight.key), [&] {
        data::Hdf5Object& dataset = file.objects.at(weight.place);
        Array values = found->second;
        // A head may be a 1x1 convolution in the file.
        if (weight.key == formats::NewHead::kWeightKey)
          values = values.reshaped(dataset.value.array().shape);
        dataset.value = dataset.value.replaced(values, is_bfloat16(dataset));
      });
    }
  });
}

/// The first layer whose kernel Theano flipped, and which is read as it lies; or null.
const KerasLayer* unflipped_layer(const KerasContents& contents) {
  if (contents.version.major != 2 || !contents.version.on_theano) return nullptr;
  const auto has_taps = [&](const LayerWeight& weight) {
    if (weight.place.empty()) return false;
    const Dims shape = contents.weights.objects.at(weight.place).value.array().shape;
    return shape.size() > 2 && product(shape.sub(0, shape.size() - 2)) > 1;
  };
  const KerasLayer* found = nullptr;
  for_each_layer(contents.model, [&](const KerasLayer& layer) {
    if (found == nullptr && !layer.is_custom &&
        layer.class_name.find("Conv") != std::string::npos &&
        std::ranges::any_of(layer.weights, has_taps))
      found = &layer;
  });
  return found;
}

std::string warning_for(const KerasContents& contents) {
  const KerasLayer* layer = unflipped_layer(contents);
  if (layer == nullptr) return "";
  return fmt::format(
      "Theano flipped the kernels of convolutions such as \"{}\". They are read as tf-keras reads "
      "them, without that, so the results are not Theano's. To flip them, see \"Files from "
      "Theano\" in the manual's keras.md",
      layer->path);
}

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> mapped,
                                               const LoadOptions& options) {
  const auto file = std::make_shared<KerasFile>(std::move(mapped));
  file->translate(module, options);
  return file;
}

}  // namespace

KerasFile::KerasFile(std::shared_ptr<const platform::MappedFile> mapped, KerasContents contents)
    : ModelFile(std::move(mapped)), contents_(std::move(contents)), is_edited_(true) {
  read_metadata();
}

KerasFile::KerasFile(std::shared_ptr<const platform::MappedFile> mapped)
    : ModelFile(std::move(mapped)) {
  const std::string_view bytes = main()->bytes();
  if (!is_model(bytes)) {
    read_folder();
  } else if (bytes.starts_with(Hdf5File::kMagic)) {
    data::located(label(), [&] { contents_ = read_h5(Hdf5File::read(bytes, kOptimizerGroups)); });
  } else {
    data::located(label(), [&] {
      const data::ZipArchive archive(bytes);
      for (const std::string& name : archive.names()) {
        if (!archive.contains(member_prefix_ + kWeightsFile) &&
            name.ends_with(std::string("/") + kWeightsFile))
          member_prefix_ = name.substr(0, name.rfind('/') + 1);
      }
      std::map<std::string, std::string> files;
      for (const std::string& name : archive.names()) {
        if (!name.starts_with(member_prefix_) || name.ends_with('/')) continue;
        const std::string inner = name.substr(member_prefix_.size());
        if (inner == kConfigFile || inner == kMetadataFile || inner.starts_with(kAssets))
          files[inner] = archive.read(name);
      }
      contents_ = read_archive(std::move(files), read_weights(original_weights()));
    });
  }
  read_metadata();
}

void KerasFile::read_folder() {
  const fs::path path = main()->path();
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const auto open = [&](const fs::path& file) {
    add_file(platform::companion(path, file));
    return platform::MappedFile::open(file, main()->in_place());
  };
  weights_file_ = open(folder / kWeightsFile);
  restrict_like(folder);
  std::map<std::string, std::string> files{{kConfigFile, std::string(main()->bytes())}};
  files[kMetadataFile] = open(folder / kMetadataFile)->bytes();
  std::error_code error;
  for (fs::recursive_directory_iterator at(folder / kAssets, error); at != end(at);
       at.increment(error)) {
    if (!at->is_directory(error) && !at->path().filename().string().starts_with('.'))
      files[at->path().lexically_relative(folder)] = open(at->path())->bytes();
  }
  data::located(label(), [&] {
    contents_ = read_archive(std::move(files), read_weights(weights_file_->bytes()));
  });
}

void KerasFile::read_metadata() {
  std::string packed;
  data::located(label(), [&] {
    if (const auto* value = contents_.weights.attribute("", kMetadataAttribute))
      packed = value->text();
  });
  unpack_metadata(packed, {});
  contents_.output_name = ModelFile::metadata(kOutputNameKey);
}

std::string KerasFile::label() const {
  const fs::path path = main()->path();
  if (!weights_file_) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

void KerasFile::translate(ir::Module& module, const LoadOptions& options) {
  module.label = label();
  has_custom_objects_ |= !options.custom_objects.empty();
  sources_ = KerasTranslator(contents_, module, options).translate();
  output_names_.clear();
  for (const ir::Value* output : module.outputs()) output_names_.push_back(module.name_of(output));
}

std::string KerasFile::description() const {
  const KerasVersion& version = contents_.version;
  return fmt::format("Keras {}.{}{}, {}", version.major, version.minor,
                     version.on_theano ? " on Theano" : "",
                     contents_.is_archive ? ".keras" : ".h5");
}

std::string KerasFile::metadata(const std::string& key) const {
  if (key == analysis::kNamedLossesKey) return named_losses(contents_, output_names_);
  if (key == formats::kWarningKey) return warning_for(contents_);
  return ModelFile::metadata(key);
}

bool KerasFile::writes_folder(const fs::path& path) const {
  return weights_file_ && data::extension_of(path) != ".keras";
}

bool KerasFile::suits(const fs::path& path) const {
  if (weights_file_) return data::extension_of(path).empty() || !writes_folder(path);
  return contents_.is_archive ? ends_in(path, ".keras")
                              : ends_in(path, ".h5") || ends_in(path, ".hdf5");
}

formats::Paths KerasFile::targets(const fs::path& path) const {
  if (!writes_folder(path)) return ModelFile::targets(path);
  std::error_code ignored;
  if (!fs::exists(path, ignored)) {
    platform::check_writable(path.has_filename() ? path : path.parent_path());
  } else if (!fs::is_directory(path, ignored) ||
             (main_file_in(path).empty() && !fs::is_empty(path, ignored))) {
    fail("{}: this is neither a Keras model's folder nor an empty one", path.string());
  } else {
    platform::check_writable(path / kConfigFile);
  }
  formats::Paths paths{path / kConfigFile, path / kWeightsFile};
  for (const auto& file : contents_.files) {
    if (file.first != kConfigFile) paths.push_back(path / file.first);
  }
  return paths;
}

std::string KerasFile::original_weights() const {
  if (weights_file_) return std::string(weights_file_->bytes());
  if (main()->bytes().starts_with(Hdf5File::kMagic)) return std::string(main()->bytes());
  return data::ZipArchive(main()->bytes()).read(member_prefix_ + kWeightsFile);
}

std::string KerasFile::weights_to_save(const formats::Weights& changed,
                                       const std::string& packed) const {
  const data::Hdf5Value* old = contents_.weights.attribute("", kMetadataAttribute);
  // The optimizer's state stays for as long as it belongs to the weights.
  const bool is_same_model = changed.empty() && !is_edited_;
  if (is_same_model && packed == (old != nullptr ? old->text() : "")) return original_weights();
  Hdf5File file = is_same_model ? Hdf5File::read(original_weights()) : contents_.weights;
  store_weights(contents_.model, changed, file);
  // The new weights go with kernels that are not flipped, in any Keras.
  if (!changed.empty() && unflipped_layer(contents_) != nullptr) {
    for (const char* group : {"model_weights", ""}) {
      if (file.attribute(group, "backend") != nullptr)
        file.objects[group].attributes["backend"] = data::Hdf5Value::from_text("tensorflow");
    }
  }
  if (!packed.empty())
    file.objects[""].attributes[kMetadataAttribute] = data::Hdf5Value::from_text(packed);
  return file.bytes();
}

void KerasFile::write_folder(const formats::Destination& to, std::string_view weights) const {
  const auto write_into = [&](const fs::path& folder) {
    const auto writer = [](std::string_view bytes) {
      return [bytes](platform::AtomicFile& file) { file.write(bytes); };
    };
    formats::write_model({folder / kConfigFile, to.permissions, to.trial},
                         writer(contents_.files.at(kConfigFile)), [&](platform::FileSet& set) {
                           set.write(folder / kWeightsFile, writer(weights));
                           for (const auto& [name, bytes] : contents_.files) {
                             if (name != kConfigFile) set.write(folder / name, writer(bytes));
                           }
                         });
  };
  std::error_code error;
  const fs::path folder =
      platform::real_path(to.path.has_filename() ? to.path : to.path.parent_path());
  if (fs::exists(folder, error)) return write_into(folder);
  const platform::Staging staging(folder, to.path);
  const fs::path fresh = staging.slot(0);
  platform::make_folder(
      fresh, (fs::status(label(), error).permissions() & fs::perms::all) | fs::perms::owner_all,
      to.path);
  write_into(fresh);
  if (to.trial) return;
  fs::rename(fresh, folder, error);
  if (error) platform::cannot_write(to.path, error.value());
  platform::flush_folder(folder.parent_path());
}

formats::Notes KerasFile::save(const formats::Destination& to, const formats::Weights& changed,
                               const formats::Metadata& added) const {
  formats::Notes notes;
  formats::Metadata entries = added;
  entries[kOutputNameKey] = contents_.output_name;
  entries.erase(analysis::kNamedLossesKey);
  const std::string packed = pack_metadata(entries, {}, notes);
  std::string bytes;
  data::located(to.path, [&] { bytes = weights_to_save(changed, packed); });
  if (writes_folder(to.path)) {
    write_folder(to, bytes);
    return notes;
  }
  if (weights_file_) {
    std::vector<std::pair<std::string, std::string>> members(contents_.files.begin(),
                                                             contents_.files.end());
    members.emplace_back(kWeightsFile, std::move(bytes));
    bytes = data::zip_bytes(members);
  } else if (contents_.is_archive) {
    const data::ZipArchive archive(main()->bytes());
    data::ZipChanges changes{{member_prefix_ + kWeightsFile, bytes}};
    if (is_edited_) {
      for (const std::string& name : archive.names()) {
        if (name.starts_with(member_prefix_ + std::string(kAssets))) changes[name] = std::nullopt;
      }
      for (const auto& [name, text] : contents_.files) changes[member_prefix_ + name] = text;
    }
    bytes = archive.changed(changes);
  }
  formats::write_model(to, [&](platform::AtomicFile& file) { file.write(bytes); });
  return notes;
}

std::shared_ptr<KerasFile> KerasFile::edited(KerasContents contents, ir::Module* module) const {
  for (KerasLayer& layer : contents.model.children) {
    if (layer.name != contents.head) continue;
    layer.weights.at(0).key = formats::NewHead::kWeightKey;
    layer.weights.at(1).key = formats::NewHead::kBiasKey;
  }
  auto copy = std::make_shared<KerasFile>(*this);
  copy->contents_ = std::move(contents);
  copy->is_edited_ = true;
  // Even with no module to fill, a further edit must find the values under their new names.
  const auto scratch = std::make_shared<ir::Module>();
  ir::Module& target = module != nullptr ? *module : *scratch;
  const ir::Scope top(target.root(), ir::Scope::kWithoutControl);
  copy->translate(target, {});
  return copy;
}

std::shared_ptr<const formats::ModelFile> KerasFile::with_scaling(
    const std::vector<formats::ValueScaling>& scalings) const {
  std::optional<KerasContents> scaled = add_scaling(contents_, sources_, scalings);
  return scaled ? edited(*std::move(scaled)) : nullptr;
}

std::shared_ptr<const formats::ModelFile> KerasFile::with_head(const formats::NewHead& head) const {
  std::optional<KerasContents> headed = add_head(contents_, sources_, head);
  return headed ? edited(*std::move(headed)) : nullptr;
}

/// The graph's own head for masks has its classes first, and Keras's users expect them last.
std::shared_ptr<const formats::ModelFile> KerasFile::load_with_head(
    ir::Module& module, const formats::NewHead& head, const formats::Weights& changed) const {
  if (head.picture == nullptr || has_custom_objects_) return nullptr;
  KerasContents current = contents_;
  store_weights(current.model, changed, current.weights);
  std::optional<KerasContents> headed = add_mask_head(current, sources_, head);
  return headed ? edited(*std::move(headed), &module) : nullptr;
}

}  // namespace pullback::keras

const pullback::formats::ModelFormat pullback::formats::kKeras{
    "keras", "Keras", keras::is_model, keras::load, keras::Importers::list, keras::main_file_in};
