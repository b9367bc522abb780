#pragma once

#include "formats/common/model_file.h"
#include "formats/dl4j/needed_shapes.h"
#include "formats/dl4j/normalizer.h"

namespace pullback::dl4j {

/// What an archive shows of its losses, its scaling and its pictures, as the metadata that the rest
/// of the library reads.
formats::Metadata evidence_in(const Dl4jNetwork& network, const NeededShapes& shapes,
                              const Dl4jNormalizer& normalizer);

}  // namespace pullback::dl4j
