// Convolutions as products whose left operand is read from the image, window by window.
#include <algorithm>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/mixed_kernels.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

/// One part of every box, in the channels from `column` to `end` of one group.
template <class T>
void convolve_part(const std::vector<PixelBox>& boxes, const FilterLayout& layout,
                   const ConvOperands<T>& pass, int64_t part, int64_t parts, int64_t group,
                   int64_t column, int64_t end) {
  const Microkernels<T>& kernels = tiles<T>();
  const int64_t panel_bytes = bytes_of<T>(layout.height * kernels.width);
  const int64_t across = std::max<int64_t>(1, block_bytes() / panel_bytes) * kernels.width;
  GemmBlock<T> block;
  for (; column < end; column += across) {
    block.columns = std::min(across, end - column);
    const int64_t channel = group * layout.results + column;
    const int64_t width = round_up(block.columns, kernels.lanes);
    for (int64_t first = 0; first < layout.sources; first += layout.chunk) {
      const int64_t chunk = std::min(layout.chunk, layout.sources - first);
      const int64_t start =
          group * layout.group_size + column * layout.height + first * layout.taps * width;
      const int64_t size = layout.chunk * layout.taps * width;
      block.a = pass.source + group * layout.sources + first;
      block.b = {pass.filter + start, layout.height};
      block.c = pass.result + channel;
      block.epilogue = pass.epilogue.at(channel, channel)
                           .pass(first == 0, first + chunk == layout.sources, block.c);
      const int64_t upcoming = std::min(size, layout.size() - start - size);
      block.upcoming = upcoming > 0 ? (block.b.data + size).upcoming(upcoming) : Upcoming{};
      for (const PixelBox& box : boxes) {
        block.segments = box.taps;
        block.depth = box.line * chunk;
        for_pixels(box, part, parts, kMostPixels, [&](const PixelOffsets& pixels) {
          block.rows = pixels.count;
          block.a_rows.offsets = pixels.source;
          block.c_rows.offsets = pixels.result;
          multiply_block(block);
          block.upcoming = {};
        });
      }
    }
  }
}

/// A zero-padded copy of an image, so that no window of a convolution leaves it.
template <class T>
struct Framed {
  Array storage;
  const T* data;
  Dims strides;  ///< Of the batch and each spatial axis.
};

template <class T>
Framed<T> framed(const Convolution& shape, const T* input, Allocator& scratch) {
  Dims lengths{shape.batch};
  Dims frame{shape.batch};
  Dims shared{shape.batch};
  for (const ops::WindowAxis& axis : shape.geometry) {
    lengths.push_back(axis.input);
    frame.push_back((axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1);
    shared.push_back(std::min(axis.input, frame.back() - axis.before) -
                     std::max<int64_t>(0, -axis.before));
  }
  for (Dims* dims : {&lengths, &frame, &shared}) dims->push_back(shape.inputs);
  const Dims strides = row_major_strides(lengths);
  for (size_t i = 0; i < shape.geometry.size(); ++i) {
    input += std::max<int64_t>(0, -shape.geometry[i].before) * strides[i + 1];
  }
  if (shared == frame) return {{}, input, strides};
  // Pixels that are a power of two apart would crowd into a few sets of the cache.
  if (bytes_of<T>(shape.inputs) % 256 == 0) frame.back() += kAlignment / sizeof(T);
  const Array storage = Array::zeros(dtype_of<T>(), frame, scratch);
  if (*std::ranges::min_element(shared) > 0) {
    int64_t offset = 0;
    for (size_t i = 0; i < shape.geometry.size(); ++i) {
      offset += std::max<int64_t>(0, shape.geometry[i].before) * storage.strides[i + 1];
    }
    const Array source{storage.dtype, shared, strides,
                       reinterpret_cast<std::byte*>(const_cast<T*>(input))};
    copy(source, storage.view(shared, storage.strides, offset));
  }
  return {storage, storage.as<T>(), storage.strides};
}

/// The offsets of a grid's points in row-major order.
std::vector<int64_t> offsets_of(const Dims& counts, const Dims& steps) {
  std::vector<int64_t> offsets{0};
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    std::vector<int64_t> next;
    next.reserve(offsets.size() * counts[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < counts[axis]; ++i) next.push_back(offset + i * steps[axis]);
    }
    offsets = std::move(next);
  }
  return offsets;
}

