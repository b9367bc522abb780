import java.util.Locale;
import org.deeplearning4j.nn.conf.RNNFormat;
import org.deeplearning4j.nn.conf.dropout.AlphaDropout;
import org.deeplearning4j.nn.conf.dropout.GaussianDropout;
import org.deeplearning4j.nn.conf.dropout.GaussianNoise;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.ActivationLayer;
import org.deeplearning4j.nn.conf.layers.AutoEncoder;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.CenterLossOutputLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.DropoutLayer;
import org.deeplearning4j.nn.conf.layers.EmbeddingLayer;
import org.deeplearning4j.nn.conf.layers.EmbeddingSequenceLayer;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.LossLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.PReLULayer;
import org.deeplearning4j.nn.conf.layers.misc.ElementWiseMultiplicationLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayerWithBackprop;
import org.deeplearning4j.nn.conf.layers.variational.BernoulliReconstructionDistribution;
import org.deeplearning4j.nn.conf.layers.variational.CompositeReconstructionDistribution;
import org.deeplearning4j.nn.conf.layers.variational.GaussianReconstructionDistribution;
import org.deeplearning4j.nn.conf.layers.variational.VariationalAutoencoder;
import org.deeplearning4j.nn.conf.ocnn.OCNNOutputLayer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.activations.IActivation;
import org.nd4j.linalg.activations.impl.ActivationELU;
import org.nd4j.linalg.activations.impl.ActivationGELU;
import org.nd4j.linalg.activations.impl.ActivationLReLU;
import org.nd4j.linalg.activations.impl.ActivationReLU;
import org.nd4j.linalg.activations.impl.ActivationThresholdedReLU;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** Activations, and the layers that take rows. */
final class DenseCases {
  static final InputType ROW = InputType.feedForward(4);

  static DenseLayer dense(int width) {
    return new DenseLayer.Builder().nOut(width).build();
  }

  static OutputLayer classifier(int classes) {
    return new OutputLayer.Builder().activation(Activation.SOFTMAX).nOut(classes).build();
  }

  static void addTo(Cases cases) {
    addActivations(cases);
    addLayers(cases);
    addEmbeddings(cases);
  }

  private static void addActivations(Cases cases) {
    for (Activation activation : Activation.values()) {
      addActivation(cases, activation.name(), activation.getActivationFunction());
    }
    addActivation(cases, "elu_alpha", new ActivationELU(0.4));
    addActivation(cases, "gelu_precise", new ActivationGELU(true));
    addActivation(cases, "leaky_alpha", new ActivationLReLU(0.3));
    addActivation(cases, "relu_max", new ActivationReLU(0.8, null, null));
    addActivation(cases, "relu_general", new ActivationReLU(1.2, 0.3, 0.1));
    addActivation(cases, "thresholded_theta", new ActivationThresholdedReLU(0.2));
  }

  private static void addActivation(Cases cases, String name, IActivation function) {
    var layer = new DenseLayer.Builder().nOut(6).activation(function).build();
    cases.add("activation_" + name.toLowerCase(Locale.ROOT), ROW, layer);
  }

  private static void addLayers(Cases cases) {
    cases.add("dense_without_bias", ROW, new DenseLayer.Builder().nOut(3).hasBias(false).build());
    cases.add("dense_layer_norm", ROW, new DenseLayer.Builder().nOut(3).hasLayerNorm(true).build());
    cases.add("output", ROW, dense(3), classifier(2));
    cases.add("loss_layer", ROW, dense(3), new LossLayer.Builder(LossFunction.MSE).build());
    cases.add("center_loss", ROW, new CenterLossOutputLayer.Builder().nOut(3).build(), dense(2));
    cases.add("one_class", ROW, dense(3), new OCNNOutputLayer.Builder().hiddenLayerSize(2).build());
    cases.add("autoencoder", ROW, new AutoEncoder.Builder().nOut(3).build(), dense(2));
    cases.add("elementwise_product", ROW,
        new ElementWiseMultiplicationLayer.Builder().nIn(4).nOut(4).build());
    cases.add("prelu", ROW, dense(3), new PReLULayer.Builder().inputShape(3).build());
    cases.add("no_parameters", ROW, new ActivationLayer(Activation.SIGMOID));
    cases.add("dropouts", ROW,
        new DenseLayer.Builder().nOut(3).dropOut(0.8).build(),
        new DropoutLayer(new AlphaDropout(0.9)),
        new DropoutLayer(new GaussianDropout(0.1)),
        new DropoutLayer(new GaussianNoise(0.1)));
    cases.add("frozen", ROW,
        new FrozenLayer(dense(3)), dense(3), new FrozenLayerWithBackprop(dense(3)), dense(2));
    cases.add("batch_norm", ROW, dense(3), new BatchNormalization.Builder().build());
    cases.add("batch_norm_variance", ROW,
        dense(3), new BatchNormalization.Builder().useLogStd(false).eps(0.01).build());
    cases.add("batch_norm_locked", ROW,
        dense(3), new BatchNormalization.Builder(2, 0.5, true).build());
    var distribution =
        new CompositeReconstructionDistribution.Builder()
            .addDistribution(1, new GaussianReconstructionDistribution())
            .addDistribution(3, new BernoulliReconstructionDistribution())
            .build();
    cases.add("variational", ROW,
        new VariationalAutoencoder.Builder().nOut(2).encoderLayerSizes(3, 2).decoderLayerSizes(3)
            .pzxActivationFunction(Activation.SIGMOID).reconstructionDistribution(distribution)
            .build(),
        dense(2));
    for (DataType type : new DataType[] {DataType.FLOAT, DataType.HALF}) {
      cases.add("in_" + type.name().toLowerCase(Locale.ROOT),
          () -> Cases.chain(type, ROW, dense(3), classifier(2)));
    }
  }

  private static void addEmbeddings(Cases cases) {
    addTokens(cases, "embedding", 1,
        new EmbeddingLayer.Builder().nIn(5).nOut(3).hasBias(true).build());
    addTokens(cases, "embedding_sequence", 4,
        new EmbeddingSequenceLayer.Builder().nIn(5).nOut(3).build());
    addTokens(cases, "embedding_sequence_nwc", 4,
        new EmbeddingSequenceLayer.Builder().nIn(5).nOut(3).hasBias(true).inputLength(4)
            .inferInputLength(false).outputDataFormat(RNNFormat.NWC).build());
  }

  private static void addTokens(Cases cases, String name, int length, Layer layer) {
    cases.add(name, () -> {
      Case made = Cases.graph(DataType.DOUBLE,
          graph -> graph.layer("out", layer, "a").setOutputs("out"), InputType.feedForward(length));
      made.inputs[0].assign(Nd4j.math().floor(Nd4j.rand(made.inputs[0].shape()).muli(5)));
      return made;
    });
  }
}
