#include "eval/sorted_scores.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pullback::eval {
namespace {

constexpr int64_t kScoreBytes = sizeof(double);

}  // namespace

void SortedScores::spill(const platform::OpenFile& file, int64_t& count) {
  if (recent_.empty()) return;
  std::vector<double> scores = std::exchange(recent_, {});
  std::ranges::sort(scores);
  file.append({reinterpret_cast<const char*>(scores.data()), scores.size() * kScoreBytes});
  file_ = &file;
  runs_.push_back({count, count + std::ssize(scores), {}});
  count += std::ssize(scores);
}

void SortedScores::read_block(Run& run) const {
  constexpr int64_t kBlockScores = 512;
  run.block.resize(std::min(kBlockScores, run.end - run.first));
  run.end -= std::ssize(run.block);
  file_->read(reinterpret_cast<std::byte*>(run.block.data()), std::ssize(run.block) * kScoreBytes,
              run.end * kScoreBytes);
}

void SortedScores::start_reading() {
  for (Run& run : runs_) read_block(run);
  std::ranges::sort(recent_);
  if (!recent_.empty()) runs_.push_back({0, 0, std::exchange(recent_, {})});
  std::ranges::make_heap(runs_, is_below);
}

double SortedScores::largest() const { return runs_.empty() ? -INFINITY : runs_[0].block.back(); }

int64_t SortedScores::take(double score) {
  int64_t count = 0;
  for (; !runs_.empty() && largest() == score; ++count) {
    std::ranges::pop_heap(runs_, is_below);
    Run& run = runs_.back();
    run.block.pop_back();
    if (run.block.empty() && run.first < run.end) read_block(run);
    if (run.block.empty()) {
      runs_.pop_back();
    } else {
      std::ranges::push_heap(runs_, is_below);
    }
  }
  return count;
}

}  // namespace pullback::eval
