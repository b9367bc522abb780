// Reading and writing by index. An array's strides are 0 along the indexed axis, where its `step`
// counts instead.
#include "combine.cl"
#include "group.cl"

#define PER_THREAD 4

// Counts a negative index from the end. One that is out of range becomes `limit`.
DEVICE Index wrapped(i64 index, Index limit) {
  if (index < 0) index += limit;
  return index >= 0 && index < limit ? (Index)index : limit;
}

// The result has no gaps, and lies in the order of `lengths`.
KERNEL void gather(IN(x), IN(indices), OUT(y), Index size, Axes lengths, Axes x_strides,
                   Axes index_strides, Index x_step, Index limit, FAULT) {
  const Index first = GROUP_ID * (GROUP * PER_THREAD) + LANE;
  i64 given[PER_THREAD];
  Index offsets[PER_THREAD];
  STORED(x) elements[PER_THREAD];
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Axes place = unravel(MIN(first + k * GROUP, size - 1), lengths);
    given[k] = (i64)indices[offset_of(place, index_strides)];
    offsets[k] = offset_of(place, x_strides);
  }
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Index index = wrapped(given[k], limit);
    elements[k] = x[offsets[k] + (index < limit ? index : 0) * x_step];
  }
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    if (wrapped(given[k], limit) == limit) FAIL(given[k], limit);
    if (first + k * GROUP < size) y[first + k * GROUP] = elements[k];
  }
}

// A scatter has a thread for each element of the updates, whose position among the indices is its
// offset by `positions`. Of the threads whose updates meet, the first takes them all, in order.

// For a few indices, each of which a thread can compare with its own.
KERNEL void scatter_few(OUT(y), IN(updates), IN(indices), Index size, Axes lengths, Axes positions,
                        Axes y_strides, Axes update_strides, Index y_step, Index update_step,
                        Index count, Index limit, int how, FAULT) {
  if (THREAD_ID >= size) return;
  const Axes place = unravel(THREAD_ID, lengths);
  const Index position = offset_of(place, positions);
  const Index index = wrapped((i64)indices[position], limit);
  if (index == limit) {
    FAIL((i64)indices[position], limit);
    return;
  }
  Index first = position, last = position;
  for (Index i = 0; i < count; ++i) {
    if (wrapped((i64)indices[i], limit) == index) first = MIN(first, i), last = MAX(last, i);
  }
  if (first != position) return;
  y += offset_of(place, y_strides) + index * y_step;
  updates += offset_of(place, update_strides);
  VALUE(y) value = LOAD(y, 0);
  for (Index i = first; i <= last; ++i) {
    if (wrapped((i64)indices[i], limit) != index) continue;
    const VALUE(y) update = LOAD(updates, i * update_step);
    value = COMBINED(how, value, update);
  }
  STORE(y, 0, value);
}

KERNEL void keys_of_indices(IN(indices), OUT(keys), Index count, Index limit, FAULT) {
  if (THREAD_ID >= count) return;
  const i64 given = (i64)indices[THREAD_ID];
  if (wrapped(given, limit) == limit) FAIL(given, limit);
  keys[THREAD_ID] = wrapped(given, limit);
}

// More indices are sorted into `keys`, with their old positions in `order`. A run of equal keys may
// be long, as that of a padding token is, so it is cut into chunks.

// Combines into `value` the updates from `i` on that have `key`, up to the end of the chunk.
#define COMBINE_RUN(T, i, end)                                     \
  for (; i < end && keys[i] == key; ++i) {                         \
    const T update = LOAD(updates, (Index)order[i] * update_step); \
    value = COMBINED(how, value, update);                          \
  }

// For each chunk that starts within a run, combines its part of that run.
KERNEL void combine_chunks(OUT(parts), IN(updates), IN(keys), IN(order), Index size, Axes lengths,
                           Axes positions, Axes part_strides, Axes update_strides, Index part_step,
                           Index update_step, Index count, Index chunk, int how) {
  if (THREAD_ID >= size) return;
  const Axes place = unravel(THREAD_ID, lengths);
  const Index number = offset_of(place, positions);
  Index i = number * chunk;
  const Index end = MIN(i + chunk, count);
  const u64 key = keys[i];
  if (i == 0 || keys[i - 1] != key) return;
  updates += offset_of(place, update_strides);
  VALUE(updates) value = LOAD(updates, (Index)order[i] * update_step);
  ++i;
  COMBINE_RUN(VALUE(updates), i, end);
  parts[offset_of(place, part_strides) + number * part_step] = value;
}

KERNEL void scatter_sorted(OUT(y), IN(updates), IN(parts), IN(keys), IN(order), Index size,
                           Axes lengths, Axes positions, Axes y_strides, Axes update_strides,
                           Axes part_strides, Index y_step, Index update_step, Index part_step,
                           Index count, Index chunk, Index limit, int how) {
  if (THREAD_ID >= size) return;
  const Axes place = unravel(THREAD_ID, lengths);
  Index i = offset_of(place, positions);
  const u64 key = keys[i];
  if (key == limit || (i > 0 && keys[i - 1] == key)) return;
  y += offset_of(place, y_strides) + (Index)key * y_step;
  updates += offset_of(place, update_strides);
  parts += offset_of(place, part_strides);
  Index next = i / chunk + 1;
  const Index end = MIN(next * chunk, count);
  VALUE(y) value = LOAD(y, 0);
  COMBINE_RUN(VALUE(y), i, end);
  for (; next * chunk < count && keys[next * chunk] == key; ++next) {
    const VALUE(y) part = parts[next * part_step];
    value = COMBINED(how, value, part);
  }
  STORE(y, 0, value);
}
