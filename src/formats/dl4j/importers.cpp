// The families of importers. Each is defined by the file in layers/ that it is named after.
#include "formats/dl4j/node.h"

namespace pullback::dl4j {

void add_attention_importers(Importers& table);
void add_dense_importers(Importers& table);
void add_images_importers(Importers& table);
void add_preprocessors_importers(Importers& table);
void add_recurrent_importers(Importers& table);
void add_vertices_importers(Importers& table);
void add_windows_importers(Importers& table);

void add_importers(Importers& table) {
  add_attention_importers(table);
  add_dense_importers(table);
  add_images_importers(table);
  add_preprocessors_importers(table);
  add_recurrent_importers(table);
  add_vertices_importers(table);
  add_windows_importers(table);
}

}  // namespace pullback::dl4j
