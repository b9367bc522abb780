#pragma once

#include <functional>
#include <unordered_map>

#include "backends/gpu/driver.h"

namespace pullback::gpu {

/// Collects work, and hands it to the driver in batches. A batch that comes again word for word is
/// recorded, and from then on costs one call: on CUDA it is a graph.
///
/// Equal runs of a plan get equal addresses from their arena, and so make equal batches. Nothing
/// here knows of plans, and so nothing can go stale: other weights, lengths or branches simply make
/// other words. Data that changes passes through pinned memory, which a recording reads afresh.
class CommandQueue {
 public:
  /// `prepare` is called before each batch is started.
  CommandQueue(Driver& driver, std::function<void()> prepare);

  /// The routine must last until `forget` is next called.
  void push(Routine& routine, std::span<const Word> arguments);
  /// It is done with `host` when it returns.
  void upload(std::span<const std::byte> host, std::byte* to);
  /// `host` is written by the end of the next `finish`.
  void download(const std::byte* from, std::span<std::byte> host);
  /// Starts what has been collected.
  void submit();
  /// Returns once all work is done.
  void finish();
  /// Finishes and drops the recordings, before memory or a routine that they may name is freed.
  void forget();

 private:
  struct Copy final : Routine {
    Copy(Driver& driver, bool uploads) : driver(driver), uploads(uploads) {}
    void start(std::span<const Word> arguments) override;

    Driver& driver;
    bool uploads;
  };
  struct Recording {
    int sightings = 0;
    std::vector<Word> commands;
    std::unique_ptr<Routine> routine;
  };
  struct Delivery {
    const std::byte* pinned;
    std::span<std::byte> host;
  };

  std::byte* stage(size_t size);
  void start_each();
  Routine* recording();
  void guarded(FunctionRef<void()> work);

  Driver& driver_;
  std::function<void()> prepare_;
  Copy upload_{driver_, true};
  Copy download_{driver_, false};

  /// For each command: its routine, the number of its arguments, and those.
  std::vector<Word> commands_;
  size_t count_ = 0;
  size_t batch_size_;
  bool is_busy_ = false;

  std::byte* pinned_ = nullptr;
  size_t staged_ = 0;
  std::vector<Delivery> deliveries_;

  std::unordered_map<size_t, Recording> recordings_;  ///< By a hash of the commands.
  size_t recorded_ = 0;
  /// Once the driver has failed, work may have been lost, so all later work fails too.
  std::string failure_;
};

}  // namespace pullback::gpu
