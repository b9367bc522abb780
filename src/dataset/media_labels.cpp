#include "dataset/media_labels.h"

#include <algorithm>
#include <set>

#include "analysis/queries.h"
#include "data/numbers.h"
#include "dataset/column_reader.h"
#include "dataset/feature_names.h"
#include "dataset/keypoint_coding.h"
#include "dataset/keypoints.h"
#include "dataset/labels.h"
#include "dataset/masks.h"
#include "dataset/transcripts.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using enum LabelKind;

bool is_media_kind(LabelKind kind) {
  return kind == kMasks || kind == kKeypoints || kind == kTranscripts;
}

bool generates_text(const DatasetBuilder& builder) {
  return builder.module.find("decoder_input_ids") != nullptr;
}

/// Whether training on classes or values has settled what the labels are.
bool has_plain_training(const DatasetBuilder& builder) {
  return !builder.options.new_classes && !stored_labels(builder.remembered).empty();
}

/// The lengths other than 1 that an output has for one example; nothing if its rank is unknown.
std::optional<Dims> long_axes(const ir::Value* output) {
  if (output == nullptr || !output->type.shape || output->type.shape->empty()) return std::nullopt;
  Dims shape = *output->type.shape;
  shape.erase(std::min(analysis::BatchAxes({output}).of(output).value_or(0), shape.size() - 1));
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) shape.erase(axis);
  }
  return shape;
}

bool has_steps(const ir::Value* output) {
  return long_axes(output).value_or(Dims()).size() == 2 && output->type.shape->size() == 3;
}

/// Tells the kind of a table's labels from the options, their columns and the model's output.
class LabelChooser {
 public:
  LabelChooser(DatasetBuilder& builder, data::Table& table, const Columns& free, Medium medium)
      : builder_(builder), options_(builder.options), table_(table), free_(free), medium_(medium) {
    // What is no column's name may be "OUTPUT=a,b".
    const std::string spec = options_.labels.empty() ? "" : options_.labels[0];
    if (!spec.empty()) {
      const auto [output, names] = table.find(spec) ? std::pair("", spec) : split_assignment(spec);
      info_.output = output;
      for (const std::string& name :
           table.find(names) ? std::vector{names} : data::split(names, ','))
        named_.push_back(table.at(name));
    } else if (options_.text.size() == 1 && builder.unfed_inputs().size() <= 2 &&
               has_steps(objective_output(builder, 0, ""))) {
      named_ = {table.at(options_.text[0])};
    }
    output_ = objective_output(builder, 0, info_.output);
  }

  std::unique_ptr<MediaLabels> choose() {
    LabelKind kind = builder_.known_kind();
    if (kind == kPlain && !has_plain_training(builder_)) {
      kind = are_masks()         ? kMasks
             : are_keypoints()   ? kKeypoints
             : are_transcripts() ? kTranscripts
                                 : kPlain;
    }
    if (kind == kPlain) refuse_moving_coordinates();
    if (!is_media_kind(kind)) return nullptr;
    if (kind != kTranscripts && medium_ != Medium::kPicture)
      fail("{}: {} is for pictures, not for sound", table_.path(), name_of(kind));
    const Columns columns = kind == kKeypoints ? coordinates() : Columns{one_column(kind)};
    info_.columns = kind == kKeypoints ? coordinate_names(columns) : table_.names_of(columns);
    info_.kind = kind;
    if (const auto trained = trained_labels(builder_, kind); trained && info_.output.empty())
      info_.output = trained->output;
    if (kind == kMasks) return mask_labels(builder_, table_, columns[0], info_);
    if (kind == kKeypoints) return keypoint_labels(builder_, columns, info_);
    return transcript_labels(builder_, columns[0], medium_, info_);
  }

 private:
  [[nodiscard]] Columns candidates(FunctionRef<bool(size_t)> suits) const {
    Columns columns = named_.empty() ? free_ : named_;
    std::erase_if(columns, [&](size_t column) { return !suits(column); });
    return columns;
  }

  [[nodiscard]] Columns picture_columns() const {
    return candidates([&](size_t column) { return medium_of(table_, column) == Medium::kPicture; });
  }

