#pragma once

#include <cstdint>

// The field numbers of onnx.proto that are read or written, by message.
namespace pullback::onnx::field {

namespace model {
enum : std::uint8_t {
  kIrVersion = 1,
  kProducerName = 2,
  kProducerVersion = 3,
  kGraph = 7,
  kOpsetImport = 8,
  kMetadata = 14,
  kTrainingInfo = 20,
  kFunctions = 25,
};
}

namespace opset {
enum : std::uint8_t { kDomain = 1, kVersion = 2 };
}

namespace training_info {
enum : std::uint8_t { kInitialization = 1, kAlgorithm = 2 };
}

namespace function {
enum : std::uint8_t {
  kName = 1,
  kInput = 4,
  kOutput = 5,
  kNode = 7,
  kOpsetImport = 9,
  kDomain = 10,
  kAttributeDefault = 11,
  kValueInfo = 12,
  kOverload = 13,
};
}

namespace graph {
enum : std::uint8_t {
  kNode = 1,
  kName = 2,
  kInitializer = 5,
  kInput = 11,
  kOutput = 12,
  kValueInfo = 13,
  kSparseInitializer = 15,
  kMetadata = 16,
};
}

namespace node {
enum : std::uint8_t {
  kInput = 1,
  kOutput = 2,
  kName = 3,
  kOpType = 4,
  kAttribute = 5,
  kDomain = 7,
  kOverload = 8,
  kMetadata = 9,
};
}

namespace attribute {
enum : std::uint8_t {
  kName = 1,
  kFloat = 2,
  kInt = 3,
  kString = 4,
  kTensor = 5,
  kGraph = 6,
  kFloats = 7,
  kInts = 8,
  kStrings = 9,
  kTensors = 10,
  kGraphs = 11,
  kTypeProto = 14,
  kType = 20,
  kReference = 21,
  kSparseTensor = 22,
};
}

namespace tensor {
enum : std::uint8_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUInt64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};
}

namespace sparse {
enum : std::uint8_t { kValues = 1, kIndices = 2, kDims = 3 };
}

namespace entry {
enum : std::uint8_t { kKey = 1, kValue = 2 };
}

namespace value_info {
enum : std::uint8_t { kName = 1, kType = 2, kMetadata = 4 };
}

namespace type {
enum : std::uint8_t { kTensor = 1, kSequence = 4, kMap = 5, kOptional = 9 };
/// Of the messages that those fields hold.
enum : std::uint8_t { kElement = 1, kShape = 2, kMapValue = 2 };
}  // namespace type

namespace shape {
enum : std::uint8_t { kDim = 1 };
/// Of a dimension.
enum : std::uint8_t { kValue = 1, kParameter = 2 };
}  // namespace shape

}  // namespace pullback::onnx::field
