#include "dataset/keypoints.h"

#include <algorithm>
#include <cmath>

#include "dataset/keypoint_coding.h"
#include "dataset/media_labels.h"
#include "dataset/media_trial.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using Names = std::vector<std::string>;
using Words = std::pair<std::string_view, std::string_view>;

/// The column whose name has the other word of a pair in the place of one.
std::optional<size_t> counterpart(const Names& names, size_t column,
                                  std::initializer_list<Words> pairs) {
  const auto bounded = [](const std::string& name) {
    std::string plain = '_' + data::fold_case(name) + '_';
    std::ranges::replace_if(
        plain, [](char c) { return c == ' ' || c == '-' || c == '.' || c == '['; }, '_');
    return plain;
  };
  const std::string own = bounded(names[column]);
  for (const auto& [one, other] : pairs) {
    for (const auto& [from, to] : {Words(one, other), Words(other, one)}) {
      const size_t at = own.find(from);
      if (at == std::string::npos) continue;
      const auto found =
          std::ranges::find(names, std::string(own).replace(at, from.size(), to), bounded);
      if (found != names.end()) return found - names.begin();
    }
  }
  return std::nullopt;
}

/// What mirroring does to the columns.
struct Mirror {
  Mirror(const Names& names, const std::vector<PointColumns>& points,
         const std::vector<size_t>& depths)
      : sources(iota(names.size())) {
    const auto swap_sides = [&](size_t column) {
      sources[column] = static_cast<int64_t>(
          counterpart(names, column, {{"left", "right"}, {"_l_", "_r_"}}).value_or(column));
    };
    std::ranges::for_each(depths, swap_sides);
    for (const auto& [x, y] : points) {
      // The left edge of a box becomes its right one, while its top stays its top.
      if (const std::optional<size_t> edge = counterpart(names, x, {{"min", "max"}})) {
        sources[x] = static_cast<int64_t>(*edge);
        has_edges = true;
        continue;
      }
      for (const size_t column : {x, y}) swap_sides(column);
    }
  }

  /// For each column, the one that it takes its coordinate from.
  Dims sources;
  bool has_edges = false;
};

/// What it takes to make a batch. It outlives the builder.
struct KeypointBatches {
  /// NaN for a point that is missing.
  [[nodiscard]] std::vector<double> shares(int64_t row, const data::Placement& at) const {
    std::vector<double> plain = coding.to_shares(elements(table.gather({&row, 1})), at);
    if (!at.mirrored) return plain;
    // A point's pixel is an index, so the first becomes the last. Edges lie between the pixels.
    const double end = coding.fractions || mirror.has_edges ? 1 : 1 - 1 / at.box.width;
    for (const PointColumns& point : coding.points) plain[point[0]] = end - plain[point[0]];
    std::vector<double> swapped;
    for (const int64_t source : mirror.sources) swapped.push_back(plain[source]);
    return swapped;
  }

  void operator()(Indices rows, std::optional<std::uint64_t> seed, Batch& batch) const {
    const Array labels = Array::zeros(DType::kFloat32, join({std::ssize(rows)}, coding.shape()));
    const Array counted = Array::zeros(DType::kUInt8, labels.shape.sub(0, 2));
    const bool has_maps = !coding.heat_map.empty();
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::vector<double> row = shares(rows[i], framing.place(rows[i], seed));
      auto* counts = counted.at(0, i).as<std::uint8_t>();
      for (size_t point = 0; point < coding.points.size(); ++point) {
        const auto [x, y] = coding.points[point];
        const bool is_inside = std::min(row[x], row[y]) >= 0 && std::max(row[x], row[y]) <= 1;
        const bool is_seen = !std::isnan(row[x]) && (is_inside || !(has_maps || (seed && crops)));
        if (!is_seen) row[x] = row[y] = 0;
        for (const size_t axis : {0, 1})
          counts[has_maps ? point : coding.place(point, axis)] = is_seen ? 1 : 0;
        if (coding.depths.empty()) continue;
        double& depth = row[coding.depths[point]];
        counts[coding.place(point, 2)] = is_seen && !std::isnan(depth) ? 1 : 0;
        if (std::isnan(depth)) depth = 0;
      }
      coding.encode(row, labels.at(0, i).as<float>());
    }
    batch.labels.push_back(ir::wrap(labels));
    if (is_masked()) batch.masks.push_back(ir::wrap(counted));
  }

  /// Whether some of the model's numbers may have no label.
  [[nodiscard]] bool is_masked() const {
    return has_gaps || crops || !coding.heat_map.empty() || coding.stride != 0;
  }

  data::RowReader table;
  Framing framing;
  KeypointCoding coding;
  Mirror mirror;
  bool has_gaps;
  /// Whether random crops may leave points out.
  bool crops;
};

