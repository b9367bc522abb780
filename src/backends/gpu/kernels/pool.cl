// Pools and their transposes. A window's choice is the number of its first largest tap, where NaN
// counts as the largest.
#include "quads.cl"
#include "windows.cl"

typedef QUAD_OF(i32) Choices;

// Gives each window's maximum, or its choice among `values`, or in `choices` only that choice.
KERNEL void pool_maxima(OUT(y), Axes pixels, Index channels, Axes source, Axes kernel_lengths,
                        Axes strides, Axes dilations, Axes before, Axes common, Axes tap_strides,
                        IN(x), Axes x_strides, Index x_step, IN(values), Axes values_strides,
                        Index values_step, OUT(choices)) {
  const Site site = site_of(pixels, channels);
  if (site.count == 0) return;
  const Window window = WINDOW;
  const Reach reach = reach_of(window, site.pixel, 0);
  Quad largest = quad_of(-INFINITY), picked = quad_of(0);
  Choices chosen = {{-1, -1, -1, -1}};
  EACH_TAP(reach) {
    const Quad key = read_y(x + site.channel * x_step + source_offset(reach, d, h, w, x_strides),
                            x_step, site.count);
    Quad value = key;
#if HAVE(values)
    value =
        read_y(values + site.channel * values_step + source_offset(reach, d, h, w, values_strides),
               values_step, site.count);
#endif
    EACH(j) {
      if (chosen.at[j] >= 0 && (key.at[j] <= largest.at[j] || largest.at[j] != largest.at[j]))
        continue;
      largest.at[j] = key.at[j];
      picked.at[j] = value.at[j];
      chosen.at[j] = tap_offset(reach, d, h, w, tap_strides);
    }
  }
#if HAVE(choices)
  ((GLOBAL Choices*)choices)[THREAD_ID] = chosen;
#else
  write_y(y + site.offset, 1, site.count, HAVE(values) ? picked : largest);
#endif
}

// Sums each window, or if `transposed` the windows that cover each pixel. With `choices`, a window
// counts only for the pixel that it chose.
KERNEL void pool_sums(OUT(y), Axes pixels, Index channels, Axes source, Axes kernel_lengths,
                      Axes strides, Axes dilations, Axes before, Axes common, Axes tap_strides,
                      IN(x), Axes x_strides, Index x_step, int transposed, IN(choices),
                      Axes choices_strides) {
  const Site site = site_of(pixels, channels);
  if (site.count == 0) return;
  const Window window = WINDOW;
  const Reach reach = reach_of(window, site.pixel, transposed);
  Quad sum = quad_of(0);
  EACH_TAP(reach) {
    Quad term = read_y(x + site.channel * x_step + source_offset(reach, d, h, w, x_strides), x_step,
                       site.count);
#if HAVE(choices)
    const Index quad = source_offset(reach, d, h, w, choices_strides) + site.channel / 4;
    const Choices chosen = ((const GLOBAL Choices*)choices)[quad];
    EACH(j) if (chosen.at[j] != tap_offset(reach, d, h, w, tap_strides)) term.at[j] = 0;
#endif
    EACH(j) sum.at[j] += term.at[j];
  }
  write_y(y + site.offset, 1, site.count, sum);
}
