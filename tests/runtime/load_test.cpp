// A session in a server: among many threads, across a fork, and short of memory.
#include <gmock/gmock.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "pullback/pullback.h"
#include "tensor/buffer.h"

namespace pullback {
namespace {

using std::int64_t;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Threads share a session while a trainer lowers every weight by 1 with each step. The parameter
/// says whether the weights are variables, or constants that a plan packs.
class Concurrency : public testing::TestWithParam<bool> {
 protected:
  static constexpr int kReaders = 8;
  static constexpr int64_t kWidth = 15;

  /// Returns the bytes that are allocated afterwards.
  size_t serve(int64_t runs) {
    std::atomic<int> active = kReaders;
    std::vector<std::jthread> readers(kReaders);
    for (std::jthread& reader : readers) {
      reader = std::jthread([&] {
        read(runs / kReaders);
        --active;
      });
    }
    // Up to here, floats count exactly.
    while (active > 0 && trainer_.updates() < (1 << 20)) {
      trainer_.step({feeds_});
      std::this_thread::yield();
    }
    readers.clear();
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  }

  [[nodiscard]] int64_t updates() const { return trainer_.updates(); }
  std::atomic<int64_t> plans_built = 0;
  std::atomic<int64_t> changes_seen = 0;

 private:
  void read(int64_t runs) {
    float previous = get_value(bias_).to_vector<float>()[0];
    for (int64_t run = 0; run < runs; ++run) {
      const Tensors results = session_.run(feeds_, {y_, bias_});
      const float weight = results[1].to_vector<float>()[0];
      ASSERT_THAT(results[0].to_vector<float>(), Each((kWidth + 1) * weight));
      ASSERT_LE(weight, previous);
      changes_seen += std::exchange(previous, weight) != weight ? 1 : 0;
      // With few cores, a whole share of runs could otherwise pass between two updates.
      if (run % 16 == 0) std::this_thread::yield();
    }
    plans_built += counters().plans_built;
  }

  Tensor stored(const Shape& shape) {
    return GetParam() ? graph_.variable(zeros(shape)) : graph_.constant(zeros(shape));
  }

  Graph graph_;
  Feeds feeds_ = {{"x", ones({1, kWidth})}};
  Tensor matrix_ = stored({kWidth, 40});
  Tensor bias_ = stored({40});
  Tensor y_ = matmul(graph_.placeholder("x", DType::kFloat32, Shape{1, kWidth}), matrix_) + bias_;
  // The limit holds the arenas, which malloc does not count.
  Session session_{graph_, {.threads = 1, .memory_limit = 2 << 20}};
  Trainer trainer_{graph_,
                   [](const Tensor& y, const Tensor&) { return sum(y); },
                   optim::SGD(1),
                   {.parameters = Tensors{matrix_, bias_}, .output = y_, .threads = 1}};
};

TEST_P(Concurrency, EachResultBelongsToOneVersionOfTheWeights) {
  const char* setting = std::getenv("PULLBACK_RUNS");
  const int64_t runs = setting != nullptr ? std::stoll(setting) : 4000;
  const size_t warm = serve(runs / 10);
  const size_t after = serve(runs - runs / 10);
  EXPECT_LT(after, warm + (256 << 10));
  EXPECT_LE(plans_built, kReaders);
  EXPECT_GT(changes_seen, 0);
  RecordProperty("updates", std::to_string(updates()));
  RecordProperty("changes_seen", std::to_string(changes_seen));
  RecordProperty("heap_growth", std::to_string(static_cast<int64_t>(after - warm)));
}

INSTANTIATE_TEST_SUITE_P(Weights, Concurrency, testing::Bool());

TEST(Fork, AChildUsesItsParentsSessionOnSeveralThreads) {
  Graph graph;
  const Tensor x = graph.placeholder("x", DType::kFloat32, Shape{128, 128});
  const Session session(graph, {.threads = 2});
  const Tensor y = mean(matmul(x, x));
  const auto works = [&] {
    return session.run({{x, ones({128, 128})}}, {y})[0].item<int>() == 128;
  };
  ASSERT_TRUE(works());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(works() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(works());
}

TEST(Memory, ASessionOutlivesAnAllocationThatTheSystemRefuses) {
  Graph graph;
  const Tensor length = graph.placeholder("length", DType::kInt64, Shape());
  const Tensor count = graph.variable(scalar(0, DType::kInt64));
  const Tensor numbers = arange(0, length + assign_add(count, 1) * 0);
  const Session session(graph, {.memory_limit = INT64_MAX});
  const auto run = [&](int64_t size, const Tensor& fetch) {
    return session.run({{length, scalar(size, DType::kInt64)}}, {fetch})[0];
  };
  // A result comes from the heap, and a value on the way to one from the arena.
  for (const Tensor& fetch : {numbers, slice(numbers * numbers, 0, 3, 0)}) {
    EXPECT_THAT([&] { run(int64_t{1} << 55, fetch); },
                ThrowsMessage<Error>(HasSubstr("out of memory")));
    EXPECT_EQ(run(3, fetch).size(), 3);
  }
  EXPECT_EQ(get_value(count).item<int>(), 2);
}

}  // namespace
}  // namespace pullback
