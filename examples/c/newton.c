/* Solves surrogate(x) = target by Newton's method, in float64.
 *
 * usage: newton MODEL, for a model from x[1,3] to y[1,3] such as examples/surrogate.py writes.
 */
#include <math.h>

#include "check.h"

enum { N = 3 };

/* Replaces b by the solution of a * x = b, by elimination with pivoting. */
static void solve(double a[N][N], double b[N]) {
  for (int k = 0; k < N; ++k) {
    int pivot = k;
    for (int i = k; i < N; ++i) {
      if (fabs(a[i][k]) > fabs(a[pivot][k])) pivot = i;
    }
    for (int j = 0; j <= N; ++j) {
      double* upper = j < N ? &a[k][j] : &b[k];
      double* lower = j < N ? &a[pivot][j] : &b[pivot];
      const double kept = *upper;
      *upper = *lower;
      *lower = kept;
    }
    for (int i = 0; i < N; ++i) {
      const double factor = i == k ? 0 : a[i][k] / a[k][k];
      for (int j = k; j < N; ++j) a[i][j] -= factor * a[k][j];
      b[i] -= factor * b[k];
    }
  }
  for (int i = 0; i < N; ++i) b[i] /= a[i][i];
}

int main(int count, char** arguments) {
  if (count != 2) return fputs("usage: newton MODEL\n", stderr), 2;
  pullback_graph *single, *graph;
  check(pullback_graph_load(arguments[1], &single));
  check(pullback_graph_astype(single, PULLBACK_FLOAT64, &graph));
  check(pullback_graph_add_jacobian(graph, "y", "x", 0, "dy/dx"));

  const double target[N] = {0.5, -0.25, 1};
  const int64_t shape[] = {1, N};
  double x[N] = {0}, y[N], jacobian[N][N];
  pullback_session* session;
  check(pullback_session_create(graph, 1, &session));
  check(pullback_session_bind_input(session, "x", PULLBACK_FLOAT64, 2, shape, x));
  check(pullback_session_bind_output(session, "y", PULLBACK_FLOAT64, N, y));
  check(pullback_session_bind_output(session, "dy/dx", PULLBACK_FLOAT64, N * N, jacobian));

  double residual = INFINITY;
  for (int step = 0; step < 20; ++step) {
    check(pullback_session_run(session));
    residual = 0;
    for (int i = 0; i < N; ++i) residual = hypot(residual, y[i] -= target[i]);
    printf("step %d: residual %.3e\n", step, residual);
    if (residual < 1e-12) break;
    solve(jacobian, y);
    for (int i = 0; i < N; ++i) x[i] -= y[i];
  }
  printf("x = %.17g %.17g %.17g\n", x[0], x[1], x[2]);

  pullback_session_free(session);
  pullback_graph_free(graph);
  pullback_graph_free(single);
  return residual < 1e-12 ? 0 : 1;
}
