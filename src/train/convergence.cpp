#include "train/convergence.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace pullback::train {

double negligible_loss(const std::vector<eval::Criterion>& criteria, int64_t examples) {
  const bool classes = std::ranges::all_of(criteria, [](const eval::Criterion& criterion) {
    return criterion.task() == eval::TaskType::kClasses ||
           criterion.task() == eval::TaskType::kBinary;
  });
  if (!classes || examples == kUnknown) return -INFINITY;
  // The right class then has about 99%, and no example of a rare class can still be wrong.
  return std::min(0.01, std::numbers::ln2 / static_cast<double>(examples));
}

bool has_converged(const History& history, double negligible, int64_t planned) {
  const std::span<const Epoch> epochs = history.epochs;
  if (epochs.empty()) return false;
  if (epochs.back().loss < negligible) return true;

  // Shorter stretches are mostly noise.
  constexpr size_t kFewestSteps = 30;
  constexpr size_t kFewestEpochs = 3;
  const size_t steps = std::max<size_t>(history.losses.size() / epochs.size(), 1);
  const size_t stretch = std::max(
      {kFewestEpochs, (kFewestSteps + steps - 1) / steps, static_cast<size_t>(planned) / 10});
  if (epochs.size() <= stretch) return false;
  const size_t since_best = history.best_epoch ? epochs.size() - 1 - *history.best_epoch : stretch;
  if (since_best < stretch) return false;
  // Losses that only swing about a level are no plateau: they fall once the learning rate does.
  const auto [low, high] = std::ranges::minmax(epochs.last(stretch + 1), {}, &Epoch::loss);
  if (high.loss - low.loss <= 0.01 * std::abs(low.loss)) return true;
  const bool still_learns =
      history.best_epoch && high.loss < 0.9 * epochs[*history.best_epoch].loss;
  // An early low may be chance. A validation loss that is falling towards it is no overfitting.
  std::vector<double> validated;
  for (const Epoch& epoch : epochs.last(stretch + 1)) {
    if (epoch.validation_loss) validated.push_back(*epoch.validation_loss);
  }
  const bool recovers = !validated.empty() && validated.back() < validated.front();
  return still_learns && !recovers && since_best >= 2 * stretch;
}

}  // namespace pullback::train
