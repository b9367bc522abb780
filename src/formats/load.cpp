// Telling a file's format by its content.
#include "pullback/load.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/onnx/onnx.h"
#include "formats/samediff/samediff.h"
#include "formats/tensorflow/tensorflow.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using File = std::shared_ptr<const platform::MappedFile>;

/// What the user named.
struct Given {
  fs::path path;
  File file;  ///< Null for a folder.
  LoadOptions options;

  [[nodiscard]] std::string_view bytes() const { return file ? file->bytes() : ""; }
};

struct Format {
  bool (*matches)(const Given&);
  Graph (*load)(const Given&);
};

void refuse_signature(const Given& given, std::string_view model) {
  if (!given.options.signature.empty()) {
    fail("{}: {} has no signatures to choose from", given.path.string(), model);
  }
}

Graph load_onnx(const Given& given) {
  refuse_signature(given, "an ONNX model");
  return onnx::load(given.file);
}

Graph load_samediff(const Given& given) {
  refuse_signature(given, "a SameDiff file");
  return samediff::load(given.file);
}

bool is_tensorflow(const Given& given) {
  return given.file ? tensorflow::is_model(given.bytes())
                    : !tensorflow::saved_model_file(given.path).empty();
}

Graph load_tensorflow(const Given& given) {
  const File file = given.file ? given.file
                               : platform::MappedFile::open(
                                     tensorflow::saved_model_file(given.path), given.options.mmap);
  return tensorflow::load(file, given.options);
}

constexpr std::array kFormats = {
    Format{[](const Given& given) { return samediff::is_model(given.bytes()); }, load_samediff},
    Format{is_tensorflow, load_tensorflow},
    Format{[](const Given& given) { return onnx::is_model(given.bytes()); }, load_onnx},
};

/// A kind of file that people try to load. It is recognised, and never parsed or unpickled.
struct Foreign {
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

constexpr auto kForeign = std::to_array<Foreign>({
    {0, kZip, "model.weights.",
     "this is a Keras archive. Convert it in Python: "
     "keras.saving.load_model(FILE).export(\"model.onnx\", format=\"onnx\")"},
    {0, kZip, "/constants.pkl",
     "this is a PyTorch TorchScript archive. Convert it in Python: "
     "torch.onnx.export(torch.jit.load(FILE), example_inputs, \"model.onnx\", dynamo=False)"},
    {0, kZip, "/archive_format",
     "this is a PyTorch exported program. Convert it in Python: "
     "torch.onnx.export(torch.export.load(FILE), f=\"model.onnx\")"},
    {0, kZip, "data.pkl", kPyTorchCheckpoint},
    {0, kZip, "coefficients.bin",
     "this is a DL4J model archive, which only DL4J reads. If the model was imported from Keras, "
     "export that one: model.export(\"model.onnx\", format=\"onnx\"). Otherwise write its weights "
     "with Nd4j.writeAsNumpy and build the network in code"},
    {0, kZip, ".sdnb",
     "this is a SameDiff SDZ archive, which is not supported. Load it in ND4J and write a .fb "
     "file with SameDiff.asFlatFile"},
    {0, "SDNB", "",
     "this is a SameDiff SDNB file, which is not supported. Load it in ND4J and write a .fb file "
     "with SameDiff.asFlatFile"},
    {0, kZip, ".npy", "this is a NumPy archive: it holds only arrays, and no graph"},
    {0, kZip, "", "this is a zip archive. Unpack it, and load the model inside"},
    {0, "\x89HDF\r\n\x1a\n", "",
     "this is an HDF5 file. If it holds a whole Keras model and not only weights, convert it in "
     "Python: keras.saving.load_model(FILE).export(\"model.onnx\", format=\"onnx\")"},
    {4, "TFL3", "",
     "this is a TFLite model. Convert it: "
     "python -m tf2onnx.convert --tflite FILE --output model.onnx"},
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

bool matches(const Foreign& foreign, std::string_view bytes) {
  // A zip archive ends with the list of its members.
  constexpr size_t kDirectory = 1 << 22;
  return bytes.size() > foreign.offset && bytes.substr(foreign.offset).starts_with(foreign.magic) &&
         bytes.find(foreign.member, bytes.size() - std::min(bytes.size(), kDirectory)) !=
             bytes.npos;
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
  for (const Foreign& foreign : kForeign) {
    if (matches(foreign, bytes)) return foreign.advice;
  }
  if (is_safetensors(bytes)) {
    return "this is a safetensors file: it holds only weights, and no graph. Load them into their "
           "model and export that: torch.onnx.export(model, example_inputs, \"model.onnx\")";
  }
  if (is_pickle(bytes)) {
    return "this is a Python pickle, which could run code and is never opened. Load it where it "
           "was made and export it: torch.onnx.export for PyTorch, skl2onnx for scikit-learn";
  }
  return ""sv;
}

Graph load_given(const Given& given) {
  const std::string path = given.path.string();
  const std::string_view advice = given.file ? advice_for(given.bytes()) : "";
  if (!advice.empty()) fail("{}: {}", path, advice);
  for (const Format& format : kFormats) {
    if (format.matches(given)) return format.load(given);
  }
  if (!given.file) fail("{}: this folder is not a SavedModel; name the model file in it", path);
  fail("{}: this is not an ONNX, TensorFlow or SameDiff model", path);
}

}  // namespace

Graph load(const fs::path& path, const LoadOptions& options) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  return load_given(
      {path, is_folder ? nullptr : platform::MappedFile::open(path, options.mmap), options});
}

Graph load_bytes(std::string_view bytes, const LoadOptions& options) {
  const std::string path = "<memory>/model";  // In a folder that has no other files to refer to.
  return load_given({path, platform::MappedFile::copy_of(bytes, path), options});
}

}  // namespace pullback
