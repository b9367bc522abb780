import java.util.function.Supplier;
import org.deeplearning4j.nn.conf.RNNFormat;
import org.deeplearning4j.nn.conf.graph.MergeVertex;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.CnnLossLayer;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.GlobalPoolingLayer;
import org.deeplearning4j.nn.conf.layers.LossLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.PoolingType;
import org.deeplearning4j.nn.conf.layers.SubsamplingLayer;
import org.deeplearning4j.nn.conf.layers.misc.FrozenLayer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.MultiDataSet;
import org.nd4j.linalg.dataset.api.preprocessor.DataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.ImagePreProcessingScaler;
import org.nd4j.linalg.dataset.api.preprocessor.MultiDataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.MultiNormalizerHybrid;
import org.nd4j.linalg.dataset.api.preprocessor.MultiNormalizerMinMaxScaler;
import org.nd4j.linalg.dataset.api.preprocessor.MultiNormalizerStandardize;
import org.nd4j.linalg.dataset.api.preprocessor.NormalizerMinMaxScaler;
import org.nd4j.linalg.dataset.api.preprocessor.NormalizerStandardize;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;
import org.nd4j.linalg.lossfunctions.impl.LossMCXENT;

/** Whole models in float32 for the tests to tune, and each kind of normaliser. */
final class Models {
  private static final DataType FLOAT = DataType.FLOAT;
  private static final InputType ROW = DenseCases.ROW;

  static void addTo(Cases cases) {
    cases.add("model_classifier", () -> trained(Cases.chain(FLOAT, ROW,
        new FrozenLayer(DenseCases.dense(5)),
        new DenseLayer.Builder().nOut(6).dropOut(0.9).build(),
        new BatchNormalization.Builder().build(),
        new OutputLayer.Builder(new LossMCXENT(Nd4j.create(new float[] {1, 2, 3})))
            .activation(Activation.SOFTMAX).nOut(3).build())));
    cases.add("model_regressor", () -> trained(regressor()));
    cases.add("model_features", () -> Cases.chain(FLOAT, ROW,
        new OutputLayer.Builder(LossFunction.MSE).activation(Activation.RELU).nOut(5).build()));
    cases.add("model_pictures", Models::pictures);
    cases.add("model_tagger", () -> Cases.chain(FLOAT, SequenceCases.STEPS,
        SequenceCases.lstm(RNNFormat.NCW), SequenceCases.tagger(RNNFormat.NCW)));
    cases.add("model_two_heads", Models::twoHeads);
    cases.add("model_convolutional", () -> Cases.chain(FLOAT, InputType.convolutional(4, 4, 1),
        ImageCases.convolution(3).build(), scores(), new GlobalPoolingLayer(PoolingType.AVG),
        new LossLayer.Builder(LossFunction.MCXENT).activation(Activation.SOFTMAX).build()));
    cases.add("model_segmenter", () -> Cases.chain(FLOAT, InputType.convolutional(4, 4, 1),
        ImageCases.convolution(3).build(), scores(),
        new CnnLossLayer.Builder(LossFunction.MCXENT).activation(Activation.SOFTMAX).build()));

    cases.add("standardize", () -> fitted(regressor(), new NormalizerStandardize(), false));
    cases.add("standardize_labels", () -> fitted(regressor(), new NormalizerStandardize(), true));
    cases.add("standardize_steps",
        () -> fitted(cases.all.get("model_tagger").get(), new NormalizerStandardize(), false));
    cases.add("min_max", () -> fitted(regressor(), new NormalizerMinMaxScaler(-1, 2), true));
    cases.add("pixel_scaler", () -> {
      Case made = pictures();
      made.normalizer = new ImagePreProcessingScaler(-1, 1);
      made.inputs[0].muli(40).addi(128);
      return made;
    });
    addMulti(cases, "multi_standardize", () -> {
      var normalizer = new MultiNormalizerStandardize();
      normalizer.fitLabel(true);
      return normalizer;
    });
    addMulti(cases, "multi_min_max", () -> new MultiNormalizerMinMaxScaler(-1, 1));
    addMulti(cases, "multi_hybrid",
        () -> new MultiNormalizerHybrid().standardizeAllInputs().minMaxScaleInput(1, 1, 3)
            .standardizeOutput(1));
  }

  private static ConvolutionLayer scores() {
    return new ConvolutionLayer.Builder(1, 1).nOut(2).activation(Activation.IDENTITY).build();
  }

  private static OutputLayer values(int count) {
    return new OutputLayer.Builder(LossFunction.MEAN_ABSOLUTE_ERROR)
        .activation(Activation.IDENTITY).nOut(count).build();
  }

  private static Case regressor() {
    return Cases.chain(FLOAT, ROW, DenseCases.dense(6), values(1));
  }

  /** It takes pictures of 11 or 12 pixels a side. */
  private static Case pictures() {
    return Cases.chain(FLOAT, InputType.convolutional(12, 12, 3),
        new ConvolutionLayer.Builder(3, 3).stride(2, 2).nOut(2).build(),
        new SubsamplingLayer.Builder(PoolingType.MAX).kernelSize(3, 3).stride(1, 1).build(),
        DenseCases.classifier(2));
  }

  private static Case twoHeads() {
    return Cases.graph(FLOAT,
        graph -> graph.layer("left", DenseCases.dense(3), "a")
            .layer("right", DenseCases.dense(3), "b")
            .addVertex("both", new MergeVertex(), "left", "right")
            .layer("kind", DenseCases.classifier(2), "right")
            .layer("size", values(2), "both")
            .setOutputs("kind", "size").setInputTypes(ROW, ROW),
        ROW, ROW);
  }

  /** A step of training leaves the updater's state in the archive. */
  private static Case trained(Case made) {
    made.fit();
    return made;
  }

  private static INDArray[] samples(INDArray[] like) {
    var arrays = new INDArray[like.length];
    for (int i = 0; i < like.length; i++) {
      arrays[i] = Cases.random(FLOAT, like[i].shape()).muli(3).addi(2);
    }
    return arrays;
  }

  private static Case fitted(Case made, DataNormalization normalizer, boolean labels) {
    normalizer.fitLabel(labels);
    normalizer.fit(new DataSet(samples(made.inputs)[0], samples(made.outputs())[0]));
    made.normalizer = normalizer;
    return made;
  }

  private static void addMulti(Cases cases, String name, Supplier<MultiDataNormalization> make) {
    cases.add(name, () -> {
      Case made = twoHeads();
      MultiDataNormalization normalizer = make.get();
      normalizer.fit(new MultiDataSet(samples(made.inputs), samples(made.outputs())));
      made.normalizer = normalizer;
      return made;
    });
  }
}
