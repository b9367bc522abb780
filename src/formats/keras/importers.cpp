// The families of importers. Each is defined by the file that it is named after.
#include "formats/keras/call.h"

namespace pullback::keras {

void add_activations_importers(Importers& table);
void add_array_functions_importers(Importers& table);
void add_attention_importers(Importers& table);
void add_convolutions_importers(Importers& table);
void add_core_importers(Importers& table);
void add_encodings_importers(Importers& table);
void add_images_importers(Importers& table);
void add_math_functions_importers(Importers& table);
void add_merges_importers(Importers& table);
void add_norms_importers(Importers& table);
void add_recurrent_importers(Importers& table);
void add_spectrograms_importers(Importers& table);
void add_tensorflow_ops_importers(Importers& table);

void add_importers(Importers& table) {
  add_activations_importers(table);
  add_array_functions_importers(table);
  add_attention_importers(table);
  add_convolutions_importers(table);
  add_core_importers(table);
  add_encodings_importers(table);
  add_images_importers(table);
  add_math_functions_importers(table);
  add_merges_importers(table);
  add_norms_importers(table);
  add_recurrent_importers(table);
  add_spectrograms_importers(table);
  add_tensorflow_ops_importers(table);
}

void add_function(Importers& table, std::string_view keras, std::string_view tensorflow,
                  LayerOutputs (*import)(const LayerCall&)) {
  for (auto [domain, names] :
       {std::pair(kKerasFunctions, keras), {kTensorFlowFunctions, tensorflow}}) {
    while (!names.empty()) {
      const std::string_view name = names.substr(0, names.find(' '));
      table.add(domain, {{name, import}});
      names.remove_prefix(std::min(name.size() + 1, names.size()));
    }
  }
}

}  // namespace pullback::keras
