#include "dataset/model_tokenizer.h"

#include "data/option_names.h"
#include "data/storage.h"
#include "dataset/preprocessing.h"
#include "formats/companions.h"
#include "formats/tokenizer_config.h"
#include "graph/edited_source.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

std::string metadata_of(const ir::Module& module, const char* key) {
  return module.source ? module.source->metadata(key) : "";
}

/// Versions 1 and 2 of the preprocessing hold the tokeniser itself.
std::string stored_file(const ir::Module& module) {
  const Json remembered = stored_preprocessing(module);
  const Json& inlined = remembered["tokenizer"];
  return inlined.is_object() && !inlined["model"].is_null()
             ? inlined.dump()
             : metadata_of(module, formats::kTokenizerKey);
}

}  // namespace

ModelTokenizer ModelTokenizer::parse(std::string place, std::string file, Json config) {
  std::optional<ModelTokenizer> tokenizer;
  data::located(place, [&] { tokenizer = ModelTokenizer(Json::parse(file), config); });
  tokenizer->place = std::move(place);
  tokenizer->config = std::move(config);
  tokenizer->file_ = std::move(file);
  return std::move(*tokenizer);
}

void ModelTokenizer::store_in(Json& preprocessing) const {
  preprocessing.set("tokenizer",
                    Json::object({{"tokens", size()}, {"file", file_}, {"config", config}}));
}

void move_tokenizer_to_metadata(Json& preprocessing, ir::Module& module) {
  const Json& tokenizer = preprocessing["tokenizer"];
  if (tokenizer["file"].is_null()) return;
  ir::set_metadata(module, formats::kTokenizerKey, tokenizer["file"].text());
  const Json& config = tokenizer["config"];
  ir::set_metadata(module, formats::kTokenizerConfigKey, config.is_null() ? "" : config.dump());
  preprocessing.set("tokenizer", Json::object({{"tokens", tokenizer["tokens"]}}));
}

ModelTokenizer tokenizer_for(const ir::Module& module, const DataOptions& options) {
  const std::string place = "the tokeniser of " + module.label;
  const std::filesystem::path& given = options.tokenizer;
  Json config;
  if (!given.empty()) config = formats::read_tokenizer_config(given, given.parent_path());
  if (const std::string stored = metadata_of(module, formats::kTokenizerConfigKey);
      config.is_null() && !stored.empty()) {
    data::located(place, [&] { config = Json::parse(stored); });
  }
  if (!given.empty()) {
    return ModelTokenizer::parse(given, std::string(platform::MappedFile::open(given)->bytes()),
                                 std::move(config));
  }
  std::string file = stored_file(module);
  if (file.empty()) {
    const std::string advice = "name one with " + option("tokenizer");
    formats::require_readable(module, formats::kTokenizerKey, advice);
    fail("there is no tokenizer.json beside {}; {}", module.label, advice);
  }
  return ModelTokenizer::parse(place, std::move(file), std::move(config));
}

bool has_tokenizer(const ir::Module& module, const DataOptions& options) {
  return !options.tokenizer.empty() || !stored_file(module).empty();
}

}  // namespace pullback::dataset
