// Convolutions in which each channel has a filter of its own.
#include "epilogue.cl"
#include "windows.cl"

DEFINE_READ(x)

// The taps of a row whose loads are in flight together.
#define RUN 3

KERNEL void depthwise(OUT(y), IN(bias), IN(addend), IN(gate), int steps, Real alpha, Real low,
                      Real high, Axes pixels, Index channels, Axes source, Axes kernel_lengths,
                      Axes strides, Axes dilations, Axes before, Axes common, int transposed, IN(x),
                      Axes x_strides, Index x_step, IN(filter), Axes filter_strides,
                      Index filter_step) {
  const Site site = site_of(pixels, channels);
  if (site.count == 0) return;
  const Window window = WINDOW;
  const Reach reach = reach_of(window, site.pixel, transposed);
  x += site.channel * x_step;
  filter += site.channel * filter_step;
  Quad sum = quad_of(0);
  EACH_ROW(reach) for (Index first = 0; first < reach.along[3].count; first += RUN) {
    Quad values[RUN], weights[RUN];
    UNROLL for (int i = 0; i < RUN; ++i) {
      const Index w = first + i;
      const Index count = w < reach.along[3].count ? site.count : 0;
      values[i] = read_x(x + source_offset(reach, d, h, w, x_strides), x_step, count);
      weights[i] = read_x(filter + tap_offset(reach, d, h, w, filter_strides), filter_step, count);
    }
    UNROLL for (int i = 0; i < RUN; ++i) {
      EACH(j) sum.at[j] = fma(values[i].at[j], weights[i].at[j], sum.at[j]);
    }
  }
  const Target target = TARGET;
  const Slot slot = {site.offset, site.channel, site.count};
  store_sums(target, &sum, &slot, 1, 1);
}

// The quads of channels in a group.
#define ACROSS 8

// A group sums one run of taps over its share of the cotangent's pixels. `y` is [parts, taps,
// channels].
KERNEL void depthwise_weight_grad(OUT(y), Axes pixels, Index channels, Axes source,
                                  Axes kernel_lengths, Axes strides, Axes dilations, Axes before,
                                  Axes common, IN(x), Axes x_strides, Index x_step, IN(cotangent),
                                  Axes cotangent_strides, Index cotangent_step, Index parts) {
  SHARED Quad room[RUN][GROUP];
  const Index width = kernel_lengths.at[3];
  const Index tap_rows = kernel_lengths.at[1] * kernel_lengths.at[2];
  const Axes groups = {
      4, {parts, tap_rows, (width + RUN - 1) / RUN, (channels + 4 * ACROSS - 1) / (4 * ACROSS)}};
  const Axes group = unravel(GROUP_ID, groups);
  const Index part = group.at[0], tap_row = group.at[1], first = group.at[2] * RUN;
  const Index channel = 4 * (group.at[3] * ACROSS + LANE % ACROSS);
  const Axes taps = {4, {0, tap_row / kernel_lengths.at[2], tap_row % kernel_lengths.at[2], first}};
  x += channel * x_step;
  cotangent += channel * cotangent_step;
  const Index size = pixels.at[0] * pixels.at[1] * pixels.at[2] * pixels.at[3];
  Quad sums[RUN];
  UNROLL for (int i = 0; i < RUN; ++i) sums[i] = quad_of(0);
  for (Index at = (part * GROUP + LANE) / ACROSS; at < size; at += parts * (GROUP / ACROSS)) {
    Axes place = unravel(at, pixels);
    const Quad factor =
        read_x(cotangent + offset_of(place, cotangent_strides), cotangent_step, channels - channel);
    UNROLL for (int axis = 1; axis < 4; ++axis) {
      place.at[axis] =
          place.at[axis] * strides.at[axis] + taps.at[axis] * dilations.at[axis] - before.at[axis];
    }
    const bool has_row = (Count)place.at[1] < source.at[1] && (Count)place.at[2] < source.at[2];
    Quad values[RUN];
    bool inside[RUN];
    UNROLL for (int i = 0; i < RUN; ++i) {
      inside[i] = has_row && (Count)place.at[3] < source.at[3];
      values[i] =
          read_x(x + offset_of(place, x_strides), x_step, inside[i] ? channels - channel : 0);
      place.at[3] += dilations.at[3];
    }
    UNROLL for (int i = 0; i < RUN; ++i) {
      EACH(j) if (inside[i]) sums[i].at[j] = fma(values[i].at[j], factor.at[j], sums[i].at[j]);
    }
  }
  UNROLL for (int i = 0; i < RUN; ++i) room[i][LANE] = sums[i];
  BARRIER();
  const int tap = LANE / ACROSS;
  if (tap >= RUN || first + tap >= width) return;
  Quad total = quad_of(0);
  for (int i = LANE % ACROSS; i < GROUP; i += ACROSS) EACH(j) total.at[j] += room[tap][i].at[j];
  write_y(y + ((part * tap_rows + tap_row) * width + first + tap) * channels + channel, 1,
          channels - channel, total);
}
