#include "dataset/examples.h"

#include <algorithm>
#include <cmath>

#include "data/picture.h"
#include "data/shuffle.h"
#include "data/storage.h"
#include "dataset/model_tokenizer.h"
#include "graph/access.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback {
namespace dataset {
namespace {

/// The range of `count` items that part `rank` of `parts` takes. Part 0 is never empty.
std::pair<int64_t, int64_t> share_of(int64_t count, int rank, int parts) {
  return {divide_up(count * rank, parts), divide_up(count * (rank + 1), parts)};
}

Examples from_arrays(const Batch& all) {
  Examples examples{.from_batch = true};
  const auto rows_of = [&](const Tensor& tensor) -> std::optional<data::RowReader> {
    if (!tensor.defined() || ir::array_of(tensor).rank() == 0) return std::nullopt;
    if (examples.size != kUnknown && tensor.dim(0) != examples.size) {
      fail("the arrays of a data set must have one length, not {} and {}", examples.size,
           tensor.dim(0));
    }
    examples.size = tensor.dim(0);
    return data::RowReader(ir::array_of(tensor));
  };
  const auto for_each_tensor = [](Batch& batch, FunctionRef<void(Tensor&)> visit) {
    for (auto& feed : batch.feeds) visit(feed.second);
    for (Tensor& labels : batch.labels) visit(labels);
    for (Tensor& mask : batch.masks) visit(mask);
  };
  Batch pattern = all;
  std::vector<std::optional<data::RowReader>> sources;
  for_each_tensor(pattern, [&](Tensor& tensor) { sources.push_back(rows_of(tensor)); });
  if (examples.size <= 0) fail("a data set needs at least one example");
  examples.read = [=](Indices rows, std::optional<std::uint64_t> /*seed*/) {
    Batch batch = pattern;
    auto source = sources.begin();
    for_each_tensor(batch, [&](Tensor& tensor) {
      if (*source) tensor = ir::wrap((*source)->gather(rows));
      ++source;
    });
    return batch;
  };
  examples.name = [](int64_t row) { return fmt::format("row {}", row); };
  return examples;
}

/// `count` examples from `first` on, in a random order of them all.
Examples subset(const Examples& all, int64_t first, int64_t count, std::uint64_t seed) {
  Examples part = all;
  part.size = count;
  const auto source = [=, size = all.size](int64_t row) {
    return data::shuffled(first + row, size, seed);
  };
  const auto renumber = [&](auto& by_row) {
    if (by_row) by_row = [source, inner = by_row](int64_t row) { return inner(source(row)); };
  };
  renumber(part.name);
  renumber(part.picture_file);
  renumber(part.placement);
  const auto sources = [source](Indices rows) {
    std::vector<int64_t> mapped;
    mapped.reserve(rows.size());
    for (const int64_t row : rows) mapped.push_back(source(row));
    return mapped;
  };
  part.read = [sources, read = all.read](Indices rows, std::optional<std::uint64_t> augment) {
    return read(sources(rows), augment);
  };
  if (all.read_stored) {
    part.read_stored = [sources, read = all.read_stored](Indices rows) {
      return read(sources(rows));
    };
  }
  return part;
}

}  // namespace

DataLoader::DataLoader(const Examples& examples, const Order& order, int64_t skipped)
    : examples_(examples), order_(order), position_(skipped) {
  if (order.batch_size < 1) fail("the batch size must be 1 or more, not {}", order.batch_size);
  if (!examples.start) return;
  pass_ = examples.start();
  while (skipped-- > 0 && pass_()) {
  }
}

int64_t DataLoader::count() const {
  return pass_ ? kUnknown : (examples_.size - 1) / order_.batch_size + 1;
}

int64_t DataLoader::rows_in(int64_t batch) const {
  return pass_ ? kUnknown : std::min(order_.batch_size, examples_.size - batch * order_.batch_size);
}

Batch DataLoader::read(int64_t batch) const {
  const auto [first, last] = share_of(rows_in(batch), order_.rank, order_.parts);
  std::vector<int64_t> rows;
  for (int64_t i = first; i < last; ++i) {
    const int64_t row = batch * order_.batch_size + i;
    rows.push_back(order_.shuffle ? data::shuffled(row, examples_.size, *order_.shuffle) : row);
  }
  return rows.empty() ? Batch() : examples_.read(rows, order_.augment);
}

std::optional<Batch> DataLoader::next() {
  if (pass_) return pass_();
  if (position_ >= count()) return std::nullopt;
  Batch batch = ahead_.valid() ? ahead_.get() : read(position_);
  if (++position_ < count() && examples_.slow) {
    ahead_ = std::async(std::launch::async, [this, position = position_] {
      const ThreadLimit alone(1);
      return read(position);
    });
  }
  return batch;
}

}  // namespace dataset

Dataset::Dataset(dataset::Examples examples)
    : examples_(std::make_shared<dataset::Examples>(std::move(examples))) {}

Dataset::Dataset(const Batch& examples) : Dataset(dataset::from_arrays(examples)) {}

Dataset::Dataset(std::function<Pass()> start)
    : Dataset(dataset::Examples{.start = std::move(start), .name = [](int64_t row) {
                                  return fmt::format("example {}", row);
                                }}) {}

int64_t Dataset::size() const { return examples_->size; }

Batch Dataset::batch(const std::vector<int64_t>& rows) const {
  if (examples_->start) fail("batches that the caller makes can only be read in order");
  for (const int64_t row : rows) {
    if (row < 0 || row >= size()) fail("there is no example {} among {}", row, size());
  }
  return examples_->read(rows, std::nullopt);
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, std::uint64_t seed) const {
  if (examples_->start) fail("batches that the caller makes cannot be split");
  if (!(fraction > 0 && fraction < 1))
    fail("the fraction must lie between 0 and 1, not {}", fraction);
  const int64_t held = std::max<int64_t>(std::llround(fraction * static_cast<double>(size())), 1);
  if (held >= size()) fail("holding out {} of {} examples leaves none", held, size());
  const std::uint64_t order = data::mix({seed, static_cast<std::uint64_t>(size())});
  return {Dataset(dataset::subset(*examples_, held, size() - held, order)),
          Dataset(dataset::subset(*examples_, 0, held, order))};
}

const std::vector<std::string>& Dataset::classes() const {
  static const std::vector<std::string> kNone;
  return examples_->labels.empty() ? kNone : examples_->labels[0].classes;
}

const std::vector<std::string>& Dataset::notes() const { return examples_->notes; }

void Dataset::describe_in(Graph& graph) const {
  const data::Json& own = examples_->preprocessing;
  if (own.is_null()) return;
  ir::Module& module = *ir::module_of(graph);
  // Arrays are fed as they are, and say nothing new of how tables, text or pictures are.
  const bool are_arrays = own["features"].is_null() && own["text"].is_null() &&
                          own["pictures"].is_null() && own["sound"].is_null();
  data::Json merged = are_arrays ? dataset::stored_preprocessing(module) : data::Json();
  for (const auto& [key, value] : own.members()) merged.set(key, value);
  dataset::move_tokenizer_to_metadata(merged, module);
  dataset::store_preprocessing(module, merged);
}

}  // namespace pullback
