// Windows that slide over images with three spatial axes. The host's side is in windows.h.
//
// A thread has a quad of channels of one pixel. The axes of a pixel are the example and those
// three, and a window's lengths and steps are given for the same four.

// Strides and dilations are mostly 1 or 2, and a division is slow. `a` is not negative.
DEVICE Index quotient(Index a, Index b) {
  return b == 1 ? a : b == 2 ? a >> 1 : (Index)((Count)a / (Count)b);
}

typedef struct {
  Axes source, kernel_lengths, strides, dilations, before;
  Axes common;  // The greatest common divisor of each stride and dilation.
} Window;

// From the kernel's parameters.
#define WINDOW \
  { source, kernel_lengths, strides, dilations, before, common }

// Along one axis: the positions in the source that a pixel reads, and the tap for each.
typedef struct {
  Index count, position, position_step, tap, tap_step;
} Taps;

// Those of a window, without the ones in the padding.
DEVICE Taps taps_inside(Window window, int axis, Index at) {
  const Index dilation = window.dilations.at[axis];
  const Index start = at * window.strides.at[axis] - window.before.at[axis];
  const Index first = quotient(MAX(-start, 0) + dilation - 1, dilation);
  const Index end = quotient(MAX(window.source.at[axis] - start, 0) + dilation - 1, dilation);
  const Taps taps = {MIN(end, window.kernel_lengths.at[axis]) - first, start + first * dilation,
                     dilation, first, 1};
  return taps;
}

// The reverse: the source has a value for each window, and these are the windows that cover `at`.
DEVICE Taps windows_over(Window window, int axis, Index at) {
  const Index stride = window.strides.at[axis], dilation = window.dilations.at[axis];
  const Index reach = at + window.before.at[axis];
  const Index span = (window.kernel_lengths.at[axis] - 1) * dilation;
  const Index end = reach < 0 ? 0 : MIN(quotient(reach, stride) + 1, window.source.at[axis]);
  Index first = quotient(MAX(reach - span, 0) + stride - 1, stride);
  while (dilation > 1 && first < end && (reach - first * stride) % dilation != 0) ++first;
  const Index step = quotient(dilation, window.common.at[axis]);
  const Taps taps = {quotient(MAX(end - first, 0) + step - 1, step), first, step,
                     quotient(MAX(reach - first * stride, 0), dilation),
                     -quotient(stride, window.common.at[axis])};
  return taps;
}

typedef struct {
  Taps along[4];
} Reach;

DEVICE Reach reach_of(Window window, Axes pixel, int transposed) {
  Reach reach;
  UNROLL for (int axis = 1; axis < 4; ++axis) {
    reach.along[axis] = transposed ? windows_over(window, axis, pixel.at[axis])
                                   : taps_inside(window, axis, pixel.at[axis]);
  }
  reach.along[0].position = pixel.at[0];
  return reach;
}

// Visits the taps in row-major order, as `d`, `h` and `w`.
#define EACH_ROW(reach)                            \
  for (Index d = 0; d < reach.along[1].count; ++d) \
    for (Index h = 0; h < reach.along[2].count; ++h)
#define EACH_TAP(reach) EACH_ROW(reach) for (Index w = 0; w < reach.along[3].count; ++w)

DEVICE Index source_offset(Reach reach, Index d, Index h, Index w, Axes strides) {
  const Taps* along = reach.along;
  return along[0].position * strides.at[0] +
         (along[1].position + d * along[1].position_step) * strides.at[1] +
         (along[2].position + h * along[2].position_step) * strides.at[2] +
         (along[3].position + w * along[3].position_step) * strides.at[3];
}

DEVICE Index tap_offset(Reach reach, Index d, Index h, Index w, Axes strides) {
  const Taps* along = reach.along;
  return (along[1].tap + d * along[1].tap_step) * strides.at[1] +
         (along[2].tap + h * along[2].tap_step) * strides.at[2] +
         (along[3].tap + w * along[3].tap_step) * strides.at[3];
}

// The thread's quad in a channels-last result without gaps. Its count is 0 past the end.
typedef struct {
  Axes pixel;
  Index offset, channel, count;
} Site;

DEVICE Site site_of(Axes pixels, Index channels) {
  const Count quads = (channels + 3) / 4;
  const Index pixel = (Count)THREAD_ID / quads;
  const Index channel = (Count)THREAD_ID % quads * 4;
  pixels.rank = 4;
  Site site = {unravel(pixel, pixels), pixel * channels + channel, channel, channels - channel};
  if (site.pixel.at[0] >= pixels.at[0]) site.count = 0;
  return site;
}
