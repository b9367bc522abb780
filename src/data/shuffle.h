#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

// Randomness that is a function of a seed and a position, so that a checkpoint has none to save.
namespace pullback::data {

/// A well-mixed hash of some numbers, by the finaliser of SplitMix64.
constexpr std::uint64_t mix(std::initializer_list<std::uint64_t> numbers) {
  std::uint64_t hash = 0;
  for (const std::uint64_t number : numbers) {
    hash += number + 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
    hash ^= hash >> 31;
  }
  return hash;
}

/// A number from 0 up to but not including 1.
constexpr double unit_interval(std::uint64_t hash) {
  return static_cast<double>(hash >> 11) * 0x1p-53;
}

/// Entry `index` of a random order of [0, size). It takes no memory: a Feistel network permutes
/// the next power of four, and is applied again until it lands inside.
constexpr std::int64_t shuffled(std::int64_t index, std::int64_t size, std::uint64_t seed) {
  const auto half = (std::bit_width(static_cast<std::uint64_t>(size - 1) | 15U) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(index);
  do {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const std::uint64_t low = value & mask;
      value = low << half | ((value >> half) ^ (mix({seed + round, low}) & mask));
    }
  } while (value >= static_cast<std::uint64_t>(size));
  return static_cast<std::int64_t>(value);
}

}  // namespace pullback::data
