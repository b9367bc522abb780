#include "fuzz/targets.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "data/chat_template.h"
#include "data/nd4j_arrays.h"
#include "data/tokenizer.h"
#include "data/zip_archive.h"
#include "formats/common/protobuf.h"
#include "formats/dl4j/network.h"
#include "formats/dl4j/node.h"
#include "formats/keras/container.h"
#include "formats/keras/file.h"
#include "graph/builder.h"
#include "pullback/pullback.h"
#include "tensor/function_ref.h"

namespace pullback::fuzz {
namespace {

namespace fs = std::filesystem;

bool succeeds(FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

fs::path write(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Tensor example_of(const Tensor& input) {
  Shape shape = input.has_rank() ? input.shape() : Shape{2, 2};
  std::ranges::replace(shape, kUnknown, 2);
  const DType dtype = input.dtype();
  if (dtype == DType::kString) {
    return broadcast_to(Tensor::from<std::string>({"1 b"}, {}), shape);
  }
  const Tensor pattern = is_float(dtype) ? Tensor::from<float>({0.5, -0.25, 1, 0.75, 0.125})
                                         : Tensor::from<float>({1, 0, 1, 1, 0});
  const Tensor count = size_of(broadcast_to(scalar(0, DType::kInt8), shape));
  return reshape(take(astype(pattern, dtype), remainder(arange(0, count), 5)), shape);
}

Tensors floats_among(Tensors values) {
  std::erase_if(values, [](const Tensor& value) {
    return value.kind() != Kind::kArray || !is_float(value.dtype());
  });
  return values;
}

/// Runs `values` together, or if that fails, the first few alone.
bool run_any(const Session& session, const Feeds& feeds, const Tensors& values) {
  if (succeeds([&] { session.run(feeds, {values.begin(), values.end()}); })) return true;
  for (size_t i = 0; values.size() > 1 && i < std::min<size_t>(values.size(), 3); ++i) {
    succeeds([&] { session.run(feeds, {values[i]}); });
  }
  return false;
}

void use_graph(const Graph& graph, const fs::path& path) {
  const Feeds feeds = feeds_for(graph);
  const Tensors outputs = graph.outputs();
  SessionOptions options{.threads = 1, .seed = 0, .time_limit = 0.1};
  const Session session(graph, options);
  if (!run_any(session, feeds, outputs)) return;
  options.optimize = false;
  run_any(Session(graph, options), feeds, outputs);

  const Tensors weights = graph.parameters();
  Tensors wrt = floats_among(graph.inputs());
  wrt.insert(wrt.end(), weights.begin(), weights.end());
  if (const Tensors of = floats_among(outputs); !of.empty() && !wrt.empty()) {
    succeeds([&] { run_any(session, feeds, grad(of[0], wrt)); });
  }
  succeeds([&] { graph.export_onnx(path.parent_path() / "exported.onnx"); });
  for (const Tensor& weight : weights) set_value(weight, get_value(weight) * 2);
  graph.save(path.parent_path() / "saved");
}

void use_model(const fs::path& path) { use_graph(load(path), path); }

void use_model_file(std::string_view bytes, const fs::path& folder) {
  succeeds([&] { use_model(write(folder / "model", bytes)); });
}

/// The folder comes as a message, whose fields are the graph, the index and up to two shards.
void use_saved_model(std::string_view bytes, const fs::path& folder) {
  succeeds([&] {
    std::vector<std::string_view> files;
    for (const protobuf::Field& field : protobuf::Message(bytes)) files.push_back(field.bytes());
    if (files.size() < 3 || files.size() > 4) return;
    const fs::path model = folder / "model";
    fs::create_directories(model / "variables");
    write(model / "saved_model.pb", files[0]);
    write(model / "variables/variables.index", files[1]);
    for (size_t shard = 0, count = files.size() - 2; shard < count; ++shard) {
      write(model / fmt::format("variables/variables.data-{:05}-of-{:05}", shard, count),
            files[2 + shard]);
    }
    use_model(model);
  });
}

void use_dl4j_archive(std::string_view configuration, int64_t parameters,
                      std::optional<std::string_view> normalizer, const fs::path& folder) {
  const Array values = Array::scalar(0.25, DType::kFloat32).broadcast({1, parameters});
  std::vector<std::pair<std::string, std::string>> members{
      {"configuration.json", std::string(configuration)},
      {"coefficients.bin", data::nd4j_bytes(values)}};
  if (normalizer) members.emplace_back("normalizer.bin", *normalizer);
  const fs::path path = write(folder / "model", data::zip_bytes(members));
  succeeds([&] { use_model(path); });
  with_new_head(load(path), 2).save(folder / "headed");
}

/// The bytes are the configuration. It gets as many coefficients as it needs, since a changed layer
/// would otherwise never be built.
void use_dl4j(std::string_view bytes, const fs::path& folder) {
  succeeds([&] {
    int64_t count = 0;
    const dl4j::Dl4jNetwork network(data::Json::parse(bytes));
    for (const dl4j::Dl4jVertex& vertex : network.vertices()) {
      for (const dl4j::ParameterSpec& spec : dl4j::parameters_of(vertex.body))
        count += std::min(product(spec.shape), kLimits.unpacked);
    }
    use_dl4j_archive(bytes, count, {}, folder);
  });
}

void use_dl4j_normalizer(std::string_view bytes, const fs::path& folder) {
  constexpr std::string_view kOneLayer =
      R"({"confs": [{"layer": {"output": {"nin": 4, "nout": 1, "activationFn": {"Identity": {}}}}}]})";
  succeeds([&] { use_dl4j_archive(kOneLayer, 5, bytes, folder); });
}

/// A Keras model as one JSON text, so that no time goes to libhdf5: the attributes of an .h5 file
/// or the files of an archive, each group's "weight_names", and each dataset's shape.
void use_keras_config(std::string_view bytes, const fs::path& folder) {
  succeeds([&] {
    const data::Json all = keras::parse_config(bytes);
    data::Hdf5File weights;
    for (const auto& [path, shape] : all["datasets"].members()) {
      const Tensor values = full(shape.integers(), 0.25, DType::kFloat32);
      weights.objects[path] = {true, data::Hdf5Value::from_floats(ir::array_of(values))};
    }
    for (const auto& [path, names] : all["weight_names"].members())
      weights.objects[path].attributes["weight_names"] = data::Hdf5Value::from_texts(names.texts());
    std::map<std::string, std::string> files;
    for (const auto& [name, value] : all["texts"].members()) {
      files[name] = value.is_text() ? value.text() : keras::dump_config(value);
      weights.objects[""].attributes[name] = data::Hdf5Value::from_text(files[name]);
    }
    const bool is_archive = files.contains(keras::kConfigFile);
    const auto file = std::make_shared<keras::KerasFile>(
        platform::MappedFile::copy_of("", "model"),
        is_archive ? keras::read_archive(files, weights) : keras::read_h5(weights));
    const auto module = std::make_shared<ir::Module>();
    {
      const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
      file->translate(*module, {});
      module->source = file;
    }
    succeeds([&] { with_new_head(ir::wrap(module), 2); });
    // Without its file, the graph is saved as ONNX.
    module->source = nullptr;
    use_graph(ir::wrap(module), folder / "model");
  });
}

/// Reads arrays or a table, by itself and as the examples for a model.
void use_data_file(std::string_view bytes, const fs::path& folder) {
  const fs::path path = write(folder / "data", bytes);
  succeeds([&] { save_arrays(folder / "saved.npz", load_arrays(path)); });
  Graph graph;
  graph.set_outputs({softmax(graph.placeholder("x", DType::kFloat32, Shape{kUnknown, kUnknown}))});
  for (const bool labelled : {true, false}) {
    succeeds([&] {
      const Dataset data = load_dataset(path, graph, {.labelled = labelled});
      static_cast<void>(data.batch({0, data.size() - 1}));
    });
    succeeds([&] {
      const DataOptions options{
          .labelled = labelled, .one_hot = {"b"}, .missing = labelled ? "drop" : "mean"};
      static_cast<void>(load_dataset(path, graph, options).batch({0}));
    });
  }
}

/// Reads a picture as an example, and as its own mask.
void use_picture(std::string_view bytes, const fs::path& folder) {
  const fs::path path = write(folder / "a.png", bytes);
  Graph graph;
  graph.set_outputs({graph.placeholder("x", DType::kFloat32, Shape{kUnknown, 3, 4, 4}) * 2});
  succeeds([&] {
    static_cast<void>(load_dataset(PictureList{{path}}, graph, {.labelled = false}).batch({0}));
  });
  const fs::path table = write(folder / "table.csv", "image,mask\na.png,a.png\n");
  for (const bool new_classes : {false, true}) {
    succeeds([&] {
      const DataOptions options{.new_classes = new_classes, .image = "image"};
      static_cast<void>(load_dataset(table, graph, options).batch({0}));
    });
  }
}

void use_sound(std::string_view bytes, const fs::path& folder) {
  const PictureList files{{write(folder / "a.wav", bytes)}};
  Graph graph;
  graph.set_outputs({graph.placeholder("x", DType::kFloat32, Shape{kUnknown, kUnknown}) * 2});
  succeeds([&] {
    const DataOptions options{.labelled = false, .sample_rate = 8000};
    static_cast<void>(load_dataset(files, graph, options).batch({0}));
  });
}

void use_chat_template(std::string_view bytes, const fs::path& /*folder*/) {
  const data::Json variables = data::Json::parse(R"({
    "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true,
    "messages": [{"role": "user", "content": " Grüße\n"},
                 {"role": "assistant", "content": "<think>a</think>b",
                  "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"x": [1.5]}}}]}]
  })");
  succeeds([&] { static_cast<void>(data::ChatTemplate(bytes).render(variables)); });
}

void use_tokenizer(std::string_view bytes, const fs::path& /*folder*/) {
  succeeds([&] {
    const data::Tokenizer tokenizer(data::Json::parse(bytes));
    const std::string text = " It's <s>naïve  e\u0301\u0323,\r\n日本語 ﬁn 😀 1234 aaaa\u00ad<m> ";
    data::StreamDecoder stream(tokenizer);
    for (int64_t id = 0; id < std::min<int64_t>(tokenizer.size(), 64); ++id) stream.push(id);
    static_cast<void>(tokenizer.decode(tokenizer.encode(text).ids, false));
    static_cast<void>(tokenizer.encode_words(std::vector<std::string>{"a", "", text}));
    static_cast<void>(tokenizer.encode_pair(text, "the", {.max_tokens = 12}));
  });
}

/// Reads a table of words and their tags, for a new head.
void use_tags(std::string_view bytes, const fs::path& folder) {
  Graph graph;
  graph.set_outputs({graph.placeholder("ids", DType::kInt64, Shape{kUnknown, kUnknown})});
  DataOptions options{.new_classes = true, .text = {"tokens"}, .max_tokens = 8, .task = "tagging"};
  options.tokenizer = write(folder / "tokenizer.json", R"({
    "model": {"unk_token": "?", "vocab": {"?": 0, "a": 1}}, "pre_tokenizer": {"type": "Whitespace"}
  })");
  for (const bool labelled : {true, false}) {
    options.labelled = labelled;
    succeeds([&] {
      const Dataset data = load_dataset(write(folder / "data", bytes), graph, options);
      static_cast<void>(data.batch({0, data.size() - 1}));
    });
  }
}

constexpr Target kTargets[] = {
    {"chat_template", Layout::kText, use_chat_template},
    {"tokenizer", Layout::kText, use_tokenizer},
    {"tags", Layout::kText, use_tags},
    {"onnx", Layout::kProtobuf, use_model_file},
    {"graphdef", Layout::kProtobuf, use_model_file},
    {"graphdef_text", Layout::kText, use_model_file},
    {"saved_model", Layout::kProtobuf, use_saved_model},
    {"samediff", Layout::kFlat, use_model_file},
    {"tflite", Layout::kFlat, use_model_file},
    {"dl4j", Layout::kText, use_dl4j},
    {"dl4j_normalizer", Layout::kFlat, use_dl4j_normalizer},
    {"nd4j", Layout::kFlat, use_data_file},
    {"keras", Layout::kFlat, use_model_file},
    {"keras_config", Layout::kText, use_keras_config},
    {"npy", Layout::kHeaderAndData, use_data_file},
    {"npz", Layout::kFlat, use_data_file},
    {"safetensors", Layout::kHeaderAndData, use_data_file},
    {"idx", Layout::kFlat, use_data_file},
    {"csv", Layout::kText, use_data_file},
    {"jsonl", Layout::kText, use_data_file},
    {"picture", Layout::kFlat, use_picture},
    {"sound", Layout::kFlat, use_sound},
};

}  // namespace

std::span<const Target> targets() { return kTargets; }

Feeds feeds_for(const Graph& graph) {
  Feeds feeds;
  for (const Tensor& input : graph.inputs()) {
    const Tensor example = example_of(input);
    const bool is_list = input.kind() == Kind::kList;
    feeds.emplace_back(input, is_list ? Tensor::list({example, example}, input.dtype()) : example);
  }
  return feeds;
}

}  // namespace pullback::fuzz
