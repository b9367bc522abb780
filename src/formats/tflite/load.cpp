#include "formats/common/importer.h"
#include "formats/formats.h"
#include "formats/tflite/bundle.h"
#include "formats/tflite/file.h"
#include "formats/tflite/importers.h"

namespace pullback::tflite {
namespace {

bool is_model_or_bundle(std::string_view bytes) { return is_model(bytes) || is_bundle(bytes); }

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions& options) {
  std::shared_ptr<const formats::ModelFile> loaded;
  formats::with_origin(ir::make_origin(module.label), [&] {
    loaded = TfliteFile::load(module, file, ChosenModel::in(file, options.signature));
  });
  return loaded;
}

}  // namespace
}  // namespace pullback::tflite

const pullback::formats::ModelFormat pullback::formats::kTflite{
    "tflite", "TFLite", tflite::is_model_or_bundle, tflite::load, tflite::list_ops, nullptr, true};
