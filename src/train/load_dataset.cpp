// Telling the kinds of data apart, and those that are arrays already.
#include <algorithm>
#include <map>

#include "data/arrays.h"
#include "data/text.h"
#include "graph/access.h"
#include "tensor/fail.h"
#include "train/assembly.h"
#include "train/stored_loss.h"

namespace pullback {
namespace train {
namespace {

namespace fs = std::filesystem;

data::Rows only_array(const std::string& path) {
  data::Input input(path);
  const data::NamedRows arrays = data::read_arrays(input);
  if (arrays.size() != 1) fail("{}: it holds {} arrays, not one", path, arrays.size());
  return arrays[0].second;
}

void add_any_labels(Assembly& assembly, const data::Rows& rows, const LabelFacts& facts) {
  if (rows.dtype != DType::kString) return assembly.add_labels(rows, facts);
  std::vector<std::string> names;
  std::map<std::string, int64_t> seen;
  std::vector<int64_t> positions;
  for (const std::string& text : rows.all().to_strings()) {
    const auto [entry, added] = seen.emplace(text, names.size());
    if (added) names.push_back(text);
    positions.push_back(entry->second);
  }
  assembly.add_named_labels(data::Rows(Array::from(positions.data(), DType::kInt64, rows.shape)),
                            names, facts);
}

void read_named(Assembly& assembly, const data::NamedRows& arrays) {
  const DataOptions& options = assembly.options;
  const auto find = [&](const std::string& name) -> const data::Rows* {
    const auto found = std::ranges::find(arrays, name, &data::NamedRows::value_type::first);
    return found == arrays.end() ? nullptr : &found->second;
  };
  const auto at = [&](const std::string& name, const std::string& use) -> const data::Rows& {
    if (const data::Rows* rows = find(name)) return *rows;
    std::vector<std::string> names;
    for (const auto& entry : arrays) names.push_back(entry.first);
    fail("{}: no array is named \"{}\", {}; there are {}", assembly.path, name, use,
         data::quoted_list(names));
  };
  const auto feed = [&](const ir::Value* input, const std::string& name) {
    const data::Rows& rows = at(name, "for the input " + describe(input));
    assembly.add_feed(input, rows, name.empty() ? assembly.path : assembly.path + ": " + name);
    if (rows.dtype == DType::kUInt8 && is_float(input->type.dtype)) {
      assembly.note(fmt::format("the bytes for {} are not scaled", describe(input)));
    }
  };
  if (find("") != nullptr && options.labelled) {
    fail("{}: it holds one array, and no labels; use an .npz file or a folder with x and y",
         assembly.path);
  }

  const std::string advice = "name each array after its input, or use " + option("input");
  for (const std::string& spec : options.features) {
    const auto [input, name] = split_assignment(spec);
    feed(input.empty() ? assembly.lone_input(advice) : assembly.module.at(input), name);
  }
  if (!options.input.empty() && options.features.empty()) {
    feed(assembly.lone_input(advice), find(options.input) ? options.input : find("") ? "" : "x");
  }
  for (const ir::Value* input : assembly.open_inputs()) {
    if (find(assembly.name_of(input)) != nullptr) feed(input, assembly.name_of(input));
  }
  for (const ir::Value* input : assembly.open_inputs()) {
    const bool lone = assembly.examples.size == kUnknown && assembly.open_inputs().size() == 1;
    feed(input, !lone ? assembly.name_of(input) : find("") != nullptr ? "" : "x");
  }

  if (!options.labelled) return;
  // Labels may go by the name of the input that the model's own loss has for them.
  const std::optional<StoredLoss> stored = StoredLoss::of(assembly.module);
  const std::string own = stored && stored->labels() ? assembly.name_of(stored->labels()) : "y";
  const std::vector<std::string> usual{find(own) != nullptr ? own : "y"};
  for (const std::string& spec : options.labels.empty() ? usual : options.labels) {
    const auto [output, name] = split_assignment(spec);
    add_any_labels(assembly,
                   at(name, fmt::format("for the labels ({} chooses another)", option("label"))),
                   {output});
  }
  if (!options.mask.empty()) assembly.add_mask(at(options.mask, "for the mask"));
}

/// The file of a folder like MNIST's that holds the "images" or "labels".
std::string idx_file(const Assembly& assembly, const std::vector<fs::path>& files,
                     std::string_view content) {
  const std::string_view prefix = assembly.options.test ? "t10k-" : "train-";
  // The files are sorted, so a plain one comes before its gzipped twin.
  const auto found = std::ranges::find_if(files, [&](const fs::path& file) {
    return data::fold_case(file.filename().string())
        .starts_with(fmt::format("{}{}", prefix, content));
  });
  if (found == files.end())
    fail("{}: there is no file named {}{}*", assembly.path, prefix, content);
  return *found;
}

void read_idx(Assembly& assembly, const std::string& images, const std::string& labels) {
  const ir::Value* input = assembly.lone_input("choose one with " + option("input"));
  const data::Rows pixels = only_array(images);
  // A file of a few bytes may declare billions of such examples.
  if (product(pixels.shape) == 0) fail("{}: it holds no numbers", images);
  Scaling scaling;
  if (pixels.dtype == DType::kUInt8 && is_float(input->type.dtype)) {
    scaling = {{0}, {255}};
    assembly.note(
        fmt::format("the bytes of {} are divided by 255", fs::path(images).filename().string()));
  }
  assembly.add_feed(input, pixels, images, scaling);
  if (labels.empty()) return;
  assembly.examples.name = [labels](int64_t row) { return fmt::format("{}: row {}", labels, row); };
  assembly.add_labels(only_array(labels), {});
}

enum class DataKind : std::uint8_t { kArrays, kTable, kPictures };

DataKind read_folder(Assembly& assembly) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(assembly.path)) {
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
    const std::string images = idx_file(assembly, files, "images");
    read_idx(assembly, images,
             assembly.options.labelled ? idx_file(assembly, files, "labels") : "");
    return DataKind::kArrays;
  }
  data::NamedRows arrays;
  for (const fs::path& file : files) {
    if (data::extension_of(file) == ".npy") arrays.emplace_back(file.stem(), only_array(file));
  }
  if (!arrays.empty()) {
    read_named(assembly, arrays);
    return DataKind::kArrays;
  }
  read_pictures(assembly);
  return DataKind::kPictures;
}

DataKind read_file(Assembly& assembly) {
  data::Input input(assembly.path);
  const data::Format format = data::format_of(input);
  if (format == data::Format::kTable) {
    data::Table table(input, assembly.options.decimal);
    read_table(assembly, table);
    return DataKind::kTable;
  }
  if (format == data::Format::kPicture) {
    read_pictures(assembly);
    return DataKind::kPictures;
  }
  if (format != data::Format::kIdx) {
    read_named(assembly, data::read_arrays(input));
  } else if (assembly.options.labelled) {
    fail("{}: an IDX file holds images or labels; give the folder that has both", assembly.path);
  } else {
    read_idx(assembly, assembly.path, "");
  }
  return DataKind::kArrays;
}

DataKind read_any(Assembly& assembly, const Data& given) {
  if (const auto* path = std::get_if<fs::path>(&given))
    return fs::is_directory(*path) ? read_folder(assembly) : read_file(assembly);
  if (const auto* arrays = std::get_if<NamedArrays>(&given)) {
    read_named(assembly, rows_of(*arrays));
    return DataKind::kArrays;
  }
  if (const auto* frame = std::get_if<DataFrame>(&given)) {
    data::Input input(assembly.path, data::to_csv(frame->columns));
    data::Table table = data::Table::of_columns(input);
    read_table(assembly, table);
    return DataKind::kTable;
  }
  const auto& list = std::get<PictureList>(given);
  add_pictures(assembly, list);
  if (!assembly.options.labelled) return DataKind::kPictures;
  if (!list.labels.defined()) fail("{}: they have no labels", assembly.path);
  add_any_labels(assembly, data::Rows(ir::array_of(list.labels)), {});
  return DataKind::kPictures;
}

void refuse_unused_options(const Assembly& assembly, DataKind kind) {
  const DataOptions& options = assembly.options;
  const PictureOptions& pictures = options.pictures;
  if (kind != DataKind::kTable && (!options.drop.empty() || !options.text.empty() ||
                                   (!options.scale.empty() && options.scale != "none"))) {
    fail("{}: {}, {} and {} are for tables, and this is none", assembly.path, option("drop"),
         option("scale"), option("text"));
  }
  if (kind != DataKind::kPictures &&
      (!pictures.preset.empty() || !pictures.size.empty() || pictures.center_crop ||
       !pictures.range.empty() || !pictures.mean.empty() || !pictures.std.empty() || pictures.bgr ||
       pictures.flip || pictures.random_crop)) {
    fail("{}: there are options for pictures, but it holds no PNG or JPEG files", assembly.path);
  }
}

}  // namespace

std::string name_of(const Data& data) {
  constexpr const char* kNames[] = {"", "the arrays", "the table", "the pictures"};
  const auto* path = std::get_if<fs::path>(&data);
  return path != nullptr ? path->string() : kNames[data.index()];
}

data::NamedRows rows_of(const NamedArrays& arrays) {
  data::NamedRows rows;
  for (const auto& [name, array] : arrays) rows.emplace_back(name, data::Rows(ir::array_of(array)));
  return rows;
}

}  // namespace train

Dataset load_dataset(const Data& data, const Graph& graph, const DataOptions& options) {
  train::Assembly assembly(train::name_of(data), graph, options);
  try {
    train::refuse_unused_options(assembly, train::read_any(assembly, data));
  } catch (const std::filesystem::filesystem_error& error) {
    fail("{}: cannot read it: {}", error.path1().string(), error.code().message());
  }
  return assembly.finish();
}

}  // namespace pullback
