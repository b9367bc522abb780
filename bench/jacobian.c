/* Times a model's value, and its value with the Jacobian, as a solver in C calls them; and counts
 * the allocations of the second. Prints JSON.
 *
 * usage: jacobian MODEL CALLS, for a model from a float32 "x" of [1,n] to "y" of [1,m].
 */
#include <errno.h>
#include <time.h>

#include "../examples/c/check.h"

enum { LARGEST = 256, ROUNDS = 15 };

static long allocations;

/* glibc's own functions, behind ours that count. */
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* memory, size_t size) { return ++allocations, __libc_realloc(memory, size); }
void* aligned_alloc(size_t alignment, size_t size) { return ++allocations, __libc_memalign(alignment, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
  return (*memory = aligned_alloc(alignment, size)) != NULL ? 0 : ENOMEM;
}

static double seconds_per_call(pullback_session* session, int calls) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = 0; i < calls; ++i) check(pullback_session_run(session));
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec)) / calls;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int count, char** arguments) {
  if (count != 3) return fputs("usage: jacobian MODEL CALLS\n", stderr), 2;
  static float x[LARGEST], y[LARGEST], jacobian[LARGEST * LARGEST];
  for (int i = 0; i < LARGEST; ++i) x[i] = (float)(i % 7 - 3) / 4;
  pullback_graph* graph;
  int64_t shape[2];
  check(pullback_graph_load(arguments[1], &graph));
  check(pullback_graph_type(graph, "x", NULL, NULL, shape, 2));
  check(pullback_graph_add_jacobian(graph, "y", "x", 1, "dy/dx"));
  if (shape[1] > LARGEST) return fputs("error: the input is too large\n", stderr), 1;
  shape[0] = 1;

  pullback_session* sessions[2];
  for (int i = 0; i < 2; ++i) {
    check(pullback_session_create(graph, 1, &sessions[i]));
    check(pullback_session_bind_input(sessions[i], "x", PULLBACK_FLOAT32, 2, shape, x));
    check(pullback_session_bind_output(sessions[i], "y", PULLBACK_FLOAT32, LARGEST, y));
  }
  check(pullback_session_bind_output(sessions[1], "dy/dx", PULLBACK_FLOAT32, LARGEST * LARGEST, jacobian));

  double seconds[2][ROUNDS];
  for (int i = 0; i < 2; ++i) seconds_per_call(sessions[i], 3);
  const long before = allocations;
  for (int round = 0; round < ROUNDS; ++round) {
    for (int i = 0; i < 2; ++i) seconds[i][round] = seconds_per_call(sessions[i], atoi(arguments[2]));
  }
  const long during = allocations - before;
  for (int i = 0; i < 2; ++i) qsort(seconds[i], ROUNDS, sizeof(double), compare);
  printf("{\"forward\": %.4g, \"jacobian\": %.4g, \"allocations\": %ld, \"planning_allocations\": %ld}\n",
         seconds[0][ROUNDS / 2], seconds[1][ROUNDS / 2], during, before);
  return 0;
}
