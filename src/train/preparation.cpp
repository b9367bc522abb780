#include "train/preparation.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "data/atomic_file.h"
#include "data/companion.h"
#include "data/storage.h"
#include "graph/access.h"
#include "graph/restructured.h"
#include "tensor/mapped_file.h"
#include "train/paths.h"

namespace pullback::train {
namespace {

using data::Json;

/// It rises with each change to the format that an older reader would misread.
constexpr int64_t kVersion = 1;

std::string side_file_of(const std::string& model) {
  std::string path = model;
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return data::companion(path, path + ".pullback.json");
}

/// A model file whose format has no metadata, and the file beside it that holds ours.
class WithSideFile final : public ir::Source {
 public:
  WithSideFile(std::shared_ptr<const Source> model, std::string text)
      : model_(std::move(model)), text_(std::move(text)) {}

  [[nodiscard]] std::string description() const override { return model_->description(); }
  [[nodiscard]] std::string metadata(const std::string& key) const override {
    return key == kMetadataKey ? text_ : model_->metadata(key);
  }
  [[nodiscard]] std::shared_ptr<const Source> with_metadata(
      const std::string& /*key*/, const std::string& text) const override {
    return std::make_shared<WithSideFile>(model_, text);
  }

  void save(const std::string& path, const std::map<std::string, Array>& changed) const override {
    data::AtomicFile side(side_file_of(path));
    side.write(text_ + '\n');
    side.finish();
    model_->save(path, changed);
    side.commit();
  }

 private:
  std::shared_ptr<const Source> model_;
  std::string text_;
};

Array transformed(const Array& rows, size_t columns, FunctionRef<double(double, size_t)> change) {
  const size_t width = product(rows.shape.sub(rows.rank() > 1 ? 1 : 0));
  if (columns > 0 && width % columns != 0) {
    fail("the scaling of {} columns does not fit {}", columns, pullback::describe(rows));
  }
  Array result = clone(rows, DType::kFloat64);
  auto* values = result.as<double>();
  const auto count = static_cast<size_t>(result.size());
  for (size_t i = 0; columns > 0 && i < count; ++i) values[i] = change(values[i], i % columns);
  return result;
}

/// Reading a value as what it is not fails, so later readers need not name the file. The recipe for
/// pictures and the tokeniser are checked by the readers that use them.
void check_preparation(const Json& preparation) {
  const Json& version = preparation["version"];
  if (version.is_null() || version.integer() != kVersion) {
    fail("its version is {}, and only {} can be read", version.dump(), kVersion);
  }
  if (!preparation["scale"].is_null()) static_cast<void>(preparation["scale"].text());
  check_scaling(preparation["scaling"]);
  remembered_labels(preparation);
  for (const Json& entry : preparation["features"].list()) {
    const std::string& input = entry["input"].text();
    if (entry["columns"].texts().empty()) fail("the input \"{}\" has no columns", input);
  }
  if (const Json& text = preparation["text"]; !text.is_null()) {
    const std::string& column = text["column"].text();
    if (text["max_tokens"].integer() < 1) fail("the column \"{}\" may have no tokens", column);
  }
}

}  // namespace

Array Scaling::apply(const Array& rows) const {
  return transformed(rows, offsets.size(),
                     [&](double x, size_t i) { return (x - offsets[i]) / scales[i]; });
}

Array Scaling::undo(const Array& rows) const {
  return transformed(rows, offsets.size(),
                     [&](double x, size_t i) { return x * scales[i] + offsets[i]; });
}

void remember(ir::Module& module, const Json& preparation) {
  if (!module.source) ir::mark_restructured(module);
  Json versioned = preparation;
  versioned.set("version", kVersion);
  const std::string text = versioned.dump();
  const std::shared_ptr<const ir::Source> described =
      module.source->with_metadata(kMetadataKey, text);
  module.source = described ? described : std::make_shared<WithSideFile>(module.source, text);
}

Json remembered_by(const ir::Module& module) {
  if (!module.source) return {};
  std::string place = fmt::format("{}: the metadata \"{}\"", module.label, kMetadataKey);
  std::string text = module.source->metadata(kMetadataKey);
  if (text.empty() && !module.source->with_metadata(kMetadataKey, "")) {
    place = side_file_of(module.label);
    std::error_code ignored;
    if (std::filesystem::exists(place, ignored)) text = MappedFile::open(place)->bytes();
  }
  if (text.empty()) return {};
  Json remembered;
  data::located(place, [&] {
    remembered = Json::parse(text);
    check_preparation(remembered);
  });
  return remembered;
}

const ir::Value* output_for(ir::Module& module, const LabelFacts& facts) {
  return facts.output.empty() ? ir::value_of(default_output(module)) : module.find(facts.output);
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

Scaling scaling_of(const Json& table, const std::vector<std::string>& columns) {
  std::unordered_map<std::string_view, const Json*> entries;
  for (const auto& [column, entry] : table.members()) entries[column] = &entry;
  Scaling scaling;
  const auto is_listed = [&](const std::string& column) { return entries.contains(column); };
  if (std::ranges::none_of(columns, is_listed)) return scaling;
  for (const std::string& column : columns) {
    scaling.offsets.push_back(is_listed(column) ? (*entries[column])["offset"].number() : 0);
    scaling.scales.push_back(is_listed(column) ? (*entries[column])["scale"].number() : 1);
  }
  return scaling;
}

std::vector<LabelFacts> remembered_labels(const Json& remembered) {
  std::vector<LabelFacts> labels;
  for (const Json& entry : remembered["labels"].list()) {
    const std::vector<std::string> columns = entry["columns"].texts();
    labels.push_back({entry["output"].text(), columns, entry["classes"].texts(),
                      scaling_of(remembered["scaling"], columns)});
  }
  return labels;
}

}  // namespace pullback::train
