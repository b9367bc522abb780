import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Real DL4J, for the tests. A case is a folder with model.zip, and with its inputs and outputs as
 * x0.bin, y0.bin and so on.
 *
 * <p>"write FOLDER" writes every case, with its derivatives. "run FOLDER..." restores cases and
 * writes their outputs, and "train FOLDER..." then trains them for a step. "copy FILE..." reads
 * arrays and writes them again, in column-major order.
 */
final class Peer {
  private static final double STEP = 1e-6;

  public static void main(String[] arguments) throws IOException {
    for (String argument : List.of(arguments).subList(1, arguments.length)) {
      var file = new File(argument);
      switch (arguments[0]) {
        case "write" -> writeAll(file);
        case "run" -> run(file);
        case "train" -> run(file).fit();
        case "copy" -> Nd4j.saveBinary(Nd4j.readBinary(file).dup('f'), file);
        default -> throw new IllegalArgumentException("no command " + arguments[0]);
      }
    }
  }

  private static void writeAll(File parent) throws IOException {
    var cases = new Cases();
    DenseCases.addTo(cases);
    ImageCases.addTo(cases);
    SequenceCases.addTo(cases);
    GraphCases.addTo(cases);
    Models.addTo(cases);
    for (var entry : cases.all.entrySet()) {
      File folder = Files.createDirectories(parent.toPath().resolve(entry.getKey())).toFile();
      Nd4j.getRandom().setSeed(entry.getKey().hashCode() & 0xffffff);
      try {
        write(entry.getValue().get(), folder);
      } catch (RuntimeException error) {
        Files.writeString(folder.toPath().resolve("error.txt"), error + "\n" + error.getCause());
      }
    }
  }

  private static void write(Case made, File folder) throws IOException {
    var file = new File(folder, "model.zip");
    ModelSerializer.writeModel(made.model, file, folder.getName().startsWith("model_"));
    if (made.normalizer != null) {
      ModelSerializer.addNormalizerToModel(file, made.normalizer);
    }
    save(made.inputs, folder, "x");
    INDArray[] outputs = made.outputs();
    save(outputs, folder, "y");
    if (outputs[0].dataType() != DataType.DOUBLE) {
      return;
    }
    INDArray[] cotangents = Arrays.stream(outputs).map(Peer::waves).toArray(INDArray[]::new);
    var slopes = new StringBuilder();
    for (var parameter : made.model.paramTable().entrySet()) {
      double slope = slope(made, parameter.getValue(), cotangents);
      slopes.append(parameter.getKey() + " " + slope + "\n");
    }
    Files.writeString(folder.toPath().resolve("differences.txt"), slopes);
    try {
      Files.writeString(folder.toPath().resolve("backpropagated.txt"),
          projected(made.backpropagate(cotangents)));
    } catch (RuntimeException error) {
      // DL4J takes no cotangent from outside for an output layer, and the tests know which.
      System.err.println(folder.getName() + ": " + error);
    }
  }

  /** An array like this one of sin(1), sin(2) and so on, in row-major order. */
  private static INDArray waves(INDArray like) {
    var numbers = new double[(int) like.length()];
    Arrays.setAll(numbers, i -> Math.sin(i + 1));
    return Nd4j.createFromArray(numbers).reshape('c', like.shape());
  }

  private static double dot(INDArray a, INDArray b) {
    return a.mul(b).sumNumber().doubleValue();
  }

  /** The central difference of the weighted outputs, as a parameter moves along its waves. */
  private static double slope(Case made, INDArray parameter, INDArray[] cotangents) {
    INDArray original = parameter.dup();
    double slope = 0;
    for (int sign : new int[] {1, -1}) {
      parameter.assign(original.add(waves(parameter).muli(sign * STEP)));
      INDArray[] outputs = made.outputs();
      for (int i = 0; i < outputs.length; i++) {
        slope += sign * dot(outputs[i], cotangents[i]) / (2 * STEP);
      }
    }
    parameter.assign(original);
    return slope;
  }

  private static String projected(Map<String, INDArray> gradients) {
    var lines = new StringBuilder();
    gradients.forEach((name, array) -> lines.append(name + " " + dot(array, waves(array)) + "\n"));
    return lines.toString();
  }

  private static void save(INDArray[] arrays, File folder, String letter) throws IOException {
    for (int i = 0; i < arrays.length; i++) {
      Nd4j.saveBinary(arrays[i], new File(folder, letter + i + ".bin"));
    }
  }

  private static Case run(File folder) throws IOException {
    var file = new File(folder, "model.zip");
    Model model;
    try {
      model = ModelSerializer.restoreMultiLayerNetwork(file);
    } catch (RuntimeException notLayers) {
      model = ModelSerializer.restoreComputationGraph(file);
    }
    var inputs = new ArrayList<INDArray>();
    for (int i = 0; new File(folder, "x" + i + ".bin").exists(); i++) {
      inputs.add(Nd4j.readBinary(new File(folder, "x" + i + ".bin")));
    }
    var restored = new Case(model, inputs.toArray(INDArray[]::new));
    restored.normalizer = ModelSerializer.restoreNormalizerFromFile(file);
    save(restored.outputs(), folder, "y");
    return restored;
  }
}
