#include "dataset/media_reader.h"

#include <algorithm>

#include "dataset/language_feeds.h"
#include "dataset/media_labels.h"
#include "dataset/picture_feeds.h"
#include "dataset/sound_feeds.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// Its key in the stored preprocessing.
const char* key_of(Medium medium) { return medium == Medium::kPicture ? "pictures" : "sound"; }

std::unique_ptr<MediaFeed> feed_for(DatasetBuilder& builder, Medium medium, LabelKind kind) {
  return medium == Medium::kPicture ? picture_feed(builder, kind) : sound_feed(builder, kind);
}

void remember_column(DatasetBuilder& builder, Medium medium, const data::Json& name) {
  if (name.is_null()) return;
  data::Json recipe = builder.examples.preprocessing[key_of(medium)];
  recipe.set("column", name);
  builder.examples.preprocessing.set(key_of(medium), recipe);
}

class MediaReader final : public ColumnReader {
 public:
  MediaReader(DatasetBuilder& builder, data::Table& table, Medium medium, size_t column,
              data::Columns free)
      : builder_(builder),
        medium_(medium),
        name_(table.names()[column]),
        files_(table, column, medium) {
    std::erase(free, column);
    if (builder.options.labelled) labels_ = media_labels(builder, table, free, medium);
    kind_ = labels_ ? labels_->kind : kind_without_columns(builder);
    feed_ = feed_for(builder, medium, kind_);
    columns = labels_ ? labels_->columns : data::Columns();
    columns.push_back(column);
    gives_labels = labels_ != nullptr;
  }

  void read(data::Table& table) override {
    files_.read(table);
    if (labels_) labels_->read(table);
  }

  void finish() override {
    FileList files = files_.finish();
    if (!builder_.options.labelled) {
      std::vector<std::string> names;
      for (int64_t row = 0; row < files.names.size(); ++row) names.push_back(files.names[row]);
      builder_.examples.other_columns.emplace_back(
          name_, ir::wrap(Array::from_strings(std::move(names), {files.names.size()})));
    }
    builder_.note(fmt::format("the files: \"{}\"", name_));
    feed_->open(std::move(files), labels_ ? labels_->close() : nullptr);
  }

  void complete() override {
    const Framing framing = feed_->fit();
    labels_ ? labels_->add(framing) : describe_predictions(builder_, kind_, framing);
    feed_->finish();
    remember_column(builder_, medium_, name_);
  }

 private:
  DatasetBuilder& builder_;
  Medium medium_;
  std::string name_;
  FileColumn files_;
  std::unique_ptr<MediaLabels> labels_;
  LabelKind kind_ = LabelKind::kPlain;
  std::unique_ptr<MediaFeed> feed_;
};

/// Whether the model is known to take the medium, and the table is too narrow to hold the numbers.
bool needs_files(const DatasetBuilder& builder, const data::Table& table, Medium medium) {
  if (!builder.remembered[key_of(medium)].is_null()) return true;
  if (!builder.options.features.empty() || !builder.remembered["features"].is_null()) return false;
  int64_t numbers = 0;
  for (size_t column = 0; column < table.names().size(); ++column) {
    if (table.is_numeric(column) || !table.list_shape(column).empty())
      numbers += table.width({column});
  }
  // An id and a label are no features.
  const bool lacks_features = numbers <= 2 && builder.options.text.empty();
  return std::ranges::any_of(builder.unfed_inputs(), [&](const ir::Value* input) {
    const Dims shape = input->type.shape.value_or(Dims());
    const bool suits =
        medium == Medium::kPicture
            ? shape.size() == 4
            : shape.size() >= 2 && (known_sound_recipe(builder.module).has_value() ||
                                    (is_float(input->type.dtype) &&
                                     (lacks_features || builder.options.sample_rate != 0)));
    const int64_t width = suits ? product(shape.sub(1)) : 0;
    return width == kUnknown || width > std::ssize(table.names());
  });
}

