// The registry as users see it, with the foreign names that the importers' own tables give.
#include "pullback/registry.h"

#include <algorithm>
#include <map>

#include "formats/formats.h"
#include "graph/all_ops.h"
#include "graph/op.h"
#include "platform/once.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

/// Constants and variables are one op inside; outside it goes by the first of the two.
std::string_view public_name(const ir::Op& op) {
  return op.is(ops::kStored) ? "constant" : op.name;
}

const formats::ForeignOps& names_in(std::string_view format) {
  const auto& all = platform::once([] {
    std::map<std::string_view, formats::ForeignOps> tables;
    for (const formats::ModelFormat* each : formats::kFormats) tables[each->key] = each->ops();
    return tables;
  });
  const auto found = all.find(format);
  if (found == all.end()) {
    fail("the format is \"{}\", but must be {}", format,
         formats::list_formats(&formats::ModelFormat::key));
  }
  return found->second;
}

OpInfo describe(const ir::Op& op) {
  const bool has_rule = op.vjp != nullptr || op.expand != nullptr;
  const bool is_source = op.is(ops::kStored, ops::kPlaceholder, ops::kLiteral);
  const bool passes = op.has(ir::kStructural) && !is_source && !op.is(ops::kUnsupported);
  OpInfo info{std::string(public_name(op)), !op.has(ir::kStopsGradient) && (has_rule || passes)};
  const std::map<std::string_view, std::vector<std::string>*> lists = {
      {"onnx", &info.onnx},     {"tensorflow", &info.tensorflow}, {"samediff", &info.samediff},
      {"tflite", &info.tflite}, {"keras", &info.keras},           {"dl4j", &info.dl4j}};
  for (const formats::ModelFormat* format : formats::kFormats) {
    for (const auto& [name, own] : names_in(format->key)) {
      if (own == &op) lists.at(format->key)->push_back(name);
    }
  }
  return info;
}

}  // namespace

std::vector<OpInfo> registered_ops() {
  std::vector<OpInfo> ops;
  for (const ir::Op* op : ir::all_ops()) {
    if (!op->has(ir::kLowered)) ops.push_back(describe(*op));
  }
  std::ranges::sort(ops, {}, &OpInfo::name);
  return ops;
}

OpInfo op_info(std::string_view name) {
  return describe(name == "constant" ? ops::kStored : ir::op_named(name));
}

std::optional<OpInfo> op_for(std::string_view format, std::string_view foreign_name) {
  const formats::ForeignOps& names = names_in(format);
  const auto found = names.find(foreign_name);
  if (found == names.end()) fail("the {} op \"{}\" is not supported", format, foreign_name);
  return found->second == nullptr ? std::nullopt : std::optional(describe(*found->second));
}

}  // namespace pullback
