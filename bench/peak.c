// Prints one core's float32 operations a second, in multiply-adds that wait on nothing.
#include <stdio.h>
#include <time.h>

#ifdef __AVX512F__
enum { kBytes = 64 };
#elif defined __AVX__
enum { kBytes = 32 };
#else
enum { kBytes = 16 };
#endif
enum { kSums = 12, kTurns = 1 << 21, kTries = 50 };

typedef float Vector __attribute__((vector_size(kBytes)));

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double time_turns(void) {
  static volatile Vector unknown;
  const Vector factor = unknown;
  Vector sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = unknown;
  const double start = now();
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < kSums; ++i) unknown = sums[i];
  return now() - start;
}

int main(void) {
  double least = time_turns();
  for (int i = 1; i < kTries; ++i) {
    const double seconds = time_turns();
    if (seconds < least) least = seconds;
  }
  printf("%.0f\n", 2.0 * kTurns * kSums * kBytes / sizeof(float) / least);
}
