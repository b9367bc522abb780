import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.function.Supplier;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.ops.DynamicCustomOp;
import org.nd4j.linalg.factory.Nd4j;

/** A graph under construction, whose operands follow from a seed. */
class Builder {
  SameDiff sd = SameDiff.create();
  Random random = new Random(1);

  /** Each case adds an SDVariable, or an array of them. */
  final Map<String, Supplier<Object>> cases = new LinkedHashMap<>();

  final Set<String> unrunnable = new HashSet<>();

  void add(String name, Supplier<Object> build) {
    cases.put(name, build);
  }

  /** A case that ND4J can save, but cannot run: it fails, is wrong or corrupts memory. */
  void addWithoutRunning(String name, Supplier<Object> build) {
    add(name, build);
    unrunnable.add(name);
  }

  static INDArray uniform(Random random, double low, double high, long... shape) {
    var values = new float[(int) Arrays.stream(shape).reduce(1, (a, b) -> a * b)];
    for (int i = 0; i < values.length; i++) values[i] = (float) random.nextDouble(low, high);
    return shape.length == 0 ? Nd4j.scalar(values[0]) : Nd4j.createFromArray(values).reshape(shape);
  }

  SDVariable between(double low, double high, long... shape) {
    return sd.var(uniform(random, low, high, shape));
  }

  SDVariable real(long... shape) {
    return between(-1, 1, shape);
  }

  SDVariable positive(long... shape) {
    return between(0.1, 0.9, shape);
  }

  /** Values on both sides of the kinks of activations. */
  SDVariable wide() {
    return between(-7, 7, 3, 5);
  }

  SDVariable cube() {
    return real(2, 3, 4);
  }

  SDVariable ints(int... values) {
    return sd.constant(Nd4j.createFromArray(values));
  }

  SDVariable intRows(int columns, int... values) {
    return sd.constant(Nd4j.createFromArray(values).reshape(-1, columns));
  }

  SDVariable longs(long... values) {
    return sd.constant(Nd4j.createFromArray(values));
  }

  SDVariable floats(int columns, float... values) {
    return sd.constant(Nd4j.createFromArray(values).reshape(-1, columns));
  }

  SDVariable flags(long... shape) {
    return sd.constant(uniform(random, -1, 1, shape).gt(0));
  }

  SDVariable bits(long... shape) {
    return sd.constant(uniform(random, -1, 2, shape).gt(0).castTo(DataType.FLOAT));
  }

  /** One of ND4J's native ops, for where M2.1's Java wrapper of it is missing or broken. */
  final class Native extends DynamicCustomOp {
    private final String name;
    private final List<DataType> types;

    Native(String name, List<DataType> types, SDVariable... inputs) {
      this.name = name;
      this.types = types;
      sameDiff = sd;
      setInstanceId();
      sd.addArgsFor(inputs, this);
    }

    Native(String name, int outputs, SDVariable... inputs) {
      this(name, Collections.nCopies(outputs, DataType.FLOAT), inputs);
    }

    SDVariable[] with(long[] integers, double... reals) {
      addIArgument(integers);
      addTArgument(reals);
      return outputVariables();
    }

    SDVariable[] with(long... integers) {
      return with(integers, new double[0]);
    }

    @Override
    public String opName() {
      return name;
    }

    @Override
    public int getNumOutputs() {
      return types.size();
    }

    @Override
    public List<DataType> calculateOutputDataTypes(List<DataType> inputs) {
      return types;
    }
  }

  static int[] list(int... values) {
    return values;
  }

  static SDVariable[] several(SDVariable... values) {
    return values;
  }
}
