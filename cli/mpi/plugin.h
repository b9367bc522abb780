#pragma once

#include <cstddef>

/// What the command needs of MPI. A failure in any of these ends the job.
struct MpiPlugin {
  void (*start)(int* rank, int* count);
  /// Adds up floats of `width` bytes over all ranks, in place.
  void (*sum)(void* data, int size, std::size_t width);
  void (*finish)();
  void (*abort)(int status);
};

extern "C" const MpiPlugin kPullbackMpi;
