#include "train/peer_group.h"

#include <algorithm>
#include <array>

#include "eval/criterion.h"
#include "tensor/fail.h"

namespace pullback::train {

/// Each field is summed over the peers.
struct PeerGroup::Message {
  static constexpr int64_t kSize = 32;

  double senders = 1;
  double failed = 0;
  double diverged = 0;  ///< Those of `failed` whose numbers are not finite.
  double topic = 0;
  double squared_topic = 0;
  std::array<double, kSize - 5> numbers = {};

  [[nodiscard]] bool has_one_topic() const { return senders * squared_topic == topic * topic; }
};

PeerGroup::PeerGroup(Peers peers) : peers_(std::move(peers)) {
  static_assert(sizeof(Message) == Message::kSize * sizeof(double));
  if (peers_.rank < 0 || peers_.rank >= peers_.count || (!alone() && !peers_.sum)) {
    fail("peers need a rank below their count, and a way to add up");
  }
}

void PeerGroup::exchange(void* data, int64_t size, DType dtype) {
  try {
    peers_.sum(data, size, dtype);
  } catch (...) {
    failure_is_shared_ = true;
    throw;
  }
}

void PeerGroup::all_reduce(Topic topic, std::span<double> numbers) {
  if (alone()) return;
  const auto code = static_cast<double>(topic);
  do {
    Message message{.topic = code, .squared_topic = code * code};
    const size_t count = std::min(numbers.size(), message.numbers.size());
    std::copy_n(numbers.begin(), count, message.numbers.begin());
    exchange(&message, Message::kSize, DType::kFloat64);
    if (message.failed > 0) {
      failure_is_shared_ = true;
      const std::string cause = first_cause(nullptr);
      if (message.diverged == message.failed) throw eval::Diverged(cause);
      throw Error(cause);
    }
    if (!message.has_one_topic()) {
      failure_is_shared_ = true;
      fail("the peers are out of step; each must make the same calls, with as many batches");
    }
    std::copy_n(message.numbers.begin(), count, numbers.begin());
    numbers = numbers.subspan(count);
  } while (!numbers.empty());
}

double PeerGroup::sum(Topic topic, double number) {
  all_reduce(topic, {&number, 1});
  return number;
}

void PeerGroup::all_reduce_arrays(std::span<const Array> vectors) {
  if (alone()) return;
  constexpr int64_t kBucket = 1 << 20;
  for (const Array& vector : vectors) {
    for (int64_t start = 0; start < vector.size(); start += kBucket) {
      const Array bucket = vector.narrowed(0, start, std::min(kBucket, vector.size() - start));
      exchange(bucket.data, bucket.size(), bucket.dtype);
    }
  }
}

void PeerGroup::require_same(const std::vector<Setting>& settings) {
  if (alone()) return;
  std::vector<double> own;
  for (const Setting& setting : settings) {
    // With 32 bits, a sum is exact.
    own.push_back(static_cast<std::uint32_t>(std::hash<std::string>()(setting.value)));
  }
  std::vector<double> sums = own;
  sums.push_back(1);
  all_reduce(Topic::kSettings, sums);
  // A peer whose hash is the mean of the others' sees no difference, so the findings are shared.
  std::vector<double> differs;
  for (size_t i = 0; i < own.size(); ++i) differs.push_back(sums[i] != own[i] * sums.back());
  all_reduce(Topic::kSettings, differs);
  for (size_t i = 0; i < own.size(); ++i) {
    if (differs[i] == 0) continue;
    failure_is_shared_ = true;
    fail("the peers differ in {}; each must start with the same model and options",
         settings[i].name);
  }
}

void PeerGroup::share_failure(const std::exception_ptr& thrown) {
  failure_is_shared_ = true;
  Message message{.failed = 1};
  std::string cause = "an unknown exception";
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    cause = error.what();
    message.diverged = dynamic_cast<const eval::Diverged*>(&error) != nullptr;
  } catch (...) {
  }
  try {
    exchange(&message, Message::kSize, DType::kFloat64);
    first_cause(&cause);
  } catch (const std::exception&) {
    // The peers are out of reach. The caller's own error says more than this one.
  }
}

std::string PeerGroup::first_cause(const std::string* cause) {
  std::vector<double> failed(peers_.count);
  failed[rank()] = cause != nullptr;
  exchange(failed.data(), peers_.count, DType::kFloat64);
  const auto first = std::ranges::find_if(failed, [](double x) { return x > 0; }) - failed.begin();
  std::vector<double> characters(2000);
  if (cause != nullptr && first == rank()) {
    std::copy_n(cause->begin(), std::min(cause->size(), characters.size()), characters.begin());
  }
  exchange(characters.data(), std::ssize(characters), DType::kFloat64);
  return fmt::format("rank {} failed: {}", first,
                     std::string(characters.begin(), std::ranges::find(characters, 0.0)));
}

}  // namespace pullback::train
