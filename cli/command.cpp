#include "command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "output.h"

namespace pullback::cli {
namespace {

std::string footer(const std::string& examples) { return "Examples:\n" + examples; }

std::string flag_of(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

}  // namespace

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

void Command::argument(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required()->option_text(" ");
}

void Command::flags(const Options& options) {
  for (const Option& option : options) {
    const std::string names = (option.name == "out"    ? "-o,"
                               : option.name == "feed" ? "-i,"
                                                       : "") +
                              flag_of(option.name);
    if (bool* const* flag = std::get_if<bool*>(&option.member)) {
      app_->add_flag(names, **flag, option.help)->group(option.group);
      continue;
    }
    const auto parse = [option](const CLI::results_t& texts) {
      for (const std::string& text : texts) option.parse(text);
      return true;
    };
    app_->add_option(names, parse, option.description())
        ->option_text(option.placeholder)
        ->group(option.group)
        ->multi_option_policy(option.is_list() ? CLI::MultiOptionPolicy::TakeAll
                                               : CLI::MultiOptionPolicy::Throw);
  }
}

void Command::require(const std::string& option) { app_->get_option(flag_of(option))->required(); }

void Command::on_run(std::function<void()> work) { app_->callback(std::move(work)); }

void Command::run(int count, char** arguments) {
  if (count > 1 && arguments[1][0] != '-') {
    const auto is_named = [&](const CLI::App* command) {
      return command->get_name() == arguments[1];
    };
    if (std::as_const(*app_).get_subcommands(is_named).empty()) {
      throw UsageError(std::string("there is no command \"") + arguments[1] + '"');
    }
  }
  try {
    app_->parse(count, arguments);
  } catch (const CLI::CallForHelp&) {
    return print(app_->help());
  } catch (const CLI::CallForVersion& version) {
    return print(std::string(version.what()) + '\n');
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (!app_->get_subcommands().empty()) return;
  tell(app_->help());
  throw UsageError("a command is required");
}

}  // namespace pullback::cli
