import java.util.Locale;
import org.deeplearning4j.nn.conf.CNN2DFormat;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.RNNFormat;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.Convolution1DLayer;
import org.deeplearning4j.nn.conf.layers.GlobalPoolingLayer;
import org.deeplearning4j.nn.conf.layers.GravesBidirectionalLSTM;
import org.deeplearning4j.nn.conf.layers.GravesLSTM;
import org.deeplearning4j.nn.conf.layers.LSTM;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.LocallyConnected1D;
import org.deeplearning4j.nn.conf.layers.PoolingType;
import org.deeplearning4j.nn.conf.layers.RecurrentAttentionLayer;
import org.deeplearning4j.nn.conf.layers.RnnLossLayer;
import org.deeplearning4j.nn.conf.layers.RnnOutputLayer;
import org.deeplearning4j.nn.conf.layers.SelfAttentionLayer;
import org.deeplearning4j.nn.conf.layers.Subsampling1DLayer;
import org.deeplearning4j.nn.conf.layers.Upsampling1D;
import org.deeplearning4j.nn.conf.layers.ZeroPadding1DLayer;
import org.deeplearning4j.nn.conf.layers.convolutional.Cropping1D;
import org.deeplearning4j.nn.conf.layers.misc.RepeatVector;
import org.deeplearning4j.nn.conf.layers.recurrent.Bidirectional;
import org.deeplearning4j.nn.conf.layers.recurrent.LastTimeStep;
import org.deeplearning4j.nn.conf.layers.recurrent.SimpleRnn;
import org.deeplearning4j.nn.conf.layers.recurrent.TimeDistributed;
import org.deeplearning4j.nn.conf.layers.util.MaskLayer;
import org.deeplearning4j.nn.conf.layers.util.MaskZeroLayer;
import org.deeplearning4j.nn.weights.WeightInit;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;

/**
 * The layers that take sequences. M2.1 cannot run LearnedSelfAttentionLayer, so 1.0.0-beta7 records
 * that. Neither can run a SimpleRnn with a layer norm.
 */
@SuppressWarnings("deprecation")
final class SequenceCases {
  static final InputType STEPS = InputType.recurrent(2, 5);

  static LSTM lstm(RNNFormat format) {
    return new LSTM.Builder()
        .nOut(3).activation(Activation.TANH).weightInit(WeightInit.XAVIER).dataFormat(format)
        .build();
  }

  static RnnOutputLayer tagger(RNNFormat format) {
    return new RnnOutputLayer.Builder()
        .nOut(4).activation(Activation.SOFTMAX).dataFormat(format).build();
  }

  static void addTo(Cases cases) {
    for (RNNFormat format : RNNFormat.values()) {
      addInFormat(cases, "_" + format.name().toLowerCase(Locale.ROOT), format);
    }
    RNNFormat ncw = RNNFormat.NCW;
    for (Bidirectional.Mode mode : Bidirectional.Mode.values()) {
      cases.add("bidirectional_" + mode.name().toLowerCase(Locale.ROOT), STEPS,
          new Bidirectional(mode, new SimpleRnn.Builder().nOut(2).build()));
    }
    cases.add("lstm_activations", STEPS,
        new LSTM.Builder().nOut(3).activation(Activation.SOFTSIGN)
            .gateActivationFunction(Activation.HARDSIGMOID).build());
    cases.add("bidirectional_last", STEPS, new Bidirectional(new LastTimeStep(lstm(ncw))));
    cases.add("mask_layer", STEPS, lstm(ncw), new MaskLayer());
    cases.add("batch_norm_nwc", InputType.recurrent(2, 5, RNNFormat.NWC), lstm(RNNFormat.NWC),
        new BatchNormalization.Builder().dataFormat(CNN2DFormat.NHWC).build());
    cases.add("steps_padding", STEPS,
        new ZeroPadding1DLayer(2, 1), new Upsampling1D.Builder(2).build(), new Cropping1D(3, 6),
        lstm(ncw));
    cases.add("global_pooling_steps", STEPS, lstm(ncw), new GlobalPoolingLayer(PoolingType.AVG));
    for (var mode : new ConvolutionMode[] {ConvolutionMode.Truncate, ConvolutionMode.Same}) {
      cases.add("locally_connected_steps_" + mode.name().toLowerCase(Locale.ROOT), STEPS,
          new LocallyConnected1D.Builder().kernelSize(2).stride(2).nOut(3).convolutionMode(mode)
              .activation(Activation.LEAKYRELU).build());
    }
    addMasked(cases, "masked_simple_rnn", ncw,
        new MaskZeroLayer(new SimpleRnn.Builder().nOut(2).build(), 0));
    addMasked(cases, "masked_bidirectional", ncw,
        new MaskZeroLayer(new Bidirectional(lstm(ncw)), 0));
    addMasked(cases, "masked_within_last", ncw, new LastTimeStep(new MaskZeroLayer(lstm(ncw), 0)));
    addMasked(cases, "masked_around_last", ncw, new MaskZeroLayer(new LastTimeStep(lstm(ncw)), 0));
    addAttention(cases);
  }

