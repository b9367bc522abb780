// Each subcommand: its help, and the task of the library that it calls.
#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "command.h"
#include "output.h"
#include "process.h"
#include "pullback/benchmark.h"
#include "pullback/check_plan.h"
#include "pullback/fine_tune.h"
#include "pullback/generate.h"
#include "pullback/load.h"
#include "pullback/predict.h"
#include "pullback/summary.h"

namespace pullback::cli {
namespace {

// One subcommand runs, so all share these.
std::string model;
LoadOptions loading;
std::string dtype;
std::string data;
bool json = false;
int unused_threads = 0;

const Option kJsonFlag{"json", &json, "", "Print the result as JSON"};
const Option kUnusedThreads{"threads", &unused_threads, "N",
                            "Taken as by every command, and not needed"};

void take_model(Command& command) {
  command.argument("MODEL", model, "A model file, or the folder of a SavedModel or an export");
  command.flags({kJsonFlag,
                 {"dtype", &dtype, "TYPE", "Compute in float16, bfloat16, float32 or float64"},
                 {"signature", &loading.signature, "NAME",
                  "A SavedModel's or TFLite signature; a bundle's model"},
                 {"mmap", &loading.mmap, "", "Map the model's files, rather than a private copy"}});
}

void take_data(Command& command) {
  command.flags({{.name = "data",
                  .member = &data,
                  .placeholder = "PATH",
                  .help = "A table, an .npz, or a folder of IDX, .npy or pictures",
                  .group = "Data"}});
  command.require("data");
}

Graph load_and_warn() {
  Graph graph = load(model, loading);
  if (const std::string text = warning_about(graph); !text.empty())
    terminal().on_message(Monitor::kWarning, text);
  return graph;
}

Graph load_model() {
  if (dtype.empty()) return load_and_warn();
  constexpr std::string_view kFloats[] = {"float16", "bfloat16", "float32", "float64",
                                          "f16",     "bf16",     "f32",     "f64"};
  if (std::ranges::count(kFloats, dtype) == 0) {
    throw UsageError("--dtype: \"" + dtype + "\" is not float16, bfloat16, float32 or float64");
  }
  return load_and_warn().astype(parse_dtype(dtype));
}

void show(const Outcome& outcome) { print(json ? outcome.json : outcome.text); }
void show(const Results& results) { json ? results.write_json(print) : results.write_text(print); }

void add_inspect(Command& program) {
  static bool all = false;
  static bool dot = false;
  Command command =
      program.add("inspect", "Show a model's inputs, outputs, ops, weights, loops and variables",
                  "  pullback inspect model.onnx\n"
                  "  pullback inspect saved_model/ --signature predict --all\n"
                  "  pullback inspect model.onnx --dot | dot -Tsvg > model.svg");
  take_model(command);
  command.flags({{"all", &all, "", "Do not shorten long lists"},
                 {"dot", &dot, "", "Draw what the outputs need, for Graphviz"},
                 kUnusedThreads});
  command.on_run([] {
    if (dot && json) throw UsageError("--dot and --json exclude each other");
    if (dot) return print(to_dot(load_model()));
    const Summary found = summary(load_model());
    print(json ? found.to_json() : found.to_text(all));
  });
}

void add_run(Command& program) {
  static PredictOptions options;
  Command command =
      program.add("run", "Compute a model's outputs, or any of its values",
                  "  pullback run model.onnx -i x.npy\n"
                  "  pullback run model.onnx -i ids=ids.npy -i mask=mask.npy -o out.npz\n"
                  "  pullback run model.onnx -i batch.npz --fetch encoder/pooled --json\n"
                  "  pullback run tuned.onnx -i photos/ -o predictions.csv");
  take_model(command);
  command.flags(options_of(options));
  command.on_run([] { show(predict(load_model(), {}, options, terminal())); });
}

void add_grad(Command& program) {
  static DifferentiateOptions options;
  Command command =
      program.add("grad", "Differentiate the sum of an output by inputs, weights or any values",
                  "  pullback grad model.onnx -i x.npy -o saliency.npy\n"
                  "  pullback grad model.onnx -i x.npy --of logits --wrt fc.weight --wrt fc.bias\n"
                  "  pullback grad model.onnx -i x.npy --parameters --dtype float64 -o all.npz\n"
                  "  pullback grad model.onnx -i x.npy --jacobian --per-example --check");
  take_model(command);
  command.flags(options_of(options));
  command.on_run([] {
    if (is_export(options)) return show(export_derivatives(load_model(), options, terminal()));
    show(differentiate(load_model(), {}, options, terminal()));
  });
}

void add_train(Command& program) {
  static FineTuneOptions options;
  Command command = program.add(
      "train", "Fine-tune a model on labelled data, and write it back",
      "  pullback train model.onnx --data table.csv -o tuned.onnx\n"
      "  pullback train model.onnx --data data.npz --loss mse --lr 1e-4 --epochs 5 -o tuned.onnx\n"
      "  pullback train resnet.onnx --data photos/ --new-head --report report.html -o tuned.onnx\n"
      "  pullback train bert.onnx --data reviews.csv --text body --new-head --lora 8 -o "
      "tuned.onnx\n"
      "  pullback train model.onnx --data big.csv --checkpoint state/ --resume -o tuned.onnx");
  take_model(command);
  take_data(command);
  command.flags(options_of(options));
  command.require("out");
  command.on_run([] {
    if (options.out.empty()) throw UsageError("--out needs a name");
    // The result is the model, and a reader of the progress that goes away must not cost it.
    std::signal(SIGPIPE, SIG_IGN);
    options.peers = join_job();
    Monitor monitor = terminal();
    monitor.should_stop = should_stop;
    const FineTuneResult result = fine_tune(load_model(), data, options, monitor);
    if (options.peers.rank == 0) print(json ? result.to_json() : result.to_text());
    if (std::fflush(stdout) != 0 && errno == EPIPE) std::clearerr(stdout);
  });
}

void add_eval(Command& program) {
  static ReportOptions options;
  Command command =
      program.add("eval", "Measure how good a model is on labelled data",
                  "  pullback eval model.onnx --data test.csv --label species\n"
                  "  pullback eval tuned.onnx --data /usr/share/datasets/fashion-mnist --details\n"
                  "  pullback eval tuned.onnx --data photos/ --report report.html");
  take_model(command);
  take_data(command);
  command.flags(options_of(options));
  command.on_run([] {
    const Report found = report(load_model(), data, options, terminal());
    print(json ? found.to_json() : found.to_text());
  });
}

void add_generate(Command& program) {
  static GenerateOptions options;
  static std::string prompt;
  Command command = program.add(
      "generate", "Have a language model go on with a text, or answer it",
      "  pullback generate model.onnx --prompt \"Once upon a time\" --max-tokens 40\n"
      "  pullback generate model.onnx --chat --prompt \"Who are you?\" --temperature 0.7\n"
      "  pullback generate t5/ --prompt \"translate English to German: Good night\"");
  take_model(command);
  command.flags({{"prompt", &prompt, "TEXT", "The start of the text, or the user's message"}});
  command.require("prompt");
  command.flags(options_of(options));
  command.on_run([] {
    bool started = false;
    options.on_text = [&](std::string_view text) {
      if (json) return;
      print(text);
      std::fflush(stdout);
      started = true;
    };
    try {
      const Generation result = generate(load_model(), prompt, options, terminal());
      print(json ? result.to_json() : "\n");
      if (result.ending == "context") note("the model takes no longer text");
      if (result.ending == "max_tokens" && !options.max_tokens) note("--max-tokens allows more");
    } catch (const Error&) {
      if (started) print("\n");
      throw;
    }
  });
}

void add_explain(Command& program) {
  static AttributeOptions options;
  Command command =
      program.add("explain", "Say which pixels or features make a model give its score",
                  "  pullback explain resnet.onnx -i cat.jpg --method gradcam -o heat.png\n"
                  "  pullback explain tuned.onnx -i table.csv --row 3\n"
                  "  pullback explain model.onnx -i x.npy --target 2 -o attributions.npy");
  take_model(command);
  command.flags(options_of(options));
  command.on_run([] { show(attribute(load_model(), {}, options, terminal())); });
}

void add_convert(Command& program) {
  static ConvertOptions options;
  static std::string out;
  Command command = program.add("convert", "Write a model of any format as ONNX",
                                "  pullback convert saved_model/ model.onnx\n"
                                "  pullback convert frozen.pb features.onnx --fetch pool_3\n"
                                "  pullback convert model.onnx double.onnx --dtype float64");
  take_model(command);
  command.argument("OUT", out, "The .onnx file to write");
  command.flags(options_of(options));
  command.flags({kUnusedThreads});
  command.on_run([] { show(convert(load_model(), out, options, terminal())); });
}

void add_bench(Command& program) {
  static BenchmarkOptions options;
  Command command =
      program.add("bench", "Time a model, and find where the time goes",
                  "  pullback bench model.onnx --threads 1\n"
                  "  pullback bench bert.onnx --shape 1,128 --profile\n"
                  "  pullback bench model.onnx --train --batch-size 32 --trace trace.json");
  take_model(command);
  command.flags(options_of(options));
  command.on_run([] { show(benchmark(load_model, options, terminal())); });
}

void add_check(Command& program) {
  static CheckPlanOptions options;
  Command command = program.add("check", "Say how far a model's results are from those in float64",
                                "  pullback check model.onnx\n"
                                "  pullback check model.onnx -i x.npy --tolerance 0.01");
  take_model(command);
  command.flags(options_of(options));
  command.on_run([] { show(check_plan(load_model(), options, terminal())); });
}

void add_ops(Command& program) {
  static std::string match;
  static bool markdown = false;
  Command command = program.add("ops", "List the ops, with their foreign names and gradients",
                                "  pullback ops\n  pullback ops --match conv");
  command.flags({{"match", &match, "TEXT", "Only ops with this in one of their names"},
                 kJsonFlag,
                 {"markdown", &markdown, "", "Print Markdown"},
                 kUnusedThreads});
  command.on_run([] {
    using enum ListingStyle;
    print(list_ops(match, markdown ? kMarkdown : json ? kJson : kText));
  });
}

}  // namespace

void add_commands(Command& program) {
  for (const auto add : {add_inspect, add_run, add_grad, add_train, add_eval, add_generate,
                         add_explain, add_convert, add_bench, add_check, add_ops}) {
    add(program);
  }
}

}  // namespace pullback::cli
