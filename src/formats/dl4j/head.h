#pragma once

#include <optional>

#include "formats/common/new_head.h"
#include "formats/dl4j/network.h"

namespace pullback::dl4j {

struct HeadedNetwork {
  Dl4jNetwork network;
  /// The head's own vertices, of which one has parameters.
  std::vector<std::string> added;
};

/// The part of `network` that the head reads, followed by layers for it. Nothing if DL4J has none
/// that give its output.
std::optional<HeadedNetwork> with_head_layers(const Dl4jNetwork& network,
                                              const formats::NewHead& head);

}  // namespace pullback::dl4j
