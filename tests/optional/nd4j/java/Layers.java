import static org.nd4j.linalg.api.buffer.DataType.*;
import static org.nd4j.linalg.api.ops.impl.layers.convolution.config.PaddingMode.*;

import java.util.List;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.enums.DataFormat;
import org.nd4j.enums.PadMode;
import org.nd4j.enums.WeightsFormat;
import org.nd4j.linalg.api.ops.impl.layers.convolution.config.*;
import org.nd4j.linalg.api.ops.impl.layers.recurrent.config.*;
import org.nd4j.linalg.api.ops.impl.layers.recurrent.weights.*;

/** A case for each function of SDNN, SDCNN and SDRNN. */
final class Layers {
  static final class Nn extends Builder {
    Nn() {
      add("cReLU", () -> sd.nn.cReLU(real(2, 3)));
      add("elu", () -> sd.nn.elu(wide()));
      add("gelu", () -> sd.nn.gelu(wide()));
      add("preciseGelu", () -> sd.nn.preciseGelu(wide()));
      add("hardSigmoid", () -> sd.nn.hardSigmoid(wide()));
      add("hardTanh", () -> sd.nn.hardTanh(between(-2, 2, 8)));
      add("hardTanhDerivative", () -> sd.nn.hardTanhDerivative(between(-2, 2, 8)));
      add("leakyRelu", () -> sd.nn.leakyRelu(wide(), 0.3));
      add("leakyReluDerivative", () -> sd.nn.leakyReluDerivative(wide(), 0.3));
      add("logSigmoid", () -> sd.nn.logSigmoid(wide()));
      add("logSoftmax", () -> sd.nn.logSoftmax(cube()));
      add("logSoftmax_axis", () -> sd.nn.logSoftmax(cube(), 1));
      add("prelu", () -> sd.nn.prelu(cube(), real(3), 2));
      add("relu", () -> sd.nn.relu(wide(), 0));
      add("relu_cutoff", () -> sd.nn.relu(wide(), 2));
      add("relu6", () -> sd.nn.relu6(between(-3, 9, 12), 0));
      add("selu", () -> sd.nn.selu(wide()));
      add("sigmoid", () -> sd.nn.sigmoid(wide()));
      add("sigmoidDerivative", () -> sd.nn.sigmoidDerivative(wide(), wide()));
      add("softmax", () -> sd.nn.softmax(cube()));
      add("softmax_axis", () -> sd.nn.softmax(cube(), 0));
      add("softmaxDerivative", () -> sd.nn.softmaxDerivative(cube(), cube(), 1));
      add("softplus", () -> sd.nn.softplus(wide()));
      add("softsign", () -> sd.nn.softsign(wide()));
      add("softsignDerivative", () -> sd.nn.softsignDerivative(wide()));
      add("swish", () -> sd.nn.swish(wide()));
      add("tanh", () -> sd.nn.tanh(wide()));
      add(
          "batchNorm",
          () -> sd.nn.batchNorm(cube(), real(3), positive(3), real(3), real(3), 0.01, 1));
      add("biasAdd", () -> sd.nn.biasAdd(real(2, 3, 2, 3), real(3), true));
      add("biasAdd_last", () -> sd.nn.biasAdd(real(2, 3, 2, 3), real(3), false));
      add("layerNorm", () -> sd.nn.layerNorm(real(2, 4), real(4), real(4), false, 1));
      add("layerNorm_channels", () -> sd.nn.layerNorm(real(2, 3, 2, 2), real(3), true, 1, 2, 3));
      add("linear", () -> sd.nn.linear(real(2, 3), real(3, 4), real(4)));
      add("reluLayer", () -> sd.nn.reluLayer(real(2, 3), real(3, 4), real(4)));
      add("pad", () -> sd.nn.pad(real(2, 3), intRows(2, 1, 0, 2, 1), 5));
      add("pad_reflect", () -> sd.nn.pad(real(2, 3), intRows(2, 1, 0, 2, 1), PadMode.REFLECT, 0));
      add("topK_native", () -> new Native("top_k", List.of(FLOAT, INT), wide()).with(2));
      addWithoutRunning("topK", () -> sd.nn.topK(wide(), 2, true));
      add(
          "dotProductAttention",
          () -> sd.nn.dotProductAttention(real(2, 3, 2), cube(), real(2, 5, 4), mask(), true));
      add(
          "multiHeadDotProductAttention",
          () ->
              sd.nn.multiHeadDotProductAttention(
                  real(2, 3, 2),
                  cube(),
                  cube(),
                  real(2, 5, 3),
                  real(2, 5, 3),
                  real(2, 5, 3),
                  real(10, 3),
                  mask(),
                  true));
    }

