#include "dataset/classes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/records.h"
#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

std::optional<double> value_of(const std::string& name) {
  const std::optional<data::Numeral> numeral = data::parse_numeral(name, '.');
  return numeral ? std::optional(numeral->value) : std::nullopt;
}

bool are_numerals(const Names& names) {
  return std::ranges::all_of(names,
                             [](const std::string& name) { return value_of(name).has_value(); });
}

/// What different spellings of a name have in common.
std::string plain_form(const std::string& name) {
  if (const std::optional<double> value = value_of(name)) return fmt::format("{}", *value);
  std::string plain = data::fold_case(name);
  std::ranges::replace(plain, '_', ' ');
  // At the start or the end it is a sign, as in "B-".
  for (size_t i = 1; i + 1 < plain.size(); ++i) plain[i] = plain[i] == '-' ? ' ' : plain[i];
  return plain;
}

/// The names that transformers gives to classes that nobody has named.
bool are_placeholders(const Names& classes) {
  for (size_t i = 0; i < classes.size(); ++i) {
    if (classes[i] != fmt::format("LABEL_{}", i)) return false;
  }
  return true;
}

/// ImageNet's folders, such as "n01440764". Its classes are in their order.
bool are_wordnet_ids(const Names& labels) {
  return std::ranges::all_of(labels, [](const std::string& label) {
    return label.size() == 9 && label[0] == 'n' &&
           label.find_first_not_of("0123456789", 1) == std::string::npos;
  });
}

}  // namespace

std::vector<std::vector<int64_t>> matching_classes(const Names& labels, const Names& classes) {
  using Index = std::map<std::string, std::vector<int64_t>>;
  Index exact;
  Index plain;
  Index synonyms;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    exact[classes[i]].push_back(i);
    plain[plain_form(classes[i])].push_back(i);
    for (const std::string& synonym : data::split(classes[i], ',')) {
      std::vector<int64_t>& listing = synonyms[plain_form(synonym)];
      if (listing.empty() || listing.back() != i) listing.push_back(i);
    }
  }
  std::vector<std::vector<int64_t>> matches;
  for (const std::string& label : labels) {
    const std::string form = plain_form(label);
    matches.push_back(exact.contains(label)  ? exact[label]
                      : plain.contains(form) ? plain[form]
                                             : synonyms[form]);
  }
  return matches;
}

std::optional<std::vector<int64_t>> as_indices(const Names& labels, int64_t count) {
  std::vector<int64_t> indices;
  for (const std::string& label : labels) {
    const double value = value_of(label).value_or(-1);
    if (value < 0 || value >= static_cast<double>(count) || value != std::trunc(value))
      return std::nullopt;
    indices.push_back(static_cast<int64_t>(value));
  }
  return indices;
}

ClassCoding code_by_names(const Names& labels, const Names& known) {
  ClassCoding coding{known, {}};
  for (const std::vector<int64_t>& matches : matching_classes(labels, known))
    coding.indices.push_back(matches.size() == 1 ? matches[0] : -1);
  if (std::ranges::count(coding.indices, -1) == 0 || are_numerals(known)) return coding;
  if (const auto indices = as_indices(labels, std::ssize(known))) return {known, *indices};
  // Such labels are in an order of their own, or the names say nothing.
  const bool sorts = are_numerals(labels) || are_wordnet_ids(labels) || are_placeholders(known);
  return sorts && labels.size() == known.size() ? code_by_sorting(labels) : coding;
}

std::optional<ClassCoding> code_by_count(const Names& labels, int64_t count) {
  const auto indices = as_indices(labels, count);
  if (!indices)
    return std::ssize(labels) < count ? std::nullopt : std::optional(code_by_sorting(labels));
  ClassCoding coding{{}, *indices};
  for (int64_t i = 0; i < count; ++i) coding.classes.push_back(std::to_string(i));
  for (size_t i = 0; i < labels.size(); ++i) coding.classes[coding.indices[i]] = labels[i];
  return coding;
}

ClassCoding code_by_sorting(const Names& labels) {
  const bool by_value = are_numerals(labels);
  std::map<std::pair<double, std::string>, size_t> order;
  for (size_t i = 0; i < labels.size(); ++i)
    order[{by_value ? value_of(labels[i]).value_or(0) : 0, labels[i]}] = i;
  ClassCoding coding{{}, std::vector<int64_t>(labels.size()), true};
  for (const auto& [key, i] : order) {
    coding.indices[i] = std::ssize(coding.classes);
    coding.classes.push_back(key.second);
  }
  return coding;
}

}  // namespace pullback::dataset
