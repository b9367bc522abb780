#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pullback/error.h"
#include "pullback/graph.h"

namespace CLI {
class App;
}

namespace pullback::cli {

/// The arguments make no sense, whatever the files hold.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// What every command takes.
struct Common {
  std::string model;
  std::string signature;
  std::string dtype;
  int threads = 0;
  bool json = false;
  bool mmap = false;

  /// The model, with its signature and in its dtype.
  [[nodiscard]] Graph load() const;
};

/// Declares a command's arguments. It keeps CLI11, which is slow to compile, in one file.
class Command {
 public:
  /// The program itself.
  Command(const std::string& description, const std::string& examples);

  Command add(const std::string& name, const std::string& description, const std::string& examples);
  /// Starts a heading in the help.
  void group(const std::string& title) { group_ = title; }

  /// A name without dashes is positional, and required. `value` keeps its default, which the help
  /// shows, unless the option is given. A vector of strings takes the option several times, and a
  /// vector of numbers a list with commas.
  template <class T>
  Command& option(const std::string& names, T& value, const std::string& placeholder,
                  const std::string& help);
  Command& flag(const std::string& names, bool& value, const std::string& help);
  /// These three restrict the option that was added last.
  Command& required();
  Command& at_least(double least);
  Command& one_of(const std::vector<std::string>& choices);

  /// Adds MODEL and the options of `Common`.
  void common(Common& values);
  void on_run(std::function<void()> work);

  /// Parses the arguments and runs the command that they name.
  void run(int count, char** arguments);

 private:
  Command(std::shared_ptr<CLI::App> program, CLI::App* app)
      : program_(std::move(program)), app_(app) {}

  std::shared_ptr<CLI::App> program_;
  CLI::App* app_;
  std::string group_ = "Options";
};

void add_inspect(Command& program);
void add_run(Command& program);
void add_grad(Command& program);
void add_train(Command& program);
void add_eval(Command& program);
void add_bench(Command& program);
void add_explain(Command& program);
void add_convert(Command& program);
void add_ops(Command& program);

}  // namespace pullback::cli
