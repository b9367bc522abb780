// Intel's tile instructions. GCC 12's intrinsics do not tell the compiler which memory they read,
// so it may drop or delay the stores that fill it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace pullback::cpu::amx {

/// Every tile has so many rows, of so many 32-bit words.
inline constexpr std::int64_t kSide = 16;

/// Where a tile's rows lie in memory. They need no alignment.
struct TileRows {
  const std::byte* data;
  std::int64_t stride;  ///< In bytes.
};

/// Gives the calling thread its eight tiles until it is destroyed. Nothing is then left for a fork,
/// a switch of threads or another library to meet.
class TileScope {
 public:
  TileScope() { asm volatile("ldtilecfg %0" : : "m"(kConfig)); }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope() { asm volatile("tilerelease"); }

 private:
  struct alignas(64) Config {
    std::uint8_t palette;
    std::uint8_t start_row;
    std::uint8_t reserved[14];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };
  static constexpr Config kConfig{
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

template <int kTile>
[[gnu::always_inline]] inline void zero() {
  asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
}

template <int kTile>
[[gnu::always_inline]] inline void load(TileRows from) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
               :
               : "r"(from.data), "r"(from.stride), "n"(kTile)
               : "memory");
}

template <int kTile>
[[gnu::always_inline]] inline void store(void* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "n"(kTile) : "memory");
}

/// Adds the product of two tiles to a third. Sums of `float` come from pairs of bfloat16, and those
/// of `int32_t` from unsigned bytes on the left and signed ones on the right.
template <class Sum, int kSums, int kLeft, int kRight>
[[gnu::always_inline]] inline void multiply_add() {
  if constexpr (std::is_same_v<Sum, float>) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kLeft), "n"(kRight));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kLeft), "n"(kRight));
  }
}

}  // namespace pullback::cpu::amx
