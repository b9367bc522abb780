// Every public call on one graph: beside other threads, in a forked child, and again and again.
#include <gmock/gmock.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "pullback/pullback.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;
using std::int64_t;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string fresh_name() {
  static std::atomic<int> count = 0;
  return "n" + std::to_string(getpid()) + "_" + std::to_string(++count);
}

/// A loaded model whose weights all start equal, and that every writer keeps equal.
struct Model {
  Model() {
    fs::create_directories(folder);
    Graph built;
    const Tensor input = built.placeholder("x", DType::kFloat32, Shape{kUnknown, 4});
    const Tensor hidden = tanh(matmul(input, built.constant(ones({4, 4}) / 2, "a")));
    const Tensor scores =
        matmul(hidden, built.constant(ones({4, 4}) / 2, "b")) + built.constant(zeros({4}), "count");
    // The reshape makes a loss rearrange the logits, which adds nodes.
    built.set_outputs({built.set_name(reshape(softmax(scores), {-1, 4}), "y")});
    built.save(folder / "model.onnx");
    const Graph loaded = load(folder / "model.onnx");
    graph = with_variables(loaded, {loaded["count"]}, false);
    std::tie(x, y, a, b) = std::tuple(graph["x"], graph["y"], graph["a"], graph["b"]);
    count = graph["count"];
    counted = assign_add(count, 1);
    session.emplace(graph, SessionOptions{.threads = 1});
  }
  ~Model() { fs::remove_all(folder); }

  /// It lowers every weight by the rate.
  [[nodiscard]] Trainer trainer(const optim::Schedule& rate) const {
    const auto loss = [this](const Tensor&, const Tensor&) { return sum(a) + sum(b); };
    return {graph, loss, optim::SGD(rate), {.parameters = Tensors{a, b}, .threads = 1}};
  }
  void run(const Tensor& fetch) const { session->run(feeds, {fetch}); }
  void check_saved(const std::function<void(const fs::path&)>& write) const {
    const fs::path path = folder / (fresh_name() + ".onnx");
    write(path);
    check(load(path));
  }
  /// A copy must have the weights of one moment.
  static void check(const Graph& copy) {
    EXPECT_EQ(get_value(copy["a"]).to_vector<float>(), get_value(copy["b"]).to_vector<float>());
  }

  fs::path folder = fs::path(testing::TempDir()) / fresh_name();
  Graph graph;
  Tensor x, y, a, b, count, counted;
  std::optional<Session> session;
  Feeds feeds = {{"x", ones({2, 4})}};
  Batch batch = {feeds, {zeros({2}, DType::kInt64)}};
};

struct Call {
  std::string name;
  std::function<void(Model&)> make;
};

/// The calls that leave no node behind.
const std::vector<Call> kPassing = {
    {"run", [](Model& m) { m.run(m.y); }},
    {"run_into",
     [](Model& m) {
       m.session->run_into(m.feeds, {{m.y, zeros({2, 4})}});
     }},
    {"a new session", [](Model& m) { Session(m.graph, {.threads = 1}).run(m.feeds, {m.y}); }},
    {"a run that assigns", [](Model& m) { m.run(m.counted); }},
    {"set_value", [](Model& m) { set_value(m.count, get_value(m.count)); }},
    {"lookups",
     [](Model& m) {
       EXPECT_EQ(m.graph["y"].name(), m.graph.outputs()[0].name());
       EXPECT_TRUE(m.graph.contains(m.graph.inputs()[0].name()));
       EXPECT_EQ(m.graph.parameters().size(), 2);
     }},
    {"grad",
     [](Model& m) {
       m.run(grad(m.y, {m.x}, {ones({2, 4})})[0]);
     }},
    {"jvp",
     [](Model& m) {
       m.run(jvp(m.y, {m.a}, {ones({4, 4})}));
     }},
    {"hvp",
     [](Model& m) {
       m.run(hvp(m.y, {m.a}, {ones({4, 4})})[0]);
     }},
    {"jacobian", [](Model& m) { m.run(jacobian(m.y, m.x, {.batched = true})); }},
    {"hessian", [](Model& m) { hessian(m.y, m.x); }},
    {"check_gradients", [](Model& m) { check_gradients(m.y, {m.b}, m.feeds, {.probes = 1}); }},
    {"evaluate", [](Model& m) { evaluate(m.graph, m.batch, {{"cross_entropy"}}, {.threads = 1}); }},
    {"explain", [](Model& m) { explain(m.graph, m.feeds, {.method = "saliency", .threads = 1}); }},
    {"step", [](Model& m) { m.trainer(0.001).step(m.batch); }},
    {"fit", [](Model& m) { m.trainer(0.001).fit(m.batch, {.validation = m.batch}); }},
    {"save", [](Model& m) { m.check_saved([&](const fs::path& path) { m.graph.save(path); }); }},
    {"export_onnx",
     [](Model& m) { m.check_saved([&](const fs::path& path) { m.graph.export_onnx(path); }); }},
    {"clone", [](Model& m) { Model::check(m.graph.clone()); }},
    {"astype", [](Model& m) { Model::check(m.graph.astype(DType::kFloat64)); }},
    {"with_variables", [](Model& m) { Model::check(with_variables(m.graph, {m.a})); }},
    {"with_constants", [](Model& m) { Model::check(with_constants(m.graph, {m.count})); }},
    {"cut", [](Model& m) { Model::check(cut(m.graph, {"x"}, {"y"})); }},
    {"call",
     [](Model& m) {
       Graph outer;
       call(m.graph, {{"x", outer.placeholder("x", DType::kFloat32, Shape{2, 4})}}, {"y"});
       Model::check(outer);
     }},
    {"with_new_head", [](Model& m) { with_new_head(m.graph, 2); }},
    {"Lora", [](Model& m) { Model::check(Lora(m.graph, 1).graph()); }},
};

