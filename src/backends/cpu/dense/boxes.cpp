#include "backends/cpu/dense/boxes.h"

#include <algorithm>

#include "tensor/budget.h"

namespace pullback::cpu {
namespace {

/// Along one axis, evenly spaced positions of the result that have the same taps.
struct Run {
  int64_t result;
  int64_t result_step;
  int64_t source_step;
  int64_t count;
  std::vector<Segment> taps;  ///< Where the first position reads, and with which tap.
};

/// Cuts `whole` wherever a tap enters or leaves a source of `length`.
void split(const Run& whole, int64_t length, std::vector<Run>& runs) {
  const auto steps_to = [&](int64_t distance) {
    return std::min(whole.count, divide_up(std::max<int64_t>(distance, 0), whole.source_step));
  };
  std::vector<int64_t> cuts{0, whole.count};
  for (const Segment& tap : whole.taps) {
    cuts.push_back(steps_to(-tap.a));
    cuts.push_back(steps_to(length - tap.a));
  }
  std::ranges::sort(cuts);
  size_t taps = 0;
  for (size_t i = 1; i < cuts.size(); ++i) {
    const int64_t first = cuts[i - 1];
    if (first == cuts[i]) continue;
    Run& run = runs.emplace_back(Run{whole.result + first * whole.result_step, whole.result_step,
                                     whole.source_step, cuts[i] - first});
    for (const Segment& tap : whole.taps) {
      const int64_t at = tap.a + first * whole.source_step;
      if (at >= 0 && at < length) run.taps.push_back({at, tap.b});
    }
    MemoryBudget::require_room((taps += run.taps.size()) * sizeof(Segment));
  }
}

std::vector<Run> runs_of(const ops::WindowAxis& axis, ConvDirection direction) {
  std::vector<Run> runs;
  if (direction == ConvDirection::kForward) {
    Run whole{0, 1, axis.stride, axis.output};
    for (int64_t k = 0; k < axis.kernel; ++k)
      whole.taps.push_back({k * axis.dilation - axis.before, k});
    split(whole, axis.input, runs);
    return runs;
  }
  // Inputs that are a stride apart are reached by the same taps.
  const int64_t phases = std::min(axis.stride, axis.input);
  MemoryBudget::require_room(phases * sizeof(PixelBox));
  for (int64_t phase = 0; phase < phases; ++phase) {
    Run whole{phase, axis.stride, 1, divide_up(axis.input - phase, axis.stride)};
    for (int64_t k = 0; k < axis.kernel; ++k) {
      const int64_t distance = phase + axis.before - k * axis.dilation;
      if (distance % axis.stride == 0) whole.taps.push_back({distance / axis.stride, k});
    }
    split(whole, axis.output, runs);
  }
  return runs;
}

PixelBox extended(const PixelBox& box, const Run& run, int64_t kernel, int64_t source_stride,
                  int64_t result_stride) {
  PixelBox result{join(box.counts, {run.count}),
                  join(box.source_steps, {run.source_step * source_stride}),
                  join(box.result_steps, {run.result_step * result_stride}),
                  box.result + run.result * result_stride,
                  box.pixels * run.count,
                  {},
                  static_cast<int64_t>(run.taps.size())};
  result.taps.reserve(box.taps.size() * run.taps.size());
  for (const Segment& outer : box.taps) {
    for (const Segment& tap : run.taps) {
      result.taps.push_back({outer.a + tap.a * source_stride, outer.b * kernel + tap.b});
    }
  }
  return result;
}

/// Drops the axes of one pixel, so that the innermost loop is a long one.
void squeeze(PixelBox& box) {
  for (size_t i = box.counts.size(); i-- > 0 && box.counts.size() > 1;) {
    if (box.counts[i] != 1) continue;
    for (Dims* dims : {&box.counts, &box.source_steps, &box.result_steps}) dims->erase(i);
  }
}

}  // namespace

std::vector<PixelBox> boxes_of(const ops::Geometry& geometry, ConvDirection direction,
                               int64_t batch, const Dims& source_strides,
                               const Dims& result_strides) {
  std::vector<PixelBox> boxes{
      {{batch}, {source_strides[0]}, {result_strides[0]}, 0, batch, {Segment{}}}};
  for (size_t i = 0; i < geometry.size(); ++i) {
    const std::vector<Run> runs = runs_of(geometry[i], direction);
    // The tables of an odd window can be far larger than its result.
    std::vector<PixelBox> next;
    size_t bytes = 0;
    for (const PixelBox& box : boxes) {
      for (const Run& run : runs) {
        bytes += sizeof(PixelBox) + box.taps.size() * run.taps.size() * sizeof(Segment);
        MemoryBudget::require_room(bytes);
        next.push_back(
            extended(box, run, geometry[i].kernel, source_strides[i + 2], result_strides[i + 2]));
      }
    }
    boxes = std::move(next);
  }
  for (PixelBox& box : boxes) squeeze(box);
  const auto work = [](const PixelBox& box) {
    return box.pixels * static_cast<int64_t>(box.taps.size());
  };
  if (!boxes.empty()) std::swap(boxes.front(), *std::ranges::max_element(boxes, {}, work));
  return boxes;
}

void for_pixels(const PixelBox& box, int64_t part, int64_t parts, int64_t most,
                FunctionRef<void(const PixelOffsets&)> visit) {
  const int64_t tiles = divide_up(box.pixels, kTileRows);
  int64_t next = tiles * part / parts * kTileRows;
  const int64_t end = std::min(box.pixels, tiles * (part + 1) / parts * kTileRows);
  int64_t sources[kMostPixels];
  int64_t results[kMostPixels];
  const int64_t source_step = box.source_steps.back();
  const int64_t result_step = box.result_steps.back();
  while (next < end) {
    const int64_t count = std::min(most, end - next);
    for (int64_t filled = 0; filled < count;) {
      int64_t source = 0;
      int64_t result = box.result;
      int64_t rest = next + filled;
      const int64_t line = std::min(count - filled, box.counts.back() - rest % box.counts.back());
      for (size_t i = box.counts.size(); rest != 0 && i-- > 0;) {
        const int64_t index = rest % box.counts[i];
        rest /= box.counts[i];
        source += index * box.source_steps[i];
        result += index * box.result_steps[i];
      }
      for (int64_t i = 0; i < line; ++i) {
        sources[filled + i] = source + i * source_step;
        results[filled + i] = result + i * result_step;
      }
      filled += line;
    }
    visit({count, sources, results});
    next += count;
  }
}

}  // namespace pullback::cpu
