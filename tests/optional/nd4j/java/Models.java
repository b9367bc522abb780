import static org.nd4j.linalg.api.buffer.DataType.FLOAT;

import java.util.Map;
import java.util.function.Supplier;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.autodiff.samediff.TrainingConfig;
import org.nd4j.linalg.api.ops.impl.layers.convolution.config.*;
import org.nd4j.linalg.api.ops.impl.layers.recurrent.config.*;
import org.nd4j.linalg.api.ops.impl.layers.recurrent.weights.LSTMLayerWeights;
import org.nd4j.linalg.learning.config.Adam;

/** Classifiers from "input" to "output", with a "loss" against "label". */
final class Models extends Builder {
  static final Map<String, Supplier<SameDiff>> ALL =
      Map.of(
          "mlp", () -> new Models().mlp(4, 8, 3),
          "cnn", () -> new Models().cnn(),
          "lstm", () -> new Models().lstm(),
          "lstm_layer", () -> new Models().lstmLayer(),
          "loop", () -> new Models().loop());

  private SDVariable input(long... shape) {
    return sd.placeHolder("input", FLOAT, shape);
  }

  private SDVariable dense(SDVariable x, long from, long to) {
    double bound = 1 / Math.sqrt(from);
    return x.mmul(between(-bound, bound, from, to)).add(between(-bound, bound, to));
  }

  private SameDiff classify(SDVariable features, long count, long classes) {
    var logits = dense(features, count, classes);
    sd.nn.softmax("output", logits);
    sd.loss.softmaxCrossEntropy("loss", sd.placeHolder("label", FLOAT, -1, classes), logits, null);
    sd.setLossVariables("loss");
    var training = TrainingConfig.builder().updater(new Adam(1e-3));
    sd.setTrainingConfig(
        training.dataSetFeatureMapping("input").dataSetLabelMapping("label").build());
    return sd;
  }

  SameDiff mlp(long... widths) {
    var x = input(-1, widths[0]);
    int last = widths.length - 1;
    for (int i = 1; i < last; i++) x = sd.nn.relu(dense(x, widths[i - 1], widths[i]), 0);
    return classify(x, widths[last - 1], widths[last]);
  }

  SameDiff cnn() {
    var window = Conv2DConfig.builder().kH(3).kW(3).paddingMode(PaddingMode.SAME).build();
    var x = sd.nn.relu(sd.cnn.conv2d(input(-1, 2, 6, 6), real(3, 3, 2, 4), real(4), window), 0);
    x = sd.cnn.maxPooling2d(x, Pooling2DConfig.builder().kH(2).kW(2).sH(2).sW(2).build());
    return classify(x.reshape(-1, 36), 36, 3);
  }

  /** Written out step by step, since M2.1 cannot open a file that holds an lstmLayer. */
  SameDiff lstm() {
    SDVariable weights = real(3, 20), recurrent = real(5, 20), bias = real(20);
    SDVariable hidden = null, cell = null;
    for (var x : sd.unstack(input(-1, 3, 3), 1, 3)) {
      var sum = x.mmul(weights).add(bias);
      if (hidden != null) sum = sum.add(hidden.mmul(recurrent));
      var gates = sd.unstack(sum.reshape(-1, 4, 5), 1, 4);
      var fresh = sd.nn.sigmoid(gates[0]).mul(sd.math.tanh(gates[1]));
      var forget = sd.nn.sigmoid(gates[2]);
      cell = fresh.add(forget.mul(cell == null ? sd.constant(0f) : cell));
      hidden = sd.nn.sigmoid(gates[3]).mul(sd.math.tanh(cell));
    }
    return classify(hidden, 5, 3);
  }

  SameDiff lstmLayer() {
    var weights =
        LSTMLayerWeights.builder().weights(real(3, 20)).rWeights(real(5, 20)).bias(real(20));
    var config = LSTMLayerConfig.builder().lstmdataformat(LSTMDataFormat.NTS).retFullSequence(true);
    var states = sd.rnn.lstmLayer(input(-1, 6, 3), weights.build(), config.build())[0];
    return classify(states.mean(1), 5, 3);
  }

  /** One layer, applied three times. */
  SameDiff loop() {
    var weight = real(4, 4);
    var last =
        sd.whileLoop(
            several(sd.constant(0f), input(-1, 4)),
            (s, v) -> v[0].lt(3),
            (s, v) -> several(v[0].add(1), s.math.tanh(v[1].mmul(weight))));
    return classify(last[1], 4, 3);
  }

  /** A chain of `count` ops on 16 numbers, with no loss. */
  SameDiff chain(int count) {
    var x = input(4, 4);
    for (int i = 0; i < count; i++) {
      x =
          switch (i % 4) {
            case 0 -> x.mmul(real(4, 4));
            case 1 -> x.add(real(4));
            case 2 -> sd.math.tanh(x);
            default -> x.mul(between(0.5, 1, 4, 4));
          };
    }
    x.rename("output");
    return sd;
  }
}