    private SDVariable mask() {
      return floats(4, 1, 1, 0, 1, 1, 0, 1, 1);
    }
  }

  static final class Cnn extends Builder {
    Cnn() {
      convolutions();
      pools();
      moves();
    }

    private SDVariable first() {
      return real(2, 2, 5, 6);
    }

    private SDVariable last() {
      return real(2, 5, 6, 2);
    }

    private static Conv2DConfig.Conv2DConfigBuilder window() {
      return Conv2DConfig.builder().kH(3).kW(2);
    }

    private static Conv1DConfig line(PaddingMode mode, String format) {
      return Conv1DConfig.builder().k(3).s(2).d(2).paddingMode(mode).dataFormat(format).build();
    }

    private void convolutions() {
      var padded = window().sH(2).pH(1).dW(2).build();
      var same = window().sW(2).paddingMode(SAME).dataFormat("NHWC").build();
      add("conv1d", () -> sd.cnn.conv1d(real(2, 2, 8), real(3, 2, 4), real(4), line(VALID, "NCW")));
      add("conv1d_same", () -> sd.cnn.conv1d(real(2, 8, 2), real(3, 2, 4), line(SAME, "NWC")));
      add("conv1d_causal", () -> sd.cnn.conv1d(real(2, 2, 8), real(3, 2, 4), line(CAUSAL, "NCW")));
      add("conv2d", () -> sd.cnn.conv2d(first(), real(3, 2, 2, 4), real(4), padded));
      add("conv2d_same", () -> sd.cnn.conv2d(last(), real(3, 2, 2, 4), same));
      var oiyx = window().weightsFormat(WeightsFormat.OIYX).build();
      add("conv2d_oiyx", () -> sd.cnn.conv2d(first(), real(4, 2, 3, 2), oiyx));
      var oyxi = window().weightsFormat(WeightsFormat.OYXI).build();
      add("conv2d_oyxi", () -> sd.cnn.conv2d(first(), real(4, 3, 2, 2), oyxi));
      var box = Conv3DConfig.builder().kD(2).kH(3).kW(1).sH(2).pD(1).paddingMode(VALID);
      var ncdhw = box.biasUsed(true).dataFormat("NCDHW").build();
      add("conv3d", () -> sd.cnn.conv3d(real(1, 2, 3, 5, 2), real(2, 3, 1, 2, 3), real(3), ncdhw));
      var ndhwc = box.biasUsed(false).pD(0).paddingMode(SAME).dataFormat("NDHWC").build();
      add("conv3d_same", () -> sd.cnn.conv3d(real(1, 3, 4, 2, 2), real(2, 3, 1, 2, 3), ndhwc));
      var up = DeConv2DConfig.builder().kH(3).kW(2).sH(2).pH(1).dW(2).build();
      add("deconv2d", () -> sd.cnn.deconv2d(first(), real(3, 2, 3, 2), real(3), up));
      var upSame = DeConv2DConfig.builder().kH(3).kW(2).sH(2).isSameMode(true).dataFormat("NHWC");
      add("deconv2d_same", () -> sd.cnn.deconv2d(last(), real(3, 2, 3, 2), upSame.build()));
      var up3 = DeConv3DConfig.builder().kD(2).kH(3).kW(1).sH(2).dataFormat("NCDHW").build();
      add(
          "deconv3d",
          () -> sd.cnn.deconv3d(real(1, 2, 2, 3, 2), real(2, 3, 1, 3, 2), real(3), up3));
      add(
          "depthWiseConv2d",
          () -> sd.cnn.depthWiseConv2d(first(), real(3, 2, 2, 3), real(6), padded));
      add(
          "separableConv2d",
          () -> sd.cnn.separableConv2d(last(), real(3, 2, 2, 2), real(1, 1, 4, 3), real(3), same));
      add("im2Col", () -> sd.cnn.im2Col(first(), padded));
      add(
          "col2Im",
          () -> sd.cnn.col2Im(real(1, 2, 3, 2, 3, 4), Conv2DConfig.builder().kH(5).kW(5).build()));
      add(
          "dilation2D",
          () -> new Native("dilation2d", 1, last(), real(3, 2, 2)).with(1, 1, 1, 2, 1, 1, 2, 1, 1));
    }

