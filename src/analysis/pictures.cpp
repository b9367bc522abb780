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

std::optional<Dims> bounded_picture_size(const ir::Module& module, const Dims& size) {
  std::optional<Dims> found;
  read_stored(module, kPictureSizesKey, [&](const data::Json& json) {
    const Dims least = json["least"].integers();
    const Dims most = json["most"].integers();
    if (least.size() != 2 || most.size() != 2 || least[0] < 1 || least[1] < 1)
      fail("it needs the bounds of a height and a width");
    found = size.sub(0, 2);
    for (size_t axis = 0; axis < 2; ++axis) {
      int64_t& length = (*found)[axis];
      if (length >= least[axis] && length <= most[axis]) continue;
      length = std::max(least[axis], most[axis]);
      while ((length & (length - 1)) >= least[axis]) length &= length - 1;
    }
  });
  return found;
}

void store_picture_recipe(ir::Module& module, const Answer<data::PictureRecipe>& recipe) {
  data::Json json = to_json(recipe.value);
  json.set("source", recipe.source);
  store(module, kPicturesKey, std::move(json));
}

}  // namespace pullback::analysis