class KeypointLabels final : public MediaLabels {
 public:
  KeypointLabels(DatasetBuilder& builder, data::Columns given, LabelInfo info)
      : builder_(builder), info_(std::move(info)), points_(points_among(info_.columns)) {
    columns = std::move(given);
    kind = LabelKind::kKeypoints;
    if (!points_.empty() && 3 * points_.size() == info_.columns.size())
      depths_ = depths_among(info_.columns, points_);
    if (!depths_.empty()) return;
    if (columns.empty() || info_.columns.size() % 2 != 0) {
      fail("{}: keypoints need an x and a y for each, not {} numbers; name them with {}",
           builder.path, info_.columns.size(), option("label"));
    }
    if (2 * points_.size() == info_.columns.size()) return;
    const PictureOptions& pictures = builder.options.pictures;
    if (!points_.empty() && (pictures.flip || pictures.random_crop)) {
      fail("{}: only some of {} pair up as x and y, so {} cannot move them; {}", builder.path,
           data::quoted_list(info_.columns), option(pictures.flip ? "flip" : "random_crop"),
           kBoxAdvice);
    }
    points_.clear();
    for (size_t i = 0; i < info_.columns.size(); i += 2) points_.push_back({i, i + 1});
  }

  void read(data::Table& table) override {
    std::vector<double> row;
    for (const size_t column : columns) {
      if (table.lacks_number(column)) {
        row.insert(row.end(), table.width({column}), NAN);
      } else if (table.list_shape(column).empty()) {
        row.push_back(table.number(column).value);
      } else {
        std::vector<data::Numeral> list;
        table.append_list(column, list);
        for (const data::Numeral& number : list) row.push_back(number.value);
      }
    }
    for (const auto& [x, y] : points_) {
      if (std::isnan(row[x] + row[y]) || (row[x] == -1 && row[y] == -1)) {
        row[x] = row[y] = NAN;
        has_gaps_ = true;
      } else {
        largest_ = std::max({largest_, row[x], row[y]});
      }
    }
    rows_.append(row.data(), row.size() * sizeof(double));
  }

  FileCheck close() override { return nullptr; }

  void add(const Framing& framing) override {
    const DataOptions& options = builder_.options;
    // A fraction may lie a little outside the picture.
    constexpr double kLargestFraction = 1.5;
    KeypointBatches batches{
        rows_.finish(DType::kFloat64, {builder_.examples.size, std::ssize(info_.columns)}),
        framing,
        {.points = points_,
         .fractions = largest_ <= kLargestFraction,
         .stride = depths_.empty() ? 0 : 3,
         .depths = depths_},
        Mirror(info_.columns, points_, depths_),
        has_gaps_,
        options.pictures.random_crop};
    if (largest_ == -HUGE_VAL) fail("{}: every keypoint is missing", builder_.path);
    check_sample(batches);
    const std::string units = choose_units(batches);
    if (!options.mask.empty() && batches.is_masked())
      fail("{}: keypoints that may be missing take no {}", builder_.path, option("mask"));
    builder_.note(fmt::format("labels: the keypoints {}, in {}; the model gives {}",
                              data::quoted_list(info_.columns),
                              batches.coding.fractions ? "fractions" : "pixels", units));
    info_.row_shape = batches.coding.shape();
    info_.whole = info_.distributions = false;
    info_.details = batches.coding.to_json();
    builder_.examples.labels.push_back(std::move(info_));
    builder_.add({}, batches, [table = batches.table](Indices rows) { return table.gather(rows); });
  }

 private:
  /// Refuses what are no places in the pictures, and a mirroring that the names leave in doubt.
  void check_sample(const KeypointBatches& batches) const {
    constexpr int64_t kSample = 200;
    const int64_t size = builder_.examples.size;
    std::vector<std::vector<double>> sample;
    int64_t balance = 0;
    for (int64_t row = 0; row < size; row += divide_up(size, kSample)) {
      data::Placement whole = batches.framing.place(row, std::nullopt);
      whole.box = {0, 0, static_cast<double>(whole.height), static_cast<double>(whole.width)};
      std::vector<double>& shares = sample.emplace_back(batches.shares(row, whole));
      for (const size_t depth : depths_) shares[depth] = NAN;
      for (const double share : shares)
        balance += std::isnan(share) ? 0 : std::abs(share - 0.5) <= 0.6 ? 1 : -3;
    }
    if (balance < 0) {
      fail(
          "{}: many of {} lie outside their pictures; if they are no keypoints, give {} regression",
          builder_.path, data::quoted_list(info_.columns), option("task"));
    }
    if (!builder_.options.pictures.flip || batches.mirror.sources != iota(info_.columns.size()))
      return;
    for (const PointColumns& one : points_) {
      for (const PointColumns& other : points_) {
        const auto count = [&](size_t left, size_t right) {
          return std::ranges::count_if(sample,
                                       [&](const auto& row) { return row[left] < row[right]; });
        };
        if (count(one[0], other[0]) <= 10 * count(other[0], one[0])) continue;
        fail(
            "{}: \"{}\" is nearly always left of \"{}\", so {} may have to swap them; give such "
            "pairs columns named with \"left\" and \"right\", or for a box \"xmin\" and \"xmax\"",
            builder_.path, info_.columns[one[0]], info_.columns[other[0]], option("flip"));
      }
    }
  }

