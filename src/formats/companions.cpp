#include "formats/companions.h"

#include <algorithm>
#include <map>

#include "analysis/alphabets.h"
#include "analysis/classes.h"
#include "analysis/embeddings.h"
#include "analysis/generation_config.h"
#include "analysis/language_model.h"
#include "analysis/pictures.h"
#include "analysis/sounds.h"
#include "data/alphabet.h"
#include "data/text.h"
#include "formats/common/model_file.h"
#include "formats/picture_configs.h"
#include "formats/sound_configs.h"
#include "formats/tflite/evidence.h"
#include "formats/tokenizer_config.h"
#include "graph/edited_source.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::formats {
namespace {

namespace fs = std::filesystem;
using data::Json;

constexpr const char* kConfig = "config.json";
constexpr const char* kPreprocessor = "preprocessor_config.json";
constexpr const char* kProcessor = "processor_config.json";
constexpr const char* kPooling = "1_Pooling/config.json";
constexpr const char* kGeneration = "generation_config.json";
constexpr const char* kGenAi = "genai_config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kVocabulary = "vocab.json";
constexpr const char* kLabels = "labels.txt";

/// A folder to look in, and the name of the model that leads there.
struct SearchPlace {
  fs::path model;
  fs::path folder;
};

/// The folders nearest to the model's real file come first.
std::vector<SearchPlace> search_places(const fs::path& model) {
  std::vector<SearchPlace> places;
  const Paths chain = platform::link_chain(model);
  std::error_code ignored;
  for (auto name = chain.rbegin(); name != chain.rend(); ++name) {
    if (fs::is_directory(*name, ignored)) places.push_back({*name / "saved_model.pb", *name});
    const fs::path folder = name->parent_path();
    places.push_back({*name, folder});
    // Hubs keep a model in a folder "onnx" beside its companions.
    if (folder.filename() == "onnx") places.push_back({*name, folder.parent_path()});
  }
  return places;
}

/// `id2label` as transformers writes it, or timm's `label_names`.
analysis::ClassNames classes_in(const Json& config) {
  if (const Json& task = config["problem_type"]; !task.is_null() && task.text() == "regression")
    return {};
  if (config["id2label"].is_null()) return {config["label_names"].texts(), "label_names"};
  std::map<std::string, std::string> by_index;
  for (const auto& [index, name] : config["id2label"].members())
    by_index[index] = name.is_text() ? name.text() : name.dump();
  std::vector<std::string> names;
  while (names.size() < by_index.size()) {
    const auto found = by_index.find(std::to_string(names.size()));
    if (found == by_index.end()) fail("id2label has no name for the class {}", names.size());
    names.push_back(found->second);
  }
  return {names, "id2label"};
}

/// From the config of sentence-transformers' pooling layer, which names a mode or flags one.
std::string pooling_in(const Json& config) {
  std::vector<std::string> modes;
  for (const auto& [key, value] : config.members()) {
    constexpr std::string_view kFlag = "pooling_mode_";
    if (key == "pooling_mode") modes = value.is_list() ? value.texts() : std::vector{value.text()};
    if (key.starts_with(kFlag) && value.flag()) modes.push_back(key.substr(kFlag.size()));
  }
  for (const std::string& name : analysis::pooling_names()) {
    if (modes.size() == 1 && modes[0].starts_with(name)) return name;
  }
  fail("its pooling, {}, is not supported", modes.empty() ? "none" : data::quoted_list(modes));
}

class CompanionReader {
 public:
  CompanionReader(ir::Module& module, const fs::path& model)
      : module_(module), places_(search_places(model)) {}

  void read_classes() {
    // Training stored whichever names were right, and may have replaced the head.
    if (has(kPreparationKey)) return;
    read_json(analysis::kClassesKey, kConfig, {"id2label", "label_names"}, [&](const Json& config) {
      const auto [names, member] = classes_in(config);
      const size_t count = names.size();
      const auto needs_them = [&](const ir::Value* output) {
        return analysis::has_scores_for(output, count) && !analysis::class_names(module_, output);
      };
      if (std::ranges::any_of(module_.outputs(), needs_them))
        analysis::store_classes(module_, {names, fmt::format("{} in {}", member, kConfig)});
    });
  }

