import java.util.Locale;
import org.deeplearning4j.nn.conf.CNN2DFormat;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.dropout.SpatialDropout;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.CapsuleLayer;
import org.deeplearning4j.nn.conf.layers.CapsuleStrengthLayer;
import org.deeplearning4j.nn.conf.layers.Cnn3DLossLayer;
import org.deeplearning4j.nn.conf.layers.CnnLossLayer;
import org.deeplearning4j.nn.conf.layers.Convolution3D;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.Deconvolution2D;
import org.deeplearning4j.nn.conf.layers.Deconvolution3D;
import org.deeplearning4j.nn.conf.layers.DepthwiseConvolution2D;
import org.deeplearning4j.nn.conf.layers.DropoutLayer;
import org.deeplearning4j.nn.conf.layers.GlobalPoolingLayer;
import org.deeplearning4j.nn.conf.layers.LocalResponseNormalization;
import org.deeplearning4j.nn.conf.layers.LocallyConnected2D;
import org.deeplearning4j.nn.conf.layers.PReLULayer;
import org.deeplearning4j.nn.conf.layers.PoolingType;
import org.deeplearning4j.nn.conf.layers.PrimaryCapsules;
import org.deeplearning4j.nn.conf.layers.SeparableConvolution2D;
import org.deeplearning4j.nn.conf.layers.SpaceToBatchLayer;
import org.deeplearning4j.nn.conf.layers.SpaceToDepthLayer;
import org.deeplearning4j.nn.conf.layers.Subsampling3DLayer;
import org.deeplearning4j.nn.conf.layers.SubsamplingLayer;
import org.deeplearning4j.nn.conf.layers.Upsampling2D;
import org.deeplearning4j.nn.conf.layers.Upsampling3D;
import org.deeplearning4j.nn.conf.layers.ZeroPadding3DLayer;
import org.deeplearning4j.nn.conf.layers.ZeroPaddingLayer;
import org.deeplearning4j.nn.conf.layers.convolutional.Cropping2D;
import org.deeplearning4j.nn.conf.layers.convolutional.Cropping3D;
import org.deeplearning4j.nn.conf.layers.objdetect.Yolo2OutputLayer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.factory.Nd4j;

/** The layers that take images and volumes, in both formats. */
final class ImageCases {
  static ConvolutionLayer.Builder convolution(int channels) {
    return new ConvolutionLayer.Builder(2, 3).nOut(channels);
  }

  static void addTo(Cases cases) {
    for (CNN2DFormat format : CNN2DFormat.values()) {
      String suffix = "_" + format.name().toLowerCase(Locale.ROOT);
      InputType image = InputType.convolutional(5, 6, 2, format);
      addConvolutions(cases, suffix, image, format);
      addOthers(cases, suffix, image, format);
    }
    for (Convolution3D.DataFormat format : Convolution3D.DataFormat.values()) {
      addVolumes(cases, "_" + format.name().toLowerCase(Locale.ROOT), format);
    }
    InputType image = InputType.convolutional(5, 6, 2);
    cases.add("flat_image", InputType.convolutionalFlat(4, 5, 2),
        convolution(2).build(), DenseCases.classifier(3));
    cases.add("flattened_input", InputType.convolutional(2, 3, 2), DenseCases.dense(2));
    cases.add("convolution_softmax", image, convolution(2).activation(Activation.SOFTMAX).build());
    cases.add("prelu_shared", image,
        new PReLULayer.Builder().inputShape(2, 5, 6).sharedAxes(2).build());
    cases.add("spatial_dropout", image, new DropoutLayer(new SpatialDropout(0.8)));
    cases.add("global_pooling_kept", image, convolution(2).build(),
        new GlobalPoolingLayer.Builder(PoolingType.AVG).collapseDimensions(false).build());
    cases.add("yolo", InputType.convolutional(3, 4, 2), convolution(14).build(),
        new Yolo2OutputLayer.Builder()
            .boundingBoxPriors(Nd4j.create(new double[][] {{1, 2}, {3, 5}})).build());
    cases.add("capsules", image,
        new PrimaryCapsules.Builder(2, 2).kernelSize(3, 3).stride(2, 2).useLeakyReLU(0.25).build(),
        new CapsuleLayer.Builder(2, 3, 3).hasBias(true).build(),
        new CapsuleStrengthLayer.Builder().build());
    cases.add("volume_padding",
        InputType.convolutional3D(Convolution3D.DataFormat.NCDHW, 2, 3, 2, 1),
        new ZeroPadding3DLayer.Builder(1, 0, 2, 1, 0, 2).build(),
        new Cropping3D(0, 1, 1, 3, 1, 0));
  }

