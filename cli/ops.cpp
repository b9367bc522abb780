#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "command.h"
#include "formats/onnx/onnx.h"
#include "formats/samediff/samediff.h"
#include "formats/tensorflow/tensorflow.h"
#include "output.h"
#include "pullback/registry.h"

namespace pullback::cli {
namespace {

struct Arguments {
  std::string match;
  int threads = 0;
  bool json = false;
  bool markdown = false;
};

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

Listing list_ops(std::string_view match) {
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

Table table_of(const Listing& listing) {
  Table rows{{"Op", "Gradient"}};
  rows[0].insert(rows[0].end(), kFormats.begin(), kFormats.end());
  for (const auto& [name, row] : listing.ops) {
    rows.push_back({name, row.differentiable ? "yes" : "no"});
    for (const auto& names : row.foreign)
      rows.back().push_back(fmt::to_string(fmt::join(names, ", ")));
  }
  return rows;
}

/// Names with commas, in lines of at most 100 characters.
void print_wrapped(const std::vector<std::string>& names) {
  size_t column = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const bool wraps = column + names[i].size() + 2 > 100;
    print("{}{}{}", i == 0 ? "" : wraps ? "\n" : " ", names[i], i + 1 < names.size() ? "," : "\n");
    column = (wraps ? 0 : column) + names[i].size() + 2;
  }
}

void print_markdown(const Listing& listing) {
  print(
      "# Ops\n\n"
      "`pullback ops --markdown > docs/ops.md` writes this page, and `pullback ops --match TEXT` "
      "searches it.\n\n"
      "These are the registered ops, each with the foreign ops that load as it alone.\n\n");
  Table rows = table_of(listing);
  rows.insert(rows.begin() + 1, std::vector<std::string>(rows[0].size(), "---"));
  for (const auto& row : rows) print("| {} |\n", fmt::to_string(fmt::join(row, " | ")));
  for (size_t i = 0; i < kFormats.size(); ++i) {
    print(
        "\n## Other {} ops\n\nEach becomes several of the ops above, and has their gradients.\n\n",
        kFormats[i]);
    print_wrapped(listing.composed[i]);
  }
}

Json json_of(const Names& names) {
  Json object = Json::object();
  for (size_t i = 0; i < kKeys.size(); ++i) object.set(kKeys[i], names[i]);
  return object;
}

void run(const Arguments& arguments) {
  const Listing listing = list_ops(arguments.match);
  if (arguments.markdown) return print_markdown(listing);
  if (arguments.json) {
    Json::List ops;
    for (const auto& [name, row] : listing.ops) {
      ops.push_back(json_of(row.foreign));
      ops.back().set("name", name);
      ops.back().set("gradient", row.differentiable);
    }
    return print_json(Json::object({{"ops", ops}, {"composed", json_of(listing.composed)}}));
  }
  print_table(table_of(listing));
  for (size_t i = 0; i < kFormats.size(); ++i) {
    if (listing.composed[i].empty()) continue;
    print("\n{} ops that become several of ours, and have their gradients:\n", kFormats[i]);
    print_wrapped(listing.composed[i]);
  }
}

}  // namespace

void add_ops(Command& program) {
  static Arguments arguments;
  Command command = program.add("ops", "List the ops, with their foreign names and gradients",
                                "  pullback ops\n  pullback ops --match conv");
  command.option("--match", arguments.match, "TEXT", "Only ops with this in one of their names");
  command.option("--threads", arguments.threads, "N", "Taken as by every command, and not needed");
  command.flag("--json", arguments.json, "Print JSON");
  command.flag("--markdown", arguments.markdown, "Print Markdown");
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
