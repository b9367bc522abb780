#include "data/raster.h"
#include "tensor/fail.h"

#ifdef PULLBACK_WITH_LIBGIF
#include <gif_lib.h>

#include <algorithm>

namespace pullback::data {
namespace {

/// giflib's interface for records, since its simple one unpacks every frame.
class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : rest_(bytes) {
    int error = 0;
    gif_ = DGifOpen(this, take, &error);
    if (gif_ == nullptr) refuse(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(gif_, nullptr); }

  Raster read() {
    const int background = skip_to_frame();
    check(DGifGetImageDesc(gif_));
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width < 1 || frame.Height < 1) refuse(D_GIF_ERR_IMAGE_DEFECT);
    Raster raster{new_image(std::max(gif_->SHeight, frame.Top + frame.Height),
                            std::max(gif_->SWidth, frame.Left + frame.Width), 1)};
    const Array& indices = raster.samples;
    std::fill_n(indices.as<GifPixelType>(), indices.size(), background);
    using Passes = std::vector<std::pair<int, int>>;
    for (const auto& [first, step] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step)
        check(DGifGetLine(gif_, indices.at(0, frame.Top + y).as<GifPixelType>() + frame.Left,
                          frame.Width));
    }
    if (const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap) {
      for (const GifColorType& color : std::span(map->Colors, map->ColorCount))
        raster.palette.push_back(packed_color(color.Red, color.Green, color.Blue));
    }
    return raster;
  }

 private:
  /// Returns the colour around the first frame: the transparent one, or else the first.
  int skip_to_frame() {
    int background = 0;
    for (GifRecordType record{};;) {
      check(DGifGetRecordType(gif_, &record));
      if (record == IMAGE_DESC_RECORD_TYPE) return background;
      if (record != EXTENSION_RECORD_TYPE) refuse(D_GIF_ERR_NO_IMAG_DSCR);
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_, &code, &block));
      GraphicsControlBlock control{};
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
          DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
        background = std::max(control.TransparentColor, 0);
      }
      while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
    }
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  [[noreturn]] void refuse(int error) const {
    const char* cause = rest_.empty() ? "it is truncated" : GifErrorString(error);
    fail("the GIF image is damaged: {}", cause != nullptr ? cause : "it cannot be unpacked");
  }

  static int take(GifFileType* gif, GifByteType* bytes, int count) {
    std::string_view& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const size_t taken = rest.copy(reinterpret_cast<char*>(bytes), count);
    rest.remove_prefix(taken);
    return static_cast<int>(taken);
  }

  std::string_view rest_;
  GifFileType* gif_ = nullptr;
};

}  // namespace

Raster decode_gif(std::string_view bytes) { return GifReader(bytes).read(); }

}  // namespace pullback::data

#else

pullback::data::Raster pullback::data::decode_gif(std::string_view /*bytes*/) {
  fail("this build reads no GIF images; install libgif-dev and build again");
}

#endif
