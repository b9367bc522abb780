#pragma once

#include "formats/common/model_file.h"
#include "formats/tensorflow/patches.h"

namespace pullback::tensorflow {

/// Adds the nodes for `scalings`, whose values go by the keys of `signature`, unless that is null.
/// Every tensor that a user feeds or fetches keeps its name. Returns false if that cannot be done.
bool add_scaling_nodes(const MetaGraphDef& meta, const SignatureDef* signature,
                       const std::vector<formats::ValueScaling>& scalings, Patches& patches);

}  // namespace pullback::tensorflow
