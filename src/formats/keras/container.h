#pragma once

#include "formats/keras/contents.h"

// The two containers: a whole-model .h5 file, and the files of a .keras archive or folder.
namespace pullback::keras {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.weights.h5";
inline constexpr const char* kMetadataFile = "metadata.json";

/// The top-level groups that hold an optimizer's state.
inline const std::vector<std::string> kOptimizerGroups = {"optimizer", "optimizer_weights"};

KerasContents read_h5(data::Hdf5File file);
/// `files` has all but the weights, by their paths in the archive.
KerasContents read_archive(std::map<std::string, std::string> files, data::Hdf5File weights);

/// Puts `config` and `compilation` back where the container has them.
void store_config(KerasContents& contents);

}  // namespace pullback::keras
