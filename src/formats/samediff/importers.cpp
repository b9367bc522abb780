// The families of importers. Each is defined by the file that it is named after.
#include "formats/samediff/node.h"

namespace pullback::samediff {

void add_elementwise_importers(Importers& table);
void add_image_importers(Importers& table);
void add_indexing_importers(Importers& table);
void add_layers_importers(Importers& table);
void add_linalg_importers(Importers& table);
void add_losses_importers(Importers& table);
void add_recurrent_importers(Importers& table);
void add_reduce_importers(Importers& table);
void add_shape_importers(Importers& table);
void add_state_importers(Importers& table);
void add_windows_importers(Importers& table);

void add_importers(Importers& table) {
  add_elementwise_importers(table);
  add_image_importers(table);
  add_indexing_importers(table);
  add_layers_importers(table);
  add_linalg_importers(table);
  add_losses_importers(table);
  add_recurrent_importers(table);
  add_reduce_importers(table);
  add_shape_importers(table);
  add_state_importers(table);
  add_windows_importers(table);
}

}  // namespace pullback::samediff