bool names_masks(const std::string& name) {
  const std::string plain = data::fold_case(name);
  return std::ranges::any_of(
      std::array{"mask", "label", "annotation", "segmentation", "target"},
      [&](const char* word) { return plain.find(word) != std::string::npos; });
}

/// Hugging Face's data sets keep the contents of files in a table, whose reader gives their sizes.
void refuse_stored_files(const data::Table& table, const data::Columns& columns) {
  for (const size_t column : columns) {
    const auto holds_bytes = [&](const data::Row& row) {
      return column < row.size() && row[column].starts_with('{') &&
             row[column].find(R"("bytes":)") != std::string::npos;
    };
    if (std::ranges::none_of(table.sample(), holds_bytes)) continue;
    fail(
        "{}: the column \"{}\" stores files inside the table, and those are not read; write them "
        "to "
        "a folder, and put their paths in the column",
        table.path(), table.names()[column]);
  }
}

std::optional<size_t> column_of_files(const DatasetBuilder& builder, const data::Table& table,
                                      data::Columns free, Medium medium) {
  const DataOptions& options = builder.options;
  const char* option_name = medium == Medium::kPicture ? "image" : "audio";
  const std::string& given = medium == Medium::kPicture ? options.image : options.audio;
  if (!given.empty()) return table.at(given);
  const data::Json& known = builder.remembered[key_of(medium)]["column"];
  if (!known.is_null() && table.find(known.text())) return table.find(known.text());
  // A table for one named input need not have the files.
  if (!options.input.empty()) return std::nullopt;
  const data::Columns all = free;
  std::erase_if(free, [&](size_t column) {
    return std::ranges::count(options.labels, table.names()[column]) > 0 ||
           medium_of(table, column) != medium;
  });
  if (free.empty() && needs_files(builder, table, medium)) refuse_stored_files(table, all);
  if (free.empty() && !known.is_null()) {
    fail("{}: the model was trained on the files in a column \"{}\"; name another with {}",
         table.path(), known.text(), option(option_name));
  }
  if (free.empty() || !needs_files(builder, table, medium)) return std::nullopt;
  if (free.size() == 1) return free[0];
  data::Columns others = free;
  std::erase_if(others, [&](size_t column) { return names_masks(table.names()[column]); });
  if (others.size() == 1) return others[0];
  fail("{}: the files for the model may be any of {}; name them with {}", table.path(),
       data::quoted_list(table.names_of(free)), option(option_name));
}

std::unique_ptr<ColumnReader> media_reader(DatasetBuilder& builder, data::Table& table,
                                           const data::Columns& free, Medium medium) {
  const std::optional<size_t> column = column_of_files(builder, table, free, medium);
  if (!column) return nullptr;
  refuse_stored_files(table, {*column});
  return std::make_unique<MediaReader>(builder, table, medium, *column, free);
}

}  // namespace

std::unique_ptr<ColumnReader> picture_reader(DatasetBuilder& builder, data::Table& table,
                                             const data::Columns& free) {
  return media_reader(builder, table, free, Medium::kPicture);
}

std::unique_ptr<ColumnReader> sound_reader(DatasetBuilder& builder, data::Table& table,
                                           const data::Columns& free) {
  return media_reader(builder, table, free, Medium::kSound);
}

void add_files(DatasetBuilder& builder, Medium medium, FileList files,
               FunctionRef<void()> add_labels) {
  builder.count(files.names.size(), builder.path);
  builder.examples.name = [files](int64_t row) { return files.path(row); };
  builder.examples.file_heading = medium == Medium::kPicture ? "picture" : "sound";
  const LabelKind kind = kind_without_columns(builder);
  const std::unique_ptr<MediaFeed> feed = feed_for(builder, medium, kind);
  feed->open(std::move(files), nullptr);
  const Framing framing = feed->fit();
  builder.options.labelled ? add_labels() : describe_predictions(builder, kind, framing);
  feed->finish();
  add_decoder_prompts(builder);
  remember_column(builder, medium, builder.remembered[key_of(medium)]["column"]);
}

}  // namespace pullback::dataset
