// Reductions by the option HOW. Each piece of a line gives one result.
#include "combine.cl"
#include "lines.cl"

#define FOLD(a, b) COMBINED(HOW, a, b)
DEFINE_REDUCTION(fold_of, VALUE(x), FOLD)

KERNEL void reduce_lines(Axes tiling, Axes lengths, IN(x), Axes x_strides, OUT(y), Axes y_strides,
                         i64 divisor) {
  SHARED VALUE(x) room[GROUP];
  const Line line = line_of(tiling, lengths);
  // An extremum is the same with any element repeated.
  const VALUE(x) neutral = HOW == kAdd ? 0 : HOW == kMultiply ? 1 : ELEMENT(x, 0);
  VALUE(x) total = neutral;
  FOR_BATCHES {
    VALUE(x) terms[BATCH];
    FOR_EACH terms[k] = READ(x, neutral);
    VALUE(x) part = neutral;
    FOR_EACH part = FOLD(part, terms[k]);
    total = FOLD(total, part);
  }
  total = OVER_LINE(fold_of, total, room);
  if (line.leads) SET(y, line.piece, divisor == 1 ? total : total / (VALUE(x))divisor);
}

#define TIES(a, b) ((a) == (b) || ((a) != (a) && (b) != (b)))
#define BEATS(a, b) ((b) == (b) && !(HOW == kMax ? (a) <= (b) : (a) >= (b)))
DEFINE_REDUCTION(first_of, Index, MIN)

// Finds the first extremum, or the first NaN. In a second pass, `places` says where each of x was.
KERNEL void locate_in_lines(Axes tiling, Axes lengths, IN(x), Axes x_strides, IN(places),
                            Axes places_strides, OUT(extrema), Axes extrema_strides, OUT(found),
                            Axes found_strides) {
  SHARED VALUE(x) room[GROUP];
  SHARED Index place_room[GROUP];
  const Line line = line_of(tiling, lengths);
  VALUE(x) best = ELEMENT(x, 0);
  Index best_place = HAVE(places) ? (Index)ELEMENT(places, 0) : 0;
  FOR_BATCHES {
    VALUE(x) values[BATCH];
    FOR_EACH values[k] = READ(x, best);
    FOR_EACH if (INSIDE) {
      const Index place = HAVE(places) ? (Index)ELEMENT(places, POSITION) : POSITION;
      if (BEATS(values[k], best) || (place < best_place && TIES(values[k], best))) {
        best = values[k];
        best_place = place;
      }
    }
  }
  const VALUE(x) winner = OVER_LINE(fold_of, best, room);
  if (!TIES(best, winner)) best_place = (Index)(~(Count)0 >> 1);
  best_place = OVER_LINE(first_of, best_place, place_room);
  if (line.leads) {
    if (HAVE(extrema)) SET(extrema, line.piece, winner);
    SET(found, line.piece, best_place);
  }
}
