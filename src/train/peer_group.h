#pragma once

#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pullback/train.h"
#include "tensor/array.h"

namespace pullback::train {

/// All-reduce between peers, in which no peer waits for one that has failed.
///
/// Every message but those of `all_reduce_arrays` has one size, and room to say that its sender
/// failed. So a peer that throws sends one more, which meets whatever message the others send next.
class PeerGroup {
 public:
  /// What a message is for. Peers that send different topics are out of step.
  enum class Topic : std::uint8_t { kSettings, kBatch, kLoss, kLayouts, kUpdate, kUpdated, kFit };

  struct Setting {
    std::string_view name;
    std::string value;
  };

  explicit PeerGroup(Peers peers);

  [[nodiscard]] int rank() const { return peers_.rank; }
  [[nodiscard]] bool alone() const { return peers_.count == 1; }

  /// Does `work`, which must end with an all-reduce. If it throws on one peer, it throws on all.
  template <class Work>
  auto together(const Work& work) {
    if (alone()) return work();
    failure_is_shared_ = false;
    try {
      return work();
    } catch (...) {
      if (!failure_is_shared_) share_failure(std::current_exception());
      throw;
    }
  }

  /// Replaces each number by its sum over all peers.
  void all_reduce(Topic topic, std::span<double> numbers);
  [[nodiscard]] double sum(Topic topic, double number);
  /// `all_reduce` for vectors of f32 or f64. Nothing that can fail may come between an `all_reduce`
  /// and it.
  void all_reduce_arrays(std::span<const Array> vectors);
  /// Fails on all peers, naming the setting, unless they have the same values.
  void require_same(const std::vector<Setting>& settings);

 private:
  struct Message;

  void exchange(void* data, int64_t size, DType dtype);
  void share_failure(const std::exception_ptr& thrown);
  /// The rank and the `cause` of the first peer that gives one.
  std::string first_cause(const std::string* cause);

  Peers peers_;
  /// Whether the others know of the exception in flight, or cannot be told.
  bool failure_is_shared_ = false;
};

}  // namespace pullback::train
