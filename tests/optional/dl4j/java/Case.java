import java.util.List;
import java.util.Map;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.MultiDataSet;
import org.nd4j.linalg.dataset.api.preprocessor.DataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.MultiDataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.Normalizer;

/** A network of either kind, with raw inputs and perhaps a normaliser. */
final class Case {
  final Model model;
  final INDArray[] inputs;
  Normalizer<?> normalizer;

  Case(Model model, INDArray... inputs) {
    this.model = model;
    this.inputs = inputs;
  }

  /** What a program gets that uses the normaliser on both sides of the network. */
  INDArray[] outputs() {
    INDArray[] features = features();
    INDArray[] outputs =
        model instanceof ComputationGraph
            ? ((ComputationGraph) model).output(features)
            : new INDArray[] {((MultiLayerNetwork) model).output(features[0])};
    if (normalizer instanceof DataNormalization) {
      if (((DataNormalization) normalizer).isFitLabel()) {
        ((DataNormalization) normalizer).revertLabels(outputs[0]);
      }
    } else if (normalizer != null) {
      ((MultiDataNormalization) normalizer).revertLabels(outputs);
    }
    return outputs;
  }

  /** DL4J's own gradients, by the names of the parameters. */
  Map<String, INDArray> backpropagate(INDArray[] cotangents) {
    if (model instanceof ComputationGraph) {
      var graph = (ComputationGraph) model;
      graph.feedForward(features(), true, false);
      return graph.backpropGradient(cotangents).gradientForVariable();
    }
    var network = (MultiLayerNetwork) model;
    network.setInput(features()[0]);
    network.feedForward(true, false);
    var both = network.backpropGradient(cotangents[0], LayerWorkspaceMgr.noWorkspaces());
    return both.getFirst().gradientForVariable();
  }

  /** One step of DL4J's training, toward the outputs as they are. */
  void fit() {
    if (model instanceof ComputationGraph) {
      ((ComputationGraph) model).fit(features(), outputs());
    } else {
      ((MultiLayerNetwork) model).fit(features()[0], outputs()[0]);
    }
  }

  private INDArray[] features() {
    INDArray[] copies = List.of(inputs).stream().map(INDArray::dup).toArray(INDArray[]::new);
    if (normalizer instanceof DataNormalization) {
      ((DataNormalization) normalizer).transform(copies[0]);
    } else if (normalizer != null) {
      ((MultiDataNormalization) normalizer).transform(new MultiDataSet(copies, new INDArray[0]));
    }
    return copies;
  }
}
