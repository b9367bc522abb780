import com.sun.jna.Library;
import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.DoubleByReference;
import com.sun.jna.ptr.PointerByReference;
import java.util.Random;

/**
 * Runs a classifier of points in the plane, tunes it on two half moons and saves it, through JNA.
 *
 * <p>usage: java -cp jna.jar Moons.java MODEL TUNED. The model may be in any format.
 */
public class Moons {
  interface Pullback extends Library {
    int INT64 = 4, FLOAT32 = 11, INPUTS = 0, OUTPUTS = 1;

    String pullback_last_error();

    int pullback_graph_load(String path, PointerByReference graph);

    int pullback_graph_name(Pointer graph, int role, int index, PointerByReference name);

    int pullback_graph_save(Pointer graph, String path);

    void pullback_graph_free(Pointer graph);

    int pullback_session_create(Pointer graph, int threads, PointerByReference session);

    int pullback_session_bind_input(
        Pointer session, String name, int dtype, int rank, long[] shape, Pointer data);

    int pullback_session_bind_output(
        Pointer session, String name, int dtype, long capacity, Pointer data);

    int pullback_session_run(Pointer session);

    void pullback_session_free(Pointer session);

    int pullback_trainer_create(
        Pointer graph, String loss, String optimizer, double rate, int threads,
        PointerByReference t);

    int pullback_trainer_bind_input(
        Pointer trainer, String name, int dtype, int rank, long[] shape, Pointer data);

    int pullback_trainer_step(
        Pointer trainer, int dtype, int rank, long[] shape, long[] labels, DoubleByReference loss);

    void pullback_trainer_free(Pointer trainer);
  }

  static final Pullback C = Native.load("pullback", Pullback.class);
  static final int COUNT = 256;
  // Bound buffers must be native memory, which the collector does not move.
  static final Memory points = new Memory(COUNT * 2 * Float.BYTES);
  static final Memory scores = new Memory(COUNT * 2 * Float.BYTES);
  static final long[] labels = new long[COUNT];

  static void check(int status) {
    if (status != 0) throw new RuntimeException(C.pullback_last_error());
  }

  static double accuracy(Pointer session) {
    check(C.pullback_session_run(session));
    float[] all = scores.getFloatArray(0, COUNT * 2);
    int right = 0;
    for (int i = 0; i < COUNT; i++) {
      right += (all[2 * i + 1] > all[2 * i]) == (labels[i] == 1) ? 1 : 0;
    }
    return (double) right / COUNT;
  }

  public static void main(String[] arguments) {
    Random random = new Random(0);
    for (int i = 0; i < COUNT; i++) {
      labels[i] = i % 2;
      double angle = Math.PI * random.nextDouble();
      double side = labels[i] == 0 ? 1 : -1;
      points.setFloat(8L * i, (float) (side * (Math.cos(angle) - 0.5)));
      points.setFloat(8L * i + 4, (float) (side * (Math.sin(angle) - 0.25)));
    }

    PointerByReference result = new PointerByReference();
    check(C.pullback_graph_load(arguments[0], result));
    Pointer graph = result.getValue();
    check(C.pullback_graph_name(graph, Pullback.INPUTS, 0, result));
    String input = result.getValue().getString(0);
    check(C.pullback_graph_name(graph, Pullback.OUTPUTS, 0, result));
    String output = result.getValue().getString(0);

    long[] shape = {COUNT, 2};
    check(C.pullback_session_create(graph, 1, result));
    Pointer session = result.getValue();
    check(C.pullback_session_bind_input(session, input, Pullback.FLOAT32, 2, shape, points));
    check(C.pullback_session_bind_output(session, output, Pullback.FLOAT32, COUNT * 2, scores));
    System.out.println("accuracy before: " + accuracy(session));

    check(C.pullback_trainer_create(graph, "cross_entropy", "adam", 0.02, 1, result));
    Pointer trainer = result.getValue();
    check(C.pullback_trainer_bind_input(trainer, input, Pullback.FLOAT32, 2, shape, points));
    for (int step = 0; step < 400; step++) {
      check(C.pullback_trainer_step(trainer, Pullback.INT64, 1, shape, labels, null));
    }
    System.out.println("accuracy after: " + accuracy(session));
    check(C.pullback_graph_save(graph, arguments[1]));

    C.pullback_trainer_free(trainer);
    C.pullback_session_free(session);
    C.pullback_graph_free(graph);
  }
}
