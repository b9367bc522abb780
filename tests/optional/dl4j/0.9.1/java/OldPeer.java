import java.io.File;
import java.io.IOException;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.ComputationGraphConfiguration.GraphBuilder;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.MultiLayerConfiguration;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.graph.MergeVertex;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.Convolution1DLayer;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.GlobalPoolingLayer;
import org.deeplearning4j.nn.conf.layers.GravesBidirectionalLSTM;
import org.deeplearning4j.nn.conf.layers.GravesLSTM;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.RBM;
import org.deeplearning4j.nn.conf.layers.SubsamplingLayer;
import org.deeplearning4j.nn.conf.layers.ZeroPaddingLayer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.api.preprocessor.DataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.NormalizerStandardize;
import org.nd4j.linalg.factory.Nd4j;

/** The commands "write" and "train" of Peer.java, for the old form of the JSON and of arrays. */
final class OldPeer {
  public static void main(String[] arguments) throws IOException {
    for (int i = 1; i < arguments.length; i++) {
      if (arguments[0].equals("write")) {
        writeAll(arguments[i] + "/old_");
      } else {
        run(new File(arguments[i]));
      }
    }
  }

  private static void writeAll(String start) throws IOException {
    Nd4j.getRandom().setSeed(1);
    write(start + "classifier", chain(InputType.feedForward(4), dense(4), classifier()), 3, 4);
    ModelSerializer.addNormalizerToModel(new File(start + "classifier/model.zip"),
        new NormalizerStandardize(Nd4j.randn(1, 4), Nd4j.rand(1, 4).addi(0.5)));
    run(new File(start + "classifier"));
    write(start + "pictures", chain(InputType.convolutional(5, 4, 2),
        new ZeroPaddingLayer.Builder(1, 2).build(),
        new ConvolutionLayer.Builder(2, 3).nOut(2).activation(Activation.LEAKYRELU).build(),
        new BatchNormalization.Builder().build(),
        new SubsamplingLayer.Builder(SubsamplingLayer.PoolingType.AVG).kernelSize(3, 3)
            .stride(2, 2).convolutionMode(ConvolutionMode.Same).build(),
        classifier()), 3, 2, 5, 4);
    write(start + "sequences", chain(InputType.recurrent(2),
        new Convolution1DLayer.Builder(3).nOut(4).build(),
        new GravesLSTM.Builder().nOut(3).build(),
        new GravesBidirectionalLSTM.Builder().nOut(2).build(),
        new GlobalPoolingLayer.Builder().build(),
        classifier()), 3, 2, 6);
    write(start + "boltzmann",
        chain(InputType.feedForward(4), new RBM.Builder().nOut(3).build(), classifier()), 3, 4);
    write(start + "branches", branches(), 3, 2);
  }

  private static NeuralNetConfiguration.Builder start() {
    return new NeuralNetConfiguration.Builder().seed(1).activation(Activation.TANH);
  }

  private static DenseLayer dense(int inputs) {
    return new DenseLayer.Builder().nIn(inputs).nOut(2).dropOut(0.9).build();
  }

  private static OutputLayer classifier() {
    return new OutputLayer.Builder().activation(Activation.SOFTMAX).nOut(3).build();
  }

  private static MultiLayerNetwork chain(InputType input, Layer... layers) {
    MultiLayerConfiguration configuration = start().list(layers).setInputType(input).build();
    return new MultiLayerNetwork(configuration);
  }

  /** The readers of the input have numbers that a small HashSet gives back out of order. */
  private static ComputationGraph branches() {
    GraphBuilder graph = start().graphBuilder().addInputs("a");
    String[] ends = {"a", "a", "a", "a"};
    for (int i = 0; i < 24; i++) {
      graph.addLayer("layer" + i, dense(2), ends[i / 6]);
      ends[i / 6] = "layer" + i;
    }
    graph.addVertex("all", new MergeVertex(), ends).addLayer("out", classifier(), "all");
    return new ComputationGraph(
        graph.setOutputs("out").setInputTypes(InputType.feedForward(2)).build());
  }

  private static void write(String name, Model model, int... shape) throws IOException {
    var folder = new File(name);
    folder.mkdirs();
    model.init();
    model.params().assign(Nd4j.randn(model.params().shape()).muli(0.7));
    model.paramTable().forEach((key, array) -> {
      if (key.endsWith("_var")) {
        array.muli(array).addi(0.25);
      }
    });
    ModelSerializer.writeModel(model, new File(folder, "model.zip"), false);
    Nd4j.saveBinary(Nd4j.randn(shape), new File(folder, "x0.bin"));
    run(folder);
  }

  private static void run(File folder) throws IOException {
    var file = new File(folder, "model.zip");
    INDArray x = Nd4j.readBinary(new File(folder, "x0.bin"));
    DataNormalization normalizer = ModelSerializer.restoreNormalizerFromFile(file);
    if (normalizer != null) {
      normalizer.transform(x);
    }
    INDArray y;
    if (folder.getName().endsWith("branches")) {
      ComputationGraph graph = ModelSerializer.restoreComputationGraph(file);
      y = graph.outputSingle(x).dup();
      graph.fit(new INDArray[] {x}, new INDArray[] {y});
    } else {
      MultiLayerNetwork network = ModelSerializer.restoreMultiLayerNetwork(file);
      y = network.output(x).dup();
      network.fit(x, y);
    }
    if (normalizer != null) {
      normalizer.revertLabels(y);
    }
    Nd4j.saveBinary(y, new File(folder, "y0.bin"));
  }
}
