// The values that a plan computes once: folded, rearranged and packed weights.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "graph/backend.h"
#include "graph/module.h"

namespace pullback::runtime {

/// A stored value as it was at some moment.
struct Snapshot {
  Array value;
  std::uint64_t version;
};
using Snapshots = std::unordered_map<const ir::Slot*, Snapshot>;

using Constants = std::vector<std::shared_ptr<const Datum>>;

int64_t bytes_of(const Constants& constants);

/// The slots from which `values` follow.
std::vector<const ir::Slot*> slots_behind(const ir::Values& values);

/// Shares constants between the plans of a graph's sessions, so that validation does not pack the
/// trainer's frozen weights again. One is known by how it is computed and from
/// which versions, so a stale one is never found; it lives for as long as a plan holds it.
class ConstantPool {
 public:
  explicit ConstantPool(const ir::Backend& backend) : backend_(backend) {}

  /// The pool that this graph's sessions on this backend have, or else a new one.
  static std::shared_ptr<ConstantPool> of(const ir::Module& graph, const ir::Backend& backend);

  /// Makes `constants` those for `values`, computing the ones that no plan has.
  void update(const ir::Values& values, const Snapshots& stored, Constants& constants);

 private:
  const ir::Backend& backend_;
  platform::TurnMutex turn_;  ///< Held through `update`, so that no constant is computed twice.
  platform::Mutex mutex_;  ///< Held besides while `known_` changes, so that a fork finds it whole.
  std::unordered_map<std::string, std::weak_ptr<const Datum>> known_;
};

}  // namespace pullback::runtime