    private static Pooling2DConfig.Pooling2DConfigBuilder pool() {
      return Pooling2DConfig.builder().kH(3).kW(2).sH(2).sW(1);
    }

    private static Pooling3DConfig.Pooling3DConfigBuilder pool3() {
      return Pooling3DConfig.builder().kD(2).kH(3).kW(1).sD(1).sH(2).sW(1);
    }

    private void pools() {
      var same = pool().paddingMode(SAME).isNHWC(true);
      add("avgPooling2d", () -> sd.cnn.avgPooling2d(first(), pool().pH(1).build()));
      add("avgPooling2d_same", () -> sd.cnn.avgPooling2d(last(), same.build()));
      add(
          "avgPooling2d_counted",
          () -> sd.cnn.avgPooling2d(first(), pool().pH(1).extra(1).build()));
      add("maxPooling2d", () -> sd.cnn.maxPooling2d(first(), pool().pH(1).dW(2).build()));
      add("maxPooling2d_same", () -> sd.cnn.maxPooling2d(last(), same.build()));
      addWithoutRunning(
          "maxPoolWithArgmax", () -> sd.cnn.maxPoolWithArgmax(real(1, 2, 3, 2), pool().build()));
      var ncdhw = pool3().isNCDHW(true).isSameMode(true);
      add("avgPooling3d", () -> sd.cnn.avgPooling3d(real(1, 2, 3, 4, 2), ncdhw.build()));
      var ndhwc = pool3().isNCDHW(false);
      add("maxPooling3d", () -> sd.cnn.maxPooling3d(real(1, 3, 5, 4, 2), ndhwc.build()));
      var response =
          LocalResponseNormalizationConfig.builder().alpha(0.7).beta(0.6).bias(2).depth(1);
      add(
          "localResponseNormalization",
          () -> sd.cnn.localResponseNormalization(real(1, 4, 2, 5), response.build()));
    }

    private void moves() {
      add(
          "batchToSpace",
          () -> sd.cnn.batchToSpace(real(4, 2, 3, 2), list(2, 2), list(1, 0), 0, 2));
      add(
          "spaceToBatch",
          () -> sd.cnn.spaceToBatch(real(2, 4, 6, 2), list(2, 2), list(0, 2), 0, 2));
      add("depthToSpace", () -> sd.cnn.depthToSpace(real(1, 8, 2, 3), 2, DataFormat.NCHW));
      add("depthToSpace_last", () -> sd.cnn.depthToSpace(real(1, 2, 3, 8), 2, DataFormat.NHWC));
      add("spaceToDepth", () -> sd.cnn.spaceToDepth(real(1, 2, 4, 6), 2, DataFormat.NCHW));
      add("spaceToDepth_last", () -> sd.cnn.spaceToDepth(real(1, 4, 6, 2), 2, DataFormat.NHWC));
      add("extractImagePatches", () -> sd.cnn.extractImagePatches(last(), 2, 3, 2, 1, 1, 2, false));
      add("upsampling2d", () -> sd.cnn.upsampling2d(real(1, 2, 2, 3), 2, 3, true));
      add("upsampling2d_last", () -> sd.cnn.upsampling2d(real(1, 2, 3, 2), 3, 2, false));
      add("upsampling3d", () -> sd.cnn.upsampling3d(real(1, 2, 2, 1, 2), true, 1, 3, 2));
    }
  }

