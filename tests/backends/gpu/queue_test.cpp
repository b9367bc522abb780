// OpenCL records nothing, so replays are tested on a driver that works in the host's memory. Like a
// GPU, it does nothing until it is waited for.
#include "backends/gpu/queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>

#include "pullback/error.h"

namespace pullback::gpu {
namespace {

using Work = std::vector<std::function<void()>>;

class LazyDriver final : public Driver {
 public:
  /// Adds its second argument to the word at its first, and refuses to add zero.
  struct Add final : Routine {
    explicit Add(LazyDriver& driver) : driver(driver) {}
    void start(std::span<const Word> arguments) override {
      if (arguments[1] == 0) throw Error("the device is lost");
      ++driver.launches;
      driver.stream_.emplace_back(
          [to = arguments[0], term = arguments[1]] { *reinterpret_cast<Word*>(to) += term; });
    }

    LazyDriver& driver;
  };

  [[nodiscard]] const GpuProperties& properties() const override { return properties_; }
  std::byte* allocate(size_t size) override { return blocks_.emplace_back(size).data(); }
  void free(std::byte* /*block*/) override {}
  std::byte* allocate_pinned(size_t size) override { return allocate(size); }
  void upload(const std::byte* pinned, std::byte* to, size_t size) override {
    stream_.emplace_back([=] { std::memcpy(to, pinned, size); });
  }
  void download(const std::byte* from, std::byte* pinned, size_t size) override {
    upload(from, pinned, size);
  }
  [[nodiscard]] std::string compile(const std::string& source) const override { return source; }
  std::unique_ptr<Routine> load(const std::string&, const KernelSignature&) override {
    return nullptr;
  }
  std::unique_ptr<Routine> product(const LibraryProduct& /*wanted*/) override { return nullptr; }

  [[nodiscard]] bool records() const override { return true; }
  std::unique_ptr<Routine> record(FunctionRef<void()> work) override {
    Work earlier = std::exchange(stream_, {});
    work();
    return std::make_unique<Replay>(stream_, std::exchange(stream_, std::move(earlier)));
  }

  void wait() override {
    for (const auto& item : std::exchange(stream_, {})) item();
  }

  int launches = 0;

 private:
  struct Replay final : Routine {
    Replay(Work& stream, Work work) : stream(stream), work(std::move(work)) {}
    void start(std::span<const Word> /*arguments*/) override {
      stream.insert(stream.end(), work.begin(), work.end());
    }

    Work& stream;
    Work work;
  };

  GpuProperties properties_;
  std::vector<std::vector<std::byte>> blocks_;
  Work stream_;
};

class Queue : public testing::Test {
 protected:
  /// Uploads `start`, adds `term` to it `count` times, and downloads it.
  Word run(Word start, Word term, int count) {
    queue.upload(std::as_bytes(std::span(&start, 1)), cell);
    for (int i = 0; i < count; ++i) queue.push(add, std::array{word_of(cell), term});
    Word result = 0;
    queue.download(cell, std::as_writable_bytes(std::span(&result, 1)));
    queue.finish();
    return result;
  }

  LazyDriver driver;
  LazyDriver::Add add{driver};
  CommandQueue queue{driver, [] {}};
  std::byte* cell = driver.allocate(sizeof(Word));
};

TEST_F(Queue, ARepeatedRunIsReplayedOnItsNewData) {
  for (Word start = 0; start < 5; ++start) EXPECT_EQ(run(start, 2, 1000), start + 2000);
  driver.launches = 0;
  EXPECT_EQ(run(77, 2, 1000), 2077U);
  EXPECT_EQ(driver.launches, 0);
}

TEST_F(Queue, OtherArgumentsAreNeverTakenForARecording) {
  // More kinds of run than are remembered.
  for (Word term = 1; term < 600; ++term) {
    for (int repeat = 0; repeat < 4; ++repeat) ASSERT_EQ(run(1, term, 5), 1 + 5 * term);
  }
  EXPECT_EQ(run(1, 1, 5), 6U);
}

TEST_F(Queue, ForgettingDropsTheRecordings) {
  for (int repeat = 0; repeat < 4; ++repeat) run(0, 1, 5);
  queue.forget();
  driver.launches = 0;
  EXPECT_EQ(run(0, 1, 5), 5U);
  EXPECT_EQ(driver.launches, 5);
}

TEST_F(Queue, CopiesMoreThanItsPinnedMemoryHolds) {
  std::vector<Word> sent(9'000'001);
  for (size_t i = 0; i < sent.size(); ++i) sent[i] = i;
  std::vector<Word> received(sent.size());
  std::byte* block = driver.allocate(sent.size() * sizeof(Word));
  queue.upload(std::as_bytes(std::span(sent)), block);
  queue.download(block, std::as_writable_bytes(std::span(received)));
  queue.finish();
  EXPECT_TRUE(received == sent);
}

TEST_F(Queue, NothingRunsOnceWorkMayHaveBeenLost) {
  const auto is_lost = testing::ThrowsMessage<Error>(testing::HasSubstr("the device is lost"));
  EXPECT_THAT([&] { run(0, 0, 1); }, is_lost);
  EXPECT_THAT([&] { run(0, 1, 1); }, is_lost);
}

}  // namespace
}  // namespace pullback::gpu
