// A model of AMX, from the pseudocode in volume 2 of Intel's Software Developer's Manual.
//
// A processor without AMX raises SIGILL at each of its instructions. The handler decodes the bytes
// and does what the manual says, so the tests run the very machine code that users do. Whatever the
// manual makes a fault ends the process.
#include <signal.h>
#include <ucontext.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/models/models.h"
#include "platform/processor.h"

#ifdef __x86_64__
#include <xmmintrin.h>

namespace pullback::cpu {
namespace {

using std::uint32_t;
using std::uint8_t;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "the model of AMX faults: %s\n", fault);
  std::abort();
}

template <class T>
T read(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

struct Tile {
  int rows;
  int row_bytes;
  uint8_t data[16][64];
};

thread_local struct {
  bool configured;
  Tile tiles[8];
} state;

std::atomic<std::int64_t> products = 0;

Tile& tile(int number) {
  require(state.configured, "tiles are not configured");
  require(number < 8 && state.tiles[number].rows > 0, "no such tile");
  require(state.tiles[number].row_bytes % 4 == 0, "a row is not whole words");
  return state.tiles[number];
}

void configure(const uint8_t* config) {
  state = {};
  if (config[0] == 0) return;
  require(config[0] == 1, "no such palette");
  require(config[1] == 0, "a start row is not modelled");
  for (int i = 2; i < 64; ++i) {
    const bool reserved = i < 16 || (i >= 32 && i < 48) || i >= 56;
    require(!reserved || config[i] == 0, "a reserved byte is set");
  }
  for (int i = 0; i < 8; ++i) {
    const int rows = state.tiles[i].rows = config[48 + i];
    const int bytes = state.tiles[i].row_bytes = read<std::uint16_t>(config + 16 + 2 * i);
    require(rows <= 16 && bytes <= 64 && (rows == 0) == (bytes == 0), "a tile's shape is invalid");
  }
  state.configured = true;
}

void add_bytes(Tile& c, const Tile& a, const Tile& b, int m) {
  uint32_t sums[16];
  std::memcpy(sums, c.data[m], sizeof(sums));
  for (int k = 0; k < a.row_bytes; ++k) {
    for (int n = 0; n < c.row_bytes / 4; ++n)
      sums[n] += a.data[m][k] * static_cast<std::int8_t>(b.data[k / 4][4 * n + k % 4]);
  }
  std::memcpy(c.data[m], sums, sizeof(sums));
}

/// The even and the odd members of the pairs are summed apart. Each product is exact.
void add_pairs(Tile& c, const Tile& a, const Tile& b, int m) {
  const auto widened = [](const uint8_t* row, int i) {
    return std::bit_cast<float>(uint32_t{read<std::uint16_t>(row + 2 * i)} << 16);
  };
  float parts[2][16] = {};
  for (int k = 0; k < a.row_bytes / 2; ++k) {
    for (int n = 0; n < c.row_bytes / 4; ++n)
      parts[k % 2][n] += widened(a.data[m], k) * widened(b.data[k / 2], 2 * n + k % 2);
  }
  for (int n = 0; n < c.row_bytes / 4; ++n) {
    const float sum = read<float>(c.data[m] + 4 * n) + (parts[0][n] + parts[1][n]);
    std::memcpy(c.data[m] + 4 * n, &sum, sizeof(sum));
  }
}

void multiply(Tile& c, const Tile& a, const Tile& b, decltype(add_bytes) add_row) {
  require(&c != &a && &c != &b && &a != &b, "a tile is two operands");
  require(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
          "the shapes do not match");
  // Subnormal numbers count as zero. Returning from the handler restores the register.
  _mm_setcsr(0x9FC0);
  for (int m = 0; m < c.rows; ++m) add_row(c, a, b, m);
  ++products;
}

/// An instruction with a three-byte VEX prefix, in the opcode map 0F38.
struct Instruction {
  Instruction(const uint8_t* code, const greg_t* registers) : end(code + 5) {
    require(code[0] == 0xC4 && (code[1] & 0x1F) == 2 && (code[2] & 0x84) == 0, "not AMX");
    // The prefix holds the high bit of three register numbers, inverted.
    const auto extended = [&](int low_bits, int place) {
      return (low_bits & 7) | (~code[1] >> place & 1) << 3;
    };
    const auto value_of = [&](int number) {
      constexpr int kOrder[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
      return registers[kOrder[number]];
    };
    prefix = code[2] & 3;
    opcode = code[3];
    reg = extended(code[4] >> 3, 7);
    rm = extended(code[4], 5);
    third = ~code[2] >> 3 & 15;
    const int mode = code[4] >> 6;
    in_memory = mode != 3;
    if (!in_memory) return;
    int base = rm;
    has_index_byte = (rm & 7) == 4;
    if (has_index_byte) {
      const int byte = *end++;
      const int index = extended(byte >> 3, 6);
      base = extended(byte, 5);
      stride = index == 4 ? 0 : value_of(index) << (byte >> 6);
    }
    const bool has_base = mode != 0 || (base & 7) != 5;
    greg_t start = has_base ? value_of(base) : 0;
    if (mode == 1) {
      start += static_cast<std::int8_t>(*end++);
    } else if (mode == 2 || !has_base) {
      start += read<std::int32_t>(end);
      end += 4;
    }
    if (!has_base && !has_index_byte) start += reinterpret_cast<greg_t>(end);
    address = reinterpret_cast<uint8_t*>(start);
  }

  const uint8_t* end;
  int prefix;  ///< None, 66, F3 or F2.
  int opcode;
  int reg;
  int rm;
  int third;
  bool in_memory;
  bool has_index_byte = false;
  uint8_t* address = nullptr;  ///< Without the index.
  greg_t stride = 0;           ///< The scaled index.
};

void execute(const Instruction& in) {
  enum { kNone, k66, kF3, kF2 };
  const auto is = [&](int prefix, int opcode, bool in_memory) {
    return in.prefix == prefix && in.opcode == opcode && in.in_memory == in_memory;
  };
  if (is(kF3, 0x5C, false)) return multiply(tile(in.reg), tile(in.rm), tile(in.third), add_pairs);
  if (is(k66, 0x5E, false)) return multiply(tile(in.reg), tile(in.rm), tile(in.third), add_bytes);
  require(in.third == 0, "an operand too many");
  if (is(kNone, 0x49, true) && in.reg == 0) {  // LDTILECFG
    configure(in.address + in.stride);
  } else if (is(kNone, 0x49, false) && in.reg == 0 && in.rm == 0) {  // TILERELEASE
    state = {};
  } else if (is(kF2, 0x49, false) && in.rm == 0) {  // TILEZERO
    std::memset(tile(in.reg).data, 0, sizeof(Tile::data));
  } else if (is(kF2, 0x4B, true) && in.has_index_byte) {  // TILELOADD
    Tile& to = tile(in.reg);
    for (int i = 0; i < to.rows; ++i)
      std::memcpy(to.data[i], in.address + i * in.stride, to.row_bytes);
  } else if (is(kF3, 0x4B, true) && in.has_index_byte) {  // TILESTORED
    const Tile& from = tile(in.reg);
    for (int i = 0; i < from.rows; ++i)
      std::memcpy(in.address + i * in.stride, from.data[i], from.row_bytes);
  } else {
    require(false, "the instruction is not modelled");
  }
}

void on_illegal_instruction(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction instruction(reinterpret_cast<const uint8_t*>(registers[REG_RIP]), registers);
  execute(instruction);
  registers[REG_RIP] = reinterpret_cast<greg_t>(instruction.end);
}

}  // namespace

bool emulate_amx() {
  if (!__builtin_cpu_supports("avx512vnni") || !__builtin_cpu_supports("avx512bf16")) return false;
  // Where the system has enabled tiles but refuses them to us, only some instructions would trap.
  constexpr uint32_t kTileConfig = 1U << 17;
  uint32_t enabled = 0;
  asm("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  if ((enabled & kTileConfig) != 0) return false;
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGILL, &action, nullptr) == 0;
}

std::int64_t emulated_tile_products() { return platform::request_amx() ? -1 : products.load(); }

bool holds_emulated_tiles() { return state.configured; }

}  // namespace pullback::cpu
#else
bool pullback::cpu::emulate_amx() { return false; }
std::int64_t pullback::cpu::emulated_tile_products() { return 0; }
bool pullback::cpu::holds_emulated_tiles() { return false; }
#endif
