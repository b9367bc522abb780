// Rotary position embedding. The last of `lengths` is the axis of the pairs, whose members lie
// `gap` apart, and `x_step` and `sine_step` are the strides along it.
KERNEL void rope(IN(x), IN(cosines), IN(sines), OUT(y), Index size, Axes lengths, Axes x_strides,
                 Axes cosine_strides, Axes sine_strides, Index length, Index gap, Index x_step,
                 Index sine_step, int transposed) {
  if (THREAD_ID >= size) return;
  const Axes place = unravel(THREAD_ID, lengths);
  const int is_first = THREAD_ID % length / gap % 2 == 0;
  const Index partner = is_first ? gap : -gap;
  const Index at = offset_of(place, x_strides);
  const VALUE(x) turned =
      LOAD(x, at + partner * x_step) *
      LOAD(sines, offset_of(place, sine_strides) + (transposed ? partner * sine_step : 0));
  const VALUE(x) straight = LOAD(x, at) * LOAD(cosines, offset_of(place, cosine_strides));
  STORE(y, THREAD_ID, is_first == transposed ? straight + turned : straight - turned);
}