  private static void addInFormat(Cases cases, String suffix, RNNFormat format) {
    InputType steps = InputType.recurrent(2, 5, format);
    cases.add("lstm" + suffix, steps, lstm(format));
    cases.add("graves" + suffix, steps,
        new GravesLSTM.Builder().nOut(3).dataFormat(format).build());
    cases.add("graves_bidirectional" + suffix, steps,
        new GravesBidirectionalLSTM.Builder().nOut(2).dataFormat(format).build());
    cases.add("simple_rnn" + suffix, steps,
        new SimpleRnn.Builder().nOut(3).dataFormat(format).build());
    cases.add("bidirectional" + suffix, steps, new Bidirectional(lstm(format)));
    cases.add("last_step" + suffix, steps, new LastTimeStep(lstm(format)));
    cases.add("rnn_output" + suffix, steps, lstm(format), tagger(format));
    cases.add("rnn_loss" + suffix, steps, lstm(format),
        new RnnLossLayer.Builder().activation(Activation.SOFTMAX).dataFormat(format).build());
    cases.add("dense_steps" + suffix, steps, DenseCases.dense(4), lstm(format));
    cases.add("time_distributed" + suffix, steps, new TimeDistributed(DenseCases.dense(3), format));
    cases.add("repeat" + suffix, DenseCases.ROW, DenseCases.dense(2),
        new RepeatVector.Builder().repetitionFactor(4).dataFormat(format).build());
    addMasked(cases, "masked_lstm" + suffix, format, new MaskZeroLayer(lstm(format), 0));
    var modes = new ConvolutionMode[] {
      ConvolutionMode.Truncate, ConvolutionMode.Same, ConvolutionMode.Causal};
    for (ConvolutionMode mode : modes) {
      cases.add("convolution_" + mode.name().toLowerCase(Locale.ROOT) + suffix, steps,
          new Convolution1DLayer.Builder(3, 2, mode == ConvolutionMode.Truncate ? 1 : 0).nOut(4)
              .dilation(mode == ConvolutionMode.Causal ? 2 : 1).convolutionMode(mode)
              .rnnDataFormat(format).build());
    }
    var pool = new Subsampling1DLayer.Builder(2, 2).build();
    if (format == RNNFormat.NWC) {
      pool.setCnn2dDataFormat(CNN2DFormat.NHWC);
    }
    cases.add("pool" + suffix, steps, lstm(format), pool);
  }

  /** One step in the middle of a sequence is masked, and two at the end of another. */
  private static void addMasked(Cases cases, String name, RNNFormat format, Layer layer) {
    cases.add(name, () -> {
      Case made = Cases.chain(DataType.DOUBLE, InputType.recurrent(2, 5, format), layer);
      INDArray steps = format == RNNFormat.NWC ? made.inputs[0] : made.inputs[0].permute(0, 2, 1);
      for (int[] place : new int[][] {{0, 1}, {1, 3}, {1, 4}}) {
        steps.slice(place[0]).slice(place[1]).assign(0);
      }
      return made;
    });
  }

  private static void addAttention(Cases cases) {
    for (boolean projects : new boolean[] {false, true}) {
      String suffix = projects ? "_projected" : "";
      int heads = projects ? 2 : 1;
      int width = projects ? 4 : 2;
      cases.add("self_attention" + suffix, STEPS, new SimpleRnn.Builder().nOut(2).build(),
          new SelfAttentionLayer.Builder().nIn(2).nOut(width).nHeads(heads).projectInput(projects)
              .build());
      cases.add("recurrent_attention" + suffix, STEPS,
          new RecurrentAttentionLayer.Builder().nIn(2).nOut(width).nHeads(heads)
              .projectInput(projects).activation(Activation.TANH).build());
    }
  }
}