  [[nodiscard]] Columns numeric_columns() const {
    return candidates([&](size_t column) {
      return table_.is_numeric(column) && (!named_.empty() || table_.find("id") != column);
    });
  }

  /// Whether a column that is called the labels is none of these.
  [[nodiscard]] bool has_other_labels(const Columns& columns) const {
    return named_.empty() &&
           std::ranges::any_of(std::array{"label", "labels", "target", "class"}, [&](auto name) {
             const std::optional<size_t> column = table_.find(name);
             return column &&
                    std::ranges::count(free_, *column) > std::ranges::count(columns, *column);
           });
  }

  [[nodiscard]] bool are_masks() const {
    const Columns columns = picture_columns();
    if (medium_ != Medium::kPicture || columns.empty()) return false;
    if (!named_.empty()) return true;
    return options_.new_classes ? !has_other_labels(columns)
                                : long_axes(output_).value_or(Dims(2, kUnknown)).size() >= 2;
  }

  /// Whether a column's lists hold pairs, by their nesting or by its name.
  [[nodiscard]] bool lists_points(size_t column) const {
    if (!may_list_points(column)) return false;
    const Dims& shape = table_.list_shape(column);
    if (shape.size() > 1) return shape.back() == 2;
    const std::string name = data::fold_case(table_.names()[column]);
    return name.find("point") != std::string::npos || name.find("landmark") != std::string::npos;
  }

  /// The columns that are an x or a y by their names, or lists of both, in their order.
  [[nodiscard]] Columns paired_columns() const {
    const Columns columns = named_.empty() ? free_ : named_;
    std::set<size_t> positions;
    for (const PointColumns& point : points_among(table_.names_of(columns)))
      positions.insert(point.begin(), point.end());
    for (size_t i = 0; i < columns.size(); ++i) {
      if (lists_points(columns[i])) positions.insert(i);
    }
    Columns paired;
    for (const size_t position : positions) paired.push_back(columns[position]);
    return paired;
  }

  /// The x and y columns with a z for each, if the output has room for those; else without.
  [[nodiscard]] Columns with_depths(Columns paired) const {
    const std::vector<std::string> names = table_.names_of(free_);
    const std::vector<size_t> depths = depths_among(names, points_among(names));
    if (2 * depths.size() != paired.size() || !gives_more_than(paired)) return paired;
    for (const size_t depth : depths) paired.push_back(free_[depth]);
    std::ranges::sort(paired);
    return paired;
  }

  /// Whether the output has further numbers for each of these points, as MediaPipe's models do.
  [[nodiscard]] bool gives_more_than(const Columns& paired) const {
    return !options_.new_classes &&
           has_further_numbers(product(long_axes(output_).value_or(Dims())),
                               table_.width(paired) / 2);
  }

  [[nodiscard]] bool are_keypoints() const {
    const Columns paired = paired_columns();
    if (medium_ != Medium::kPicture || paired.empty() || options_.labels_are_classes == true)
      return false;
    // Numbers on both sides of 0 are offsets or directions.
    int64_t balance = 0;
    for (const data::Row& row : table_.sample()) {
      for (const size_t column : paired) {
        if (column >= row.size()) continue;
        std::vector<data::Numeral> numbers;
        if (const auto number = data::parse_numeral(row[column])) {
          numbers.push_back(*number);
        } else if (!table_.list_shape(column).empty()) {
          data::read_list(row[column], table_.list_shape(column), numbers);
        }
        for (const data::Numeral& number : numbers)
          balance += number.value >= 0 ? 1 : number.value == -1 ? 0 : -4;
      }
    }
    if (balance <= 0) return false;
    // A few numbers are as likely a place in space, or a circle.
    constexpr int64_t kFewestInDepth = 5;
    const bool has_depth = gives_more_than(paired) && table_.width(paired) >= 2 * kFewestInDepth;
    if (!named_.empty())
      return paired.size() == named_.size() ||
             (has_depth && with_depths(paired).size() == named_.size());
    if (builder_.unfed_inputs().size() > 1) return false;
    const Dims shape = long_axes(output_).value_or(Dims());
    const int64_t count = table_.width(paired);
    if (!options_.new_classes && shape.size() == 3) return 2 * shape[0] == count;
    if (has_other_labels(paired)) return false;
    const bool is_one_map = shape.size() == 2 && output_->type.shape->size() == 4;
    if (!options_.new_classes && is_one_map && count == 2) return true;
    if (has_depth)
      return table_.width(numeric_columns()) != product(shape) ||
             table_.width(with_depths(paired)) == product(shape);
    return options_.new_classes ? count >= std::ssize(numeric_columns()) : product(shape) == count;
  }

