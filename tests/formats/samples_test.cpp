// Takes files of each format down the main paths, above all for the sanitizers to watch. The Python
// tests hold the same files to their frameworks' answers.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "fuzz/targets.h"
#include "helpers/agreement.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

/// Has a folder to write in. Its parameter is a path in tests/data.
class WithFile : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override {
    fs::remove_all(folder);
    set_limits(original_);
  }

  const fs::path path = fs::path(PULLBACK_TEST_DATA) / GetParam();
  const fs::path folder = fs::temp_directory_path() / ("pullback-" + std::to_string(getpid()));

 private:
  Limits original_ = limits();
};

std::vector<std::string> files_in(const fs::path& folder, std::string_view ending) {
  std::vector<std::string> files;
  for (const auto& entry : fs::directory_iterator(PULLBACK_TEST_DATA / folder)) {
    if (entry.path().native().ends_with(ending)) files.push_back(folder / entry.path().filename());
  }
  std::ranges::sort(files);
  return files;
}

Tensor first_output(const Graph& graph) {
  return Session(graph).run(fuzz::feeds_for(graph), {graph.outputs().at(0)})[0];
}

using Sample = WithFile;

TEST_P(Sample, RunsTrainsAndSaves) {
  const Graph graph = load(path);
  const Feeds feeds = fuzz::feeds_for(graph);
  const Tensor y = graph.outputs().at(0);
  expect_plans_agree(graph, feeds, y, graph.parameters());

  const Tensor before = first_output(graph);
  const auto loss = [](const Tensor& output, const Tensor&) { return mean(square(output)); };
  Trainer(graph, loss, optim::Adam(0.01), {.output = y}).step({feeds});
  const Tensor after = first_output(graph);
  EXPECT_NE(after.to_vector<double>(), before.to_vector<double>());

  graph.save(folder / path.filename());
  expect_close({first_output(load(folder / path.filename()))}, {after});
  graph.export_onnx(folder / "exported");
  expect_close({first_output(load(folder / "exported"))}, {after});
}

INSTANTIATE_TEST_SUITE_P(Onnx, Sample, testing::ValuesIn(files_in("exported", ".onnx")));
INSTANTIATE_TEST_SUITE_P(SameDiff, Sample, testing::ValuesIn(files_in("nd4j", ".fb")));
INSTANTIATE_TEST_SUITE_P(TensorFlow, Sample,
                         testing::Values("tensorflow/dynamic_rnn.pbtxt",
                                         "tensorflow/frozen_keras.pb", "tensorflow/saved_keras",
                                         "tensorflow/saved_v1", "tensorflow/saved_v2"));

using Damaged = WithFile;

// Each once broke a bound on an index, a size, memory or time. Its extension names a target.
TEST_P(Damaged, GivesAnAnswerOrAnError) {
  const std::span<const fuzz::Target> targets = fuzz::targets();
  const auto target =
      std::ranges::find(targets, path.extension().string().substr(1), &fuzz::Target::name);
  ASSERT_NE(target, targets.end());
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  set_limits(fuzz::kLimits);
  EXPECT_NO_THROW(target->use(bytes.str(), folder));
}

INSTANTIATE_TEST_SUITE_P(Found, Damaged, testing::ValuesIn(files_in("damaged", "")));

}  // namespace
}  // namespace pullback
