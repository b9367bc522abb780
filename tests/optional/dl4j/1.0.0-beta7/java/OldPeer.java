import java.io.File;
import java.io.IOException;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.attribute.FileTime;
import java.time.Instant;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.Convolution1DLayer;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.LearnedSelfAttentionLayer;
import org.deeplearning4j.nn.conf.layers.LocallyConnected2D;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** The command "write" of Peer.java, for the layers that later versions changed or cannot run. */
final class OldPeer {
  public static void main(String[] arguments) throws IOException {
    String start = arguments[1] + "/beta7_";
    InputType steps = InputType.recurrent(2, 5);
    Nd4j.getRandom().setSeed(1);
    write(start + "convolution_steps", steps,
        new Convolution1DLayer.Builder(3, 2, 1).nOut(4).build());
    write(start + "locally_connected", InputType.convolutional(4, 5, 2),
        new LocallyConnected2D.Builder().kernelSize(2, 3).nOut(2)
            .convolutionMode(ConvolutionMode.Truncate).build());
    write(start + "learned_attention", steps,
        new LearnedSelfAttentionLayer.Builder().nIn(2).nOut(2).nHeads(1).nQueries(3)
            .projectInput(false).build());
    write(start + "learned_attention_projected", steps,
        new LearnedSelfAttentionLayer.Builder().nIn(2).nOut(4).nHeads(2).nQueries(3)
            .projectInput(true).build());
  }

  private static void write(String name, InputType input, Layer layer) throws IOException {
    var builder = new NeuralNetConfiguration.Builder().activation(Activation.TANH);
    var network = new MultiLayerNetwork(builder.list(layer).setInputType(input).build());
    network.init();
    network.params().assign(Nd4j.randn(network.params().shape()).muli(0.5));
    long[] shape = input.getShape(true);
    shape[0] = 3;
    INDArray x = Nd4j.randn(shape);
    var folder = new File(name);
    folder.mkdirs();
    var file = new File(folder, "model.zip");
    ModelSerializer.writeModel(network, file, false);
    // Only its date tells such an archive from one of the next versions.
    try (var zip = FileSystems.newFileSystem(file.toPath())) {
      var summer = FileTime.from(Instant.parse("2020-08-01T12:00:00Z"));
      Files.setLastModifiedTime(zip.getPath("configuration.json"), summer);
    }
    Nd4j.saveBinary(x, new File(folder, "x0.bin"));
    Nd4j.saveBinary(network.output(x), new File(folder, "y0.bin"));
  }
}
