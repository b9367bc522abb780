// The families of importers. Each is defined by the file that it is named after.
#include "formats/tensorflow/node.h"

namespace pullback::tensorflow {

void add_arrays_importers(Importers& table);
void add_control_importers(Importers& table);
void add_gradients_importers(Importers& table);
void add_images_importers(Importers& table);
void add_indexing_importers(Importers& table);
void add_layers_importers(Importers& table);
void add_linalg_importers(Importers& table);
void add_lists_importers(Importers& table);
void add_lookup_importers(Importers& table);
void add_math_importers(Importers& table);
void add_random_importers(Importers& table);
void add_recurrent_importers(Importers& table);
void add_search_importers(Importers& table);
void add_signal_importers(Importers& table);
void add_state_importers(Importers& table);
void add_strings_importers(Importers& table);
void add_tensor_arrays_importers(Importers& table);

void add_importers(Importers& table) {
  add_arrays_importers(table);
  add_control_importers(table);
  add_gradients_importers(table);
  add_images_importers(table);
  add_indexing_importers(table);
  add_layers_importers(table);
  add_linalg_importers(table);
  add_lists_importers(table);
  add_lookup_importers(table);
  add_math_importers(table);
  add_random_importers(table);
  add_recurrent_importers(table);
  add_search_importers(table);
  add_signal_importers(table);
  add_state_importers(table);
  add_strings_importers(table);
  add_tensor_arrays_importers(table);
}

}  // namespace pullback::tensorflow
