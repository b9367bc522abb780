// Telling the kinds of data apart, and those that are arrays already.
#include <algorithm>
#include <map>

#include "analysis/stored_loss.h"
#include "data/arrays.h"
#include "data/frame_records.h"
#include "data/lazy_arrays.h"
#include "data/table_files.h"
#include "data/text.h"
#include "dataset/builder.h"
#include "dataset/plain_text.h"
#include "dataset/splits.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback {
namespace dataset {
namespace {

namespace fs = std::filesystem;

data::RowReader only_array(const std::string& path) {
  data::InputFile input(path);
  const data::NamedRows arrays = data::read_arrays(input);
  if (arrays.size() != 1) fail("{}: it holds {} arrays, not one", path, arrays.size());
  return arrays[0].second;
}

void add_any_labels(DatasetBuilder& builder, const data::RowReader& rows, const LabelInfo& info) {
  if (rows.dtype != DType::kString) return builder.add_labels(rows, info);
  std::vector<std::string> names;
  std::map<std::string, int64_t> seen;
  std::vector<int64_t> positions;
  for (const std::string& text : rows.all().to_strings()) {
    const auto [entry, added] = seen.emplace(text, names.size());
    if (added) names.push_back(text);
    positions.push_back(entry->second);
  }
  builder.add_named_labels(
      data::RowReader(Array::from(positions.data(), DType::kInt64, rows.shape)), names, info);
}

void read_named(DatasetBuilder& builder, const data::LazyArrays& arrays) {
  const DataOptions& options = builder.options;
  const auto find = [&](const std::string& name) -> const data::LazyArray* {
    const auto found = std::ranges::find(arrays, name, &data::LazyArray::first);
    if (found != arrays.end()) return &*found;
    // As `savez(path, X=X, Y=Y)` names them.
    if (name != "x" && name != "y") return nullptr;
    const auto capital =
        std::ranges::find(arrays, name == "x" ? "X" : "Y", &data::LazyArray::first);
    const bool is_free = capital != arrays.end() &&
                         std::ranges::none_of(builder.module.inputs(), [&](const ir::Value* input) {
                           return builder.name_of(input) == capital->first;
                         });
    return is_free ? &*capital : nullptr;
  };
  const auto at = [&](const std::string& name, const std::string& use) {
    if (const data::LazyArray* array = find(name)) return array->second();
    std::vector<std::string> names;
    for (const auto& entry : arrays) names.push_back(entry.first);
    fail("{}: no array is named \"{}\", {}; there are {}", builder.path, name, use,
         data::quoted_list(names));
  };
  const auto feed = [&](const ir::Value* input, const std::string& name) {
    const data::RowReader rows = at(name, "for the input " + describe(input));
    builder.add_array(input, rows, name.empty() ? builder.path : builder.path + ": " + name);
    if (rows.shape.size() == 2 && rows.shape[1] > 0 && is_float(input->type.dtype)) {
      std::vector<std::string> columns;
      for (int64_t i = 0; i < rows.shape[1]; ++i)
        columns.push_back(fmt::format("{}[{}]", builder.name_of(input), i));
      builder.examples.float_columns.emplace_back(builder.name_of(input), std::move(columns));
    }
    if (rows.dtype == DType::kUInt8 && is_float(input->type.dtype)) {
      builder.note(fmt::format("the bytes for {} are not scaled", describe(input)));
    }
  };
  if (find("") != nullptr && options.labelled) {
    fail("{}: it holds one array, and no labels; use an .npz file or a folder with x and y",
         builder.path);
  }

  const std::string advice = "name each array after its input, or use " + option("input");
  for (const std::string& spec : options.features) {
    const auto [input, name] = split_assignment(spec);
    feed(input.empty() ? builder.only_input(advice) : builder.module.at(input), name);
  }
  if (!options.input.empty() && options.features.empty()) {
    feed(builder.only_input(advice), find(options.input) ? options.input : find("") ? "" : "x");
  }
  for (const ir::Value* input : builder.unfed_inputs()) {
    if (find(builder.name_of(input)) != nullptr) feed(input, builder.name_of(input));
  }
  for (const ir::Value* input : builder.unfed_inputs()) {
    const bool lone = builder.examples.size == kUnknown && builder.unfed_inputs().size() == 1;
    feed(input, !lone ? builder.name_of(input) : find("") != nullptr ? "" : "x");
  }

  if (!options.labelled) return;
  // Labels may go by the name of the input that the model's own loss has for them.
  const std::optional<analysis::StoredLoss> stored = analysis::StoredLoss::of(builder.module);
  const std::string own = stored && stored->labels() ? builder.name_of(stored->labels()) : "y";
  const std::vector<std::string> usual{find(own) != nullptr ? own : "y"};
  for (const std::string& spec : options.labels.empty() ? usual : options.labels) {
    const auto [output, name] = split_assignment(spec);
    const std::string use = fmt::format("for the labels ({} chooses another)", option("label"));
    add_any_labels(builder, builder.label_rows(at(name, use), output), {output});
  }
  if (!options.mask.empty()) builder.add_mask(at(options.mask, "for the mask"));
}

/// The file of a folder like MNIST's that holds the "images" or "labels".
std::string idx_file(const DatasetBuilder& builder, const std::vector<fs::path>& files,
                     std::string_view content) {
  const std::string_view prefix = builder.options.test ? "t10k-" : "train-";
  // The files are sorted, so a plain one comes before its gzipped twin.
  const auto found = std::ranges::find_if(files, [&](const fs::path& file) {
    return data::fold_case(file.filename().string())
        .starts_with(fmt::format("{}{}", prefix, content));
  });
  if (found == files.end()) fail("{}: there is no file named {}{}*", builder.path, prefix, content);
  return *found;
}

void read_idx(DatasetBuilder& builder, const std::string& images, const std::string& labels) {
  const ir::Value* input = builder.only_input("choose one with " + option("input"));
  const data::RowReader pixels = only_array(images);
  // A file of a few bytes may declare billions of such examples.
  if (product(pixels.shape) == 0) fail("{}: it holds no numbers", images);
  ColumnScaling scaling;
  if (pixels.dtype == DType::kUInt8 && is_float(input->type.dtype)) {
    scaling = {{0}, {255}};
    builder.note(
        fmt::format("the bytes of {} are divided by 255", fs::path(images).filename().string()));
  }
  builder.add_feed(input, pixels, images, scaling);
  if (labels.empty()) return;
  builder.examples.name = [labels](int64_t row) { return fmt::format("{}: row {}", labels, row); };
  builder.add_labels(only_array(labels), {});
}

enum class DataKind : std::uint8_t { kArrays, kTable, kFiles };

DataKind read_folder(DatasetBuilder& builder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(builder.path)) {
    // Opening a pipe would wait for a writer.
    if (entry.is_other() || entry.path().filename().string().starts_with('.')) continue;
    files.push_back(entry.path());
  }
  std::ranges::sort(files);
  const auto is_idx = [](const fs::path& file) {
    const std::string name = data::fold_case(file.filename().string());
    return (name.starts_with("train-") || name.starts_with("t10k-")) &&
           name.find("idx") != std::string::npos;
  };
  if (std::ranges::any_of(files, is_idx)) {
    const std::string images = idx_file(builder, files, "images");
    read_idx(builder, images, builder.options.labelled ? idx_file(builder, files, "labels") : "");
    return DataKind::kArrays;
  }
  data::LazyArrays arrays;
  for (const fs::path& file : files) {
    if (data::extension_of(file) == ".npy")
      arrays.emplace_back(file.stem(), [file] { return only_array(file); });
  }
  if (!arrays.empty()) {
    read_named(builder, arrays);
    return DataKind::kArrays;
  }
  if (std::vector<fs::path> parts = data::parquet_parts(builder.path); !parts.empty()) {
    keep_one_split(builder, parts);
    data::Table table(data::parquet_records(builder.path, parts), builder.options.decimal);
    read_table(builder, table);
    return DataKind::kTable;
  }
  if (read_text_folder(builder)) return DataKind::kTable;
  read_media_folder(builder);
  return DataKind::kFiles;
}

/// Reads plain text or a table. Returns false for any other file, of which it takes nothing.
bool read_rows(DatasetBuilder& builder, data::InputFile& input) {
  if (read_plain_text(builder, input)) return true;
  if (data::format_of(input) != data::FileFormat::kTable) return false;
  data::Table table(input, builder.options.decimal, builder.options.sheet);
  read_table(builder, table);
  return true;
}

DataKind read_file(DatasetBuilder& builder) {
  data::InputFile input(builder.path);
  input.encoding = builder.options.encoding;
  if (read_rows(builder, input)) return DataKind::kTable;
  const data::FileFormat format = data::format_of(input);
  if (format == data::FileFormat::kPicture || format == data::FileFormat::kSound) {
    read_media_file(builder, format == data::FileFormat::kSound);
    return DataKind::kFiles;
  }
  if (format != data::FileFormat::kIdx) {
    read_named(builder, data::open_arrays(input));
  } else if (builder.options.labelled) {
    fail("{}: an IDX file holds images or labels; give the folder that has both", builder.path);
  } else {
    read_idx(builder, builder.path, "");
  }
  return DataKind::kArrays;
}

DataKind read_any(DatasetBuilder& builder, const Data& given) {
  if (const auto* path = std::get_if<fs::path>(&given))
    return fs::is_directory(*path) ? read_folder(builder) : read_file(builder);
  if (const auto* arrays = std::get_if<NamedArrays>(&given)) {
    read_named(builder, data::as_lazy(rows_of(*arrays)));
    return DataKind::kArrays;
  }
  if (const auto* frame = std::get_if<DataFrame>(&given)) {
    data::Table table(data::frame_records(builder.path, frame->stream.get(), frame->columns),
                      builder.options.decimal);
    read_table(builder, table);
    return DataKind::kTable;
  }
  const auto& list = std::get<PictureList>(given);
  add_pictures(builder, list, [&] {
    if (!list.labels.defined()) fail("{}: they have no labels", builder.path);
    add_any_labels(builder, data::RowReader(ir::array_of(list.labels)), {});
  });
  return DataKind::kFiles;
}

void refuse_unused_options(const DatasetBuilder& builder, DataKind kind) {
  const DataOptions& options = builder.options;
  const PictureOptions& pictures = options.pictures;
  const std::pair<const char*, bool> for_tables[] = {
      {"drop", !options.drop.empty()},
      {"scale", !options.scale.empty() && options.scale != "none"},
      {"text", !options.text.empty()},
      {"one_hot", !options.one_hot.empty()},
      {"missing", !options.missing.empty()},
      {"sheet", !options.sheet.empty()},
      {"image", !options.image.empty()},
      {"audio", !options.audio.empty()}};
  for (const auto& [name, is_given] : for_tables) {
    if (is_given && kind != DataKind::kTable)
      fail("{}: {} is for tables, but this is not a table", builder.path, option(name));
  }
  if (options.sample_rate != 0 && builder.examples.preprocessing["sound"].is_null())
    fail("{}: {} is for sound, but it holds none", builder.path, option("sample_rate"));
  if (!builder.examples.are_pictures() &&
      (!pictures.preset.empty() || !pictures.size.empty() || pictures.center_crop ||
       !pictures.range.empty() || !pictures.mean.empty() || !pictures.std.empty() || pictures.bgr ||
       pictures.flip || pictures.random_crop)) {
    fail("{}: there are options for pictures, but it holds none", builder.path);
  }
}

}  // namespace

