#pragma once

#include "formats/dl4j/java_object.h"
#include "formats/layers/layers.h"

namespace pullback::dl4j {

/// The IActivation in a field of `layer`, as it is at inference. Throws `Unsupported`.
layers::Activation activation_of(const JavaObject& layer, std::string_view key = "activationFn");

/// Its name in lower case, such as "tanh".
std::string activation_name(const JavaObject& layer, std::string_view key = "activationFn");

/// The layers that are written in SameDiff name theirs by an enum instead.
layers::Activation enumerated_activation(const JavaObject& layer);

}  // namespace pullback::dl4j
