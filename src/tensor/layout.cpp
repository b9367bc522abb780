#include "tensor/layout.h"

#include <algorithm>
#include <cstdlib>

#include "tensor/fail.h"

namespace pullback {

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
  }
  return strides;
}

Dims strides_in_order(const Dims& shape, const Dims& order) {
  Dims strides(shape.size(), 1);
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

Dims memory_order(const Dims& shape, const Dims& strides) {
  Dims order = iota(shape.size());
  const auto placed = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t j = i + 1; placed(order[i]) && j < order.size(); ++j) {
      if (placed(order[j]) && std::abs(strides[order[j]]) > std::abs(strides[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

Dims channels_last_order(size_t rank) {
  Dims order = iota(rank);
  order.erase(1);
  order.push_back(1);
  return order;
}

bool same_layout(const Dims& shape, const Dims& a, const Dims& b) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && a[i] != b[i]) return false;
  }
  return true;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims result(target.size(), 0);
  bool fits = shape.size() <= target.size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    const size_t axis = target.size() - shape.size() + i;
    fits = shape[i] == target[axis] || shape[i] == 1;
    if (shape[i] != 1) result[axis] = strides[i];
  }
  if (!fits) fail("cannot broadcast {} to {}", to_string(shape), to_string(target));
  return result;
}

std::optional<Dims> reshape_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  if (shape.contains(0)) return row_major_strides(target);
  // Each run of axes that steps evenly through memory must be split, whole, into target axes.
  const Walk runs(shape, {&strides, 1}, iota(shape.size()), 1);
  Dims result(target.size(), 1);
  size_t run = runs.extents.size() - 1;
  int64_t used = 1;
  for (size_t i = target.size(); i-- > 0;) {
    if (used == runs.extents[run] && target[i] != 1) {
      --run;
      used = 1;
    }
    result[i] = runs.strides[0][run] * used;
    used *= target[i];
    if (runs.extents[run] % used != 0) return std::nullopt;
  }
  return result;
}

Walk::Walk(const Dims& shape, std::span<const Dims> operand_strides, const Dims& order,
           size_t min_levels)
    : strides(operand_strides.size()) {
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    bool merges = !extents.empty();
    for (size_t i = 0; merges && i < strides.size(); ++i) {
      merges = strides[i].back() == operand_strides[i][axis] * shape[axis];
    }
    if (merges) {
      extents.back() *= shape[axis];
    } else {
      extents.push_back(shape[axis]);
    }
    for (size_t i = 0; i < strides.size(); ++i) {
      if (merges) strides[i].pop_back();
      strides[i].push_back(operand_strides[i][axis]);
    }
  }
  while (extents.size() < min_levels) {
    for (Dims& operand : strides) operand.insert(0, extents.empty() ? 1 : 0);
    extents.insert(0, 1);
  }
}

}  // namespace pullback
