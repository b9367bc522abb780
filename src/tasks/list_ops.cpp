#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "formats/formats.h"
#include "pullback/registry.h"
#include "pullback/summary.h"
#include "tasks/text.h"

namespace pullback {
namespace tasks {
namespace {

using formats::kFormats;
using NamesByFormat = std::array<std::vector<std::string>, kFormats.size()>;

struct Row {
  bool differentiable = false;
  NamesByFormat foreign = {};
};

struct Listing {
  std::map<std::string, Row> ops;
  /// The foreign ops that become several of ours.
  NamesByFormat composed;
};

bool contains(std::string_view text, std::string_view part) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return part.empty() || !std::ranges::search(text, part, {}, lower, lower).empty();
}

Listing find_ops(std::string_view match) {
  Listing listing;
  for (const OpInfo& op : registered_ops()) listing.ops[op.name] = {op.differentiable};
  for (size_t i = 0; i < kFormats.size(); ++i) {
    for (const auto& entry : kFormats[i]->ops()) {
      const std::optional<OpInfo> op = op_for(kFormats[i]->key, entry.first);
      if (op) listing.ops[op->name].foreign[i].push_back(entry.first);
      if (!op && contains(entry.first, match)) listing.composed[i].push_back(entry.first);
    }
  }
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
  for (const formats::ModelFormat* format : kFormats) rows[0].emplace_back(format->name);
  for (const auto& [name, row] : listing.ops) {
    rows.push_back({name, row.differentiable ? "yes" : "no"});
    for (const auto& names : row.foreign)
      rows.back().push_back(fmt::to_string(fmt::join(names, ", ")));
  }
  return rows;
}

/// NamesByFormat with commas, in lines of at most 100 characters.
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
        kFormats[i]->name);
    text += wrapped(listing.composed[i]);
  }
  return text;
}

Json json_of(const NamesByFormat& names) {
  Json object = Json::object();
  for (size_t i = 0; i < kFormats.size(); ++i) object.set(std::string(kFormats[i]->key), names[i]);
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
                        kFormats[i]->name, wrapped(listing.composed[i]));
  }
  return text;
}

}  // namespace pullback
