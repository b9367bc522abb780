// Convolutions of channels-last bytes with a packed filter, whose sums are exact.
//
// The image's zero point is never subtracted. It fills the padding, and each sum starts at minus
// its product with the filter's total.
#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/boxes.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/int8_filter.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using std::int32_t;
using std::uint32_t;
using std::uint8_t;

constexpr int64_t kWordBytes = sizeof(int32_t);

enum Int8ConvOperand : std::uint8_t { kImage, kFilter, kZero, kBias, kFactors, kOffsetsOrBounds };

Dims channels_last(const Dims& shape) {
  return strides_in_order(shape, channels_last_order(shape.size()));
}

/// What the windows cover of one axis: `count` positions of the image, among padding.
struct CoveredSpan {
  explicit CoveredSpan(const ops::WindowAxis& axis)
      : length((axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1),
        source(std::clamp<int64_t>(-axis.before, 0, axis.input)),
        target(std::clamp<int64_t>(axis.before, 0, length)),
        count(std::min(axis.input - source, length - target)) {}

  int64_t length;
  int64_t source;  ///< The first of those positions, in the image.
  int64_t target;  ///< The same, in the span.
  int64_t count;
};

struct Int8ConvPlan {
  Int8FilterLayout layout;
  ops::Levels levels;
  ops::Geometry geometry;
  Dims result_strides;
  std::vector<Segment> segments;
  /// For a dense filter, all pixels.
  PixelBox box;
  /// For a dense filter, the shape of the image's copy; or empty, if it is read in place.
  Dims padded;
  /// For a depthwise filter, the pixels of one row.
  std::vector<int64_t> pixels;
};

void plan_dense(const Array& image, Int8ConvPlan& plan) {
  const Int8FilterLayout& layout = plan.layout;
  Dims padded = image.shape;
  bool in_place = layout.loops.steps == kWordBytes && layout.length % kWordBytes == 0 &&
                  same_layout(image.shape, image.strides, channels_last(image.shape));
  ops::Geometry inside = plan.geometry;
  for (size_t i = 0; i < inside.size(); ++i) {
    const CoveredSpan span(inside[i]);
    in_place &= span.count == span.length;
    inside[i].input = padded[i + 2] = span.length;
    inside[i].before = 0;
  }
  if (!in_place) plan.padded = padded;
  Dims strides = channels_last(in_place ? image.shape : padded);
  for (int64_t& stride : strides) stride *= kWordBytes / layout.loops.steps;
  plan.box = boxes_of(in_place ? plan.geometry : inside, ConvDirection::kForward, image.shape[0],
                      strides, plan.result_strides)[0];
  for (int64_t i = 0; i < layout.segments; ++i)
    plan.segments.push_back({plan.box.taps[i * layout.taps].a, i * layout.words});
}

void plan_depthwise(Int8ConvPlan& plan) {
  if (plan.geometry.size() == 1) plan.geometry.insert(plan.geometry.begin(), ops::WindowAxis());
  const ops::WindowAxis& across = plan.geometry[1];
  const int64_t pixel = plan.layout.columns * kWordBytes;
  for (int64_t tap = 0; tap < across.kernel; ++tap) {
    for (int64_t line = 0; line < plan.layout.segments / across.kernel; ++line) {
      plan.segments.push_back({(line * CoveredSpan(across).length + tap * across.dilation) * pixel,
                               std::ssize(plan.segments)});
    }
  }
  for (int64_t x = 0; x < across.output; ++x) plan.pixels.push_back(x * across.stride * pixel);
}

Int8ConvPlan plan_of(const Call& call) {
  const Packed& filter = *packed_input(call, kFilter);
  Int8ConvPlan plan{
      Int8FilterLayout(filter, call.attributes), ops::Levels::of(call.attributes),
      ops::resolve_window(call.attributes, call.input().shape.sub(2), filter.shape.sub(2)),
      channels_last(call.shape())};
  plan.layout.depthwise ? plan_depthwise(plan) : plan_dense(call.input(), plan);
  return plan;
}

/// One call of the kernel.
class Int8Convolution {
 public:
  Int8Convolution(Call& call, const Int8ConvPlan& plan)
      : call_(call),
        plan_(plan),
        layout_(plan.layout),
        result_(call.allocate(0, plan.result_strides)),
        result_bytes_(static_cast<int64_t>(item_size(result_.dtype))),
        channels_(result_.shape[1]),
        packed_(packed_input(call, kFilter)->storage.as<int32_t>()),
        zero_(static_cast<uint8_t>(*call.input(kZero).as<int32_t>())),
        initial_(*call.environment.scratch, 1, channels_) {
    const auto* bias = call.contiguous_input(kBias).as<uint32_t>();
    const auto* totals = reinterpret_cast<const uint32_t*>(packed_ + layout_.totals);
    auto* const initial = reinterpret_cast<uint32_t*>(initial_[0]);
    const uint32_t zero = zero_ - layout_.loops.shift;
#pragma omp simd
    for (int64_t i = 0; i < channels_; ++i) initial[i] = bias[i] - zero * totals[i];
    if (call.inputs.size() <= kFactors) return;
    if (call.input(kFactors).dtype == DType::kInt64) {
      factors_ = ops::FactorTable::of(call.contiguous_input(kFactors));
      levels_ = ops::Levels::of(call.contiguous_input(kOffsetsOrBounds));
    } else {
      multiplier_ = call.contiguous_input(kFactors).as<float>();
      offset_ = call.contiguous_input(kOffsetsOrBounds).as<float>();
    }
  }

