// Fine-tunes a classifier, writes it back, and asks which input its decision hangs on most.
#include <pullback/pullback.h>

#include <cstdio>

namespace pb = pullback;

int main(int count, char** arguments) try {
  if (count != 4) {
    std::fputs("usage: fine_tune MODEL DATA TUNED\n", stderr);
    return 2;
  }
  pb::Graph graph = pb::load(arguments[1]);
  const auto [training, validation] = pb::load_dataset(arguments[2], graph).split(0.2);

  pb::Trainer trainer(graph, "cross_entropy", pb::optim::Adam(1e-2));
  const pb::History history = trainer.fit(training, {.epochs = 30, .validation = validation});
  std::printf("accuracy %.3f\n", *history.epochs.back().validation_accuracy);
  training.describe_in(graph);
  graph.save(arguments[3]);

  const pb::Tensor slopes = pb::grad(pb::max(graph.outputs()[0]), graph.inputs())[0];
  const pb::Tensor strongest = pb::argmax(pb::ravel(pb::abs(slopes)), 0);
  const pb::Tensors results = pb::Session(graph).run(validation.batch({0}).feeds, {strongest});
  std::printf("the first example hangs most on input %d\n", results[0].item<int>());
} catch (const pb::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
