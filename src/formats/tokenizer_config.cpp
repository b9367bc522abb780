#include "formats/tokenizer_config.h"

#include "data/text.h"
#include "platform/mapped_file.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::formats {
namespace {

using data::Json;

void add_settings(const Json& file, Json& config) {
  for (const auto& [key, value] : file.members()) {
    if (value.is_null()) continue;
    if (key.ends_with("_token") && (value.is_text() || value.is_object())) {
      config.set(key, value.is_text() ? value : value["content"]);
    } else if (key == "chat_template" && value.is_list()) {
      for (const Json& named : value.list()) {
        if (named["name"].text() == "default") config.set(key, named["template"]);
      }
    } else if (key == "chat_template" || key == "model_max_length" || key.ends_with("_side")) {
      config.set(key, value);
    }
  }
}

}  // namespace

Json read_tokenizer_config(const std::filesystem::path& owner,
                           const std::filesystem::path& folder) {
  Json config;
  for (const std::string_view name : kTokenizerConfigFiles) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    const auto file = platform::MappedFile::open(platform::companion(owner, folder / name, folder));
    data::located(std::string(name), [&] {
      if (!data::is_utf8(file->bytes())) fail("it is not UTF-8");
      if (name.ends_with(".jinja")) return config.set("chat_template", file->bytes());
      add_settings(Json::parse(file->bytes()), config);
    });
  }
  return config;
}

}  // namespace pullback::formats
