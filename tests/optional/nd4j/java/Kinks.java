import java.util.function.UnaryOperator;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.linalg.factory.Nd4j;

/** Functions of a variable "CASE/sd_var" whose elements lie on kinks and ties. */
final class Kinks extends Builder {
  Kinks() {
    at("abs", x -> sd.math.abs(x));
    at("clipByValue", x -> sd.math.clipByValue(x, -1, 6));
    at("elu", x -> sd.nn.elu(x));
    at("hardSigmoid", x -> sd.nn.hardSigmoid(x));
    at("hardTanh", x -> sd.nn.hardTanh(x));
    at("leakyRelu", x -> sd.nn.leakyRelu(x, 0.1));
    at("max", x -> sd.math.max(x, x.mul(2)));
    at("min", x -> sd.math.min(x, x.mul(2)));
    at("rectifiedTanh", x -> sd.math.rectifiedTanh(x));
    at("reduceMax", x -> sd.max(x));
    at("relu", x -> sd.nn.relu(x, 0));
    at("relu_cutoff", x -> sd.nn.relu(x, 1));
    at("relu6", x -> sd.nn.relu6(x, 0));
    at("scalarMax", x -> sd.scalarMax(x, 1));
    at("scalarMin", x -> sd.scalarMin(x, 1));
    at("selu", x -> sd.nn.selu(x));
  }

  private void at(String name, UnaryOperator<SDVariable> function) {
    float[] places = {-7, -2.5f, -1, 0, 0.5f, 1, 2.5f, 6, 7, 7};
    add(name, () -> function.apply(sd.var(Nd4j.createFromArray(places))));
  }
}
