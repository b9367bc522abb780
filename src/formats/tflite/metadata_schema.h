#pragma once

#include <cstdint>
#include <string_view>

#include "formats/common/flatbuffer.h"

// TFLite's metadata: a FlatBuffer of its own in one of a model's buffers. It describes the inputs
// and outputs, and names files in the archive that follows the model.
namespace pullback::tflite::meta {

inline constexpr std::string_view kEntry = "TFLITE_METADATA";
inline constexpr const char* kIdentifier = "M001";

namespace model {
inline constexpr int kSubgraphs = 3, kParserVersion = 7;
}
namespace subgraph {
inline constexpr int kInputs = 2, kOutputs = 3, kInputUnits = 5, kOutputUnits = 6,
                     kOutputGroups = 8;
}
namespace tensor {
inline constexpr int kName = 0, kContent = 3, kUnits = 4, kStats = 5, kFiles = 6;
}
/// The slots of a process unit and of a tensor's content, each of which is a union.
inline constexpr int kType = 0, kValue = 1;
namespace file {
inline constexpr int kName = 0, kType = 2;
}

enum class Content : std::uint8_t { kFeature = 1, kImage = 2, kAudio = 4 };
enum class Unit : std::uint8_t {
  kNormalization = 1,
  kCalibration = 2,
  kBertTokenizer = 4,
  kRegexTokenizer = 6,
};
enum class FileType : std::int8_t { kAxisLabels = 2, kCalibration = 4 };

/// The root of the metadata in `bytes`; absent if they hold none, or a kind that we do not know.
inline formats::FlatTable root_of(std::string_view bytes, size_t* allowance = nullptr) {
  const bool is_known = bytes.size() >= 8 && bytes.substr(4, 4) == kIdentifier;
  return is_known ? formats::FlatTable::root(bytes, allowance) : formats::FlatTable();
}

/// Entry `index` of a list of tables; absent if the list is shorter.
inline formats::FlatTable entry(const formats::FlatTable& table, int slot, size_t index) {
  const std::vector<formats::FlatTable> all = table.tables(slot);
  return index < all.size() ? all[index] : formats::FlatTable();
}

/// The options of the first process unit of this kind in a list; absent if there is none.
inline formats::FlatTable unit_among(const formats::FlatTable& table, int slot, Unit kind) {
  for (const formats::FlatTable& unit : table.tables(slot)) {
    if (unit.number<Unit>(kType) == kind) return unit.table(kValue);
  }
  return {};
}

/// The name of a tensor's first file of labels; empty if it has none.
inline std::string_view label_file(const formats::FlatTable& described) {
  for (const formats::FlatTable& each : described.tables(tensor::kFiles)) {
    if (each.number<FileType>(file::kType) == FileType::kAxisLabels) return each.text(file::kName);
  }
  return {};
}

}  // namespace pullback::tflite::meta
