#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/json.h"
#include "data/raster.h"

// Which class each pixel of a mask's file stands for.
namespace pullback::dataset {

/// A pixel's grey level or its position in a palette; or else its colour, with `kColorBit`.
using MaskValue = std::int32_t;
inline constexpr MaskValue kColorBit = 1 << 24;

/// A grey is its level, whichever way its file holds it.
MaskValue value_of_color(std::int32_t color);
/// Such as "3" or "#ff0000".
std::string name_of_value(MaskValue value);

/// The value of pixel `index`. `by_color` looks a palette's positions up.
MaskValue value_at(const data::Raster& mask, int64_t index, bool by_color);

struct MaskCoding {
  /// 0, 1 and so on for a model with so many channels, but 0 and 255 for one.
  static MaskCoding usual(int64_t channels);
  static MaskCoding from_json(const data::Json& json);
  [[nodiscard]] data::Json to_json() const;

  /// Pixels that would be read as the i32[height, width] `classes`: u8 or u16 of that shape, or
  /// u8[height, width, 3].
  [[nodiscard]] Array draw(const Array& classes) const;

  /// Of the model's output. One channel is for two classes.
  int64_t channels = 0;
  /// That of each class.
  std::vector<MaskValue> values = {};
  std::optional<MaskValue> ignored = {};
  /// Whether the masks are black and white with blurred edges, as in a JPEG file. A pixel is then
  /// the nearer of the two.
  bool blurred = false;
  bool by_color = false;
  /// The files' palette, if the values are positions in one.
  std::vector<std::int32_t> palette = {};
  /// The layout of the model's input.
  bool channels_last = false;
};

/// How often a value occurs in the masks, and in which example it first does.
struct MaskCount {
  int64_t pixels = 0;
  int64_t first_row = INT64_MAX;
};
using MaskCounts = std::map<MaskValue, MaskCount>;

bool is_bright(MaskValue value);

/// The coding that these values leave for `channels`, or for a new head if that is 0. `classes` may
/// name each class's value or colour. Nothing if there is no such coding.
std::optional<MaskCoding> code_masks(const MaskCounts& counts, int64_t channels,
                                     std::optional<MaskValue> ignored,
                                     const std::vector<std::string>& classes);

}  // namespace pullback::dataset
