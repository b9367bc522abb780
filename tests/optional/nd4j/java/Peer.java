import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.autodiff.samediff.VariableType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Real ND4J, for comparison. Beside each graph NAME.fb it writes NAME.npz, with the values that it
 * was fed and that it computed.
 *
 * <pre>
 * Peer write FOLDER      the models, and a graph for each namespace
 * Peer run MODEL.fb...   opens models, such as those that Pullback has tuned
 * </pre>
 */
public final class Peer {
  private static final int BATCH = 5;

  public static void main(String[] arguments) throws IOException {
    switch (arguments[0]) {
      case "write" -> write(Path.of(arguments[1]));
      case "run" -> {
        for (int i = 1; i < arguments.length; i++) {
          Path path = Path.of(arguments[i]);
          record(SameDiff.load(path.toFile(), true), path);
        }
      }
      default -> throw new IllegalArgumentException("no command " + arguments[0]);
    }
  }

  private static void write(Path folder) throws IOException {
    for (var model : Models.ALL.entrySet()) {
      SameDiff sd = model.getValue().get();
      // A step of training leaves the updater's state in this file.
      boolean trained = model.getKey().equals("mlp");
      if (trained) sd.fit(batch(sd, BATCH));
      Path path = folder.resolve(model.getKey() + ".fb");
      sd.save(path.toFile(), trained);
      record(sd, path);
    }
    write(folder, "base", new BaseOps());
    write(folder, "math", new MathOps());
    write(folder, "nn", new Layers.Nn());
    write(folder, "cnn_ops", new Layers.Cnn());
    write(folder, "rnn", new Layers.Rnn());
    write(folder, "loss", new Others.Loss());
    write(folder, "image", new Others.Image());
    write(folder, "linalg", new Others.Linalg());
    write(folder, "random", new Others.Draws());
    write(folder, "bitwise", new Others.Bitwise());
    write(folder, "control", new Others.Control());
    writeGradients(folder, "kinks", new Kinks());
  }

  /** Adds a case, and returns the names of its results: "result/NAME/0" and so on. */
  private static List<String> build(Builder builder, String name) {
    builder.random = new Random(name.hashCode());
    Object built;
    try (var scope = builder.sd.withNameScope(name)) {
      built = builder.cases.get(name).get();
    }
    var names = new ArrayList<String>();
    for (var result :
        built instanceof SDVariable one ? Builder.several(one) : (SDVariable[]) built) {
      names.add(builder.sd.identity("result/" + name + "/" + names.size(), result).name());
    }
    return names;
  }

  /** Each case is run in a graph of its own, since some of ND4J's ops overwrite their inputs. */
  private static void write(Path folder, String namespace, Builder builder) throws IOException {
    var values = new TreeMap<String, INDArray>();
    for (String name : builder.cases.keySet()) {
      if (builder.unrunnable.contains(name)) continue;
      builder.sd = SameDiff.create();
      List<String> results = build(builder, name);
      builder.sd.output(Map.of(), results).forEach((key, value) -> values.put(key, value.dup()));
    }
    save(folder, namespace, builder, values);
  }

  /** Records, under each case's name, the gradient of its sum by its variable. */
  private static void writeGradients(Path folder, String file, Builder builder) throws IOException {
    var gradients = new TreeMap<String, INDArray>();
    for (String name : builder.cases.keySet()) {
      builder.sd = SameDiff.create();
      String result = build(builder, name).get(0);
      builder.sd.getVariable(result).sum().markAsLoss();
      String x = name + "/sd_var";
      gradients.put(name, builder.sd.calculateGradients(Map.of(), x).get(x).dup());
    }
    save(folder, file, builder, gradients);
  }

  private static void save(Path folder, String file, Builder builder, Map<String, INDArray> values)
      throws IOException {
    builder.sd = SameDiff.create();
    for (String name : builder.cases.keySet()) build(builder, name);
    builder.sd.save(folder.resolve(file + ".fb").toFile(), false);
    Npz.write(folder.resolve(file + ".npz"), values);
  }

  static DataSet batch(SameDiff sd, int size) {
    long[] shape = sd.getVariable("input").placeholderShape().clone();
    shape[0] = size;
    long classes = sd.getVariable("label").placeholderShape()[1];
    INDArray labels = Nd4j.zeros(size, classes);
    for (int row = 0; row < size; row++) labels.putScalar(row, row % classes, 1);
    return new DataSet(Builder.uniform(new Random(2), -1, 1, shape), labels);
  }

  private static void record(SameDiff sd, Path path) throws IOException {
    DataSet batch = batch(sd, BATCH);
    var feeds = Map.of("input", batch.getFeatures(), "label", batch.getLabels());
    var values = new TreeMap<>(feeds);
    values.putAll(sd.output(feeds, "output", "loss"));
    var weights = sd.variables().stream().filter(v -> v.getVariableType() == VariableType.VARIABLE);
    // ND4J cannot differentiate a loop.
    if (sd.getOps().values().stream().noneMatch(op -> op.getOp().opName().equals("enter"))) {
      sd.calculateGradients(feeds, weights.map(SDVariable::name).toList())
          .forEach((name, gradient) -> values.put("gradient/" + name, gradient));
    }
    Npz.write(Path.of(path.toString().replaceFirst("\\.fb$", ".npz")), values);
  }
}
