#include "data/storage.h"
#include "formats/formats.h"
#include "formats/tflite/importers.h"

namespace pullback::tflite {
namespace {

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions& options) {
  data::located(file->path(),
                [&] { import_model(module, parse_model(file->bytes(), file), options); });
  return nullptr;
}

}  // namespace
}  // namespace pullback::tflite

const pullback::formats::ModelFormat pullback::formats::kTflite{
    "tflite", "TFLite", tflite::is_model, tflite::load, tflite::list_ops, nullptr, true};
