// A summary as `pullback inspect` prints it.
#include "data/option_names.h"
#include "data/text.h"
#include "pullback/summary.h"
#include "tasks/text.h"

namespace pullback {
namespace {

using namespace tasks;

using Cells = std::vector<std::string>;

void add_section(std::string& text, const std::string& title, const Json& entries, bool all,
                 FunctionRef<Cells(const Json&)> cells) {
  constexpr size_t kMost = 24;
  const Json::List& list = entries.list();
  if (list.empty()) return;
  text += fmt::format("\n{}\n", title);
  TextRows table;
  for (size_t i = 0; i < list.size(); ++i) {
    if (all || list.size() <= kMost || i < kMost / 2 || i >= list.size() - kMost / 4) {
      table.push_back(cells(list[i]));
    } else if (i == kMost / 2) {
      table.push_back({fmt::format("... {} more; {}", list.size() - 3 * kMost / 4, option("all"))});
    }
  }
  text += columns_text(table);
}

void add_control_flow(std::string& text, const Json& entries, size_t depth) {
  for (const Json& entry : entries.list()) {
    const bool loop = entry["kind"].text() == "loop";
    text += fmt::format("{:{}}{}: {}, {} {}, {}\n", "", 2 * depth, entry["kind"].text(),
                        entry["origin"].text(), loop ? "carries" : "gives",
                        counted(entry["values"].integer(), "value"),
                        counted(entry["ops"].integer(), "op"));
    add_control_flow(text, entry["inside"], depth + 1);
  }
}

std::string shortened(const Json& value, bool all) {
  constexpr size_t kLongest = 300;
  const std::string text = value.dump();
  return all || text.size() < kLongest ? text : text.substr(0, kLongest) + " ...";
}

void add_axes(std::string& text, const Json& examples, const Json& scores) {
  TextRows rows;
  const auto add = [&](const char* what, const Json& axis, const Json& name, const Json& source) {
    const std::string place = axis.is_null() ? "one, all" : fmt::format("axis {}", axis.integer());
    rows.push_back({what, fmt::format("{} of {}", place, name.text()), source.text()});
  };
  if (!examples.is_null()) add("examples", examples["axis"], examples["input"], examples["source"]);
  if (!scores.is_null()) add("classes", scores["class_axis"], scores["output"], scores["source"]);
  if (!rows.empty()) text += "\nAxes\n" + columns_text(rows);
}

void add_classes_and_pictures(std::string& text, const Json& survey) {
  if (const Json& classes = survey["classes"]; !classes.is_null()) {
    text += fmt::format("Classes: {} ({})\n", data::quoted_list(classes["names"].texts()),
                        classes["source"].text());
  }
  if (const Json& model = survey["language_model"]; !model.is_null()) {
    text += fmt::format("Language model: {} ({})\n",
                        model["causal"].flag() ? "causal" : "not causal", model["source"].text());
  }
  if (const Json& pictures = survey["pictures"]; !pictures.is_null())
    text +=
        fmt::format("Pictures: {} ({})\n", pictures["recipe"].text(), pictures["source"].text());
  if (const Json& sound = survey["sound"]; !sound.is_null())
    text += fmt::format("Sound: {} ({})\n", sound["recipe"].text(), sound["source"].text());
  for (const std::string& error : survey["unread_companions"].texts())
    text += fmt::format("Not read: {}\n", error);
}

void add_ops(std::string& text, const Json& ops) {
  constexpr size_t kWidth = 90;
  std::string line;
  int64_t total = 0;
  for (const auto& entry : ops.members()) total += entry.second.integer();
  if (total > 0) text += fmt::format("\nOps: {}\n", grouped(total));
  for (const auto& [op, count] : ops.members()) {
    if (line.size() + op.size() > kWidth) text += fmt::format(" {}\n", std::exchange(line, ""));
    line += fmt::format(" {} {},", count.integer(), op);
  }
  if (!line.empty()) text += fmt::format(" {}\n", line.substr(0, line.size() - 1));
}

}  // namespace

std::string Summary::to_text(bool all) const {
  const Json survey = Json::parse(json_);
  std::string text;
  text += fmt::format("{}: {}\n", survey["model"].text(), survey["format"].text());
  const auto typed = [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text()};
  };
  const auto with_role = [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text(), entry["role"].text(),
                 entry["reason"].text()};
  };
  if (survey["files"].list().size() > 1) {
    add_section(text, "Files", survey["files"], all,
                [](const Json& file) { return Cells{file.text()}; });
  }
  add_section(text, "Inputs", survey["inputs"], true, typed);
  add_section(text, "Outputs", survey["outputs"], all, typed);
  add_axes(text, survey["examples"], survey["scores"]);
  add_classes_and_pictures(text, survey);
  add_ops(text, survey["ops"]);
  add_section(text, "Unsupported ops", survey["unsupported"], true, [](const Json& entry) {
    return Cells{entry["op"].text(), counted(entry["count"].integer(), "node"),
                 entry["needed"].flag() ? "needed by the outputs" : "not needed by the outputs"};
  });
  if (!survey["control_flow"].list().empty()) text += "\nLoops and branches\n";
  add_control_flow(text, survey["control_flow"], 1);
  add_section(text, "Variables", survey["variables"], all, [](const Json& entry) {
    return Cells{entry["name"].text(), entry["type"].text(),
                 entry["trainable"].flag() ? "trainable" : "",
                 entry["initialized"].flag() ? "" : "not initialised"};
  });
  const int64_t tensors = std::ssize(survey["parameters"].list());
  if (tensors == 0) text += "\nParameters: none\n";
  add_section(text,
              fmt::format("Parameters: {} in {}", grouped(survey["parameter_count"].integer()),
                          counted(tensors, "tensor")),
              survey["parameters"], all, with_role);
  add_section(text, "Stored floats that are not trained", survey["frozen"], all, with_role);
  if (const Json& scaling = survey["scaling"]; !scaling.is_null()) {
    text += fmt::format("\nScaled inside the model, by its {}\n",
                        scaling["in_weights"].flag() ? "first and last weights" : "own nodes");
    for (const char* side : {"inputs", "outputs"}) {
      for (const auto& [name, columns] : scaling[side].members())
        text += fmt::format("  {}: {}\n", name, shortened(columns, all));
    }
  }
  if (!survey["preparation"].is_null()) text += "\nRemembered from training\n";
  for (const auto& [name, value] : survey["preparation"].members())
    text += fmt::format("  {}: {}\n", name, shortened(value, all));
  return printable(text);
}

}  // namespace pullback