  private static void addConvolutions(
      Cases cases, String suffix, InputType image, CNN2DFormat format) {
    var modes = new ConvolutionMode[] {ConvolutionMode.Truncate, ConvolutionMode.Same};
    for (ConvolutionMode mode : modes) {
      String end = "_" + mode.name().toLowerCase(Locale.ROOT) + suffix;
      int pad = mode == ConvolutionMode.Same ? 0 : 1;
      cases.add("convolution" + end, image,
          convolution(3).stride(2, 1).dilation(1, 2).padding(pad, 0).convolutionMode(mode)
              .dataFormat(format).build(),
          DenseCases.dense(2));
      cases.add("deconvolution" + end, InputType.convolutional(2, 3, 2, format),
          new Deconvolution2D.Builder(2, 3).nOut(3).stride(2, 2).padding(0, pad)
              .convolutionMode(mode).dataFormat(format).build());
      cases.add("depthwise" + end, image,
          new DepthwiseConvolution2D.Builder(2, 3).depthMultiplier(2).stride(2, 2).padding(pad, 0)
              .convolutionMode(mode).dataFormat(format).build());
      cases.add("separable" + end, image,
          new SeparableConvolution2D.Builder(2, 3).depthMultiplier(2).nOut(3).stride(2, 2)
              .hasBias(pad == 0).convolutionMode(mode).dataFormat(format).build());
      cases.add("locally_connected" + end, image,
          new LocallyConnected2D.Builder().kernelSize(2, 3).stride(3, 2).padding(0, pad).nOut(2)
              .convolutionMode(mode).dataFormat(format).activation(Activation.SIGMOID).build());
      for (var type : new PoolingType[] {PoolingType.MAX, PoolingType.AVG, PoolingType.PNORM}) {
        cases.add("pool_" + type.name().toLowerCase(Locale.ROOT) + end, image,
            convolution(2).dataFormat(format).build(),
            new SubsamplingLayer.Builder(type).pnorm(3).kernelSize(3, 2).stride(2, 1)
                .padding(pad, 0).convolutionMode(mode).dataFormat(format)
                .avgPoolIncludePadInDivisor(format == CNN2DFormat.NCHW).build());
      }
    }
  }

  private static void addOthers(Cases cases, String suffix, InputType image, CNN2DFormat format) {
    InputType even = InputType.convolutional(2, 4, 2, format);
    cases.add("padding" + suffix, even,
        new ZeroPaddingLayer.Builder(1, 0, 2, 1).dataFormat(format).build(),
        new Upsampling2D.Builder().size(new int[] {2, 3}).dataFormat(format).build(),
        new Cropping2D.Builder(1, 2, 5, 11).dataFormat(format).build(),
        DenseCases.dense(2));
    cases.add("space_to_depth" + suffix, even, new SpaceToDepthLayer.Builder(2, format).build());
    cases.add("space_to_batch" + suffix, even,
        new SpaceToBatchLayer.Builder(new int[] {2, 3}, new int[][] {{0, 2}, {1, 1}})
            .dataFormat(format).build());
    cases.add("response_norm" + suffix, InputType.convolutional(2, 2, 6, format),
        new LocalResponseNormalization.Builder().n(4).alpha(0.2).dataFormat(format).build());
    cases.add("batch_norm" + suffix, even,
        new BatchNormalization.Builder().dataFormat(format).build());
    cases.add("cnn_loss" + suffix, even, convolution(3).dataFormat(format).build(),
        new CnnLossLayer.Builder().activation(Activation.SOFTMAX).format(format).build());
    for (PoolingType type : PoolingType.values()) {
      cases.add("global_" + type.name().toLowerCase(Locale.ROOT) + suffix, image,
          convolution(2).dataFormat(format).build(),
          new GlobalPoolingLayer.Builder(type).pnorm(3).build());
    }
  }

  private static void addVolumes(Cases cases, String suffix, Convolution3D.DataFormat format) {
    InputType volume = InputType.convolutional3D(format, 3, 4, 2, 2);
    InputType small = InputType.convolutional3D(format, 2, 1, 2, 2);
    cases.add("convolution" + suffix, volume,
        new Convolution3D.Builder(2, 3, 1).nOut(3).stride(1, 2, 1).padding(0, 1, 0)
            .convolutionMode(ConvolutionMode.Truncate).dataFormat(format).build());
    cases.add("deconvolution" + suffix, small,
        new Deconvolution3D.Builder().kernelSize(2, 3, 1).nOut(3).stride(2, 1, 1)
            .convolutionMode(ConvolutionMode.Truncate).dataFormat(format).build());
    cases.add("upsampling" + suffix, small,
        new Upsampling3D.Builder(format, 2).size(new int[] {1, 2, 3}).build());
    for (var type : Subsampling3DLayer.PoolingType.values()) {
      cases.add("pool_" + type.name().toLowerCase(Locale.ROOT) + suffix, volume,
          new Subsampling3DLayer.Builder(type).kernelSize(2, 3, 1).stride(2, 2, 1)
              .convolutionMode(ConvolutionMode.Same).dataFormat(format).build());
    }
    cases.add("cnn_loss" + suffix, small,
        new Cnn3DLossLayer.Builder(format).activation(Activation.SOFTMAX).build());
  }
}
