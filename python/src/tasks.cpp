// Whole jobs. Their keywords, and the help on those, come from the same lists as the command's
// flags.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "analysis/language_model.h"
#include "any_data.h"
#include "arrays.h"
#include "bindings.h"
#include "data/frame_records.h"
#include "data/table_files.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "pullback/fine_tune.h"
#include "pullback/frontend.h"
#include "pullback/generate.h"
#include "pullback/predict.h"
#include "pullback/summary.h"
#include "tensor/fail.h"
#include "training.h"

namespace pullback::python {
namespace {

bool is_path(nb::handle object) {
  return nb::isinstance<nb::str>(object) || nb::hasattr(object, "__fspath__");
}

NamedArrays arrays_from(nb::handle mapping) {
  NamedArrays arrays;
  for (const auto& [name, array] : feeds_from(mapping)) {
    const auto* text = std::get_if<std::string>(&name);
    arrays.emplace_back(text != nullptr ? *text : std::get<Tensor>(name).name(), array);
  }
  return arrays;
}

/// The stream of an object that has `__arrow_c_stream__`. Its capsule goes on owning it.
std::shared_ptr<ArrowArrayStream> stream_from(nb::handle object) {
  nb::object capsule = object.attr("__arrow_c_stream__")();
  void* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (stream == nullptr) throw nb::python_error();
  return {static_cast<ArrowArrayStream*>(stream), [owner = capsule.release()](ArrowArrayStream*) {
            const HoldGil held;
            owner.dec_ref();
          }};
}

/// For the process that reads a Parquet file for the library.
void write_json_rows(nb::handle table, nb::handle write) {
  const std::shared_ptr<ArrowArrayStream> stream = stream_from(table);
  data::FrameText frame(stream.get(), {});
  for (std::string text; frame.read_more(text); text.clear())
    write(nb::bytes(text.data(), text.size()));
}

void set_option(const Option& option, nb::handle value) {
  if (bool* const* flag = std::get_if<bool*>(&option.member)) {
    **flag = static_cast<bool>(nb::bool_(value));
  } else if (const Tensor* tensor = tensor_in(value)) {
    option.parse(tensor->name());
  } else if (is_path(value)) {
    option.parse(nb::cast<std::filesystem::path>(value));
  } else if (!nb::hasattr(value, "__len__")) {
    option.parse(nb::str(value).c_str());
  } else if (option.is_list() && !nb::hasattr(value, "keys")) {
    for (const nb::handle element : value) set_option(option, element);
  } else {
    wrong_type(fmt::format("{} for `{}`", option.placeholder, option.name), value);
  }
}

/// What a call's keywords say besides the task's own options.
struct Setting {
  Graph graph;
  Monitor monitor;
};

Monitor make_monitor(bool verbose) {
  const auto on_message = [verbose](Monitor::Level level, const std::string& text) {
    const HoldGil held;
    if (level == Monitor::kWarning) return warn(text);
    if (!verbose) return;
    nb::module_::import_("sys").attr("stderr").attr("write")(
        (level == Monitor::kNote ? "note: " : "") + text + '\n');
  };
  const auto should_stop = [] {
    (*interruptible().poll)();
    return false;
  };
  return {.on_message = on_message, .should_stop = should_stop};
}

/// `special` takes the keywords whose values are no text, number or list, and returns true for
/// them.
Setting apply_keywords(const Graph& graph, const Options& options, const nb::kwargs& keywords,
                       FunctionRef<bool(const std::string&, nb::handle)> special) {
  Setting setting{graph, make_monitor(false)};
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string>(key);
    const auto option = std::ranges::find(options, name, &Option::name);
    if (name == "verbose") {
      setting.monitor = make_monitor(static_cast<bool>(nb::bool_(value)));
    } else if (name == "dtype") {
      if (!value.is_none()) setting.graph = graph.astype(dtype_from(value));
    } else if (option == options.end()) {
      throw nb::type_error(fmt::format("unexpected keyword argument '{}'", name).c_str());
    } else if (!value.is_none() && !special(name, value)) {
      set_option(*option, value);
    }
  }
  return setting;
}

bool take_feeds(Feeds& feeds, const std::string& name, nb::handle value) {
  if (name != "feed" || !nb::hasattr(value, "keys")) return false;
  for (const auto& [key, array] : arrays_from(value)) feeds.emplace_back(key, array);
  return true;
}

bool take_data_option(DataOptions& data, const std::string& name, nb::handle value) {
  if (name != "classes" || is_path(value)) return take_feeds(data.feeds, name, value);
  for (const nb::handle one : value) data.classes.emplace_back(nb::str(one).c_str());
  return true;
}

/// A list of strings becomes a table with this column.
void name_text_column(DataOptions& options, Data& data, const Graph& graph) {
  auto* frame = std::get_if<DataFrame>(&data);
  if (frame == nullptr || frame->columns.empty() || !frame->columns[0].first.empty()) return;
  if (options.text.empty()) options.text = {"text"};
  frame->columns[0].first = options.text[0];
  // A language model would otherwise learn the strings of a pair, and leave their answers out.
  if (frame->columns.size() != 2 || !options.labels.empty() || options.text.size() > 1) return;
  const std::optional<analysis::TextDecoder> decoder = analysis::decoder_of(*ir::module_of(graph));
  if (decoder && analysis::scores_tokens(*decoder)) options.labels = {frame->columns[1].first};
}

template <class TaskOptions, class Result>
Result call(Result (*task)(const Graph&, const Data&, const TaskOptions&, const Monitor&),
            const Graph& graph, nb::handle given, const nb::kwargs& keywords) {
  TaskOptions options;
  const auto special = [&](const std::string& name, nb::handle value) {
    if constexpr (requires { options.validation_data; }) {
      const bool has_rows =
          nb::hasattr(value, "__len__") || nb::hasattr(value, "__arrow_c_stream__");
      if (name == "validation" && has_rows && !is_path(value)) {
        options.validation_data = any_data_from(value, graph);
        return true;
      }
    }
    if constexpr (requires { options.data; }) {
      return take_data_option(options.data, name, value);
    } else {
      return take_feeds(options.feeds, name, value);
    }
  };
  const Setting setting = apply_keywords(graph, options_of(options), keywords, special);
  Data data = any_data_from(given, graph);
  if constexpr (requires { options.data; }) name_text_column(options.data, data, graph);
  if constexpr (requires { options.validation_data; }) {
    if (options.validation_data) name_text_column(options.data, *options.validation_data, graph);
  }
  const nb::gil_scoped_release unlocked;
  return task(setting.graph, data, options, setting.monitor);
}

std::vector<ChatMessage> messages_from(nb::handle list) {
  if (!nb::isinstance<nb::list>(list) && !nb::isinstance<nb::tuple>(list))
    wrong_type("a string or a list of messages", list);
  std::vector<ChatMessage> messages;
  for (const nb::handle message : list) {
    const auto member = [&](const char* name) {
      const nb::object text = nb::hasattr(message, "keys") ? message.attr("get")(name) : nb::none();
      if (!nb::isinstance<nb::str>(text))
        wrong_type("a dict with the strings \"role\" and \"content\"", message);
      return nb::cast<std::string>(text);
    };
    messages.push_back({member("role"), member("content")});
  }
  return messages;
}

std::string generate_text(const Graph& graph, nb::handle prompt, const nb::kwargs& given) {
  GenerateOptions options;
  const nb::object on_text = given.attr("pop")("on_text", nb::none());
  if (!on_text.is_none()) {
    options.on_text = [&](std::string_view text) {
      const HoldGil held;
      on_text(nb::str(text.data(), text.size()));
    };
  }
  const Setting setting = apply_keywords(
      graph, options_of(options), given, [&](const std::string& name, nb::handle value) {
        if (name == "chat" && !static_cast<bool>(nb::bool_(value))) options.no_chat = true;
        return false;
      });
  const auto run = [&](const auto& start) {
    return without_gil([&] { return generate(setting.graph, start, options, setting.monitor); })
        .text;
  };
  return nb::isinstance<nb::str>(prompt) ? run(nb::cast<std::string>(prompt))
                                         : run(messages_from(prompt));
}

template <class TaskOptions>
std::string help_for(std::string text) {
  TaskOptions defaults;
  text +=
      "\n\nKeywords:\n    dtype: Compute in this float type\n    verbose: Print the choices and "
      "notes";
  for (const Option& option : options_of(defaults))
    text += fmt::format("\n    {}: {}", option.name, option.description());
  return text;
}

/// A name that comes again gets ".1", ".2" and so on, as in pandas.
AnyDict dict_of(const NamedArrays& arrays) {
  nb::dict dict;
  for (const auto& [name, array] : arrays) {
    std::string key = printable(name);
    for (int count = 1; dict.contains(key); ++count)
      key = fmt::format("{}.{}", printable(name), count);
    dict[key.c_str()] = to_python(ir::datum_of(array));
  }
  return nb::borrow<AnyDict>(dict);
}

AnyDict parsed(const std::string& json) {
  return nb::borrow<AnyDict>(nb::module_::import_("json").attr("loads")(json));
}

AnyDict metrics_of(const std::vector<Evaluation>& evaluations) {
  return to_dict(evaluations.empty() ? Evaluation().metrics : evaluations[0].metrics);
}

void bind_results(nb::module_& module) {
  nb::class_<Report>(module, "Report", "How good a model is.")
      .def_prop_ro(
          "metrics", [](const Report& self) { return metrics_of(self.after); },
          "The first output's metrics by name, \"loss\" among them.")
      .def_ro("evaluations", &Report::after, "An `Evaluation` for each output that has labels.")
      .def_ro("notes", &Report::notes, "What was done to the data, and what was assumed.")
      .def("to_html", &Report::to_html, "One page that needs no other file and runs no script.")
      .def("__repr__", &Report::to_text);
  nb::class_<FineTuneResult, Report>(module, "FineTuneResult", "A tuned model, with its report.")
      .def_ro("graph", &FineTuneResult::graph, "The tuned model.")
      .def_ro("history", &Report::history, "The losses of each step and epoch.")
      .def_ro("lr", &FineTuneResult::lr, "The learning rate that was given or found.")
      .def_prop_ro(
          "before", [](const FineTuneResult& self) { return metrics_of(self.before); },
          "The metrics before training, on the validation data if there is any.")
      .def_prop_ro(
          "after", [](const FineTuneResult& self) { return metrics_of(self.after); },
          "The same after training.")
      .def(
          "save",
          [](const FineTuneResult& self, const std::filesystem::path& path) {
            for (const std::string& note : without_gil([&] { return self.save(path); })) warn(note);
          },
          "path"_a, "Writes the file that `pullback train` would.")
      .def("__repr__", &FineTuneResult::to_text);
}

}  // namespace