  void run_dense() const {
    const Array image = plan_.padded.empty() ? call_.input() : padded_image();
    const int64_t across = divide_up(layout_.columns, layout_.loops.width);
    const int64_t panels = layout_.groups * across;
    const int64_t pixels = plan_.box.pixels;
    const int workers = workers_for_sums(
        static_cast<double>((pixels + 8) * channels_) * static_cast<double>(layout_.depth()),
        pixels * panels);
    // Each worker then reads all of the smaller operand.
    const bool by_pixels =
        panels < workers || (pixels >= channels_ && pixels >= kTileRows * workers);
    const int64_t pixel_bytes = image.shape[1] * kWordBytes / layout_.loops.steps;
    const int64_t band =
        even_part(divide_up(pixels, by_pixels ? workers : 1),
                  std::min(kMostPixels, block_bytes() / pixel_bytes), layout_.loops.rows);
    parallel(workers, by_pixels ? workers : panels, [&](const Share& share) {
      const auto multiply = [&](const PixelOffsets& offsets) {
        multiply_band(image.as<uint8_t>(), pixel_bytes / layout_.groups, offsets,
                      by_pixels ? Share{0, panels} : share);
      };
      if (!by_pixels) return for_pixels(plan_.box, 0, 1, band, multiply);
      for (int64_t part = share.begin; part < share.end; ++part)
        for_pixels(plan_.box, part, workers, band, multiply);
    });
  }

  /// For each row of the result, the rows that it reads are first interleaved into lines of words.
  void run_depthwise() const {
    const Array& image = with_strides(call_, kImage, channels_last(call_.input().shape));
    const Int8Loops& loops = layout_.loops;
    const ops::WindowAxis& down = plan_.geometry[0];
    const ops::WindowAxis& across = plan_.geometry[1];
    const CoveredSpan span(across);
    const int64_t count = span.count * channels_;
    const int64_t line_words = span.length * channels_;
    const int64_t lines = layout_.segments / across.kernel;
    const int64_t rows = image.shape[0] * down.output;
    const int workers = workers_for(rows, line_words * layout_.segments / loops.lanes + 1);
    // The last vector of a pixel may reach past its channels.
    const int64_t size = lines * line_words + loops.lanes;
    const Workspace<uint32_t> words(*call_.environment.scratch, workers, size);
    const Workspace<uint8_t> constant_rows(*call_.environment.scratch, 2, count + 1);
    const uint8_t* const padding =
        static_cast<uint8_t*>(std::memset(constant_rows[0], zero_, count));
    const uint8_t* const blank = static_cast<uint8_t*>(std::memset(constant_rows[1], 0, count));
    const auto source_row = [&](int64_t row, int64_t tap) {
      const int64_t y = row % down.output * down.stride + tap * down.dilation - down.before;
      if (tap >= down.kernel || y < 0 || y >= down.input) return padding;
      return image.as<const uint8_t>() +
             ((row / down.output * down.input + y) * across.input + span.source) * channels_;
    };
    parallel(workers, rows, [&](const Share& share) {
      uint32_t* const own = words[share.worker];
      const uint32_t fill = zero_ * (loops.steps == 4 ? 0x01010101U : 0x00010001U);
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) own[i] = fill;
      for (int64_t row = share.begin; row < share.end; ++row) {
        for (int64_t line = 0; line < lines; ++line) {
          std::array sources{blank, blank, blank, blank};
          for (int64_t i = 0; i < loops.steps; ++i)
            sources[i * kWordBytes / loops.steps] = source_row(row, line * loops.steps + i);
          loops.interleave(
              sources, count,
              reinterpret_cast<uint8_t*>(own + line * line_words + span.target * channels_));
        }
        for (int64_t column = 0; column < channels_; column += loops.width) {
          loops.depthwise(panel(reinterpret_cast<uint8_t*>(own + column), plan_.pixels, 0, column,
                                row * across.output * channels_));
        }
      }
    });
  }

