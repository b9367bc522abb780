// A stable merge sort of rows of unsigned keys, in which each key finds its own new place.

// Unsigned numbers that order like the values, with both zeros equal and every NaN largest.
#define TOP_BIT ((u64)1 << 63)
#define key_of_i32(x) ((u64)(i64)(x) ^ TOP_BIT)
#define key_of_i64(x) ((u64)(x) ^ TOP_BIT)
#define key_of_u64(x) (x)
#define key_of_f32(x) key_of_float((u64)bits_of_f32(x) << 32, x != x, x == 0)
#ifdef __OPENCL_VERSION__
#define key_of_f64(x) key_of_float(as_ulong(x), x != x, x == 0)
#else
#define key_of_f64(x) key_of_float(__double_as_longlong(x), x != x, x == 0)
#endif

DEVICE u64 key_of_float(u64 bits, int is_nan, int is_zero) {
  return is_nan ? ~(u64)0 : is_zero ? TOP_BIT : (bits & TOP_BIT) != 0 ? ~bits : bits | TOP_BIT;
}

KERNEL void make_keys(IN(x), OUT(keys), Index size, Axes lengths, Axes strides, int descending) {
  if (THREAD_ID >= size) return;
  const VALUE(x) value = LOAD(x, offset_of(unravel(THREAD_ID, lengths), strides));
  const u64 key = JOIN(key_of_, VALUE(x))(value);
  keys[THREAD_ID] = descending ? ~key : key;
}

// Merges sorted runs of `run` keys into runs of `merged`. Only the first `wanted` keys of any run
// exist. `places` says where each key first stood, and is not read while the runs are single keys.
KERNEL void merge_runs(IN(keys), IN(places), OUT(new_keys), OUT(new_places), Index size,
                       Index row_length, Index new_row_length, Index run, Index merged,
                       Index wanted) {
  if (THREAD_ID >= size) return;
  const Index row = THREAD_ID / row_length;
  const Index position = THREAD_ID - row * row_length;
  Index rank = position % run;
  if (rank >= wanted) return;
  keys += row * row_length;
  const u64 key = keys[position];
  const Index own = position - rank;
  const Index first = position - position % merged;
  for (Index start = first; start < MIN(first + merged, row_length); start += run) {
    Index low = 0;
    Index high = start == own ? 0 : MIN(MIN(run, wanted), row_length - start);
    while (low < high) {
      const Index middle = (low + high) / 2;
      const u64 other = keys[start + middle];
      if (other < key || (other == key && start < own)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low;
  }
  if (rank >= wanted) return;
  new_keys[row * new_row_length + first + rank] = key;
  new_places[row * new_row_length + first + rank] = run == 1 ? position : places[THREAD_ID];
}
