#include "formats/onnx/ops/shared.h"

namespace pullback::onnx {
namespace {

Outputs Cast(const Node& node) { return astype(node.input(), node.dtype("to")); }
Outputs CastLike(const Node& node) { return astype(node.input(), node.input(1).dtype()); }

const Importers kCasts(kDefaultDomain, {{"Cast",
                                         [](const Node& node) {
                                           node.ignore("saturate");
                                           node.ignore("round_mode");
                                           return Cast(node);
                                         },
                                         "astype"},
                                        {"CastLike", CastLike, "astype"}});

}  // namespace
}  // namespace pullback::onnx
