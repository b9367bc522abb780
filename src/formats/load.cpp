// Telling a file's format by its content.
#include "pullback/load.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/companions.h"
#include "formats/formats.h"
#include "formats/onnx/model_folder.h"
#include "formats/port_grids.h"
#include "graph/builder.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;
using formats::kFormats;
using formats::ModelFormat;

/// A kind of file that people try to load. It is recognised, and never parsed or unpickled.
struct OtherFileKind {
  size_t offset;
  std::string_view magic;
  /// For a zip archive: part of the name of one of its members.
  std::string_view member;
  std::string_view advice;
};

constexpr std::string_view kZip = "PK\x03\x04";
constexpr std::string_view kPyTorchCheckpoint =
    "this is a PyTorch checkpoint, which needs the model's source code. Load it there and call "
    "torch.onnx.export(model, example_inputs, \"model.onnx\")";

constexpr auto kOtherFileKinds = std::to_array<OtherFileKind>({
    {0, kZip, "/constants.pkl",
     "this is a PyTorch TorchScript archive. Convert it in Python: "
     "torch.onnx.export(torch.jit.load(FILE), example_inputs, \"model.onnx\", dynamo=False)"},
    {0, kZip, "/archive_format",
     "this is a PyTorch exported program. Convert it in Python: "
     "torch.onnx.export(torch.export.load(FILE), f=\"model.onnx\")"},
    {0, kZip, "data.pkl", kPyTorchCheckpoint},
    {0, kZip, ".sdnb",
     "this is a SameDiff SDZ archive, which is not supported. Load it in ND4J and write a .fb "
     "file with SameDiff.asFlatFile"},
    {0, "SDNB", "",
     "this is a SameDiff SDNB file, which is not supported. Load it in ND4J and write a .fb file "
     "with SameDiff.asFlatFile"},
    {0, kZip, ".npy", "this is a NumPy archive: it holds only arrays, and no graph"},
    {4, "ORTM", "", "this is ONNX Runtime's own format. Load the .onnx file that it was made from"},
    {0, "\x80\x02\x8a\x0a", "", kPyTorchCheckpoint},
    {0, "GGUF", "",
     "this is a GGUF file: it holds only weights, and no graph. Export the original model: "
     "optimum-cli export onnx --model NAME FOLDER"},
    {0, "version https://git-lfs", "",
     "this is a Git LFS pointer, not the model. Fetch the real file: git lfs pull"},
    {0, "\x93NUMPY", "", "this is a NumPy array, not a model"},
    {0, "\x1f\x8b", "", "this is a gzip file. Unpack it, and load the model inside"},
    {0, "<!DOCTYPE html", "", "this is a web page, not a model. Download the raw file instead"},
    {0, "<!doctype html", "", "this is a web page, not a model. Download the raw file instead"},
});

bool matches(const OtherFileKind& kind, std::string_view bytes) {
  // A zip archive ends with the list of its members.
  constexpr size_t kDirectory = 1 << 22;
  return bytes.size() > kind.offset && bytes.substr(kind.offset).starts_with(kind.magic) &&
         bytes.find(kind.member, bytes.size() - std::min(bytes.size(), kDirectory)) != bytes.npos;
}

bool is_safetensors(std::string_view bytes) {
  std::uint64_t header = 0;
  if (bytes.size() <= sizeof(header)) return false;
  std::memcpy(&header, bytes.data(), sizeof(header));
  return header <= UINT32_MAX && bytes[sizeof(header)] == '{';
}

bool is_pickle(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

/// What a file is and what to do with it, or nothing if it may be a model that we read.
std::string_view advice_for(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  for (const OtherFileKind& kind : kOtherFileKinds) {
    if (matches(kind, bytes)) return kind.advice;
  }
  if (is_safetensors(bytes)) {
    return "this is a safetensors file: it holds only weights, and no graph. Load them into their "
           "model and export that: torch.onnx.export(model, example_inputs, \"model.onnx\")";
  }
  if (is_pickle(bytes)) {
    return "this is a Python pickle, which could run code and is never opened. Load it where it "
           "was made and export it: torch.onnx.export for PyTorch, skl2onnx for scikit-learn";
  }
  return "";
}

Graph load_as(const ModelFormat& format, std::shared_ptr<const platform::MappedFile> file,
              const LoadOptions& options) {
  if (!format.has_signatures && !options.signature.empty()) {
    fail("{}: this {} model has no signatures to choose from", file->path(), format.name);
  }
  const auto module = std::make_shared<ir::Module>();
  module->label = file->path();
  const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
  module->source = format.load(*module, std::move(file), options);
  formats::name_real_ports(*module);
  return ir::wrap(module);
}

Graph load_file(const std::shared_ptr<const platform::MappedFile>& file,
                const LoadOptions& options) {
  const std::string_view advice = advice_for(file->bytes());
  if (!advice.empty()) fail("{}: {}", file->path(), advice);
  for (size_t i = kFormats.size(); i-- > 0;) {
    if (kFormats[i]->is_model(file->bytes())) return load_as(*kFormats[i], file, options);
  }
  if (file->bytes().starts_with(kZip))
    fail("{}: this is a zip archive. Unpack it, and load the model inside", file->path());
  fail("{}: this is not an {} model", file->path(), formats::list_formats(&ModelFormat::name));
}

Graph load_folder(const fs::path& path, const LoadOptions& options) {
  for (const ModelFormat* format : kFormats) {
    const fs::path file = format->main_file_in != nullptr ? format->main_file_in(path) : "";
    if (!file.empty())
      return load_as(*format, platform::MappedFile::open(file, options.mmap), options);
  }
  if (std::optional<Graph> graph = onnx::load_folder(path, options)) return *std::move(graph);
  fail("{}: this folder is not a SavedModel, and has no {} or {}; name the model file in it",
       path.string(), onnx::kWholeFile, onnx::kDecoderFile);
}

}  // namespace

std::string formats::list_formats(std::string_view ModelFormat::*member) {
  std::string text(kFormats[0]->*member);
  for (size_t i = 1; i < kFormats.size(); ++i) {
    text += fmt::format("{}{}", i + 1 < kFormats.size() ? ", " : " or ", kFormats[i]->*member);
  }
  return text;
}

Graph load(const fs::path& path, const LoadOptions& options) {
  std::error_code ignored;
  Graph graph = fs::is_directory(path, ignored)
                    ? load_folder(path, options)
                    : load_file(platform::MappedFile::open(path, options.mmap), options);
  formats::read_companions(*ir::module_of(graph), path);
  return graph;
}

Graph load_bytes(std::string_view bytes, const LoadOptions& options) {
  // The path lies in a folder that has no other files to refer to.
  return load_file(platform::MappedFile::copy_of(bytes, "<memory>/model"), options);
}

}  // namespace pullback