 private:
  /// The image with its padding written out, in elements as wide as the steps of a word.
  [[nodiscard]] Array padded_image() const {
    const bool is_wide = layout_.loops.steps == 2;
    // The last word of a segment may reach past it.
    const Array whole = call_.scratch(is_wide ? DType::kUInt16 : DType::kUInt8,
                                      {product(plan_.padded) + kWordBytes});
    if (is_wide) {
      copy(Array::scalar(zero_, whole.dtype), whole);
    } else {
      std::memset(whole.data, zero_, whole.byte_size());
    }
    const Array padded = whole.view(plan_.padded, channels_last(plan_.padded));
    Array source = call_.input();
    Array target = padded;
    for (size_t i = 0; i < plan_.geometry.size(); ++i) {
      const CoveredSpan span(plan_.geometry[i]);
      source = source.narrowed(i + 2, span.source, span.count);
      target = target.narrowed(i + 2, span.target, span.count);
    }
    copy(source, target);
    return padded;
  }

  /// `result` is the offset of the first pixel's first channel.
  [[nodiscard]] Int8Panel panel(const uint8_t* image, std::span<const int64_t> pixels,
                                int64_t group, int64_t column, int64_t result) const {
    const int64_t channel = group * layout_.columns + column;
    return {.image = image,
            .pixels = pixels,
            .segments = plan_.segments,
            .words = layout_.words,
            .filter = packed_ + layout_.panel(group, column),
            .columns = std::min(layout_.loops.width, layout_.columns - column),
            .initial = initial_[0] + channel,
            .filter_zeros = layout_.keeps_zeros ? packed_ + layout_.zeros + channel : nullptr,
            .multiplier = multiplier_ != nullptr ? multiplier_ + channel : nullptr,
            .offset = offset_ != nullptr ? offset_ + channel : nullptr,
            .factors = factors_.from(channel),
            .levels = levels_,
            .result = result_.as<uint8_t>() + (result + channel) * result_bytes_,
            .result_step = channels_ * result_bytes_};
  }

  void multiply_band(const uint8_t* image, int64_t group_bytes, const PixelOffsets& offsets,
                     const Share& panels) const {
    const int64_t across = divide_up(layout_.columns, layout_.loops.width);
    const std::span pixels(offsets.source, offsets.count);
    int32_t totals[kMostPixels];
    for (int64_t i = panels.begin; i < panels.end; ++i) {
      const int64_t column = i % across * layout_.loops.width;
      Int8Panel work =
          panel(image + i / across * group_bytes, pixels, i / across, column, offsets.result[0]);
      if (layout_.keeps_zeros && (column == 0 || i == panels.begin)) {
        layout_.loops.dense({.image = work.image,
                             .pixels = pixels,
                             .segments = work.segments,
                             .words = work.words,
                             .filter = packed_ + layout_.ones,
                             .columns = 1,
                             .result = reinterpret_cast<uint8_t*>(totals),
                             .result_step = kWordBytes});
      }
      work.pixel_totals = totals;
      layout_.loops.dense(work);
    }
  }

  Call& call_;
  const Int8ConvPlan& plan_;
  const Int8FilterLayout& layout_;
  const Array& result_;
  int64_t result_bytes_;  ///< Of an element.
  int64_t channels_;
  const int32_t* packed_;
  uint8_t zero_;
  Workspace<int32_t> initial_;
  const float* multiplier_ = nullptr;
  const float* offset_ = nullptr;
  ops::FactorTable factors_;
  ops::Levels levels_ = plan_.levels;
};

void conv_int8(Call& call) {
  if (call.shape().contains(0)) {
    call.allocate();
    return;
  }
  const Int8ConvPlan& plan = call.cached([&] { return plan_of(call); });
  const Int8Convolution convolution(call, plan);
  plan.layout.depthwise ? convolution.run_depthwise() : convolution.run_dense();
}

}  // namespace

ir::Kernels int8_conv_kernels() {
  return {{ops::kConvInt8, conv_int8}, {ops::kPackFilterInt8, pack_filter_int8}};
}

}  // namespace pullback::cpu
