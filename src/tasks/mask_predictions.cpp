#include "tasks/mask_predictions.h"

#include <algorithm>
#include <cmath>

#include "data/arrays.h"
#include "data/picture.h"
#include "data/write_png.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

namespace fs = std::filesystem;

/// The two cells that a pixel's centre lies between, and the share of the second.
struct Neighbours {
  int64_t first;
  int64_t second;
  float share;
};

std::vector<Neighbours> neighbours(int64_t pixels, double start, double extent, int64_t cells) {
  std::vector<Neighbours> all;
  for (int64_t i = 0; i < pixels; ++i) {
    const double place =
        (static_cast<double>(i) + 0.5 - start) / extent * static_cast<double>(cells);
    const double inside = std::clamp(place - 0.5, 0.0, static_cast<double>(cells - 1));
    const auto first = static_cast<int64_t>(inside);
    all.push_back(
        {first, std::min(first + 1, cells - 1), static_cast<float>(inside - std::floor(inside))});
  }
  return all;
}

/// Each picture's path from the deepest folder that holds them all.
std::vector<fs::path> short_names(const dataset::Examples& examples) {
  std::vector<fs::path> names;
  for (int64_t row = 0; row < examples.size; ++row) {
    const fs::path name = examples.picture_file ? examples.picture_file(row) : std::to_string(row);
    names.push_back(fs::absolute(name).lexically_normal());
  }
  fs::path root = names[0].parent_path();
  for (const fs::path& name : names) {
    while (root.has_relative_path() && !platform::lies_in(name, root)) root = root.parent_path();
  }
  for (fs::path& name : names) name = name.lexically_relative(root);
  return names;
}

}  // namespace

Array classes_of_pixels(const Array& scores, const data::Placement& at, float threshold) {
  const int64_t width = scores.shape[1];
  const int64_t channels = scores.shape[2];
  const auto choose = [&](const float* row) -> std::int32_t {
    if (channels == 1) return *row > threshold ? 1 : 0;
    return static_cast<std::int32_t>(std::max_element(row, row + channels) - row);
  };
  const auto* all = scores.as<float>();
  std::vector<std::int32_t> choices;
  for (int64_t i = 0; i < scores.shape[0] * width; ++i)
    choices.push_back(choose(all + i * channels));

  const Array classes = Array::empty(DType::kInt32, {at.height, at.width});
  auto* out = classes.as<std::int32_t>();
  const std::vector<Neighbours> across = neighbours(at.width, at.box.left, at.box.width, width);
  std::vector<float> blend(channels);
  for (const Neighbours& y : neighbours(at.height, at.box.top, at.box.height, scores.shape[0])) {
    for (const Neighbours& x : across) {
      const int64_t cells[] = {y.first * width + x.first, y.first * width + x.second,
                               y.second * width + x.first, y.second * width + x.second};
      // Between cells that agree, no other class can win.
      const bool agree = std::ranges::all_of(
          cells, [&](int64_t cell) { return choices[cell] == choices[cells[0]]; });
      for (int64_t i = 0; i < channels && !agree; ++i) {
        const auto score = [&](size_t corner) { return all[cells[corner] * channels + i]; };
        blend[i] = std::lerp(std::lerp(score(0), score(1), x.share),
                             std::lerp(score(2), score(3), x.share), y.share);
      }
      *out++ = agree ? choices[cells[0]] : choose(blend.data());
    }
  }
  return classes;
}

bool names_masks(const std::string& out) {
  std::error_code ignored;
  const std::string extension = data::extension_of(out);
  return !out.empty() &&
         (extension.empty() || extension == ".png" || fs::is_directory(out, ignored));
}

std::vector<std::string> mask_files(const dataset::Examples& examples, const std::string& out,
                                    data::OutputGuard guard) {
  std::error_code ignored;
  std::vector<fs::path> files{out};
  if (data::extension_of(out) != ".png") {
    if (fs::exists(out, ignored) && !fs::is_directory(out, ignored))
      fail("{}: it is no folder, so the masks cannot go into it", out);
    files = short_names(examples);
    const auto as_png = [](fs::path name) { return name.replace_extension(".png"); };
    std::map<fs::path, fs::path> sources;
    // "a.jpg" and "a.png" cannot both have the mask "a.png".
    const bool collide = std::ranges::any_of(files, [&](const fs::path& name) {
      return sources.emplace(as_png(name), name).first->second != name;
    });
    for (fs::path& name : files) name = out / (collide ? name += ".png" : as_png(name));
  } else if (examples.size > 1) {
    fail("{}: it can hold one mask, not {}; give a folder", out, examples.size);
  }
  guard.claim(out, files);
  for (const fs::path& file : files) {
    // The folder may be that of the pictures, or of the true masks.
    if (!fs::is_regular_file(file, ignored) || data::is_signed_png(data::InputFile(file).start()))
      continue;
    fail("{}: writing a mask would replace this file, which is no earlier prediction",
         file.string());
  }
  return {files.begin(), files.end()};
}

}  // namespace pullback::tasks
