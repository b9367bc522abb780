#include "analysis/position_limit.h"

#include <algorithm>

#include "analysis/trial_run.h"
#include "graph/all_ops.h"

namespace pullback::analysis {
namespace {

using RowMaker = FunctionRef<Array(const ir::Value*, int64_t)>;

/// The size of each result for one text; nothing if that fails.
std::vector<int64_t> sizes_for(TrialRun& trial, int64_t tokens, RowMaker row_for) {
  for (auto& [input, datum] : trial.feeds) {
    const Array row = row_for(input, tokens);
    const std::optional<Dims>& shape = input->type.shape;
    if (row.defined() && shape) datum = row.broadcast({std::max<int64_t>((*shape)[0], 1), tokens});
  }
  std::vector<int64_t> sizes;
  for (const Array& result : trial.run().value_or(std::vector<Array>()))
    sizes.push_back(result.defined() ? result.size() : 0);
  return sizes;
}

/// The length of the table that `node` takes rows or a slice from; 0 for any other node.
int64_t table_length(const ir::Node& node) {
  if (!node.is(ops::kTake, ops::kSlice)) return 0;
  const ir::Type& table = node.inputs[0]->type;
  if (!table.is_static() || table.shape->size() < 2) return 0;
  return node.is(ops::kTake) ? (*table.shape)[0] : std::ranges::max(*table.shape);
}

}  // namespace

int64_t position_limit(const ir::Values& outputs, int64_t wanted, RowMaker row_for) {
  constexpr int64_t kLargestOffset = 2;
  ir::Values lookups;
  int64_t longest = 0;
  // Positions are added before the first layer, so that trying them costs little.
  for (const ir::Node* node : Computation(outputs).nodes) {
    if (node->is(ops::kMatmul)) break;
    const int64_t length = table_length(*node);
    if (length == 0 || (node->is(ops::kTake) && length - kLargestOffset >= wanted)) continue;
    lookups.push_back(node->output());
    longest = std::max(longest, length);
  }
  if (lookups.empty()) return wanted;

  // A lookup of positions gives a row for each token. One of distances gives more.
  TrialRun all(Computation(lookups), 1);
  const std::vector<int64_t> two = sizes_for(all, 2, row_for);
  const std::vector<int64_t> three = sizes_for(all, 3, row_for);
  ir::Values positions;
  std::vector<int64_t> widths;
  for (size_t i = 0; i < std::min(two.size(), three.size()); ++i) {
    if (3 * two[i] != 2 * three[i]) continue;
    positions.push_back(lookups[i]);
    widths.push_back(two[i] / 2);
  }
  if (positions.empty()) return wanted;

  TrialRun trial(Computation(positions), 1);
  const auto fits = [&](int64_t tokens) {
    return std::ranges::equal(sizes_for(trial, tokens, row_for), widths,
                              [&](int64_t size, int64_t width) { return size == tokens * width; });
  };
  int64_t too_many = std::min(wanted, longest + 1);
  if (fits(too_many)) return wanted;
  int64_t most = 3;
  while (most + 1 < too_many) {
    const int64_t middle = (most + too_many) / 2;
    (fits(middle) ? most : too_many) = middle;
  }
  return std::min(most, wanted);
}

}  // namespace pullback::analysis
