#include "tasks/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/text.h"
#include "dataset/label_kind.h"
#include "runtime/backends.h"

namespace pullback {
namespace {

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;
template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
constexpr bool kIsNumber =
    std::is_same_v<T, int> || std::is_same_v<T, int64_t> || std::is_same_v<T, double>;

size_t choice_of(const Option& given, const std::string& text) {
  const auto found = std::ranges::find(given.choices, text);
  if (found != given.choices.end()) return found - given.choices.begin();
  tasks::bad_usage("{}: \"{}\" is not one of {}", option(given.name), text,
                   data::quoted_list(given.choices));
}

template <class T>
void parse_into(const Option& given, const std::string& text, T& member) {
  if constexpr (std::is_same_v<T, std::optional<bool>>) {
    member = choice_of(given, text) == 1;
  } else if constexpr (std::is_same_v<T, bool>) {
    member = text == "true";
  } else if constexpr (std::is_same_v<T, char>) {
    member = given.choices[choice_of(given, text)][0];
  } else if constexpr (kIsOptional<T>) {
    parse_into(given, text, member.emplace());
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    member.push_back(text);
  } else if constexpr (kIsList<T>) {
    for (const std::string& part : data::split(text, ','))
      parse_into(given, part, member.emplace_back());
  } else if constexpr (kIsNumber<T>) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + text.starts_with('+'), end, member);
    if (error == std::errc() && stop == end) return;
    tasks::bad_usage("{}: \"{}\" is not {}", option(given.name), text,
                     std::is_integral_v<T> ? "a whole number" : "a number");
  } else {
    member = text;
  }
}

template <class T>
void check_member(const Option& given, const T& member) {
  if constexpr (kIsOptional<T>) {
    if (member) check_member(given, *member);
  } else if constexpr (kIsList<T>) {
    for (const auto& element : member) check_member(given, element);
  } else if constexpr (kIsNumber<T>) {
    const auto number = static_cast<double>(member);
    if (std::isfinite(number) && number >= given.least.value_or(number)) return;
    tasks::bad_usage("{}: expected a number{}, not {}", option(given.name),
                     given.least ? fmt::format(" from {} up", *given.least) : "", member);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!member.empty() && !given.choices.empty()) choice_of(given, member);
  }
}

}  // namespace

void name_options_as_flags() { options_are_flags = true; }

bool Option::is_list() const {
  return std::visit([]<class T>(const T* /*value*/) { return kIsList<T>; }, member);
}

void Option::parse(const std::string& text) const {
  std::visit([&](auto* value) { parse_into(*this, text, *value); }, member);
}

std::string Option::description() const {
  const auto with_default = [&]<class T>(const T* value) {
    if constexpr (kIsNumber<T> || std::is_same_v<T, std::string>) {
      if (*value != T()) return fmt::format("{} (default: {})", help, *value);
    }
    return help;
  };
  return std::visit(with_default, member);
}

std::string printable(std::string_view text) { return data::printable(text); }

