import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.ComputationGraphConfiguration.GraphBuilder;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.WorkspaceMode;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;

/** Builds small networks with random weights, and keeps them by name. */
final class Cases {
  static final int BATCH = 3;

  final Map<String, Supplier<Case>> all = new LinkedHashMap<>();

  void add(String name, Supplier<Case> make) {
    if (all.put(name, make) != null) {
      throw new IllegalArgumentException("two cases are named " + name);
    }
  }

  void add(String name, InputType input, Layer... layers) {
    add(name, () -> chain(DataType.DOUBLE, input, layers));
  }

  /** A MultiLayerNetwork, for which DL4J works out the widths and the preprocessors. */
  static Case chain(DataType type, InputType input, Layer... layers) {
    var list = start(type).list(layers).setInputType(input).validateOutputLayerConfig(false);
    return randomized(new MultiLayerNetwork(list.build()), batch(type, input));
  }

  /** A ComputationGraph with the inputs "a", "b" and "c". */
  static Case graph(DataType type, Consumer<GraphBuilder> build, InputType... inputs) {
    GraphBuilder builder = start(type).graphBuilder().validateOutputLayerConfig(false);
    var arrays = new INDArray[inputs.length];
    for (int i = 0; i < inputs.length; i++) {
      builder.addInputs("abc".substring(i, i + 1));
      arrays[i] = batch(type, inputs[i]);
    }
    build.accept(builder);
    return randomized(new ComputationGraph(builder.build()), arrays);
  }

  private static NeuralNetConfiguration.Builder start(DataType type) {
    Nd4j.setDefaultDataTypes(type, type);
    return new NeuralNetConfiguration.Builder()
        .seed(1)
        .dataType(type)
        .activation(Activation.TANH)
        .updater(new Adam(0.01))
        .trainingWorkspaceMode(WorkspaceMode.NONE)
        .inferenceWorkspaceMode(WorkspaceMode.NONE);
  }

  private static INDArray batch(DataType type, InputType input) {
    boolean isFlat = input.getType() == InputType.Type.CNNFlat;
    long[] shape = isFlat ? new long[] {0, input.arrayElementsPerExample()} : input.getShape(true);
    shape[0] = BATCH;
    return random(type, shape);
  }

  /** The numbers have few bits, so that the recordings pack well. */
  static INDArray random(DataType type, long... shape) {
    INDArray normal = Nd4j.randn(DataType.DOUBLE, shape);
    return Nd4j.math().round(normal.muli(2048)).addi(0.5).divi(2048).castTo(type);
  }

  private static Case randomized(Model model, INDArray... inputs) {
    model.init();
    INDArray parameters = model.params();
    if (parameters != null && !parameters.isEmpty()) {
      parameters.assign(random(parameters.dataType(), parameters.shape()).muli(0.5));
      model.paramTable().forEach((name, array) -> {
        if (name.endsWith("_var")) {
          array.muli(array).addi(0.25);
        }
      });
    }
    return new Case(model, inputs);
  }
}
