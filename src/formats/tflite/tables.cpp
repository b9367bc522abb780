// Which fields of each table are offsets, in the letters of `FlatDraft`.
#include "formats/tflite/tables.h"

#include "formats/tflite/model.h"
#include "formats/tflite/slots.h"

namespace pullback::tflite {
namespace {

using formats::FlatDraft;
using std::uint8_t;

auto laid_out(std::string_view layout) {
  return [layout](const FlatTable& old) { return FlatDraft(old, layout); };
}

/// The layout of the member of a union with this number.
std::string_view layout_among(std::initializer_list<std::string_view> layouts, size_t type) {
  return type > 0 && type <= layouts.size() ? layouts.begin()[type - 1] : "";
}

std::string_view options_layout(int type) {
  constexpr int kLastKnown = 126;
  switch (type) {
    case 3:
      return ".44";  // ConcatEmbeddings
    case 8:
      return ".....1";  // FullyConnected
    case 17:            // Reshape
    case 30:            // Squeeze
    case 115:
      return "4";  // Bucketize
    case 111:
      return "ss";  // VarHandle
    case kSecondOptions + 21:
      return "s.1..";  // StableHLOComposite
    default:
      return type <= kLastKnown ? "......." : "";
  }
}

FlatDraft copy_operator(const FlatTable& old) {
  namespace slot = slots::op;
  FlatDraft op(old, ".44.o1.14...o.");
  op.open(old, slot::kOptions, laid_out(options_layout(old.number<uint8_t>(slot::kOptionsType))));
  op.open(old, slot::kSecondOptions,
          laid_out(options_layout(kSecondOptions + old.number<uint8_t>(slot::kSecondOptionsType))));
  return op;
}

FlatDraft copy_sparse_level(const FlatTable& old) {
  FlatDraft level(old, "...o.o");
  for (const int slot : {3, 5})
    level.open(old, slot, laid_out(layout_among({"4", "2", "1"}, old.number<uint8_t>(slot - 1))));
  return level;
}

FlatDraft copy_sparsity(const FlatTable& old) {
  FlatDraft sparsity(old, "44o");
  sparsity.open_each(old, 2, copy_sparse_level);
  return sparsity;
}

FlatDraft copy_quantization(const FlatTable& old) {
  namespace slot = slots::quantization;
  FlatDraft quantization(old, "4448.o.");
  const auto type = old.number<uint8_t>(slot::kDetailsType);
  quantization.open(old, slot::kDetails, laid_out(layout_among({"1", "...4", "...4"}, type)));
  return quantization;
}

FlatDraft copy_tensor(const FlatTable& old) {
  namespace slot = slots::tensor;
  FlatDraft tensor(old, "4..so.o4.o.");
  tensor.open(old, slot::kQuantization, copy_quantization);
  tensor.open(old, slot::kSparsity, copy_sparsity);
  tensor.open_each(old, slot::kVariants, laid_out("4.."));
  return tensor;
}

FlatDraft copy_subgraph(const FlatTable& old) {
  FlatDraft subgraph(old, "o44os.");
  subgraph.open_each(old, slots::subgraph::kTensors, copy_tensor);
  subgraph.open_each(old, slots::subgraph::kOperators, copy_operator);
  return subgraph;
}

FlatDraft copy_signature(const FlatTable& old) {
  FlatDraft signature(old, "ooss.");
  signature.open_each(old, slots::signature::kInputs, laid_out("s."));
  signature.open_each(old, slots::signature::kOutputs, laid_out("s."));
  return signature;
}

}  // namespace

FlatDraft copy_tables(std::string_view file) {
  namespace slot = slots::model;
  size_t allowance = 4 * file.size();
  const FlatTable old = FlatTable::root(file, &allowance);
  // The root has to change. All that it has gained over the years are offsets.
  std::string layout = ".ooso4oooo";
  while (std::ssize(layout) < old.slot_count())
    layout += old.may_be_offset(static_cast<int>(layout.size())) ? 'o' : '.';
  FlatDraft model(old, layout);
  model.open_each(old, slot::kCodes, laid_out(".s.."));
  model.open_each(old, slot::kSubgraphs, copy_subgraph);
  model.open_each(old, slot::kBuffers, laid_out("1.."));
  model.open_each(old, slot::kMetadata, laid_out("s."));
  model.open_each(old, slot::kSignatures, copy_signature);
  model.open_each(old, slot::kExternalGroups, laid_out("s"));
  model.open_each(old, slot::kExternalBuffers, laid_out("....s"));
  return model;
}

}  // namespace pullback::tflite