  /// Teachable Machine and TFLite's examples keep a class on each line, the former after its
  /// number.
  void read_label_file() {
    if (has(kPreparationKey) || !module_.source->description().starts_with("TFLite")) return;
    read(analysis::kClassesKey, kLabels, [&](std::string_view text) {
      if (!data::is_utf8(text)) fail("it is not UTF-8");
      const std::vector<std::string> lines = tflite::lines_of(text);
      std::vector<std::string> names;
      for (const std::string& line : lines) {
        const std::string number = fmt::format("{} ", names.size());
        if (line.starts_with(number)) names.emplace_back(data::trim(line.substr(number.size())));
      }
      if (names.size() < lines.size()) names = lines;
      const auto fits = [&](const ir::Value* output) {
        return analysis::class_count(output) == std::ssize(names);
      };
      if (names.size() > 1 && std::ranges::any_of(module_.outputs(), fits))
        analysis::store_classes(module_, {names, kLabels});
    });
  }

  void read_picture_recipe() {
    const ir::Value* input =
        find_input([](const ir::Type& type) { return !type.shape || type.shape->size() == 4; });
    if (input == nullptr) return;
    const auto keep = [&](const std::optional<data::PictureRecipe>& recipe, const char* file) {
      if (recipe) analysis::store_picture_recipe(module_, {*recipe, file});
    };
    read_json(analysis::kPicturesKey, kPreprocessor, {""},
              [&](const Json& config) { keep(transformers_recipe(config), kPreprocessor); });
    read_json(analysis::kPicturesKey, kProcessor, {"\"image_processor\""}, [&](const Json& config) {
      keep(transformers_recipe(config["image_processor"]), kProcessor);
    });
    read_json(
        analysis::kPicturesKey, kConfig, {"pretrained_cfg", "crop_pct"}, [&](const Json& config) {
          const Json& nested = config["pretrained_cfg"];
          keep(
              timm_recipe(nested.is_object() ? nested : config, input->type.shape.value_or(Dims())),
              kConfig);
        });
  }

  void read_sound_recipe() {
    const auto may_hear = [](const ir::Type& type) {
      return is_float(type.dtype) &&
             (!type.shape || type.shape->size() == 2 || type.shape->size() == 3);
    };
    if (find_input(may_hear) == nullptr) return;
    const auto keep = [&](const Json& config, const char* file) {
      if (const auto recipe = transformers_sound_recipe(config))
        analysis::store_sound_recipe(module_, {*recipe, file});
    };
    read_json(analysis::kSoundKey, kPreprocessor, {"sampling_rate", "Whisper", "Wav2Vec2"},
              [&](const Json& config) { keep(config, kPreprocessor); });
    read_json(analysis::kSoundKey, kProcessor, {"\"feature_extractor\""},
              [&](const Json& config) { keep(config["feature_extractor"], kProcessor); });
  }

  /// For a model with scores for each step, which reads no tokens itself.
  void read_alphabet() {
    const auto is_tokens = [&](const ir::Value* input) {
      return module_.name_of(input).find("_ids") != std::string::npos;
    };
    if (module_.outputs().empty() || std::ranges::any_of(module_.inputs(), is_tokens)) return;
    const Dims shape = module_.outputs()[0]->type.shape.value_or(Dims());
    if (shape.size() != 3 || has(kPreparationKey) || has(analysis::kPaddleAlphabetKey)) return;
    const int64_t classes = shape[2];
    for (const char* name : {kVocabulary, kTokenizer}) {
      read(analysis::kAlphabetKey, name, [&](std::string_view text) {
        // A larger file is that of another model in the folder, such as a decoder.
        constexpr int64_t kBytesPerToken = 256;
        if (std::ssize(text) / kBytesPerToken > classes + 32) return;
        const std::vector<std::string> tokens = data::vocabulary_of(Json::parse(text));
        if (std::ssize(tokens) <= classes && std::ssize(tokens) + 4 >= classes)
          analysis::store_alphabet(module_, {tokens, name});
      });
    }
  }

  /// It is parsed only when it is used, which would take longer than loading the model does.
  void read_tokenizer() {
    const auto takes_tokens = [](const ir::Type& type) {
      return is_integer(type.dtype) && (!type.shape || type.shape->size() == 2);
    };
    if (find_input(takes_tokens) == nullptr) return;
    read(kTokenizerKey, kTokenizer, [&](std::string_view text) {
      if (!data::is_utf8(text)) fail("it is not UTF-8");
      const SearchPlace& place = *nearest(kTokenizer);
      const Json config = read_tokenizer_config(place.model, place.folder);
      if (!config.is_null()) ir::set_metadata(module_, kTokenizerConfigKey, config.dump());
      ir::set_metadata(module_, kTokenizerKey, std::string(text));
    });
    read_json(analysis::kPoolingKey, kPooling, {""}, [&](const Json& config) {
      ir::set_metadata(module_, analysis::kPoolingKey, pooling_in(config));
    });
  }

