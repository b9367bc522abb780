#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "formats/onnx/onnx.h"
#include "formats/samediff/samediff.h"
#include "formats/tensorflow/tensorflow.h"
#include "pullback/registry.h"
#include "pullback/summary.h"
#include "tasks/text.h"

namespace pullback {
namespace tasks {
namespace {

constexpr std::array kFormats = {"ONNX", "TensorFlow", "SameDiff"};
constexpr std::array kKeys = {"onnx", "tensorflow", "samediff"};
using Names = std::array<std::vector<std::string>, kFormats.size()>;

struct Row {
  bool differentiable = false;
  Names foreign = {};
};

struct Listing {
  std::map<std::string, Row> ops;
  /// The foreign ops that become several of ours.
  Names composed;
};

bool contains(std::string_view text, std::string_view part) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return part.empty() || !std::ranges::search(text, part, {}, lower, lower).empty();
}

Listing find_ops(std::string_view match) {
  Listing listing;
  for (const OpInfo& op : registered_ops()) {
    listing.ops[op.name] = {op.differentiable, {op.onnx, op.tensorflow, op.samediff}};
  }
  const auto add = [&](size_t format, const std::string& name, std::string_view op) {
    if (op.empty() && contains(name, match)) listing.composed[format].push_back(name);
  };
  for (const onnx::ForeignOp& op : onnx::importable_ops()) {
    add(0, fmt::format("{}{}{}", op.domain, op.domain.empty() ? "" : ".", op.name), op.op);
  }
  for (const auto& op : tensorflow::importable_ops()) add(1, std::string(op.name), op.op);
  for (const auto& op : samediff::importable_ops()) add(2, std::string(op.name), op.op);
  std::erase_if(listing.ops, [&](const auto& entry) {
    bool found = contains(entry.first, match);
    for (const auto& names : entry.second.foreign) {
      for (const std::string& name : names) found = found || contains(name, match);
    }
    return !found;
  });
  return listing;
}

TextRows table_of(const Listing& listing) {
  TextRows rows{{"Op", "Gradient"}};
  rows[0].insert(rows[0].end(), kFormats.begin(), kFormats.end());
  for (const auto& [name, row] : listing.ops) {
    rows.push_back({name, row.differentiable ? "yes" : "no"});
    for (const auto& names : row.foreign)
      rows.back().push_back(fmt::to_string(fmt::join(names, ", ")));
  }
  return rows;
}

/// Names with commas, in lines of at most 100 characters.
std::string wrapped(const std::vector<std::string>& names) {
  std::string text;
  size_t column = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const bool wraps = column + names[i].size() + 2 > 100;
    text += fmt::format("{}{}{}",
                        i == 0  ? ""
                        : wraps ? "\n"
                                : " ",
                        names[i], i + 1 < names.size() ? "," : "\n");
    column = (wraps ? 0 : column) + names[i].size() + 2;
  }
  return text;
}

std::string markdown_of(const Listing& listing) {
  std::string text =
      "# Ops\n\n"
      "`pullback ops --markdown > docs/ops.md` writes this page, and `pullback ops --match TEXT` "
      "searches it.\n\n"
      "These are the registered ops, each with the foreign ops that load as it alone.\n\n";
  TextRows rows = table_of(listing);
  rows.insert(rows.begin() + 1, std::vector<std::string>(rows[0].size(), "---"));
  for (const auto& row : rows)
    text += fmt::format("| {} |\n", fmt::to_string(fmt::join(row, " | ")));
  for (size_t i = 0; i < kFormats.size(); ++i) {
    text += fmt::format(
        "\n## Other {} ops\n\nEach becomes several of the ops above, and has their gradients.\n\n",
        kFormats[i]);
    text += wrapped(listing.composed[i]);
  }
  return text;
}

Json json_of(const Names& names) {
  Json object = Json::object();
  for (size_t i = 0; i < kKeys.size(); ++i) object.set(kKeys[i], names[i]);
  return object;
}

}  // namespace
}  // namespace tasks

using namespace tasks;

std::string list_ops(const std::string& match, ListingStyle style) {
  const Listing listing = find_ops(match);
  if (style == ListingStyle::kMarkdown) return markdown_of(listing);
  if (style == ListingStyle::kJson) {
    Json::List ops;
    for (const auto& [name, row] : listing.ops) {
      ops.push_back(json_of(row.foreign));
      ops.back().set("name", name);
      ops.back().set("gradient", row.differentiable);
    }
    return json_line(Json::object({{"ops", ops}, {"composed", json_of(listing.composed)}}));
  }
  std::string text = columns_text(table_of(listing));
  for (size_t i = 0; i < kFormats.size(); ++i) {
    if (listing.composed[i].empty()) continue;
    text += fmt::format("\n{} ops that become several of ours, and have their gradients:\n{}",
                        kFormats[i], wrapped(listing.composed[i]));
  }
  return text;
}

}  // namespace pullback