namespace tasks {

void check(const Options& options) {
  for (const Option& given : options) {
    std::visit([&](const auto* value) { check_member(given, *value); }, given.member);
    if (given.name == "device") runtime::backend_for(*std::get<std::string*>(given.member));
  }
}

void add_group(Options& options, const std::string& group, const Options& more) {
  for (const Option& one : more) options.emplace_back(one).group = group;
}

Option threads_option(int& threads) {
  return {"threads", &threads, "N", "Threads to use (default: all cores)", 0};
}

Option device_option(std::string& device) {
  return {"device", &device, "NAME", "Where the model runs: cpu, cuda, opencl, or cuda:N"};
}

Option precision_option(std::string& precision) {
  return {.name = "precision",
          .member = &precision,
          .placeholder = "TYPE",
          .help = "What products may round their operands to, where that is faster",
          .choices = {"float32", "bfloat16"}};
}

Option seed_option(std::optional<int64_t>& seed) {
  return {"seed", &seed, "N", "Make random draws repeatable", 0};
}

Option fetch_option(std::vector<std::string>& fetch) {
  return {"fetch", &fetch, "NAME", "A value to compute (default: the outputs)"};
}

void add_table_options(Options& options, DataOptions& data) {
  add_group(options, "Tables",
            {{"features", &data.features, "[INPUT=]COLUMNS",
              "Columns in order, with commas (default: the rest)"},
             {"drop", &data.drop, "COLUMNS", "Columns to leave out"},
             {"decimal",
              &data.decimal,
              "MARK",
              R"("." or ",", where the file leaves it in doubt)",
              {},
              {".", ","}},
             {"encoding", &data.encoding, "NAME",
              "Of tables and classes that are not UTF-8, such as cp1252"},
             {"sheet", &data.sheet, "NAME", "Of a workbook that has several tables"},
             {"one_hot", &data.one_hot, "COLUMNS",
              "Columns that become a feature for each value; or COLUMN=VALUES"},
             {"missing",
              &data.missing,
              "HOW",
              "For empty cells of numbers: mean, or drop the row",
              {},
              {"mean", "drop"}}});
}

void add_reading_options(Options& options, DataOptions& data, std::string& classes, bool training) {
  add_group(options, "Data",
            {{"classes", &classes, "FILE", "The model's classes in order, one a line"},
             {"task",
              &data.task,
              "NAME",
              "What the labels are, where that is in doubt",
              {},
              dataset::label_kind_names()}});
  add_table_options(options, data);
  add_group(options, "Tables",
            {{"scale", &data.scale, "HOW", "standard, minmax, none or a JSON file"},
             {"image", &data.image, "COLUMN", "The column that names picture files"},
             {"audio", &data.audio, "COLUMN", "The column that names sound files"},
             {"sample_rate", &data.sample_rate, "HZ",
              "What sound is resampled to (default: the model's)", 0},
             {"text", &data.text, "COLUMN", "The column to tokenise; twice for pairs"},
             {"tokenizer", &data.tokenizer, "FILE", "A tokenizer.json (default: beside the model)"},
             {"max_tokens", &data.max_tokens, "N", "Cut longer text", 0}});
  PictureOptions& pictures = data.pictures;
  add_group(options, "Pictures",
            {{"preset",
              &pictures.preset,
              "NAME",
              "torchvision, caffe, inception, unit or raw",
              {},
              {"torchvision", "caffe", "inception", "unit", "raw"}},
             {"size", &pictures.size, "H[,W]", "The size (default: the input's)", 1},
             {"fit",
              &pictures.center_crop,
              "HOW",
              "resize, or crop to the centre",
              {},
              {"resize", "crop"}},
             {"range", &pictures.range, "BLACK,WHITE", "The range of the pixels"},
             {"mean", &pictures.mean, "R,G,B", "What is then subtracted"},
             {"std", &pictures.std, "R,G,B", "What the rest is divided by"},
             {"channels", &pictures.bgr, "ORDER", "rgb or bgr", {}, {"rgb", "bgr"}}});
  if (!training) return;
  add_group(options, "Pictures",
            {{"flip", &pictures.flip, "", "Mirror half of the training pictures"},
             {"random_crop", &pictures.random_crop, "", "Take a random part of each"}});
}

void add_labelled_options(Options& options, DataOptions& data, std::vector<std::string>& feed,
                          std::string& classes, ObjectiveOptions& objective, bool training) {
  add_group(options, "Data",
            {{"label", &data.labels, "[OUTPUT=]COLUMNS",
              "The labels' columns or array; once for each output"},
             {"input", &data.input, "NAME", "The value that the data feeds"},
             {"output", &objective.outputs, "NAME", "The value that the labels are for"},
             {"feed", &feed, "NAME=FILE|VALUE", "Another input: for each example, or for all"},
             {"mask", &data.mask, "COLUMN", "How much each example counts"}});
  add_reading_options(options, data, classes, training);
  LossOptions& loss = objective.loss_options;
  add_group(
      options, "Loss",
      {{"loss",
        &objective.losses,
        "NAME",
        "cross_entropy, binary_cross_entropy, mse, mae, huber, ...",
        {},
        loss_names()},
       {"loss_weights", &objective.weights, "X,X...", "One for each output", 0},
       {"class_weights", &loss.class_weights, "X,X...", "One for each class", 0},
       {"label_smoothing", &loss.label_smoothing, "X", "The share spread over all classes", 0},
       {"ignore_index", &loss.ignore_index, "N", "A label that does not count; for ctc, the blank"},
       {"delta", &loss.delta, "X", "Where huber turns into a line (default: 1)"},
       {"scores",
        &objective.scores,
        "KIND",
        "The output holds logits, or probabilities",
        {},
        {"logits", "probabilities"}},
       {"top_k", &objective.top_k, "N", "For the top-k accuracy", 1}});
}

}  // namespace tasks
}  // namespace pullback
