// What is done with a file that may hold anything. The fuzzer and the tests share it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "pullback/graph.h"
#include "pullback/limits.h"
#include "pullback/session.h"

namespace pullback::fuzz {

/// How a format is laid out, which tells how to damage it.
enum class Layout : std::uint8_t { kProtobuf, kFlat, kText, kHeaderAndData };

struct Target {
  std::string_view name;
  Layout layout;
  /// Does all that can be done with `bytes`, in a `folder` of its own. Any `Error` is an answer;
  /// any other exception is a fault.
  void (*use)(std::string_view bytes, const std::filesystem::path& folder);
};

std::span<const Target> targets();

/// Small, so that a file which asks for much is refused quickly.
inline constexpr Limits kLimits{
    .nesting = 8, .rank = 12, .nodes = 20'000, .memory = 2 << 20, .unpacked = 1 << 20};

/// Small numbers for each input of `graph`. An unknown length is 2.
Feeds feeds_for(const Graph& graph);

}  // namespace pullback::fuzz
