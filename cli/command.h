#pragma once

#include <functional>
#include <memory>
#include <string>

#include "pullback/frontend.h"

namespace CLI {
class App;
}

namespace pullback::cli {

/// Declares a command's arguments. It keeps CLI11, which is slow to compile, in one file.
class Command {
 public:
  /// The program itself.
  Command(const std::string& description, const std::string& examples);

  Command add(const std::string& name, const std::string& description, const std::string& examples);
  /// Adds a positional argument, which is required.
  void argument(const std::string& name, std::string& value, const std::string& help);
  /// Adds a flag for each option. A list of text takes its flag several times.
  void flags(const Options& options);
  /// Makes the flag of that option required.
  void require(const std::string& option);
  void on_run(std::function<void()> work);

  /// Parses the arguments and runs the command that they name.
  void run(int count, char** arguments);

 private:
  Command(std::shared_ptr<CLI::App> program, CLI::App* app)
      : program_(std::move(program)), app_(app) {}

  std::shared_ptr<CLI::App> program_;
  CLI::App* app_;
};

/// Adds each subcommand.
void add_commands(Command& program);

}  // namespace pullback::cli
