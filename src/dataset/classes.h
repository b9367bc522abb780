#pragma once

#include <optional>
#include <string>
#include <vector>

// Which class each label stands for.
namespace pullback::dataset {

using Names = std::vector<std::string>;

/// The classes in the order of the model's scores, and the class of each different label.
struct ClassCoding {
  Names classes;
  /// -1 for a label that is no class.
  std::vector<std::int64_t> indices;
  /// Whether the classes are just the labels, sorted.
  bool sorted = false;
};

/// For each label, the classes that it may mean: those spelled alike; else those with its value, or
/// that differ only in case and separators; else those that list it, as "tench, Tinca tinca" does.
std::vector<std::vector<std::int64_t>> matching_classes(const Names& labels, const Names& classes);

/// The labels as indices, if all are numerals below `count`.
std::optional<std::vector<std::int64_t>> as_indices(const Names& labels, std::int64_t count);

/// Matches the labels with `known` classes. `indices` has -1 where that fails.
ClassCoding code_by_names(const Names& labels, const Names& known);

/// For `count` classes that have no names: labels that are all valid indices, or else sorted ones
/// if none is missing.
std::optional<ClassCoding> code_by_count(const Names& labels, std::int64_t count);

/// Sorts by value if all are numerals, so that "10" follows "9".
ClassCoding code_by_sorting(const Names& labels);

}  // namespace pullback::dataset
