#include "formats/dl4j/needed_shapes.h"

#include "data/storage.h"
#include "formats/dl4j/node.h"

namespace pullback::dl4j {
namespace {

/// Needs that contradict each other are left for the layers themselves to report.
void narrow(ExampleShape& known, const ExampleShape& more) {
  if (known.empty()) known = more;
  for (size_t axis = 0; known.size() == more.size() && axis < known.size(); ++axis) {
    known[axis] = {std::max(known[axis].least, more[axis].least),
                   std::min(known[axis].most, more[axis].most)};
  }
}

}  // namespace

NeededShapes::NeededShapes(const Dl4jNetwork& network) {
  for (const std::string& input : network.inputs()) of_values[input];
  for (size_t i = network.vertices().size(); i-- > 0;) {
    const Dl4jVertex& vertex = network.vertices()[i];
    ExampleShape& shape = by_vertices[vertex.name];
    data::located(fmt::format("\"{}\" ({})", vertex.name, vertex.body.type()), [&] {
      shape = shape_taken(vertex.body, of_values[vertex.name]);
      if (vertex.preprocessor.defined()) shape = shape_taken(vertex.preprocessor, shape);
    });
    for (const std::string& input : vertex.inputs) narrow(of_values[input], shape);
  }
}

}  // namespace pullback::dl4j
