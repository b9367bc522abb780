// Working on the lines of arrays along one axis; lines.h is the host's side.
//
// A kernel starts with `Axes tiling, Axes lengths`, and each array x is followed by x_strides,
// whose first entry is along the line. Several lanes share a line, and each takes a batch of its
// elements at a time, so that many loads are in flight. The macros expect a Line that is called
// `line`.
#include "group.cl"

#define BATCH 8

typedef struct {
  Axes place;  // Among the other lines.
  Index length;
  Index piece;  // Which of the groups that share the line this is.
  int width;    // How many lanes of the group share it,
  int spacing;  // how far apart they are,
  int lane;     // and which of them this is.
  int leads;    // True for one lane of each piece.
  Index first;  // This lane's batches. It has none if it is beyond the last line.
  Index stride;
  Index end;
} Line;

DEVICE Line line_of(Axes tiling, Axes lengths) {
  const Index count = tiling.at[0];
  const int bits = (int)tiling.at[2];
  const int by_columns = (int)tiling.at[3];
  const int across = GROUP >> bits;
  const Index tiles = ((count << bits) + GROUP - 1) / GROUP;
  Line line;
  line.length = tiling.at[1];
  line.width = 1 << bits;
  line.spacing = by_columns ? across : 1;
  line.lane = by_columns ? (LANE << bits) / GROUP : LANE & (line.width - 1);
  line.piece = 0;
  line.stride = BATCH * line.width;
  if (GROUP_COUNT > tiles) {
    line.piece = (Index)((Count)GROUP_ID / (Count)tiles);
    line.stride *= (Index)((Count)GROUP_COUNT / (Count)tiles);
  }
  const Index index =
      (GROUP_ID - line.piece * tiles) * across + (by_columns ? LANE & (across - 1) : LANE >> bits);
  line.place = unravel(index < count ? index : 0, lengths);
  line.leads = index < count && line.lane == 0;
  line.first = line.piece * BATCH * line.width + line.lane;
  line.end = index < count ? line.length : 0;
  return line;
}

// Where element i of the line lies in x.
#define AT(x, i) (offset_of(line.place, x##_strides) + (i)*x##_strides.at[0])
#define ELEMENT(x, i) LOAD(x, AT(x, i))
#define SET(x, i, value) STORE(x, AT(x, i), value)

#define FOR_BATCHES for (Index start = line.first; start < line.end; start += line.stride)
#define FOR_EACH UNROLL for (int k = 0; k < BATCH; ++k)
// These four are about element k of the batch.
#define POSITION (start + k * line.width)
#define INSIDE (POSITION < line.end)
#define READ(x, otherwise) (INSIDE ? ELEMENT(x, POSITION) : (otherwise))
#define WRITE(x, value) \
  if (INSIDE) SET(x, POSITION, value)

// Otherwise a lane has one batch at most, which stays in its registers from pass to pass.
#define REREADS (line.length > line.stride)

// Calls a function from DEFINE_REDUCTION for the lanes of the line.
#define OVER_LINE(name, value, room) name##_spaced(value, line.width, line.spacing, room)

DEFINE_REDUCTION(sum_of, Real, PLUS)
