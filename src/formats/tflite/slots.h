#pragma once

// Where the tables of a TFLite file keep the fields that we read or write.
namespace pullback::tflite::slots {

namespace model {
inline constexpr int kVersion = 0, kCodes = 1, kSubgraphs = 2, kDescription = 3, kBuffers = 4,
                     kMetadata = 6, kSignatures = 7, kExternalGroups = 8, kExternalBuffers = 9;
}
namespace code {
inline constexpr int kShortBuiltin = 0, kCustom = 1, kVersion = 2, kBuiltin = 3;
}
namespace subgraph {
inline constexpr int kTensors = 0, kInputs = 1, kOutputs = 2, kOperators = 3, kName = 4;
}
namespace tensor {
inline constexpr int kShape = 0, kType = 1, kBuffer = 2, kName = 3, kQuantization = 4,
                     kIsVariable = 5, kSparsity = 6, kSignature = 7, kHasRank = 8, kVariants = 9,
                     kExternalBuffer = 10;
}
namespace quantization {
inline constexpr int kMin = 0, kMax = 1, kScales = 2, kZeroPoints = 3, kDetailsType = 4,
                     kDetails = 5, kAxis = 6;
}
namespace op {
inline constexpr int kCode = 0, kInputs = 1, kOutputs = 2, kOptionsType = 3, kOptions = 4,
                     kCustomOptions = 5, kIntermediates = 8, kCustomOffset = 9, kCustomSize = 10,
                     kSecondOptionsType = 11, kSecondOptions = 12;
}
namespace buffer {
inline constexpr int kData = 0, kOffset = 1, kSize = 2;
}
namespace metadata {
inline constexpr int kName = 0, kBuffer = 1;
}
namespace signature {
inline constexpr int kInputs = 0, kOutputs = 1, kKey = 2, kSubgraph = 4;
}
namespace port {
inline constexpr int kName = 0, kTensor = 1;
}
/// The places of some kinds of options in their union.
namespace options {
inline constexpr int kFullyConnected = 8, kSoftmax = 9, kAdd = 11, kResizeBilinear = 15, kMul = 21,
                     kGather = 23, kReducer = 27, kSub = 28, kDiv = 29;
}

}  // namespace pullback::tflite::slots