/// The kinds of data that Python has are told apart in Python.
Data any_data_from(nb::handle object, const Graph& graph) {
  if (object.is_none()) return {};
  const nb::module_ kinds = nb::module_::import_("pullback._data");
  if (is_path(object)) {
    kinds.attr("refuse_lone_text")(object, graph);
    return nb::cast<std::filesystem::path>(object);
  }
  const nb::object sorted = kinds.attr("sort")(object, graph);
  const auto kind = nb::cast<std::string>(sorted[0]);
  if (kind == "arrays") return arrays_from(sorted[1]);
  if (kind == "pictures") {
    PictureList list{.labels = data_from(sorted[2])};
    for (const nb::handle picture : sorted[1]) {
      if (is_path(picture)) {
        list.pictures.emplace_back(nb::cast<std::filesystem::path>(picture));
      } else {
        list.pictures.emplace_back(data_from(picture));
      }
    }
    return list;
  }
  return DataFrame{arrays_from(sorted[1]), sorted[2].is_none() ? nullptr : stream_from(sorted[2])};
}

void bind_tasks(nb::module_& module) {
  bind_results(module);
  module.def("_write_json_rows", write_json_rows);
  if (const nb::object python = nb::module_::import_("sys").attr("executable"); !python.is_none())
    data::set_python(nb::cast<std::filesystem::path>(python));
  const auto define_task = [&](const char* name, auto function, const std::string& help,
                               const auto& data_argument) {
    module.def(name, function, "graph"_a, data_argument, "options"_a, help.c_str());
  };
  using Keywords = const nb::kwargs&;
  define_task(
      "fine_tune",
      [](const Graph& graph, nb::handle data, Keywords keywords) {
        return call(fine_tune, graph, data, keywords);
      },
      help_for<FineTuneOptions>(
          "Trains a copy of `graph` on labelled data, as `pullback train` does.\n\n"
          "`data` is a path, a DataFrame, a dict of arrays by name, or a pair of examples and\n"
          "labels. Examples are an array, a dict of arrays, or a list of strings or pictures."),
      "data"_a);
  define_task(
      "report",
      [](const Graph& graph, nb::handle data, Keywords keywords) {
        return call(report, graph, data, keywords);
      },
      help_for<ReportOptions>(
          "Measures a model, as `pullback eval` does. `data` is as for `fine_tune`."),
      "data"_a);
  define_task(
      "predict",
      [](const Graph& graph, nb::handle data, Keywords keywords) {
        return dict_of(call(predict, graph, data, keywords).columns());
      },
      help_for<PredictOptions>(
          "The columns of the CSV file that `pullback run` writes, as a dict of arrays.\n\n"
          "`data` is a path, a DataFrame, an array, a dict of arrays, or a list of strings or\n"
          "pictures. It is prepared as the model's training data was. A segmenter's masks are a\n"
          "list of arrays."),
      "data"_a = nb::none());
  define_task(
      "generate", generate_text,
      help_for<GenerateOptions>(
          "The text that a language model adds to `prompt`, as `pullback generate` prints it.\n\n"
          "`prompt` is a string, or a list of messages, each a dict with a role and its content.\n"
          "`on_text` is called with each piece of the text as it comes."),
      "prompt"_a);
  define_task(
      "differentiate",
      [](const Graph& graph, nb::handle data, Keywords keywords) {
        return dict_of(call(differentiate, graph, data, keywords).arrays);
      },
      help_for<DifferentiateOptions>(
          "The arrays that `pullback grad` gives, by the names of `wrt`.\n\n"
          "`data` is a path, a DataFrame, an array or a dict of arrays, with any number of "
          "examples."),
      "data"_a = nb::none());
  module.def(
      "summary", [](const Graph& graph) { return parsed(summary(graph).to_json()); }, "graph"_a,
      "What `pullback inspect --json` prints: files, inputs, outputs, ops, weights and loops.");
  module.def("to_dot", to_dot, "graph"_a, "What the outputs need, in Graphviz's language.");
}

}  // namespace pullback::python