/// A weight's gradient as a product: a row for each tap and input channel, a column for each output
/// channel, and a sum over the pixels, whose segments are the lines of the output.
template <class T>
class WindowSums {
 public:
  static constexpr int64_t kColumns = 128;
  static constexpr int64_t kPixels = 384;

  WindowSums(const Convolution& shape, const Dims& strides)
      : outputs_(shape.outputs),
        length_(shape.geometry.back().output),
        step_(shape.geometry.back().stride * strides[shape.geometry.size()]) {
    Dims kernel;
    Dims kernel_steps;
    Dims lines{shape.batch};
    Dims line_steps{strides[0]};
    for (size_t i = 0; i < shape.geometry.size(); ++i) {
      const ops::WindowAxis& axis = shape.geometry[i];
      kernel.push_back(axis.kernel);
      kernel_steps.push_back(axis.dilation * strides[i + 1]);
      lines.push_back(axis.output);
      line_steps.push_back(axis.stride * strides[i + 1]);
    }
    lines.pop_back();
    const int64_t channels = shape.inputs / shape.groups;

    sources_ = offsets_of(join(kernel, {channels}), join(kernel_steps, {1}));

    lines_ = offsets_of(lines, line_steps);
  }

  [[nodiscard]] int64_t rows() const { return static_cast<int64_t>(sources_.size()); }

  /// Writes `columns` columns of the gradient, from the pixels from `pixel` up to `end`.
  void run(const WeightGradOperands<T>& pass, int64_t columns, int64_t pixel, int64_t end,
           T* packed) const {
    Segment segments[kPixels];
    GemmBlock<T> block{.rows = rows(),
                       .columns = columns,
                       .a = pass.input,
                       .a_rows = {.offsets = sources_.data()},
                       .a_step = step_,
                       .c = pass.gradient,
                       .c_rows = {outputs_}};
    while (pixel < end) {
      const int64_t along = pixel % length_;
      block.depth = std::min({length_ - along, end - pixel, kPixels});
      const int64_t count = block.depth < length_ ? 1 : std::min(kPixels, end - pixel) / length_;
      for (int64_t i = 0; i < count; ++i) {
        segments[i] = {lines_[pixel / length_ + i] + along * step_, i * length_};
      }
      block.segments = {segments, static_cast<size_t>(count)};
      block.b = {{packed, pass.paired ? kPairs : dtype_of<T>()}, count * block.depth};
      pack<T>({pass.cotangent + pixel * outputs_, outputs_}, block.b.height, columns, packed);
      multiply_block(block);
      block.epilogue.addend = pass.gradient;
      pixel += block.b.height;
    }
  }

 private:
  int64_t outputs_;
  int64_t length_;
  int64_t step_;
  std::vector<int64_t> sources_;

  std::vector<int64_t> lines_;
};

}  // namespace

void bind_to_filter(std::vector<PixelBox>& boxes, const FilterLayout& layout) {
  for (PixelBox& box : boxes) {
    // Where a line of taps covers neighbouring pixels, it is one stretch of the image.
    const bool joins = box.line > 1 && !box.taps.empty() && layout.chunk == layout.sources &&
                       box.taps[1].a - box.taps[0].a == layout.sources &&
                       box.taps[1].b - box.taps[0].b == 1;
    if (!joins) box.line = 1;
    std::vector<Segment> segments;
    for (size_t i = 0; i < box.taps.size(); i += box.line) {
      segments.push_back({box.taps[i].a, layout.row(0, box.taps[i].b)});
    }
    box.taps = std::move(segments);
  }
}

