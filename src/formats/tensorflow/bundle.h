#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/tensorflow/sstable.h"
#include "platform/atomic_file.h"
#include "platform/mapped_file.h"
#include "tensor/array.h"

namespace pullback::tensorflow {

/// Where a checkpoint keeps a variable.
struct CheckpointKey {
  std::string key;
  /// Of a partitioned variable, its part of the tensor, as in "10 4 0,5:-". Otherwise empty.
  std::string slice = {};

  friend bool operator==(const CheckpointKey&, const CheckpointKey&) = default;
};

/// A checkpoint: PREFIX.index, and the shards PREFIX.data-00000-of-0000N.
class Bundle {
 public:
  /// Its files must lie in the folder of the `graph` file.
  Bundle(const std::filesystem::path& graph, std::string prefix, bool in_place);

  /// Its shards and then its index, if it were called `prefix`.
  [[nodiscard]] std::vector<std::filesystem::path> files(const std::string& prefix) const;

  [[nodiscard]] bool contains(std::string_view key) const { return index_.contains(key); }

  /// That of the tensor's bytes; zero for one that is stored in slices.
  [[nodiscard]] std::uint32_t checksum(const std::string& key) const;

  /// Checks the tensor's checksum. It stays mapped, unless it is spread over shards.
  [[nodiscard]] Array read(const CheckpointKey& place) const;

  /// Writes the checkpoint again under `prefix`, with the same shards and these values changed.
  void write(const std::string& prefix, const std::vector<std::pair<CheckpointKey, Array>>& changed,
             platform::FileSet& set) const;

 private:
  struct BundleEntry;

  [[nodiscard]] BundleEntry entry(const std::string& key) const;
  [[nodiscard]] std::string_view stored_bytes(const BundleEntry& entry) const;
  [[nodiscard]] Array read_stored(const BundleEntry& entry) const;
  [[nodiscard]] Array read_whole(const std::string& key) const;
  /// The new contents of stored entries, by key.
  [[nodiscard]] std::map<std::string, Array> apply(
      const std::vector<std::pair<CheckpointKey, Array>>& changed) const;

  std::string prefix_;
  SSTable index_;
  std::vector<std::shared_ptr<const platform::MappedFile>> shards_;
};

}  // namespace pullback::tensorflow
