import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.Scanner;
import java.util.function.Supplier;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;

/**
 * ND4J's side of the benchmark, which bench/nd4j.py drives.
 *
 * <pre>
 * Bench write NAME MODEL.fb
 * Bench serve MODEL.fb INPUT.npy [LABELS.npy RATE]
 * </pre>
 *
 * A server answers each line of its input with a list of numbers: to "call" the outputs, or with
 * labels the loss before a step of training; and to a number of seconds the median time of the
 * calls that fit in them.
 */
public final class Bench {
  public static void main(String[] arguments) throws IOException {
    if (arguments[0].equals("write")) {
      var models = new Models();
      SameDiff sd =
          arguments[1].equals("small_ops") ? models.chain(1000) : models.mlp(784, 256, 128, 10);
      sd.save(new File(arguments[2]), false);
      return;
    }
    INDArray input = Nd4j.createFromNpyFile(new File(arguments[2]));
    INDArray labels = arguments.length > 3 ? Nd4j.createFromNpyFile(new File(arguments[3])) : null;
    var requests = new Scanner(System.in);
    answer(); // ND4J has started. Memory is measured from here.
    requests.nextLine();
    SameDiff sd = SameDiff.load(new File(arguments[1]), false);
    if (labels == null) {
      Supplier<INDArray> run = () -> sd.outputSingle(Map.of("input", input), "output");
      serve(requests, run, run::get);
      return;
    }
    sd.getTrainingConfig().setUpdater(new Adam(Double.parseDouble(arguments[4])));
    Runnable step = () -> sd.fit(new DataSet(input, labels));
    Supplier<INDArray> lossAndStep =
        () -> {
          INDArray loss = sd.outputSingle(Map.of("input", input, "label", labels), "loss").dup();
          step.run();
          return loss;
        };
    serve(requests, lossAndStep, step);
  }

  private static void serve(Scanner requests, Supplier<INDArray> call, Runnable timed) {
    while (requests.hasNextLine()) {
      String request = requests.nextLine();
      if (request.equals("call")) {
        answer(call.get().dup('c').data().asDouble());
        continue;
      }
      var times = new ArrayList<Long>();
      long deadline = System.nanoTime() + (long) (1e9 * Double.parseDouble(request));
      while (times.isEmpty() || System.nanoTime() < deadline) {
        long start = System.nanoTime();
        timed.run();
        times.add(System.nanoTime() - start);
      }
      Collections.sort(times);
      answer(times.get(times.size() / 2) / 1e9);
    }
  }

  /** ND4J prints lines of its own, but none that is a list. */
  private static void answer(double... numbers) {
    System.out.println(Arrays.toString(numbers));
  }
}