template <class T>
void convolve_directly(const Convolution& shape, const std::vector<PixelBox>& boxes,
                       const FilterLayout& layout, const ConvOperands<T>& pass) {
  int64_t pixels = 0;
  for (const PixelBox& box : boxes) pixels += box.pixels;
  const int64_t width = tiles<T>().width;
  const int64_t panels = divide_up(layout.results, width);
  const int workers =
      workers_for_sums(shape.multiply_adds(), divide_up(pixels, kTileRows) * panels);
  // Workers share out whichever is larger, the filter or the image.
  int64_t across = layout.groups == 1 && layout.results * layout.taps > 2 * pixels ? workers : 1;
  while (across > 1 && (workers % across != 0 || (panels % across != 0 && panels < 4 * across)))
    --across;
  const int64_t down = workers / across;
  // A part's pixels stay in the cache while the filter passes by.
  const int64_t pixel_bytes = bytes_of<T>(layout.groups * (layout.sources + layout.results));
  const int64_t parts =
      round_up(divide_up(pixels, std::max(kMostPixels, block_bytes() / pixel_bytes)), down);
  parallel(workers, workers, [&](const Share& share) {
    const int64_t i = share.begin / across;
    const int64_t j = share.begin % across;
    for (int64_t part = parts / down * i; part < parts / down * (i + 1); ++part) {
      for (int64_t group = 0; group < layout.groups; ++group) {
        convolve_part(boxes, layout, pass, part, parts, group, panels * j / across * width,
                      std::min(layout.results, panels * (j + 1) / across * width));
      }
    }
  });
}

template <class T>
void weight_gradient_directly(const Convolution& shape, const WeightGradOperands<T>& pass,
                              Allocator& scratch) {
  constexpr int64_t kColumns = WindowSums<T>::kColumns;
  const Framed<T> image = framed(shape, pass.input, scratch);
  const WindowSums<T> sums(shape, image.strides);
  const int64_t results = shape.outputs / shape.groups;
  const int64_t bands = divide_up(results, kColumns);
  const int64_t items = shape.groups * bands;
  const int64_t pixels = shape.output_pixels();
  const int workers = workers_for_sums(shape.multiply_adds(), std::max(pixels, items));
  // With fewer bands than workers, each band is summed in slices of the pixels.
  const int64_t slices = items % workers == 0 || items >= 4 * int64_t{workers}
                             ? 1
                             : std::min<int64_t>(workers, pixels);
  const int64_t size = shape.outputs * sums.rows();
  const Workspace<T> partial(scratch, slices - 1, size);
  const Workspace<T> workspace(scratch, workers, WindowSums<T>::kPixels * kColumns);
  parallel(workers, slices * items, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t slice = i / items;
      const int64_t group = i % items / bands;
      const int64_t column = i % bands * kColumns;
      const int64_t channel = group * results + column;
      const WeightGradOperands<T> band{
          image.data + group * (shape.inputs / shape.groups), pass.cotangent + channel,
          (slice == 0 ? pass.gradient : partial[slice - 1]) + channel, pass.paired};
      sums.run(band, std::min(kColumns, results - column), pixels * slice / slices,
               pixels * (slice + 1) / slices, workspace[share.worker]);
    }
  });
  add_partial_sums(partial, slices - 1, size, pass.gradient);
}

template void convolve_directly(const Convolution&, const std::vector<PixelBox>&,
                                const FilterLayout&, const ConvOperands<float>&);
template void convolve_directly(const Convolution&, const std::vector<PixelBox>&,
                                const FilterLayout&, const ConvOperands<double>&);
template void weight_gradient_directly(const Convolution&, const WeightGradOperands<float>&,
                                       Allocator&);
template void weight_gradient_directly(const Convolution&, const WeightGradOperands<double>&,
                                       Allocator&);

}  // namespace pullback::cpu
