// libFuzzer's entry points. PULLBACK_FUZZ names the target.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "fuzz/mutator.h"
#include "fuzz/targets.h"

namespace {

using pullback::fuzz::Target;

const Target& target() {
  const char* name = std::getenv("PULLBACK_FUZZ");
  for (const Target& target : pullback::fuzz::targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  fmt::print(stderr, "error: PULLBACK_FUZZ names no target of tests/fuzz/targets.cpp\n");
  std::_Exit(2);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::temp_directory_path() / fmt::format("pullback-fuzz-{}", getpid());
  pullback::set_limits(pullback::fuzz::kLimits);
  fs::create_directory(folder);
  target().use({reinterpret_cast<const char*>(data), size}, folder);
  fs::remove_all(folder);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t room,
                                          unsigned seed) {
  static pullback::fuzz::Mutator mutator;
  char* const bytes = reinterpret_cast<char*>(data);
  return mutator.mutate({bytes, size}, target().layout, seed).copy(bytes, room);
}
// NOLINTEND(readability-identifier-naming)
