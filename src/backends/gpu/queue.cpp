#include "backends/gpu/queue.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "tensor/dims.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::gpu {
namespace {

/// The first batch after a wait is short, so that the device soon has work. The next ones double.
constexpr size_t kFirstBatch = 16;
constexpr size_t kLongestBatch = 256;
constexpr size_t kShortestRecording = 3;
constexpr int kSightingsBeforeRecording = 3;
constexpr size_t kMostRecordings = 512;
constexpr size_t kMostSighted = 16 * kMostRecordings;

constexpr size_t kPinnedBytes = size_t{32} << 20;
/// A long copy goes in pieces, so that the device moves one while the host fills the next.
constexpr size_t kPiece = size_t{2} << 20;

void copy_bytes(const std::byte* from, std::span<std::byte> to) {
  constexpr int64_t kBlock = 256 << 10;
  const int64_t blocks = std::ssize(to) / kBlock;
  const auto workers = static_cast<int>(std::clamp<int64_t>(blocks, 1, thread_count()));
  parallel(workers, std::ssize(to), [&](const Share& share) {
    std::memcpy(to.data() + share.begin, from + share.begin, share.end - share.begin);
  });
}

}  // namespace

void CommandQueue::Copy::start(std::span<const Word> arguments) {
  if (uploads)
    return driver.upload(address_of(arguments[0]), address_of(arguments[1]), arguments[2]);
  driver.download(address_of(arguments[0]), address_of(arguments[1]), arguments[2]);
}

CommandQueue::CommandQueue(Driver& driver, std::function<void()> prepare)
    : driver_(driver),
      prepare_(std::move(prepare)),
      batch_size_(kFirstBatch),
      pinned_(driver.allocate_pinned(kPinnedBytes)) {}

void CommandQueue::push(Routine& routine, std::span<const Word> arguments) {
  commands_.insert(commands_.end(), {word_of(&routine), arguments.size()});
  commands_.insert(commands_.end(), arguments.begin(), arguments.end());
  if (++count_ < batch_size_) return;
  batch_size_ = std::min(2 * batch_size_, kLongestBatch);
  submit();
}

std::byte* CommandQueue::stage(size_t size) {
  if (staged_ + size > kPinnedBytes) finish();
  return pinned_ + std::exchange(staged_, staged_ + round_up(static_cast<int64_t>(size), 64));
}

void CommandQueue::upload(std::span<const std::byte> host, std::byte* to) {
  for (size_t done = 0; done < host.size(); done += kPiece) {
    const size_t size = std::min(kPiece, host.size() - done);
    std::byte* pinned = stage(size);
    copy_bytes(host.data() + done, {pinned, size});
    push(upload_, std::array{word_of(pinned), word_of(to + done), Word{size}});
    if (size == kPiece) submit();
  }
}

void CommandQueue::download(const std::byte* from, std::span<std::byte> host) {
  for (size_t done = 0; done < host.size(); done += kPiece) {
    const size_t size = std::min(kPiece, host.size() - done);
    std::byte* pinned = stage(size);
    deliveries_.push_back({pinned, host.subspan(done, size)});
    push(download_, std::array{word_of(from + done), word_of(pinned), Word{size}});
  }
}

void CommandQueue::start_each() {
  for (std::span<const Word> rest = commands_; !rest.empty(); rest = rest.subspan(2 + rest[1]))
    reinterpret_cast<Routine*>(rest[0])->start(rest.subspan(2, rest[1]));
}

Routine* CommandQueue::recording() {
  if (count_ < kShortestRecording || !driver_.records()) return nullptr;
  if (recorded_ == kMostRecordings) {
    driver_.wait();
    recordings_.clear();
    recorded_ = 0;
  } else if (recordings_.size() == kMostSighted) {
    std::erase_if(recordings_, [](const auto& entry) { return !entry.second.routine; });
  }
  const std::string_view bytes(reinterpret_cast<const char*>(commands_.data()),
                               commands_.size() * sizeof(Word));
  Recording& known = recordings_[std::hash<std::string_view>()(bytes)];
  if (known.sightings < kSightingsBeforeRecording &&
      ++known.sightings == kSightingsBeforeRecording) {
    known.commands = commands_;
    known.routine = driver_.record([&] { start_each(); });
    recorded_ += known.routine ? 1 : 0;
  }
  return known.commands == commands_ ? known.routine.get() : nullptr;
}

void CommandQueue::guarded(FunctionRef<void()> work) {
  try {
    if (!failure_.empty()) throw Error(failure_);
    work();
  } catch (const std::exception& error) {
    failure_ = error.what();
    commands_.clear();
    count_ = 0;
    deliveries_.clear();
    throw;
  }
}

void CommandQueue::submit() {
  if (count_ == 0) return;
  guarded([&] {
    prepare_();
    is_busy_ = true;
    if (Routine* whole = recording()) return whole->start({});
    start_each();
  });
  commands_.clear();
  count_ = 0;
}

void CommandQueue::finish() {
  submit();
  guarded([&] {
    if (std::exchange(is_busy_, false)) driver_.wait();
  });
  for (const Delivery& delivery : deliveries_) copy_bytes(delivery.pinned, delivery.host);
  deliveries_.clear();
  staged_ = 0;
  batch_size_ = kFirstBatch;
}

void CommandQueue::forget() {
  finish();
  recordings_.clear();
  recorded_ = 0;
}

}  // namespace pullback::gpu
