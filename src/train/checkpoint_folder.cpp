#include "train/checkpoint_folder.h"

#include <algorithm>
#include <cstdio>

#include "tensor/fail.h"

namespace pullback::train {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";

CheckpointFolder::CheckpointFolder(fs::path path, bool writer) : path_(std::move(path)) {
  if (!writer) return;
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail("{}: cannot make the folder: {}", path_.string(), error.message());
  const int refusal = lock_.emplace(path_ / "pullback.lock", false).error();
  if (refusal == EWOULDBLOCK) fail("{}: the folder is in use by another run", path_.string());
  if (refusal != 0) platform::cannot_write(path_, refusal);
  // Remove the files that a killed run left half written.
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(platform::Staging::kSuffix))
      platform::Staging::clear(path_ / entry.path().stem());
  }
}

void CheckpointFolder::check(const fs::path& path, bool resume) {
  const CheckpointFolder folder(path, true);
  if (!resume) folder.expect_none();
}

std::vector<fs::path> CheckpointFolder::files() const {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    // Only the very names that `path_for` gives, since a user's copy is not ours to remove.
    long long epoch = 0;
    long long step = 0;
    const fs::path name = entry.path().filename();
    const bool named = std::sscanf(name.c_str(), "checkpoint-%18lld-%18lld", &epoch, &step) == 2 &&
                       name == path_for(epoch, step).filename();
    if (named && entry.is_regular_file(ignored)) found.push_back(entry);
  }
  std::ranges::sort(found);
  return found;
}

void CheckpointFolder::expect_none() const {
  if (files().empty()) return;
  fail("{}: it holds the checkpoints of an earlier run; resume that, or choose another folder",
       path_.string());
}

fs::path CheckpointFolder::path_for(int64_t epoch, int64_t step) const {
  return path_ / fmt::format("{}{:06}-{:010}.safetensors", kPrefix, epoch, step);
}

void CheckpointFolder::prune(const fs::path& newest, size_t kept) const {
  const std::vector<fs::path> all = files();
  const size_t older = std::ranges::lower_bound(all, newest) - all.begin();
  std::error_code ignored;
  for (size_t i = 0; kept > 0 && i + kept <= older; ++i) fs::remove(all[i], ignored);
}

}  // namespace pullback::train
