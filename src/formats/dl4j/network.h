#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/dl4j/java_object.h"

namespace pullback::dl4j {

/// A layer of a MultiLayerNetwork, or a vertex of a ComputationGraph.
struct Dl4jVertex {
  std::string name;
  /// How DL4J's names of its parameters begin: "0_" or "dense_".
  std::string prefix = {};
  std::vector<std::string> inputs;
  /// What its input goes through first; undefined if nothing.
  JavaObject preprocessor;
  /// Its layer, or else the vertex itself.
  JavaObject body = {};
  /// The NeuralNetConfiguration around its layer; null without one.
  const Json* holder = nullptr;
  bool frozen = false;
};

/// What configuration.json says, for either kind of network.
class Dl4jNetwork {
 public:
  explicit Dl4jNetwork(Json configuration);

  [[nodiscard]] const Json& configuration() const { return *configuration_; }
  /// Whether it is a ComputationGraph.
  [[nodiscard]] bool is_graph() const { return (*configuration_)["confs"].is_null(); }
  /// It counts only if there are no parameters, whose dtype comes first.
  [[nodiscard]] DType stated_dtype() const;
  [[nodiscard]] const std::vector<std::string>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<std::string>& outputs() const { return outputs_; }
  /// In the order of their parameters in the file. Each comes after those that it reads.
  [[nodiscard]] const std::vector<Dl4jVertex>& vertices() const { return vertices_; }

 private:
  void read_layers();
  void read_graph();

  std::shared_ptr<const Json> configuration_;  ///< The vertices point into it, in copies too.
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::vector<Dl4jVertex> vertices_;
};

}  // namespace pullback::dl4j
