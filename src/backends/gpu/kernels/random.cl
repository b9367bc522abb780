// The CPU's random numbers: Philox 4x32 with ten rounds, from Salmon et al., "Parallel random
// numbers: as easy as 1, 2, 3" (2011). The key's first half keys it, and its second is part of the
// counter.

DEVICE void philox(u64 position, u64 seed, u64 stream, u32* words) {
  u32 a = (u32)position, b = (u32)(position >> 32), c = (u32)stream, d = (u32)(stream >> 32);
  u32 low = (u32)seed, high = (u32)(seed >> 32);
  UNROLL for (int pass = 0; pass < 10; ++pass) {
    const u32 next_a = multiply_high(0xCD9E8D57u, c) ^ b ^ low;
    const u32 next_c = multiply_high(0xD2511F53u, a) ^ d ^ high;
    b = 0xCD9E8D57u * c;
    d = 0xD2511F53u * a;
    a = next_a;
    c = next_c;
    low += 0x9E3779B9u;
    high += 0xBB67AE85u;
  }
  words[0] = a;
  words[1] = b;
  words[2] = c;
  words[3] = d;
}

// One position gives COUNT numbers: four of 32 bits, or two of 64. They are uniform in [0, 1) if
// they are FLOATS, and with NORMAL go through Box and Muller's transform.
KERNEL void draw(IN(key), OUT(y), Index size) {
  u32 words[4];
  philox(THREAD_ID, key[0], key[1], words);
  VALUE(y) x[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
#if COUNT == 4
    x[i] = (f32)(words[i] >> 8) * 0x1p-24f;
#elif FLOATS
    x[i] = (f64)((words[2 * i] | (u64)words[2 * i + 1] << 32) >> 11) * 0x1p-53;
#else
    x[i] = words[2 * i] | (u64)words[2 * i + 1] << 32;
#endif
  }
#if NORMAL
  UNROLL for (int i = 0; i < COUNT; i += 2) {
    const Real radius = sqrt(-2 * log(1 - x[i]));
    const Real angle = (Real)6.283185307179586477 * x[i + 1];
    x[i] = radius * cos(angle);
    x[i + 1] = radius * sin(angle);
  }
#endif
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (THREAD_ID * COUNT + i < size) y[THREAD_ID * COUNT + i] = x[i];
  }
}
