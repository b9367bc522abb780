#include "command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>

#include "output.h"
#include "pullback/load.h"

namespace pullback::cli {
namespace {

template <class T>
constexpr bool kIsVector = false;
template <class T>
constexpr bool kIsVector<std::vector<T>> = true;

std::string footer(const std::string& examples) { return "Examples:\n" + examples; }

}  // namespace

Graph Common::load() const {
  const Graph graph = pullback::load(model, {.signature = signature, .mmap = mmap});
  return dtype.empty() ? graph : graph.astype(parse_dtype(dtype));
}

Command::Command(const std::string& description, const std::string& examples)
    : program_(std::make_shared<CLI::App>(description, "pullback")), app_(program_.get()) {
  app_->footer(footer(examples));
  app_->set_version_flag("--version", "pullback " PULLBACK_VERSION);
  app_->require_subcommand(0, 1);
  app_->get_formatter()->column_width(32);
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->get_formatter()->label("REQUIRED", "");
  app_->get_formatter()->label("Positionals", "Arguments");
  app_->group("Commands");
}

Command Command::add(const std::string& name, const std::string& description,
                     const std::string& examples) {
  return {program_, app_->add_subcommand(name, description)->footer(footer(examples))};
}

template <class T>
Command& Command::option(const std::string& names, T& value, const std::string& placeholder,
                         const std::string& help) {
  std::string suffix;
  if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    if (value != T()) suffix = fmt::format(" (default: {})", value);
  }
  CLI::Option* added = app_->add_option(names, value, help + suffix)->option_text(placeholder);
  if (!names.starts_with('-')) {
    added->required()->option_text(" ");
    return *this;
  }
  added->group(group_);
  if constexpr (kIsVector<T>) added->allow_extra_args(false);
  if constexpr (kIsVector<T> && !std::is_same_v<T, std::vector<std::string>>) added->delimiter(',');
  return *this;
}

using Text = const std::string&;
template Command& Command::option(Text, std::string&, Text, Text);
template Command& Command::option(Text, int&, Text, Text);
template Command& Command::option(Text, int64_t&, Text, Text);
template Command& Command::option(Text, double&, Text, Text);
template Command& Command::option(Text, std::optional<int64_t>&, Text, Text);
template Command& Command::option(Text, std::optional<double>&, Text, Text);
template Command& Command::option(Text, std::vector<std::string>&, Text, Text);
template Command& Command::option(Text, std::vector<int64_t>&, Text, Text);
template Command& Command::option(Text, std::vector<double>&, Text, Text);

Command& Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help)->group(group_);
  return *this;
}

Command& Command::required() {
  app_->get_options().back()->required();
  return *this;
}

Command& Command::at_least(double least) {
  app_->get_options().back()->check([least](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool fits = *end == 0 && value >= least && std::isfinite(value);
    return fits ? "" : fmt::format("expected a number from {} up, not \"{}\"", least, text);
  });
  return *this;
}

Command& Command::one_of(const std::vector<std::string>& choices) {
  app_->get_options().back()->check([choices](const std::string& text) {
    const bool known = std::ranges::find(choices, text) != choices.end();
    return known ? ""
                 : fmt::format("\"{}\" is not one of {}", text, CLI::detail::join(choices, ", "));
  });
  return *this;
}

void Command::common(Common& values) {
  option("MODEL", values.model, "", "A model file, or a SavedModel's folder");
  group("Options");
  flag("--json", values.json, "Print the result as JSON");
  option("--threads", values.threads, "N", "Threads to use (default: all cores)").at_least(0);
  option("--dtype", values.dtype, "TYPE", "Compute in float16, bfloat16, float32 or float64")
      .one_of({"float16", "bfloat16", "float32", "float64", "f16", "bf16", "f32", "f64"});
  option("--signature", values.signature, "NAME", "The signature of a SavedModel");
  flag("--mmap", values.mmap, "Map the model's files, rather than a private copy");
}

void Command::on_run(std::function<void()> work) { app_->callback(std::move(work)); }

void Command::run(int count, char** arguments) {
  if (count > 1 && arguments[1][0] != '-') {
    const auto is_named = [&](const CLI::App* command) {
      return command->get_name() == arguments[1];
    };
    if (std::as_const(*app_).get_subcommands(is_named).empty()) {
      throw UsageError(fmt::format("there is no command \"{}\"", arguments[1]));
    }
  }
  try {
    app_->parse(count, arguments);
  } catch (const CLI::CallForHelp&) {
    return print("{}", app_->help());
  } catch (const CLI::CallForVersion& version) {
    return print("{}\n", version.what());
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (!app_->get_subcommands().empty()) return;
  tell("{}", app_->help());
  throw UsageError("a command is required");
}

}  // namespace pullback::cli
