// Computes a model's value and gradient into the program's own memory.
//
// usage: gradient MODEL, for a model from x[1,3] to y[1,3] such as examples/surrogate.py writes.
#include <pullback/pullback.h>

#include <cstdio>

int main(int count, char** arguments) try {
  using pullback::DType;
  using pullback::Tensor;
  if (count != 2) throw pullback::Error("usage: gradient MODEL");
  const pullback::Graph graph = pullback::load(arguments[1]).astype(DType::kFloat64);
  const Tensor gradient = pullback::grad(graph["y"], {graph["x"]})[0];

  double x[] = {0.5, -0.25, 1};
  double y[3];
  double slopes[3];
  const auto view = [](double* data) { return Tensor::view(data, DType::kFloat64, {1, 3}); };
  pullback::Session(graph).run_into({{"x", view(x)}}, {{"y", view(y)}, {gradient, view(slopes)}});
  std::printf("y = %.17g %.17g %.17g\n", y[0], y[1], y[2]);
  std::printf("gradient = %.17g %.17g %.17g\n", slopes[0], slopes[1], slopes[2]);
} catch (const pullback::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