  /// Digits count if the column's name or a leading zero shows that they are no number.
  [[nodiscard]] bool holds_text(size_t column) const {
    const auto has_leading_zero = [&](const data::Row& row) {
      return column < row.size() && row[column].size() > 1 && row[column][0] == '0' &&
             row[column].find_first_not_of("0123456789") == std::string::npos;
    };
    return !table_.is_numeric(column) || table_.find("text") == column ||
           (table_.find("id") != column && std::ranges::any_of(table_.sample(), has_leading_zero));
  }

  [[nodiscard]] bool are_transcripts() const {
    if (!has_steps(output_) || named_.size() > 1 || options_.labels_are_classes == true)
      return false;
    const Columns words = candidates([&](size_t column) { return holds_text(column); });
    // One number cannot label the scores of every step, but its digits can.
    if (!options_.new_classes)
      return has_alphabet(builder_) || !words.empty() || numeric_columns().size() == 1;
    // A new head may as well be for classes, whose names repeat.
    const auto varies = [&](size_t column) {
      std::set<std::string> cells;
      for (const data::Row& row : table_.sample())
        cells.insert(column < row.size() ? row[column] : "");
      return 2 * cells.size() > table_.sample().size();
    };
    return !words.empty() && !has_other_labels({}) &&
           (options_.labels_are_classes == false || std::ranges::all_of(words, varies));
  }

  [[nodiscard]] size_t one_column(LabelKind kind) const {
    if (named_.size() > 1) fail("{}: {} takes one column of labels", table_.path(), name_of(kind));
    if (!named_.empty()) return named_[0];
    const Columns masks = picture_columns();
    if (kind == kMasks)
      return label_column_for(builder_, table_, masks.empty() ? free_ : masks,
                              {"mask", "annotation"});
    return label_column_for(builder_, table_, free_,
                            {"text", "transcript", "transcription", "sentence", "word"});
  }

  [[nodiscard]] Columns coordinates() const {
    if (!named_.empty()) return named_;
    Columns columns;
    if (const std::optional<LabelInfo> trained = trained_labels(builder_, kKeypoints)) {
      for (const std::string& name : source_names(trained->columns, builder_.remembered, table_))
        columns.push_back(table_.at(name));
      return columns;
    }
    columns = with_depths(paired_columns());
    if (columns.empty()) columns = candidates([&](size_t i) { return may_list_points(i); });
    return columns.empty() ? numeric_columns() : columns;
  }

  [[nodiscard]] std::vector<std::string> coordinate_names(const Columns& columns) const {
    for (const size_t column : columns) {
      const Dims& shape = table_.list_shape(column);
      if (shape.size() < 2 || shape.back() == 2) continue;
      fail("{}: the points in \"{}\" have {} numbers each, but a keypoint is an x and a y",
           table_.path(), table_.names()[column], shape.back());
    }
    return element_names(table_, columns);
  }

  /// Whether a column has lists of an even length, with more in them than zeros and ones.
  [[nodiscard]] bool may_list_points(size_t column) const {
    return !table_.list_shape(column).empty() && table_.width({column}) % 2 == 0 &&
           std::ranges::any_of(table_.sample(), [&](const data::Row& row) {
             return column < row.size() &&
                    row[column].find_first_of("23456789") != std::string::npos;
           });
  }

