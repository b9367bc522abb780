#include "backends/gpu/tiles.h"

#include <cstdlib>
#include <numeric>

#include "backends/gpu/kernels.h"

namespace pullback::gpu {
namespace {

// As kernels/tile_products.cl has them.
constexpr int64_t kDepth = 32;
constexpr int64_t kWarp = 32;
enum QuadLayout : std::uint8_t { kScattered, kAlongDepth, kAlongLines };
enum Cores : std::uint8_t { kPlain, kSplitFloat32, kAsBFloat16, kAsFloat16 };

struct TileShape {
  int64_t rows;
  int64_t columns;

  [[nodiscard]] int64_t threads() const { return rows * columns / kWarp; }
};

struct TileChoice {
  TileShape tile;
  int64_t parts;  ///< Into which each sum is cut.
};

/// The products that the kernel runs side by side. A transposed convolution has one for each phase.
struct TileWork {
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t depth;  ///< On average.
  Dims periods;

  [[nodiscard]] int64_t tiles(TileShape tile) const {
    return count * divide_up(rows, tile.rows) * divide_up(columns, tile.columns);
  }
};

TileWork work_of(const Contraction& p) {
  TileWork work{product(p.batch), 0, p.columns, product(p.depth.lengths), {}};
  Dims rows = p.rows.lengths;
  for (size_t axis = 0; p.pass == ConvPass::kTransposed && axis < p.image.size(); ++axis) {
    const int64_t stride = p.rows.moves[axis];
    work.count *= std::min(stride, rows[axis + 1]);
    work.depth = divide_up(work.depth, stride);
    work.periods.push_back(stride / std::gcd(stride, p.depth.moves[axis]));
    rows[axis + 1] = divide_up(rows[axis + 1], stride);
  }
  work.rows = product(rows);
  return work;
}

/// A rough time in cycles, from the unit that gets the most groups.
double cycles_of(const TileWork& work, TileChoice tiling, int64_t units, Cores cores) {
  constexpr double kPerGroup = 500;
  constexpr double kWaitInRound = 500;
  constexpr double kPerLaunch = 4000;
  constexpr double kPartialSumsInCycle = 300;
  const double per_result = cores == kPlain ? 0.4 : cores == kSplitFloat32 ? 0.18 : 0.04;
  const auto [rows, columns] = tiling.tile;
  const double round =
      per_result * static_cast<double>(rows * columns) + 2 * static_cast<double>(rows + columns);
  const auto rounds = static_cast<double>(divide_up(work.depth, kDepth * tiling.parts) + 1);
  const auto groups = static_cast<double>(divide_up(work.tiles(tiling.tile) * tiling.parts, units));
  const double cycles = groups * (rounds * round + kPerGroup) + rounds * kWaitInRound;
  if (tiling.parts == 1) return cycles;
  const auto sums = static_cast<double>(work.count * work.rows * work.columns * tiling.parts);
  return cycles + kPerLaunch + sums / kPartialSumsInCycle;
}

TileChoice tiling_of(const Gpu& gpu, const Contraction& p, const TileWork& work, Cores cores) {
  static constexpr TileShape kShapes[] = {{64, 32}, {64, 64}, {128, 64}, {128, 32}};
  constexpr int64_t kMostGroupsInUnit = 6;
  constexpr int64_t kManyRows = 1024;
  const GpuProperties& device = gpu.properties();
  // Wide elements fit in a group's memory only with the first shape. OpenCL compiles slowly, so
  // small products share the second.
  const size_t choices = device.api == "cuda" || work.rows >= kManyRows ? 3 : 1;
  const std::span<const TileShape> shapes = item_size(p.a.dtype) == 8
                                                ? std::span(kShapes).subspan(0, 1)
                                                : std::span(kShapes).subspan(1, choices);
  const bool may_cut = p.y.dense();
  TileChoice best{};
  double least = HUGE_VAL;
  for (const TileShape tile : shapes) {
    for (int64_t groups = 0; groups <= (may_cut ? kMostGroupsInUnit : 0); ++groups) {
      const TileChoice tiling{tile, std::clamp<int64_t>(groups * device.units / work.tiles(tile), 1,
                                                        divide_up(work.depth, kDepth))};
      const double cycles = cycles_of(work, tiling, device.units, cores);
      if (cycles < least) best = tiling;
      least = std::min(least, cycles);
    }
  }
  return best;
}

Cores cores_for(const ir::Call& call, DType dtype) {
  const Gpu& gpu = gpu_of(call);
  if (gpu.properties().architecture < 80) return kPlain;
  if (dtype == DType::kFloat16) return kAsFloat16;
  if (dtype == DType::kBFloat16 || (dtype == DType::kFloat32 && may_round(call)))
    return kAsBFloat16;
  return dtype == DType::kFloat32 && splits_floats(gpu) ? kSplitFloat32 : kPlain;
}

/// Whether quads can run along the last of some axes, given the array's `other` strides.
bool runs_in_quads(const Dims& lengths, const Dims& strides, const Dims& other, const Dims& batch) {
  return strides.back() == 1 && lengths.back() % 4 == 0 &&
         are_multiples_of_four(strides.sub(0, strides.size() - 1)) &&
         are_multiples_of_four(other) && are_multiples_of_four(batch);
}

QuadLayout layout_of_a(const Contraction& p) {
  if (item_size(p.a.dtype) == 8 || !starts_on_quad(p.a)) return kScattered;
  // A quad of pixels could lie partly in the padding.
  const bool is_gradient = p.pass == ConvPass::kWeightGrad;
  if (!is_gradient &&
      runs_in_quads(p.depth.lengths, p.depth.a_strides, p.rows.a_strides, p.a_batch))
    return kAlongDepth;
  if ((is_gradient || p.image.empty()) &&
      runs_in_quads(p.rows.lengths, p.rows.a_strides, p.depth.a_strides, p.a_batch))
    return kAlongLines;
  return kScattered;
}

QuadLayout layout_of_b(const Contraction& p) {
  if (item_size(p.b.dtype) == 8 || !starts_on_quad(p.b)) return kScattered;
  if (runs_in_quads(p.depth.lengths, p.depth.other_strides, {p.b_column}, p.b_batch))
    return kAlongDepth;
  return runs_in_quads({p.columns}, {p.b_column}, p.depth.other_strides, p.b_batch) ? kAlongLines
                                                                                    : kScattered;
}

}  // namespace

bool splits_floats(const Gpu& gpu) {
  // On other GPUs, TF32 is not three times as fast as float32.
  const int architecture = gpu.properties().architecture;
  const char* asked = std::getenv("PULLBACK_GPU_SPLIT_FLOATS");
  return (architecture == 80 || architecture == 90 || architecture == 100) && asked != nullptr &&
         std::string_view(asked) == "1";
}

void multiply_tiles(ir::Call& call, const Contraction& p, const DeviceEpilogue& epilogue) {
  Gpu& gpu = gpu_of(call);
  const TileWork work = work_of(p);
  const Cores cores = cores_for(call, p.a.dtype);
  const TileChoice tiling = tiling_of(gpu, p, work, cores);
  const TileShape tile = tiling.tile;
  const bool is_whole = runs_in_quads({p.columns}, {p.y_column}, p.rows.other_strides, p.y_batch);
  sum_in_parts(call, tiling.parts, p.y, epilogue, [&](const Array& y, const DeviceEpilogue& last) {
    launch(gpu, kernel_named("multiply_tiles"), work.tiles(tile) * tiling.parts,
           joined(last.arguments(y), {p.a,
                                      p.b,
                                      p.batch,
                                      p.a_batch,
                                      p.b_batch,
                                      p.y_batch,
                                      p.bias_step,
                                      p.rows.lengths,
                                      p.rows.a_strides,
                                      p.rows.other_strides,
                                      p.rows.moves,
                                      p.depth.lengths,
                                      p.depth.a_strides,
                                      p.depth.other_strides,
                                      p.depth.moves,
                                      p.columns,
                                      p.b_column,
                                      p.y_column,
                                      p.image,
                                      p.origin,
                                      work.periods,
                                      divide_up(work.rows, tile.rows),
                                      tiling.parts,
                                      p.y.size()}),
           {{"GROUP", tile.threads()},
            {"WARPS_DOWN", tile.rows / kWarp},
            {"SPATIAL", std::ssize(p.image)},
            {"DIRECTION", static_cast<int64_t>(p.pass)},
            {"A_LAYOUT", layout_of_a(p)},
            {"B_LAYOUT", layout_of_b(p)},
            {"CORES", cores},
            {"WHOLE", is_whole && last.is_aligned(y)},
            {"ACTIVATION", last.activation}});
  });
}

}  // namespace pullback::gpu
