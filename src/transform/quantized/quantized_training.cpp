#include "transform/quantized/quantized_training.h"

#include <algorithm>

#include "analysis/real_values.h"
#include "dataset/examples.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "graph/rewrite.h"
#include "ops/rules.h"
#include "pullback/ops/nn.h"
#include "tensor/parallel.h"
#include "transform/quantized/float_twin.h"

namespace pullback::transform {
namespace {

using analysis::QuantizedWeight;
using ir::Value;

ir::Values values_of(const Tensors& tensors) {
  ir::Values values;
  for (const Tensor& tensor : tensors) values.push_back(ir::value_of(tensor));
  return values;
}

/// An output of integers counts as its real values, so that its file decides if its scale is fixed.
ir::Values roots_of(const Graph& graph, const Tensors& more) {
  ir::Values roots = values_of(more);
  for (const Value* output : ir::module_of(graph)->outputs())
    roots.push_back(analysis::real_value(output));
  return roots;
}

TwinOptions twin_options(const QuantizedTraining::Options& options) {
  const ir::Values trained = values_of(options.parameters);
  return {TwinOptions::kTraining,
          values_of(options.outputs),
          {trained.begin(), trained.end()},
          options.rank,
          options.rank > 0 ? lora_scale(options.rank, options.alpha) : 0,
          options.seed};
}

Tensor current(const Tensor& stored) {
  return ir::wrap(ir::module_of(stored)->read(*ir::slot_of(ir::value_of(stored))));
}

size_t hash_of(const Tensor& stored) {
  const Array flat = contiguous(ir::array_of(current(stored)));
  return std::hash<std::string_view>()({flat.as<char>(), flat.byte_size()});
}

/// Runs a graph on a random sample of some examples, which is the same each time.
class Calibration {
 public:
  Calibration(const Dataset& examples, int64_t batch_size, int threads)
      : examples_(examples), batch_size_(batch_size), threads_(threads) {}

  /// Hands `use` the `fetches` of each batch, until it returns false. `results` tell the axis of
  /// the examples.
  void run(const Tensors& results, const Tensors& fetches,
           FunctionRef<bool(const Tensors&)> use) const {
    ir::Module& module = *ir::module_of(fetches[0]);
    const int64_t size = std::clamp<int64_t>(examples_.size() / 10, 256, 2048);
    const analysis::BatchAxes axes(values_of(results));
    const ir::Values wanted = values_of(fetches);
    runtime::Runner runner(module.shared_from_this(), {.threads = threads_, .seed = 0});
    dataset::DataLoader batches(dataset::examples_of(examples_), {batch_size_, 0});
    for (int64_t done = 0; done < size; done += batch_size_) {
      const std::optional<Batch> batch = batches.next();
      if (!batch) return;
      const dataset::ResolvedBatch resolved = dataset::resolve(module, *batch);
      const dataset::MicroBatches micro_batches(resolved.feeds, axes);
      for (int64_t index = 0; index < micro_batches.count(); ++index) {
        std::vector<runtime::Feed> feeds = micro_batches.feeds(index);
        Tensors found;
        for (Datum& datum : runner.run(feeds, wanted)) found.push_back(ir::wrap(std::move(datum)));
        if (!use(found)) return;
      }
    }
  }

 private:
  const Dataset& examples_;
  int64_t batch_size_;
  int threads_;
};

}  // namespace

struct QuantizedTraining::State {
  State(const Graph& graph, const Options& given)
      : graph(graph),
        parameters(values_of(given.parameters)),
        options(twin_options(given)),
        found(*ir::module_of(graph), roots_of(graph, given.outputs)),
        twin(*ir::module_of(graph), found, options) {
    for (const auto& entry : twin.stored)
      first_hashes[ir::value_of(entry.second)] = hash_of(entry.second);
    for (const FloatTwin::Adapted& one : twin.adapted)
      first_hashes[ir::value_of(one.thin.b)] = hash_of(one.thin.b);
    hashes = first_hashes;
  }

  [[nodiscard]] bool has_changed(const Tensor& in_twin) const {
    return hashes.at(ir::value_of(in_twin)) != first_hashes.at(ir::value_of(in_twin));
  }

  /// A weight's master if that has changed; undefined otherwise.
  [[nodiscard]] Tensor new_master(const QuantizedWeight& weight) const {
    const auto master = twin.stored.find(weight.stored);
    const bool changed =
        !weight.is_exposed && master != twin.stored.end() && has_changed(master->second);
    return changed ? current(master->second) : Tensor();
  }