  /** Sequences have 4 steps, a batch of 2 and 3 features; states have 5. */
  static final class Rnn extends Builder {
    Rnn() {
      add("gru", () -> sd.rnn.gru(real(4, 2, 3), real(2, 5), real(3, 15), real(5, 15), real(15)));
      add(
          "gruCell",
          () -> {
            var weights = GRUWeights.builder().ruWeight(real(8, 10)).cWeight(real(8, 5));
            weights.ruBias(real(10)).cBias(real(5));
            return sd.rnn.gruCell(real(2, 3), real(2, 5), weights.build());
          });
      var plain = LSTMConfiguration.builder().dataFormat(RnnDataFormat.TNS).forgetBias(1).build();
      var peeping = LSTMConfiguration.builder().peepHole(true).clippingCellValue(0.4);
      var nst = peeping.dataFormat(RnnDataFormat.NST).build();
      add("lstmCell", () -> sd.rnn.lstmCell(real(2, 3), real(2, 5), real(2, 5), block(), plain));
      add("lstmCell_peep", () -> sd.rnn.lstmCell(real(2, 3), real(2, 5), real(2, 5), block(), nst));
      add(
          "lstmblock",
          () -> {
            var inputs =
                block().argsWithInputs(sd.constant(4L), real(2, 3, 4), real(2, 5), real(2, 5));
            return new Native("lstmBlock", 7, inputs).with(new long[] {1, 1}, 0.5, 0.4);
          });
      add(
          "sru",
          () ->
              new Native("sru", 2, real(2, 3, 4), real(9, 3), real(6), real(2, 3), bits(2, 3))
                  .with());
      add(
          "sruCell",
          () -> new Native("sruCell", 2, real(2, 3), real(2, 3), real(3, 9), real(6)).with());
      layers();
    }

    private LSTMWeights block() {
      return LSTMWeights.builder()
          .weights(real(8, 20))
          .inputPeepholeWeights(real(5))
          .forgetPeepholeWeights(real(5))
          .outputPeepholeWeights(real(5))
          .bias(real(20))
          .build();
    }

    private static LSTMLayerConfig.LSTMLayerConfigBuilder layer() {
      return LSTMLayerConfig.builder().retFullSequence(true).retLastH(true).retLastC(true);
    }

    private LSTMLayerWeights.LSTMLayerWeightsBuilder oneWay() {
      return LSTMLayerWeights.builder().weights(real(3, 20)).rWeights(real(5, 20)).bias(real(20));
    }

    private void layers() {
      add("lstmLayer", () -> sd.rnn.lstmLayer(real(4, 2, 3), oneWay().build(), layer().build()));
      var odd = layer().lstmdataformat(LSTMDataFormat.NST).cellClip(0.5).retFullSequence(false);
      odd.gateAct(LSTMActivations.HARD_SIGMOID).outAct(LSTMActivations.SOFTSIGN);
      add(
          "lstmLayer_peep",
          () -> {
            var weights = oneWay().peepholeWeights(real(15)).build();
            return sd.rnn.lstmLayer(
                real(2, 3, 4), real(2, 5), real(2, 5), null, weights, odd.build());
          });
      for (var mode : LSTMDirectionMode.values()) {
        boolean both = mode.name().startsWith("BIDIR");
        boolean apart = mode == LSTMDirectionMode.BIDIR_EXTRA_DIM;
        var config = layer().directionMode(mode);
        config.lstmdataformat(apart ? LSTMDataFormat.T2NS : LSTMDataFormat.NTS);
        add(
            "lstmLayer_" + mode,
            () -> {
              var weights = oneWay();
              if (both) weights.weights(real(2, 3, 20)).rWeights(real(2, 5, 20)).bias(real(2, 20));
              long[] state = both ? new long[] {2, 2, 5} : new long[] {2, 5};
              var x = apart ? real(4, 2, 3) : real(2, 4, 3);
              return sd.rnn.lstmLayer(
                  x, real(state), real(state), ints(4, 2), weights.build(), config.build());
            });
      }
    }
  }
}
