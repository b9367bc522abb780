#pragma once

#include "data/hdf5.h"
#include "formats/keras/model.h"

// Where the weights of each layer lie. Neither container goes by the weights' names.
namespace pullback::keras {

/// A whole-model .h5 file has a group for each of the model's own layers, under its name. The
/// attribute "weight_names" lists that layer's weights: first all that are trainable, then the
/// rest.
namespace h5 {

/// The group that has the layers' groups, with a slash; empty for the root.
std::string weights_root(const data::Hdf5File& file);

/// The weights of a layer and of those in it, in the order of "weight_names".
std::vector<LayerWeight*> listed_weights(KerasLayer& layer, const KerasVersion& version);

/// A list of names, which Keras cuts into several attributes if it is long.
std::vector<std::string> read_names(const data::Hdf5File& file, const std::string& group,
                                    const std::string& attribute);
void write_names(data::Hdf5File& file, const std::string& group, const std::string& attribute,
                 const std::vector<std::string>& names);

}  // namespace h5

/// Sets the key and the place of each weight. A custom layer gets all that the file has for it. So
/// does one whose weights are not those of Keras's class, which then counts as custom.
///
/// The weights of a .keras archive have a group for each Python attribute, in which the layers of a
/// list are numbered by class, as in "layers/dense_1/vars/0".
void bind_weights(KerasLayer& model, const data::Hdf5File& file, const KerasVersion& version,
                  bool is_archive);

/// Whether a dataset holds bfloat16, which HDF5 has no type for.
bool is_bfloat16(const data::Hdf5Object& dataset);

}  // namespace pullback::keras