  void refit_activations(const Calibration& calibration, StoredChanges& changes) const;
  void merge_adapters(const Calibration& calibration, StoredChanges& changes) const;
  [[nodiscard]] std::map<const Value*, Tensor> least_scales(const StoredChanges& changes) const;
  void write_weights(StoredChanges& changes) const;

  Graph graph;
  ir::Values parameters;
  TwinOptions options;
  analysis::Quantization found;
  FloatTwin twin;
  /// Of the twin's weights: at the start, and when `latest` was made.
  std::map<const Value*, size_t> first_hashes;
  std::map<const Value*, size_t> hashes;
  std::optional<Graph> latest;
};

void QuantizedTraining::State::refit_activations(const Calibration& calibration,
                                                 StoredChanges& changes) const {
  if (twin.watched.empty()) return;
  const ir::Scope temporary(ir::temporary_nodes(*twin.module));
  Tensors fetches;
  std::vector<ObservedRange> seen;
  for (const auto& [levels, floats] : twin.watched) {
    const ActivationGrid& grid = twin.grids.at(levels);
    const Tensor x = astype(floats, DType::kFloat32);
    fetches.insert(fetches.end(),
                   {min(x), max(x), mean(square(x - clip(x, grid.bottom(), grid.top())))});
    seen.push_back({&grid});
  }
  double count = 0;
  calibration.run(twin.results, fetches, [&](const Tensors& found) {
    ++count;
    for (size_t i = 0; i < seen.size(); ++i) {
      seen[i].lowest = std::min(seen[i].lowest, found[3 * i].item<double>());
      seen[i].highest = std::max(seen[i].highest, found[3 * i + 1].item<double>());
      seen[i].clipping += (found[3 * i + 2].item<double>() - seen[i].clipping) / count;
    }
    return true;
  });
  std::map<const analysis::SharedGrid*, std::vector<ObservedRange>> shared;
  std::map<const analysis::SharedGrid*, size_t> members;
  for (const ObservedRange& one : seen) shared[one.grid->shared].push_back(one);
  for (const auto& entry : twin.grids) ++members[entry.second.shared];
  for (const auto& [grid, ranges] : shared) refit(ranges, ranges.size() == members[grid], changes);
}

void QuantizedTraining::State::merge_adapters(const Calibration& calibration,
                                              StoredChanges& changes) const {
  constexpr int64_t kEnoughRows = 1024;
  const ir::Scope temporary(ir::temporary_nodes(*twin.module));
  // Layers that read one input share its products.
  std::map<std::pair<const Value*, int64_t>, size_t> places;
  Tensors fetches;
  const auto key_of = [](const FloatTwin::Adapted& one) {
    return std::pair(one.inputs.empty() ? nullptr : ir::value_of(one.inputs[0]), one.matrix.block);
  };
  Tensor rows = scalar(0, DType::kInt64);
  for (const FloatTwin::Adapted& one : twin.adapted) {
    if (one.matrix.block == 0 || one.inputs.empty() ||
        !places.try_emplace(key_of(one), fetches.size()).second) {
      continue;
    }
    fetches.push_back(feature_products(one.matrix, one.inputs[0]));
    rows = maximum(rows, floor_divide(size_of(one.inputs[0]), one.matrix.rows));
  }
  Tensors sums;
  if (!fetches.empty()) {
    fetches.push_back(rows);
    calibration.run(twin.results, fetches, [&](const Tensors& found) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + found[i];
      if (sums.empty()) sums = found;
      return sums.back().item<int64_t>() < kEnoughRows;
    });
  }
  for (const FloatTwin::Adapted& one : twin.adapted) {
    if (!has_changed(one.thin.b)) continue;
    const QuantizedWeight& weight = found.weights.at(one.levels);
    const WeightGrid grid(found, weight);
    const Tensor left = current(one.thin.a) * options.lora_scale;
    const Tensor right = current(one.thin.b);
    // The product is made in the weight's own order.
    const Tensor change = one.matrix.is_transposed
                              ? transpose(matmul(transpose(right), transpose(left)))
                              : matmul(left, right);
    const auto place = places.find(key_of(one));
    const WeightLevels fitted = with_change(grid, one.matrix, change,
                                            place != places.end() ? sums[place->second] : Tensor(),
                                            weight.scale->type.dtype);
    grid.write(fitted, is_float(weight.stored->type.dtype) ? grid.values(fitted) : Tensor(),
               changes);
  }
}

