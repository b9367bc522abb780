#include "tasks/text_predictions.h"

#include <algorithm>

#include "analysis/embeddings.h"
#include "dataset/embedding_pairs.h"
#include "dataset/micro_batches.h"
#include "eval/pair_losses.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "runtime/feeds.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

/// The tags of one batch's examples, as their words are written: in a list, or between spaces.
class TagWriter {
 public:
  explicit TagWriter(const dataset::LabelInfo& info)
      : info_(info), outside_(std::ranges::find(info.classes, "O") - info.classes.begin()) {
    if (outside_ == info.classes.size()) outside_ = 0;
  }

  /// `choices` has the class of each token.
  void add(const Batch& batch, const Array& choices) {
    const Array words = clone(ir::array_of(batch.labels[0]));
    const Array chosen = clone(choices, DType::kInt64);
    if (chosen.shape != words.shape)
      fail("tags need scores for each token, but the output has them for {}",
           to_string(chosen.shape));
    const Dims counts = ir::array_of(batch.labels[1]).to_ints();
    // A word that has no token, such as a control character, is in no entity.
    std::vector<size_t> tags(std::reduce(counts.begin(), counts.end()), outside_);
    for (int64_t i = 0; i < words.size(); ++i) {
      if (const int64_t word = words.as<int64_t>()[i]; word >= 0)
        tags[word - words_done_] = chosen.as<int64_t>()[i];
    }
    words_done_ += std::ssize(tags);
    std::span<const size_t> rest = tags;
    for (const int64_t count : counts) {
      cells.push_back(cell_of(rest.first(count)));
      rest = rest.subspan(count);
    }
  }

  std::vector<std::string> cells;

 private:
  [[nodiscard]] std::string cell_of(std::span<const size_t> tags) const {
    const bool is_list = info_.details["lists"].flag();
    std::string text;
    for (const size_t tag : tags) {
      const std::string number = std::to_string(tag);
      const std::string& name = tag < info_.classes.size() ? info_.classes[tag] : number;
      if (!text.empty()) text += is_list ? ", " : " ";
      text += is_list && name != number ? data::Json(name).dump() : name;
    }
    return is_list ? '[' + text + ']' : text;
  }

  const dataset::LabelInfo& info_;
  size_t outside_;
  int64_t words_done_ = 0;
};

}  // namespace

std::optional<Results> predict_text(runtime::Runner& runner, const dataset::Examples& examples,
                                    int64_t batch_size, const Monitor& monitor) {
  if (examples.labels.empty()) return std::nullopt;
  const dataset::LabelInfo& info = examples.labels[0];
  const bool has_tags = info.kind == dataset::LabelKind::kTags;
  if (!has_tags && !dataset::compares_embeddings(info.kind)) return std::nullopt;
  ir::Module& module = runner.module();
  const ir::Scope temporary(ir::temporary_nodes(module));
  const Tensor output = ir::wrap(dataset::output_for(module, info));
  const Tensor fetched = has_tags ? argmax(output, -1) : analysis::unit_embeddings(output);
  const ir::Values fetches = {ir::value_of(fetched)};
  const analysis::BatchAxes axes(fetches);

  TagWriter tags(info);
  Tensors similarities;
  dataset::DataLoader batches(examples, {batch_size});
  for (int64_t done = 0; const std::optional<Batch> batch = batches.next(); done += batch_size) {
    advance_or_stop(monitor, {"running", done, examples.size});
    std::vector<runtime::Feed> feeds = runtime::resolve(module, batch->feeds);
    const auto result =
        std::get<Array>(dataset::run_in_micro_batches(runner, feeds, fetches, axes)[0]);
    if (has_tags) {
      tags.add(*batch, result);
    } else {
      similarities.push_back(eval::cosines(reshape(ir::wrap(result), {-1, 2 * result.shape[1]})));
    }
  }
  Results results{.by_example = true};
  if (has_tags) {
    results.arrays = {{info.columns.empty() ? "tags" : info.columns[0],
                       ir::wrap(Array::from_strings(tags.cells, {examples.size}))}};
  } else {
    results.arrays = {{"similarity", concatenate(similarities)}};
  }
  return results;
}

}  // namespace pullback::tasks
