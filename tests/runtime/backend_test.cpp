// A backend whose memory the host cannot read: touching it outside a kernel or a copy is a crash.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <map>

#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "pullback/pullback.h"
#include "runtime/backends.h"
#include "tensor/device.h"
#include "tensor/transfer.h"

namespace pullback {
namespace {

class SealedBackend final : public Device, public ir::Backend {
 public:
  /// It has kernels for `ops` alone. They are the CPU's, run with the memory unsealed.
  SealedBackend(const char* name, std::initializer_list<const ir::Op*> ops) : Backend(name, this) {
    for (const ir::Op* op : ops) Backend::add({{*op, run, false, takes_floats}});
    runtime::register_backend(*this);
  }

  void upload(std::span<const std::byte> host, std::byte* to) override {
    unsealed([&] { std::ranges::copy(host, to); });
    uploaded += host.size();
  }
  void download(const std::byte* from, std::span<std::byte> host) override {
    unsealed([&] { std::copy_n(from, host.size(), host.data()); });
    downloaded += host.size();
  }
  void copy(const Array& source, const Array& destination) override {
    unsealed([&] { Transfer(source, destination)(source.data, destination.data); });
  }
  void add(const Array& source, const Array& destination) override {
    unsealed([&] { Transfer(source, destination, Combine::kAdd)(source.data, destination.data); });
  }
  void wait() override { ++waits; }

  std::map<const ir::Op*, int> calls;
  size_t uploaded = 0;
  size_t downloaded = 0;
  int waits = 0;

 private:
  static constexpr size_t kSize = 64 << 20;

  static bool takes_floats(const ir::Types& inputs) { return is_float(inputs[0].dtype); }

  static void run(ir::Call& call) {
    auto& self = static_cast<SealedBackend&>(*call.allocator.device());
    EXPECT_EQ(call.input().device(), &self) << call.op.name;
    ++self.calls[&call.op];
    self.unsealed([&] { ir::cpu_backend().kernel(call.op)->run(call); });
  }

  void unsealed(FunctionRef<void()> work) {
    if (depth_++ == 0) mprotect(memory_, kSize, PROT_READ | PROT_WRITE);
    work();
    if (--depth_ == 0) mprotect(memory_, kSize, PROT_NONE);
  }

  Buffer* acquire(size_t size) override {
    size = (size + kAlignment - 1) / kAlignment * kAlignment;
    if (used_ + size > kSize) return nullptr;
    return new Buffer{.data =
                          static_cast<std::byte*>(memory_) + std::exchange(used_, used_ + size)};
  }
  void release(Buffer* buffer, size_t /*size*/) noexcept override { delete buffer; }

  void* memory_ = mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  size_t used_ = 0;
  int depth_ = 0;
};

using namespace ops;

/// It lacks `tanh`, the loss and the optimizer.
SealedBackend& partial() {
  static SealedBackend backend("partial", {&kMatmul, &kAdd});
  return backend;
}

SealedBackend& complete() {
  static SealedBackend backend(
      "complete", {&kMatmul, &kAdd, &kSubtract, &kMultiply, &kDivide, &kTanh, &kSum, &kMean,
                   &kSumToShape, &kUpdateParameters, &kSquaredNorm});
  return backend;
}

constexpr int64_t kHidden = 256;

Tensor noise(std::uint64_t seed, const Shape& shape) {
  return random::normal(random::Generator(seed), shape) * 0.1;
}

struct Mlp {
  Graph graph;
  Tensor x = graph.placeholder("x", DType::kFloat32, Shape{kUnknown, 5});
  Tensors weights{graph.variable(noise(1, {5, kHidden}), "w1"),
                  graph.variable(noise(2, {kHidden}), "b1"),
                  graph.variable(noise(3, {3, kHidden}), "w2")};
  Tensor y = matmul(tanh(matmul(x, weights[0]) + weights[1]), transpose(weights[2]));
  Feeds feeds{{x, noise(4, {8, 5})}};
  Tensor labels = noise(5, {8, 3});

  Mlp() { graph.set_outputs({y}); }

  Tensors train(const TrainerOptions& options) {
    Trainer trainer(graph, "mse", optim::Adam(0.01), options);
    for (int step = 0; step < 4; ++step) trainer.step(feeds, labels);
    return Session(graph).run({}, {weights[0], weights[1], weights[2]});
  }
};

void expect_near(const Tensor& actual, const Tensor& expected) {
  EXPECT_THAT(actual.to_vector<float>(),
              testing::Pointwise(testing::FloatNear(2e-6F), expected.to_vector<float>()));
}

TEST(Backend, TrainsToTheWeightsOfTheCpu) {
  for (SealedBackend* backend : {&partial(), &complete()}) {
    for (const int64_t accumulate : {1, 2}) {
      SCOPED_TRACE(testing::Message() << backend->name() << ", accumulating " << accumulate);
      backend->calls.clear();
      const Tensors expected = Mlp().train({.accumulate = accumulate});
      const Tensors actual = Mlp().train({.accumulate = accumulate, .device = backend->name()});
      for (size_t i = 0; i < expected.size(); ++i) expect_near(actual[i], expected[i]);
      EXPECT_GT(max(abs(actual[1] - noise(2, {kHidden}))).item<float>(), 0.01);
      EXPECT_GE(backend->calls[&kMatmul], 4 * 5);
      EXPECT_EQ(backend->calls[&kUpdateParameters] > 0, backend == &complete());
    }
  }
}

TEST(Backend, WeightsStayOnTheDeviceBetweenSteps) {
  Mlp mlp;
  SealedBackend& backend = complete();
  Trainer trainer(mlp.graph, "mse", optim::Adam(0.01), {.device = backend.name()});
  trainer.step(mlp.feeds, mlp.labels);
  backend.uploaded = backend.downloaded = 0;
  trainer.step(mlp.feeds, mlp.labels);
  EXPECT_LT(backend.uploaded + backend.downloaded, kHidden * sizeof(float));
}

TEST(Backend, RunsASessionAndFallsBackForWhatItLacks) {
  Mlp mlp;
  const Tensor expected = Session(mlp.graph).run(mlp.feeds)[0];
  for (const bool optimize : {true, false}) {
    partial().calls.clear();
    partial().waits = 0;
    const Session session(mlp.graph, {.optimize = optimize, .device = partial().name()});
    expect_near(session.run(mlp.feeds)[0], expected);
    const Tensor into = zeros({8, 3});
    session.run_into(mlp.feeds, {{mlp.y, into}});
    expect_near(into, expected);
    EXPECT_EQ(partial().calls[&kMatmul], 4);
    EXPECT_EQ(partial().waits, 2);
  }
}

TEST(Backend, AnUnknownDeviceIsAnError) {
  EXPECT_THAT([] { Session(Graph(), {.device = "abacus"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("\"abacus\", but must be")));
}

}  // namespace
}  // namespace pullback