/// By a weight's first scale, what that must be for the layer's bias to fit in an int32.
std::map<const Value*, Tensor> QuantizedTraining::State::least_scales(
    const StoredChanges& changes) const {
  constexpr double kLargestLevel = 0x1.fp30;  // With room for the layer's own sums.
  std::map<const Value*, Tensor> least;
  for (const auto& [levels, bias] : found.weights) {
    const Tensor master = new_master(bias);
    if (bias.layer_scales.empty() || bias.dtype != DType::kInt32 || !master.defined()) continue;
    const Value* input = bias.layer_scales[0];
    const Array scale = changes.contains(input) ? changes.at(input) : analysis::constant_of(input);
    const Tensor needed = ravel(abs(master)) / (scale.item() * kLargestLevel);
    const Value* own = bias.layer_scales[1];
    least[own] = product(*own->type.shape) == 1 ? max(needed) : needed;
  }
  return least;
}

void QuantizedTraining::State::write_weights(StoredChanges& changes) const {
  const std::map<const Value*, Tensor> least = least_scales(changes);
  ir::ValueSet quantized;
  for (const auto& [levels, weight] : found.weights) {
    if (!weight.is_exposed) quantized.insert(weight.stored);
    const Tensor master = new_master(weight);
    if (weight.is_bias() || !master.defined()) continue;
    const WeightGrid grid(found, weight);
    grid.write(grid.fit(master, least.contains(weight.scale) ? least.at(weight.scale) : Tensor()),
               master, changes);
  }
  for (const auto& [levels, bias] : found.weights) {
    if (bias.is_bias()) WeightGrid(found, bias).write_bias(new_master(bias), changes);
  }
  for (const auto& [original, copy] : twin.stored) {
    if (!quantized.contains(original) && has_changed(copy))
      changes[original] = ir::array_of(current(copy));
  }
}

bool QuantizedTraining::applies_to(const Graph& graph) {
  return !analysis::Quantization(*ir::module_of(graph), roots_of(graph, {})).empty();
}

QuantizedTraining::QuantizedTraining(const Graph& graph, const Options& options)
    : state_(std::make_shared<State>(graph, options)) {}

Graph QuantizedTraining::twin() const { return ir::wrap(state_->twin.module); }
Tensors QuantizedTraining::outputs() const { return state_->twin.results; }

Tensors QuantizedTraining::parameters() const {
  ir::ValueSet left_out;
  for (const auto& [levels, weight] : state_->found.weights) {
    if (state_->options.rank > 0 && !weight.is_exposed) left_out.insert(weight.stored);
  }
  Tensors all;
  for (const Value* parameter : state_->parameters) {
    const auto found = state_->twin.stored.find(parameter);
    if (found != state_->twin.stored.end() && !left_out.contains(parameter))
      all.push_back(found->second);
  }
  return all;
}

Tensors QuantizedTraining::thin_matrices() const {
  Tensors all;
  for (const FloatTwin::Adapted& one : state_->twin.adapted)
    all.insert(all.end(), {one.thin.a, one.thin.b});
  return all;
}

int64_t QuantizedTraining::master_count() const {
  return std::ranges::count_if(state_->found.weights, [&](const auto& entry) {
    return state_->options.rank == 0 && state_->options.trained.contains(entry.second.stored);
  });
}

Graph QuantizedTraining::quantized(const Dataset& examples, int64_t batch_size, int threads) {
  State& state = *state_;
  const ThreadLimit limit(threads);
  for (auto& [value, hash] : state.hashes) {
    const size_t now = hash_of(ir::wrap(value));
    if (std::exchange(hash, now) != now) state.latest.reset();
  }
  if (state.latest) return *state.latest;
  StoredChanges changes;
  if (state.hashes != state.first_hashes) {
    const Calibration calibration(examples, batch_size, threads);
    state.refit_activations(calibration, changes);
    state.merge_adapters(calibration, changes);
    state.write_weights(changes);
  }
  std::unordered_map<const ir::Slot*, Array> by_slot;
  for (const auto& [value, array] : changes) by_slot[ir::slot_of(value)] = array;
  // A graph has taken small integers such as zero points for facts, so they change only in a copy.
  const auto edit = [&](const ir::Slot& original, ir::Slot& copy) {
    if (!by_slot.contains(&original)) return;
    copy.value = by_slot.at(&original);
    copy.modified = true;
  };
  return *(state.latest =
               ir::wrap(ir::copy_module(*ir::module_of(state.graph), {}, nullptr, edit)));
}

}  // namespace pullback::transform
