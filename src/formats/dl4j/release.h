#pragma once

#include <ctime>

#include "formats/dl4j/network.h"

// 1.0.0-M1 reads the weights of two layers differently from 1.0.0-beta7, and writes them alike.
namespace pullback::dl4j {

/// The configuration of a network from before 1.0.0-M2.1, with `kBeforeM1` in each such layer. The
/// mark outlasts the evidence in a configuration that is written again, and DL4J skips it.
/// Fails if the release matters, and neither the network nor the time of writing shows it.
Json with_release_marked(const Dl4jNetwork& network, std::time_t written);

}  // namespace pullback::dl4j
