// Running sums, products and recurrences, each of which leaves an element out of its own result.
#include "lines.cl"

// As on the CPU, integers wrap, and floats are carried in an f64.
#if defined(__OPENCL_VERSION__) && !defined(cl_khr_fp64)
#define state_of_f32 f32
#else
#define state_of_f32 f64
#endif
#define state_of_f64 f64
#define state_of_i32 u32
#define state_of_i64 u64
#define state_of_u64 u64
typedef JOIN(state_of_, VALUE(y)) State;

// state = factors * state + terms, where either may be left out. Each lane takes one run of the
// line. Only a sum has more than one lane, since a product in another order may overflow otherwise.
KERNEL void scan_lines(Axes tiling, Axes lengths, OUT(y), Axes y_strides, IN(factors),
                       Axes factors_strides, IN(terms), Axes terms_strides) {
  SHARED State sums[GROUP];
  const Line line = line_of(tiling, lengths);
  const Index run = (line.length + line.width - 1) / line.width;
  const Index begin = line.lane * run;
  const Index end = MIN(begin + run, line.end);
  State state = HAVE(terms) ? 0 : 1;
#if !HAVE(factors)
  for (Index i = begin; i < end; ++i) state += (State)ELEMENT(terms, i);
  sums[LANE] = state;
  BARRIER();
  state = 0;
  for (int back = line.lane; back > 0; --back) state += sums[LANE - back * line.spacing];
#endif
  for (Index i = begin; i < end; ++i) {
    SET(y, i, (VALUE(y))state);
    if (HAVE(factors)) state *= (State)ELEMENT(factors, i);
    if (HAVE(terms)) state += (State)ELEMENT(terms, i);
  }
}
