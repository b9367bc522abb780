// Layer norm and its backward pass. Without the option CENTERS, they are those of RMS norm.
#include "lines.cl"

#define TERM (HAVE(addend) ? ROUNDED(x, READ(x, 0) + READ(addend, 0)) : READ(x, 0))

// total = x + addend, normal = (total - mean) * factors, and y = normal * scale + bias. Only y, x
// and factors must be there.
KERNEL void norm_lines(Axes tiling, Axes lengths, OUT(y), Axes y_strides, IN(x), Axes x_strides,
                       IN(addend), Axes addend_strides, IN(scale), Axes scale_strides, IN(bias),
                       Axes bias_strides, OUT(factors), Axes factors_strides, OUT(normal),
                       Axes normal_strides, OUT(total), Axes total_strides, Real epsilon) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  Real values[BATCH];
  Real mean = 0;
#if CENTERS
  FOR_BATCHES {
    FOR_EACH values[k] = TERM;
    Real part = 0;
    FOR_EACH part += values[k];
    mean += part;
  }
  mean = OVER_LINE(sum_of, mean, room) / line.length;
#endif
  Real squares = 0;
  FOR_BATCHES {
    if (REREADS || !CENTERS) FOR_EACH values[k] = TERM;
    Real part = 0;
    FOR_EACH if (INSIDE) part = fma(values[k] - mean, values[k] - mean, part);
    squares += part;
  }
  const Real factor = 1 / sqrt(OVER_LINE(sum_of, squares, room) / line.length + epsilon);
  if (line.leads) SET(factors, 0, factor);
  FOR_BATCHES {
    Real scales[BATCH], biases[BATCH];
    if (REREADS) FOR_EACH values[k] = TERM;
    if (HAVE(scale)) FOR_EACH scales[k] = READ(scale, 0);
    if (HAVE(bias)) FOR_EACH biases[k] = READ(bias, 0);
    FOR_EACH {
      Real value = (values[k] - mean) * factor;
      if (HAVE(total)) WRITE(total, values[k]);
      if (HAVE(normal)) WRITE(normal, value);
      if (HAVE(scale)) value *= scales[k];
      WRITE(y, HAVE(bias) ? value + biases[k] : value);
    }
  }
}

#define COTANGENT (HAVE(scale) ? READ(g, 0) * READ(scale, 0) : READ(g, 0))

// The cotangent of `normal` is g * scale. The addend is added to the result.
KERNEL void norm_backward_lines(Axes tiling, Axes lengths, OUT(dx), Axes dx_strides, IN(normal),
                                Axes normal_strides, IN(factors), Axes factors_strides, IN(g),
                                Axes g_strides, IN(scale), Axes scale_strides, IN(addend),
                                Axes addend_strides) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  const Real factor = ELEMENT(factors, 0);
  Real values[BATCH], cotangents[BATCH];
  Real mean = 0, along = 0;
  FOR_BATCHES {
    FOR_EACH values[k] = READ(normal, 0), cotangents[k] = COTANGENT;
    Real part = 0, part_along = 0;
    FOR_EACH part += cotangents[k], part_along = fma(cotangents[k], values[k], part_along);
    mean += part;
    along += part_along;
  }
  mean = CENTERS ? OVER_LINE(sum_of, mean, room) / line.length : 0;
  along = OVER_LINE(sum_of, along, room) / line.length;
  FOR_BATCHES {
    Real addends[BATCH];
    if (REREADS) FOR_EACH values[k] = READ(normal, 0), cotangents[k] = COTANGENT;
    if (HAVE(addend)) FOR_EACH addends[k] = READ(addend, 0);
    FOR_EACH {
      const Real value = fma(-values[k], along, cotangents[k] - mean) * factor;
      WRITE(dx, HAVE(addend) ? value + addends[k] : value);
    }
  }
}
