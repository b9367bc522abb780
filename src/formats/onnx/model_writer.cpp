#include "formats/onnx/model_writer.h"

#include <algorithm>
#include <span>

#include "formats/formats.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/schema.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

namespace fs = std::filesystem;

/// External tensors start on a page, so that they can be mapped.
constexpr size_t kPage = 4096;

fs::path data_name(const fs::path& model, int number) {
  return model.string() + (number == 0 ? ".data" : fmt::format(".{}.data", number));
}

/// Whether some `path[0]` in `message` holds a `path[1]`, and so on.
bool has_field(const protobuf::Message& message, std::span<const std::uint32_t> path) {
  for (const protobuf::Field& field : message) {
    if (field.number() == path[0] &&
        (path.size() == 1 || has_field(field.message(), path.subspan(1))))
      return true;
  }
  return false;
}

/// The files that the model at `path` names; none if that is no whole ONNX model. Unless
/// `thorough`, a model is parsed only if an initialiser of its main graph is external.
formats::Paths data_of(const fs::path& path, bool thorough) {
  constexpr std::uint32_t kExternalInitializer[] = {
      field::model::kGraph, field::graph::kInitializer, field::tensor::kExternalData};
  try {
    const std::shared_ptr<const platform::MappedFile> file = platform::MappedFile::open(path, true);
    if (!formats::kOnnx.is_model(file->bytes())) return {};
    if (!thorough && !has_field(protobuf::Message(file->bytes()), kExternalInitializer)) return {};
    return external_files(*parse_model(file));
  } catch (const Error&) {
    return {};
  }
}

bool is_named_by_a_neighbour(const fs::path& data) {
  const auto is_it = [&](const fs::path& named) { return platform::same_file(named, data); };
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(data.parent_path(), error)) {
    if (entry.is_regular_file(error) && std::ranges::any_of(data_of(entry, true), is_it))
      return true;
  }
  return static_cast<bool>(error);
}

/// The data files that this thread wrote. A loop that saves after each epoch would fill the disk
/// with them, so they are the one kind that a save removes.
thread_local std::map<fs::path, fs::file_time_type> written;

bool remove_if_ours(const fs::path& data) {
  std::error_code error;
  const auto entry = written.extract(platform::real_path(data));
  return entry && entry.mapped() == fs::last_write_time(data, error) &&
         !is_named_by_a_neighbour(entry.key()) && fs::remove(data, error);
}

}  // namespace

ModelWriter::ModelWriter(const formats::Destination& to)
    : to_(to), file_(to.path, to.permissions) {}

ModelWriter::~ModelWriter() {
  std::error_code ignored;
  if (orphan_) fs::remove(data_path_, ignored);
}

formats::Paths ModelWriter::targets(const fs::path& path) {
  platform::check_writable(path);
  std::error_code ignored;
  int number = 0;
  while (fs::exists(fs::symlink_status(data_name(path, number), ignored))) ++number;
  return {path, data_name(path, number)};
}

size_t ModelWriter::append(FunctionRef<void(protobuf::ByteSink)> write) {
  if (!data_) {
    // Runtimes look for the data beside the name that they are given, be that the link or the file.
    if (platform::write_target(to_.path).parent_path() !=
        platform::link_chain(to_.path)[0].parent_path()) {
      fail(
          "{}: it is a link to another folder, but its external data must lie beside it; name the "
          "file itself",
          to_.path.string());
    }
    data_.emplace(file_, to_.path.filename().string() + ".data");
  }
  data_->write(std::string(-data_->size() % kPage, '\0'));
  const size_t offset = data_->size();
  write([&](std::string_view bytes) { data_->write(bytes); });
  return offset;
}

std::string ModelWriter::finish_data() {
  if (!data_) return "";
  data_->flush();
  // Another writer might remove the data file that this one finds it can share.
  file_.take_turn();
  for (int number = 0;; ++number) {
    data_path_ = platform::companion(to_.path, data_name(to_.path, number));
    if (to_.trial || data_->equals(data_path_) || (orphan_ = data_->commit_as_new(data_path_))) {
      return data_path_.filename();
    }
  }
}

formats::Notes ModelWriter::commit(const protobuf::Builder& model) {
  if (model.size() > INT32_MAX) {
    fail("{}: the model has 2 GiB besides its external data, which ONNX cannot hold",
         to_.path.string());
  }
  model.write([&](std::string_view bytes) { file_.write(bytes); });
  file_.flush();
  if (to_.trial) return {};
  formats::Paths replaced;
  if (!platform::is_stream(to_.path)) {
    file_.take_turn();
    replaced = data_of(to_.path, data_.has_value());
  }
  file_.commit();
  std::error_code ignored;
  if (std::exchange(orphan_, false)) {
    written[platform::real_path(data_path_)] = fs::last_write_time(data_path_, ignored);
  }
  formats::Notes notes;
  for (const fs::path& old : replaced) {
    if (platform::same_file(old, data_path_) || remove_if_ours(old)) continue;
    notes.push_back(formats::unneeded(to_.path, platform::shortened(old)));
  }
  return notes;
}

}  // namespace pullback::onnx
