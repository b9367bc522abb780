#include "dataset/preprocessing.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analysis/queries.h"
#include "data/storage.h"
#include "dataset/builder.h"
#include "dataset/one_hot.h"
#include "formats/common/model_file.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "graph/edited_source.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;
using formats::kFoldedScalingKey;

/// It rises with each change to the format that an older reader would misread.
/// Each version is the next one without some optional members.
constexpr int64_t kVersion = 4;

constexpr int64_t kFoldedVersion = 1;

void check_version(const Json& stored, int64_t newest) {
  const Json& version = stored["version"];
  if (version.is_null() || version.integer() < 1 || version.integer() > newest)
    fail("its version is {}, and only those up to {} can be read", version.dump(), newest);
}

Array transformed(const Array& rows, size_t columns, FunctionRef<double(double, size_t)> change) {
  const size_t width = product(rows.shape.sub(rows.rank() > 1 ? 1 : 0));
  if (columns > 0 && width % columns != 0) {
    fail("the scaling of {} columns does not fit {}", columns, describe(rows));
  }
  Array result = clone(rows, DType::kFloat64);
  auto* values = result.as<double>();
  const auto count = static_cast<size_t>(result.size());
  for (size_t i = 0; columns > 0 && i < count; ++i) values[i] = change(values[i], i % columns);
  return result;
}

/// Reads each member once, so that a wrong type fails here, where the error gets the file's name.
/// The recipe for pictures and the tokeniser are checked by the readers that use them.
void check_preprocessing(const Json& preprocessing) {
  check_version(preprocessing, kVersion);
  if (!preprocessing["scale"].is_null()) static_cast<void>(preprocessing["scale"].text());
  check_scaling(preprocessing["scaling"]);
  stored_labels(preprocessing);
  for (const Json& entry : preprocessing["features"].list()) {
    const std::string& input = entry["input"].text();
    if (entry["columns"].texts().empty()) fail("the input \"{}\" has no columns", input);
    static_cast<void>(entry["means"].numbers());
  }
  stored_one_hot(preprocessing);
  static_cast<void>(preprocessing["yes_no"].texts());
  if (!preprocessing["missing"].is_null()) static_cast<void>(preprocessing["missing"].text());
  if (const Json& text = preprocessing["text"]; !text.is_null()) {
    const std::string& column = text["column"].text();
    if (text["max_tokens"].integer() < 1) fail("the column \"{}\" may have no tokens", column);
    if (!text["second"].is_null()) static_cast<void>(text["second"].text());
  }
}

std::map<std::string, ColumnScaling> scalings_in(const Json& by_name) {
  std::map<std::string, ColumnScaling> scalings;
  for (const auto& [name, entry] : by_name.members()) {
    const ColumnScaling& one =
        scalings[name] = {entry["offsets"].numbers(), entry["scales"].numbers()};
    if (one.empty() || one.offsets.size() != one.scales.size() ||
        std::ranges::count(one.scales, 0.0) > 0) {
      fail("\"{}\" needs an offset and a scale other than 0 for each column", name);
    }
  }
  return scalings;
}

Json to_json(const std::map<std::string, ColumnScaling>& scalings) {
  Json by_name = Json::object();
  for (const auto& [name, one] : scalings)
    by_name.set(name, Json::object({{"offsets", one.offsets}, {"scales", one.scales}}));
  return by_name;
}

}  // namespace

Tensor by_column(const ir::Value* value, const std::vector<double>& numbers) {
  if (!value->type.differentiable())
    fail("{} cannot be scaled, since it is {}", describe(value), to_string(value->type));
  const Dims shape = example_shape(value, {std::ssize(numbers)}, "the scaled columns");
  const Array narrow =
      clone(Array::from(numbers.data(), DType::kFloat64, shape), value->type.dtype);
  const Array kept = clone(narrow, DType::kFloat64);
  for (const double number : elements(kept)) {
    if (std::isfinite(number)) continue;
    fail("the scaling of {} is beyond the range of {}", describe(value), dtype_name(narrow.dtype));
  }
  return ir::wrap(narrow);
}