std::string name_of(const Data& data) {
  constexpr const char* kNames[] = {"", "the arrays", "the table", "the pictures"};
  const auto* path = std::get_if<fs::path>(&data);
  return path != nullptr ? path->string() : kNames[data.index()];
}

Dataset load_table(data::InputFile& input, const Graph& graph, const DataOptions& options) {
  DatasetBuilder builder(input.path(), graph, options);
  if (!read_rows(builder, input)) fail("{}: it is not a table", input.path());
  refuse_unused_options(builder, DataKind::kTable);
  return builder.finish();
}

data::NamedRows rows_of(const NamedArrays& arrays) {
  data::NamedRows rows;
  for (const auto& [name, array] : arrays)
    rows.emplace_back(name, data::RowReader(ir::array_of(array)));
  return rows;
}

}  // namespace dataset

Dataset load_dataset(const Data& data, const Graph& graph, const DataOptions& options) {
  const std::optional<Data> split =
      options.labelled ? dataset::split_to_read(data, options.test) : std::nullopt;
  const Data& chosen = split ? *split : data;
  dataset::DatasetBuilder builder(dataset::name_of(chosen), graph, options);
  if (split) builder.note(fmt::format("the split {} is read", builder.path));
  try {
    dataset::refuse_unused_options(builder, dataset::read_any(builder, chosen));
  } catch (const std::filesystem::filesystem_error& error) {
    fail("{}: cannot read it: {}", error.path1().string(), error.code().message());
  }
  return builder.finish();
}

}  // namespace pullback
