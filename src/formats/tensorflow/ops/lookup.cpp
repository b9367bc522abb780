// Hash tables that are filled once, from constants. They are filled when the file is loaded, as
// TensorFlow's own loader of SavedModels does it, so their initialisers need not run.
#include "formats/tensorflow/node.h"
#include "formats/tensorflow/translator.h"
#include "ops/strings.h"
#include "tensor/budget.h"

namespace pullback::tensorflow {
namespace {

TfOutputs HashTable(const TfNode& node) {
  node.ignore({"container", "shared_name", "use_node_name_sharing", "key_dtype", "value_dtype"});
  return Item{{}, Item::kHandle, ir::token(node.module())};
}

Resource& table_of(const TfNode& node) { return node.translator().resource(node.variable()); }

/// A Const may list one element for any number of them.
Array unpacked_vector(const Array& constant) {
  require_within(Limit::kUnpacked, static_cast<int64_t>(constant.byte_size()));
  return clone(constant).reshaped({constant.size()});
}

TfOutputs Fill(const TfNode& node) {
  const Array* keys = constant_behind(node.input(1));
  const Array* values = constant_behind(node.input(2));
  if (keys == nullptr || values == nullptr) throw Unsupported("keys or values that are computed");
  if (keys->shape != values->shape) {
    fail("its keys are {}, but its values {}", describe(*keys), describe(*values));
  }
  Resource& table = table_of(node);
  if (table.keys.defined()) throw Unsupported("a table that is filled twice");
  table.values = unpacked_vector(*values);
  table.keys = unpacked_vector(*keys);
  return TfOutputs::effect(ir::token(node.module()));
}

const Resource& filled_table(const TfNode& node) {
  const Resource& table = table_of(node);
  if (!table.keys.defined()) throw Unsupported("a table that is not filled from constants");
  return table;
}

/// A key that is missing has the position -1, where the default is put.
TfOutputs Find(const TfNode& node) {
  const Resource& table = filled_table(node);
  const Tensor values = concatenate({ir::wrap(table.values), reshape(node.input(2), 1)});
  return take(values, ops::find_keys(node.input(1), table.keys));
}

TfOutputs Size(const TfNode& node) { return scalar(filled_table(node).keys.size(), DType::kInt64); }

}  // namespace

void add_lookup_importers(Importers& table) {
  table.add({
      {"HashTable", HashTable},
      {"HashTableV2", HashTable},
      {"InitializeTable", Fill},
      {"InitializeTableV2", Fill},
      {"LookupTableImportV2", Fill},
      {"LookupTableFind", Find},
      {"LookupTableFindV2", Find},
      {"LookupTableSize", Size},
      {"LookupTableSizeV2", Size},
  });
}

}  // namespace pullback::tensorflow