ModelScaling folded_scaling(const ir::Module& module) {
  const std::string text = module.source ? module.source->metadata(kFoldedScalingKey) : "";
  ModelScaling scaling;
  if (text.empty()) return scaling;
  data::located(fmt::format("{}: the metadata \"{}\"", module.label, kFoldedScalingKey), [&] {
    const Json stored = Json::parse(text);
    check_version(stored, kFoldedVersion);
    scaling = {scalings_in(stored["inputs"]), scalings_in(stored["outputs"]),
               stored["in_weights"].flag()};
  });
  return scaling;
}

void store_folded_scaling(ir::Module& module, const ModelScaling& scaling) {
  const Json stored = Json::object({{"version", kFoldedVersion},
                                    {"inputs", to_json(scaling.inputs)},
                                    {"outputs", to_json(scaling.outputs)},
                                    {"in_weights", scaling.in_weights}});
  ir::set_metadata(module, kFoldedScalingKey, scaling.empty() ? "" : stored.dump());
}

bool measures_differences(std::string_view loss) {
  return loss == "mse" || loss == "mae" || loss == "huber" || loss == "pairwise_mse";
}

Array ColumnScaling::apply(const Array& rows) const {
  return transformed(rows, offsets.size(),
                     [&](double x, size_t i) { return (x - offsets[i]) / scales[i]; });
}

Array ColumnScaling::undo(const Array& rows) const {
  return transformed(rows, offsets.size(),
                     [&](double x, size_t i) { return x * scales[i] + offsets[i]; });
}

void store_preprocessing(ir::Module& module, const Json& preprocessing) {
  Json versioned = preprocessing;
  versioned.set("version", kVersion);
  ir::set_metadata(module, formats::kPreparationKey, versioned.dump());
}

Json stored_preprocessing(const ir::Module& module) {
  const ir::EditedSource source = ir::edits_of(module);
  const std::string text = source.metadata(formats::kPreparationKey);
  if (text.empty()) return {};
  const auto* file = dynamic_cast<const formats::ModelFile*>(source.original.get());
  const std::string place =
      file != nullptr && !file->side_file().empty()
          ? file->side_file().string()
          : fmt::format("{}: the metadata \"{}\"", module.label, formats::kPreparationKey);
  Json remembered;
  data::located(place, [&] {
    remembered = Json::parse(text);
    if (!remembered.is_null()) check_preprocessing(remembered);
  });
  return remembered;
}

const ir::Value* output_for(ir::Module& module, const LabelInfo& info) {
  return info.output.empty() ? ir::value_of(analysis::default_output(module))
                             : module.find(info.output);
}

void check_scaling(const Json& table) {
  for (const auto& [column, entry] : table.members()) {
    const double offset = entry["offset"].number();
    const double scale = entry["scale"].number();
    if (!std::isfinite(offset) || !std::isfinite(scale) || scale == 0) {
      fail("the column \"{}\" cannot become (x - {}) / {}", column, offset, scale);
    }
  }
}

ColumnScaling scaling_of(const Json& table, const std::vector<std::string>& columns) {
  std::unordered_map<std::string_view, const Json*> entries;
  for (const auto& [column, entry] : table.members()) entries[column] = &entry;
  ColumnScaling scaling;
  const auto is_listed = [&](const std::string& column) { return entries.contains(column); };
  if (std::ranges::none_of(columns, is_listed)) return scaling;
  for (const std::string& column : columns) {
    scaling.offsets.push_back(is_listed(column) ? (*entries[column])["offset"].number() : 0);
    scaling.scales.push_back(is_listed(column) ? (*entries[column])["scale"].number() : 1);
  }
  return scaling;
}

std::vector<LabelInfo> stored_labels(const Json& remembered) {
  std::vector<LabelInfo> labels;
  for (const Json& entry : remembered["labels"].list()) {
    const std::vector<std::string> columns = entry["columns"].texts();
    labels.push_back({entry["output"].text(), columns, entry["classes"].texts(),
                      scaling_of(remembered["scaling"], columns)});
    if (entry["task"].is_null()) continue;
    labels.back().kind = label_kind_named(entry["task"].text());
    labels.back().details = entry["details"];
  }
  return labels;
}

}  // namespace pullback::dataset
