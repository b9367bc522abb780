#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "pullback/task.h"

// What the command and the bindings of other languages need beside the tasks. It is no part of
// <pullback/pullback.h>, and may change in any release.
namespace pullback {

class Graph;
struct Outcome;
struct AttributeOptions;
struct BenchmarkOptions;
struct ConvertOptions;
struct DifferentiateOptions;
struct FineTuneOptions;
struct GenerateOptions;
struct PredictOptions;
struct ReportOptions;

/// One member of a task's options. The command's flags, Python's keywords and the help of both are
/// made from lists of these, which each task's `options_of` gives.
struct Option {
  /// An optional bool has two `choices`, for false and for true.
  using Member = std::variant<bool*, std::optional<bool>*, char*, int*, std::int64_t*, double*,
                              std::optional<std::int64_t>*, std::optional<double>*, std::string*,
                              std::filesystem::path*, std::vector<std::string>*,
                              std::vector<std::int64_t>*, std::vector<double>*>;

  std::string name;  ///< As a keyword, such as "batch_size".
  Member member;
  std::string placeholder;  ///< What stands for the value in the help.
  std::string help;
  std::optional<double> least = {};
  std::vector<std::string> choices = {};
  std::string group = "Options";

  [[nodiscard]] bool is_list() const;
  /// Sets the member from the text of one value, or adds that to a list.
  void parse(const std::string& text) const;
  /// The help, with the member's present value as the default.
  [[nodiscard]] std::string description() const;
};

using Options = std::vector<Option>;

Options options_of(AttributeOptions& options);
Options options_of(BenchmarkOptions& options);
Options options_of(ConvertOptions& options);
Options options_of(DifferentiateOptions& options);
Options options_of(FineTuneOptions& options);
Options options_of(GenerateOptions& options);
Options options_of(PredictOptions& options);
Options options_of(ReportOptions& options);

/// From now on, messages call an option "--batch-size" rather than "`batch_size`".
void name_options_as_flags();

/// `text` with escapes for control characters and invalid UTF-8. Names come from files, so a
/// message needs this before it goes to a terminal. What tasks give as text has had it.
std::string printable(std::string_view text);

enum class ListingStyle : std::uint8_t { kText, kJson, kMarkdown };

/// The ops that have `match` in one of their names, each with its names in every format.
std::string list_ops(const std::string& match = "", ListingStyle style = ListingStyle::kText);

/// Whether `options.out` names a model, which is a job for `export_derivatives`.
bool is_export(const DifferentiateOptions& options);

/// Writes the value and its derivatives to `options.out`, as an ONNX model.
Outcome export_derivatives(const Graph& graph, const DifferentiateOptions& options,
                           const Monitor& monitor = {});

}  // namespace pullback
