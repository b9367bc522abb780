// The families of importers. Each is defined by the file that it is named after.
#include "formats/onnx/node.h"

namespace pullback::onnx {

void add_attention_importers(Importers& table);
void add_cast_importers(Importers& table);
void add_control_importers(Importers& table);
void add_elementwise_importers(Importers& table);
void add_gguf_importers(Importers& table);
void add_image_importers(Importers& table);
void add_layers_importers(Importers& table);
void add_microsoft_block_quantized_importers(Importers& table);
void add_microsoft_fused_importers(Importers& table);
void add_ml_models_importers(Importers& table);
void add_ml_preprocessing_importers(Importers& table);
void add_norm_importers(Importers& table);
void add_pack_importers(Importers& table);
void add_quantize_importers(Importers& table);
void add_random_importers(Importers& table);
void add_recurrent_importers(Importers& table);
void add_reduce_importers(Importers& table);
void add_resize_importers(Importers& table);
void add_sequence_importers(Importers& table);
void add_shape_importers(Importers& table);
void add_signal_importers(Importers& table);
void add_state_space_importers(Importers& table);
void add_text_importers(Importers& table);
void add_training_importers(Importers& table);

namespace microsoft {
void add_attention_importers(Importers& table);
void add_group_query_attention_importers(Importers& table);
}  // namespace microsoft

void add_importers(Importers& table) {
  add_attention_importers(table);
  add_cast_importers(table);
  add_control_importers(table);
  add_elementwise_importers(table);
  add_gguf_importers(table);
  add_image_importers(table);
  add_layers_importers(table);
  microsoft::add_attention_importers(table);
  add_microsoft_block_quantized_importers(table);
  add_microsoft_fused_importers(table);
  microsoft::add_group_query_attention_importers(table);
  add_ml_models_importers(table);
  add_ml_preprocessing_importers(table);
  add_norm_importers(table);
  add_pack_importers(table);
  add_quantize_importers(table);
  add_random_importers(table);
  add_recurrent_importers(table);
  add_reduce_importers(table);
  add_resize_importers(table);
  add_sequence_importers(table);
  add_shape_importers(table);
  add_signal_importers(table);
  add_state_space_importers(table);
  add_text_importers(table);
  add_training_importers(table);
}

}  // namespace pullback::onnx
