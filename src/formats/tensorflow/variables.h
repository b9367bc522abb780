#pragma once

#include <map>
#include <string_view>

#include "formats/tensorflow/body.h"
#include "formats/tensorflow/bundle.h"

namespace pullback::tensorflow {

class TfTranslator;

/// What the file says about a variable besides its node.
struct VariableFacts {
  /// Where the checkpoint keeps it. It is read from the first place, and saved to all.
  std::vector<CheckpointKey> places;
  std::string_view initializer;
  bool trainable = true;
};

/// The facts about each variable of the graph, by its node.
std::map<const NodeDef*, VariableFacts> find_variables(TfTranslator& translator);

}  // namespace pullback::tensorflow