/// The calls that add to the graph, or that undo what other writers did.
const std::vector<Call> kLasting = {
    {"ops", [](Model& m) { m.run(m.graph.set_name(exp(m.y) + 1, fresh_name())); }},
    {"weights",
     [](Model& m) { m.run(m.graph.constant(arange(0, 2)) + m.graph.variable(arange(0, 2))); }},
    {"placeholder", [](Model& m) { m.graph.placeholder(fresh_name(), DType::kFloat32, Shape()); }},
    {"effects", [](Model& m) { m.run(no_op(m.y, {assign_add(m.count, 1)})); }},
    {"a named gradient", [](Model& m) { m.graph.set_name(grad(m.y, {m.a})[0], fresh_name()); }},
    {"scan",
     [](Model& m) {
       const auto step = [](const Tensors&, const Tensors& rows) { return Scanned{{}, rows}; };
       m.run(scan(step, {}, {m.y}).outputs[0]);
     }},
    {"cond",
     [](Model& m) {
       m.run(cond(
           sum(m.y) > 0, [&] { return Tensors{m.y}; }, [&] { return Tensors{-m.y}; })[0]);
     }},
    {"vmap", [](Model& m) { m.run(vmap([](const Tensors& rows) { return rows; }, {m.y})[0]); }},
    {"set_outputs",
     [](Model& m) {
       m.graph.set_outputs({m.y, identity(m.y)});
     }},
    {"describe_in",
     [](Model& m) {
       const fs::path path = m.folder / (fresh_name() + ".npz");
       save_arrays(path, {{"x", m.feeds[0].second}, {"y", m.batch.labels[0]}});
       load_dataset(path, m.graph).describe_in(m.graph);
     }},
    {"find_rate",
     [](Model& m) { find_rate([&](const optim::Schedule&) { return m.trainer(0.0); }, m.batch); }},
};

std::vector<Call> all_calls() {
  std::vector<Call> calls = kPassing;
  calls.insert(calls.end(), kLasting.begin(), kLasting.end());
  return calls;
}

TEST(GraphConcurrency, EachCallRunsBesideEveryOther) {
  Model model;
  const std::vector<Call> calls = all_calls();
  constexpr int kRounds = 4;
  std::latch start(std::ssize(calls));
  std::vector<std::jthread> threads;
  for (const Call& call : calls) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      for (int round = 0; round < kRounds; ++round) {
        EXPECT_NO_THROW(call.make(model)) << call.name;
        std::this_thread::yield();
      }
    });
  }
  threads.clear();
  Model::check(model.graph);
}

/// Does `work` in a child, and returns its status.
int status_in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    work();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Fork, AChildCanMakeTheCallThatAnotherThreadWasIn) {
  for (const Call& call : all_calls()) {
    Model model;
    const std::jthread busy([&](const std::stop_token& stop) {
      for (int i = 0; i < 200 && !stop.stop_requested(); ++i) call.make(model);
    });
    for (int i = 0; i < 4; ++i) {
      ASSERT_EQ(status_in_child([&] { call.make(model); }), 0) << call.name;
    }
  }
}

TEST(Fork, AChildWritesWeightsThoughAStepWasCutShort) {
  Model model;
  std::latch inside(1);
  std::latch forked(1);
  const CustomOp waits({"waits", [&](const Tensors& inputs) {
                          inside.count_down();
                          forked.wait();
                          return inputs;
                        }});
  const auto loss = [&](const Tensor& y, const Tensor&) { return y + waits({model.x})[0]; };
  Trainer trainer(model.graph, loss, optim::SGD(), {.threads = 1});
  const std::jthread stepping([&] { trainer.step(model.batch); });
  inside.wait();
  const int status = status_in_child([&] {
    model.trainer(0.25).step(model.batch);
    EXPECT_THAT(get_value(model.a).to_vector<float>(), testing::Each(0.25F));
    EXPECT_THAT([&] { trainer.step(model.batch); }, ThrowsMessage<Error>(HasSubstr("forked")));
  });
  forked.count_down();
  EXPECT_EQ(status, 0);
}

TEST(Growth, RepeatedCallsLeaveNoMemoryBehind) {
  const auto allocated = [] { return static_cast<int64_t>(mallinfo2().uordblks); };
  for (const Call& call : kPassing) {
    Model model;
    // By then the session's plans are as many as it keeps.
    for (int i = 0; i < 140; ++i) call.make(model);
    const int64_t warm = allocated();
    for (int i = 0; i < 65; ++i) call.make(model);
    EXPECT_LT(allocated() - warm, 16 << 10) << call.name;
  }
}

}  // namespace
}  // namespace pullback