  /// Plain values stay as they are when a picture is mirrored or cropped.
  void refuse_moving_coordinates() const {
    const PictureOptions& pictures = options_.pictures;
    if (!pictures.flip && !pictures.random_crop) return;
    const Columns lists = candidates([&](size_t column) { return may_list_points(column); });
    if (!lists.empty() && !has_other_labels(lists) &&
        (!named_.empty() || builder_.unfed_inputs().size() == 1)) {
      fail(
          "{}: {} would not move the lists in {}; give {} keypoints if they are x, y, x, y, "
          "or {} regression if they may stay; {}",
          table_.path(), option(pictures.flip ? "flip" : "random_crop"),
          data::quoted_list(table_.names_of(lists)), option("task"), option("task"), kBoxAdvice);
    }
    const Columns paired = paired_columns();
    if (paired.empty() || has_other_labels(paired)) return;
    const bool is_box = paired.size() == 2 && (table_.find("w") || table_.find("width")) &&
                        (table_.find("h") || table_.find("height"));
    fail(
        "{}: {} would not move {}, which are read as plain values; {}, or {} regression if they "
        "may stay",
        table_.path(), option(pictures.flip ? "flip" : "random_crop"),
        data::quoted_list(table_.names_of(paired)),
        is_box ? std::string(kBoxAdvice)
               : fmt::format("give {} keypoints if they are points", option("task")),
        option("task"));
  }

  DatasetBuilder& builder_;
  const DataOptions& options_;
  data::Table& table_;
  const Columns& free_;
  Medium medium_;
  /// The columns that the user gives.
  Columns named_;
  LabelInfo info_;
  const ir::Value* output_ = nullptr;
};

/// The output that predictions are made from; null if other values are asked for.
const ir::Value* predicted_output(const DatasetBuilder& builder) {
  const std::vector<LabelInfo> stored = stored_labels(builder.remembered);
  if (stored.size() > 1 || builder.module.outputs().empty()) return nullptr;
  const ir::Value* output = output_for(builder.module, stored.empty() ? LabelInfo() : stored[0]);
  return std::ranges::count(builder.outputs, output) > 0 ? output : nullptr;
}

}  // namespace

std::unique_ptr<MediaLabels> media_labels(DatasetBuilder& builder, data::Table& table,
                                          const Columns& free, Medium medium) {
  if (generates_text(builder) || builder.options.labels.size() > 1) return nullptr;
  return LabelChooser(builder, table, free, medium).choose();
}

LabelKind kind_without_columns(const DatasetBuilder& builder) {
  if (generates_text(builder)) return kNextTokens;
  const LabelKind kind = builder.known_kind();
  if (builder.options.labelled && is_media_kind(kind)) {
    fail("{}: {} needs a table that names the files and has one set of labels", builder.path,
         name_of(kind));
  }
  const bool may_read = kind == kPlain && !builder.options.labelled && !has_plain_training(builder);
  return may_read && has_alphabet(builder) && has_steps(predicted_output(builder)) ? kTranscripts
                                                                                   : kind;
}

void describe_predictions(DatasetBuilder& builder, LabelKind kind, const Framing& framing) {
  const ir::Value* output = is_media_kind(kind) ? predicted_output(builder) : nullptr;
  if (output == nullptr) return;
  const std::optional<LabelInfo> trained = trained_labels(builder, kind);
  LabelInfo info = trained.value_or(LabelInfo{.kind = kind});
  if (kind == kTranscripts && (!trained || !builder.options.classes.empty()))
    describe_transcripts(builder, output, info);
  if (kind != kTranscripts && !framing.place)
    fail("{}: {} is for pictures, not for sound", builder.path, name_of(kind));
  if (kind == kMasks && !trained) describe_masks(builder, output, framing, info);
  if (kind == kKeypoints && !trained)
    fail("{}: only training shows which units the model's keypoints have", builder.module.label);
  builder.examples.labels.push_back(std::move(info));
}

std::optional<LabelInfo> trained_labels(const DatasetBuilder& builder, LabelKind kind) {
  std::vector<LabelInfo> stored = stored_labels(builder.remembered);
  if (builder.options.new_classes || stored.size() != 1 || stored[0].kind != kind) return {};
  return std::move(stored[0]);
}

const ir::Value* output_of_labels(const DatasetBuilder& builder, const LabelInfo& info) {
  if (builder.options.new_classes) return nullptr;
  const ir::Value* output = objective_output(builder, 0, info.output);
  if (output == nullptr)
    fail("{}: no output is known for the labels; name one with {}", builder.path, option("output"));
  return output;
}

}  // namespace pullback::dataset
