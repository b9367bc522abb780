/* Fine-tunes a model on readings as they arrive, as a device without Python would.
 *
 * usage: train MODEL TUNED, for a model from x[?,3] to y[?,3] such as examples/surrogate.py writes.
 */
#include <math.h>

#include "check.h"

enum { BATCH = 32, N = 3, STEPS = 400 };

/* Stands for a sensor. */
static void measure(float x[N], float y[N]) {
  for (int i = 0; i < N; ++i) x[i] = 2 * (float)rand() / (float)RAND_MAX - 1;
  for (int i = 0; i < N; ++i) y[i] = sinf(x[i]) + 0.5F * x[(i + 1) % N];
}

int main(int count, char** arguments) {
  if (count != 3) return fputs("usage: train MODEL TUNED\n", stderr), 2;
  pullback_graph* graph;
  pullback_trainer* trainer;
  check(pullback_graph_load(arguments[1], &graph));
  check(pullback_trainer_create(graph, "mse", "adam", 1e-2, 1, &trainer));

  const int64_t shape[] = {BATCH, N};
  float x[BATCH][N], y[BATCH][N];
  check(pullback_trainer_bind_input(trainer, "x", PULLBACK_FLOAT32, 2, shape, x));
  for (int step = 0; step <= STEPS; ++step) {
    for (int i = 0; i < BATCH; ++i) measure(x[i], y[i]);
    double loss;
    check(pullback_trainer_step(trainer, PULLBACK_FLOAT32, 2, shape, y, &loss));
    if (step % 100 == 0) printf("step %d: loss %.5f\n", step, loss);
  }
  check(pullback_graph_save(graph, arguments[2]));

  pullback_trainer_free(trainer);
  pullback_graph_free(graph);
  return 0;
}
