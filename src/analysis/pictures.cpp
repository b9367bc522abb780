#include "analysis/pictures.h"

#include "analysis/stored_json.h"

namespace pullback::analysis {

std::optional<Answer<data::PictureRecipe>> picture_recipe(const ir::Module& module) {
  std::optional<Answer<data::PictureRecipe>> found;
  read_stored(module, kPicturesKey, [&](const data::Json& json) {
    found = {data::recipe_from_json(json), json["source"].text()};
  });
  if (found || !module.source || module.source->metadata(kPaddleAlphabetKey).empty()) return found;
  data::PictureRecipe line{
      .size = {48, 320}, .pixels = data::preset_named("inception"), .pads = true};
  line.pixels.bgr = true;
  return {{line, "PaddleOCR's way, since the model's metadata lists its characters as that does"}};
}

void store_picture_recipe(ir::Module& module, const Answer<data::PictureRecipe>& recipe) {
  data::Json json = to_json(recipe.value);
  json.set("source", recipe.source);
  store(module, kPicturesKey, std::move(json));
}

}  // namespace pullback::analysis