  /// Fills in the model's side of the coding, and returns it in words.
  std::string choose_units(KeypointBatches& batches) const {
    KeypointCoding& coding = batches.coding;
    const ir::Value* output = output_of_labels(builder_, info_);
    if (output == nullptr) return "fractions of its input";
    MediaTrial trial(builder_, {ir::wrap(output)});
    const Array first = trial.run(trial.batch(0));
    if (depths_.empty() && first.rank() == 4 && first.shape[1] == std::ssize(points_) &&
        first.size() > 0 && first.shape[2] > 2 && first.shape[3] > 2) {
      coding.heat_map = first.shape.sub(2);
      return "a heat map for each";
    }
    if (first.defined() && has_further_numbers(first.size(), std::ssize(points_)))
      coding.stride = first.size() / std::ssize(points_);
    if (!first.defined() || first.size() != product(coding.shape())) {
      fail("{}: there are {} coordinates, but the output {} is {}; train with {}", builder_.path,
           info_.columns.size(), describe(output), to_string(output->type), option("new_head"));
    }
    if (const std::optional<LabelInfo> trained = trained_labels(builder_, kind)) {
      const KeypointCoding before = KeypointCoding::of(*trained);
      coding.scale = before.scale;
      coding.offset = before.offset;
      return "the units of its training";
    }
    return try_units(trial, batches);
  }

  /// Fractions stay unless another unit fits the model's results far better.
  std::string try_units(MediaTrial& trial, KeypointBatches& batches) const {
    struct Unit {
      std::string name;
      std::array<double, 2> scale;
      double offset = 0;
      double error = 0;
    };
    const auto extent = [](int64_t width, int64_t height) {
      return std::array{static_cast<double>(width), static_cast<double>(height)};
    };
    const Framing& framing = batches.framing;
    const data::Placement first = framing.place(0, std::nullopt);
    std::vector<Unit> units = {
        {"fractions of its input", {1, 1}},
        {"-1 to 1 across its input", {2, 2}, -1},
        {"pixels of its input", extent(framing.size[1], framing.size[0])},
        {fmt::format("pixels of a picture {} by {}", first.width, first.height),
         extent(first.width, first.height)}};
    KeypointCoding& coding = batches.coding;
    double blind = 0;
    double count = 0;
    for (const int64_t row : trial.sample(16)) {
      const Array result = clone(trial.run(trial.batch(row)), DType::kFloat64);
      const data::Placement at = framing.place(row, std::nullopt);
      if (at.width != first.width || at.height != first.height) units.back().error = HUGE_VAL;
      const std::vector<double> truth = batches.shares(row, at);
      for (size_t i = 0; i < points_.size(); ++i) {
        const PointColumns& point = points_[i];
        for (size_t axis = 0; axis < 2 && !std::isnan(truth[point[axis]]); ++axis, ++count) {
          const double given = result.as<double>()[coding.place(i, axis)];
          for (Unit& unit : units)
            unit.error += std::abs((given - unit.offset) / unit.scale[axis] - truth[point[axis]]);
          blind += std::abs(0.5 - truth[point[axis]]);
        }
      }
    }
    const Unit& best = *std::ranges::min_element(units, {}, &Unit::error);
    // A head that is not trained gives about 0, which is the middle of -1 to 1 and so does best.
    const bool is_clear = best.error < units[0].error / 2 &&
                          (best.error < 0.75 * blind || units[0].error > 2 * count);
    if (!is_clear) return units[0].name;
    coding.scale = best.scale;
    coding.offset = best.offset;
    return best.name + ", by a trial";
  }

  DatasetBuilder& builder_;
  LabelInfo info_;
  std::vector<PointColumns> points_;
  std::vector<size_t> depths_;
  data::RowWriter rows_;
  double largest_ = -HUGE_VAL;
  bool has_gaps_ = false;
};

}  // namespace

std::unique_ptr<MediaLabels> keypoint_labels(DatasetBuilder& builder, data::Columns columns,
                                             LabelInfo info) {
  return std::make_unique<KeypointLabels>(builder, std::move(columns), std::move(info));
}

}  // namespace pullback::dataset