  void read_generation_config() {
    const std::optional<analysis::TextDecoder> decoder = analysis::decoder_of(module_);
    if (!decoder || !analysis::scores_tokens(*decoder)) return;
    Json settings;
    const auto add = [&](const Json& file) {
      analysis::add_generation_settings(settings, file);
      static_cast<void>(analysis::GenerationConfig(settings));
    };
    read_json(analysis::kGenerationKey, kConfig, {"architectures", "_token_id", "_position"}, add);
    for (const char* name : {kGenAi, kGeneration})
      read_json(analysis::kGenerationKey, name, {""}, add);
    if (!settings.is_null() && !ir::edits_of(module_).unreadable.contains(analysis::kGenerationKey))
      ir::set_metadata(module_, analysis::kGenerationKey, settings.dump());
  }

 private:
  [[nodiscard]] bool has(const char* key) const { return !module_.source->metadata(key).empty(); }

  [[nodiscard]] const ir::Value* find_input(FunctionRef<bool(const ir::Type&)> fits) const {
    for (const ir::Value* input : module_.inputs()) {
      if (fits(input->type)) return input;
    }
    return nullptr;
  }

  /// Null if no place has a file of this name.
  [[nodiscard]] const SearchPlace* nearest(const char* name) const {
    std::error_code ignored;
    const auto place = std::ranges::find_if(
        places_, [&](const SearchPlace& one) { return fs::exists(one.folder / name, ignored); });
    return place == places_.end() ? nullptr : &*place;
  }

  /// Gives `use` the nearest file of this name, unless `key` is settled.
  void read(const char* key, const char* name, FunctionRef<void(std::string_view)> use) {
    const SearchPlace* place = nearest(name);
    if (place == nullptr || has(key) || ir::edits_of(module_).unreadable.contains(key)) return;
    const fs::path file = place->folder / name;
    try {
      const auto mapped =
          platform::MappedFile::open(platform::companion(place->model, file, place->folder));
      data::located(platform::shortened(file), [&] { use(mapped->bytes()); });
    } catch (const Error& error) {
      ir::EditedSource edits = ir::edits_of(module_);
      edits.unreadable[key] = error.what();
      module_.source = std::make_shared<ir::EditedSource>(std::move(edits));
    }
  }

  /// Many programs have a `config.json`. One that mentions none of `words` is not even parsed.
  void read_json(const char* key, const char* name, std::initializer_list<std::string_view> words,
                 FunctionRef<void(const Json&)> use) {
    read(key, name, [&](std::string_view text) {
      if (std::ranges::any_of(words,
                              [&](std::string_view word) { return text.find(word) != text.npos; }))
        use(Json::parse(text));
    });
  }

  ir::Module& module_;
  std::vector<SearchPlace> places_;
};

}  // namespace

void read_companions(ir::Module& module, const fs::path& model) {
  if (platform::is_stream(model)) return;
  CompanionReader reader(module, model);
  reader.read_classes();
  reader.read_label_file();
  reader.read_picture_recipe();
  reader.read_sound_recipe();
  reader.read_alphabet();
  reader.read_tokenizer();
  reader.read_generation_config();
}

void require_readable(const ir::Module& module, const char* key, std::string_view advice) {
  const ir::EditedSource edits = ir::edits_of(module);
  const auto found = edits.unreadable.find(key);
  if (found != edits.unreadable.end()) fail("{}; {}", found->second, advice);
}

Paths companion_places(const fs::path& model) {
  Paths paths;
  for (const SearchPlace& place : search_places(model)) {
    for (const char* name : {kConfig, kPreprocessor, kProcessor, kTokenizer, kPooling, kVocabulary,
                             kGeneration, kGenAi, kLabels})
      paths.push_back(place.folder / name);
    for (const char* name : kTokenizerConfigFiles) paths.push_back(place.folder / name);
  }
  return paths;
}

}  // namespace pullback::formats
