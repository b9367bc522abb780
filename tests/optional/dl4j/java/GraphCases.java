import java.util.Locale;
import java.util.function.Consumer;
import org.deeplearning4j.nn.conf.ComputationGraphConfiguration.GraphBuilder;
import org.deeplearning4j.nn.conf.InputPreProcessor;
import org.deeplearning4j.nn.conf.RNNFormat;
import org.deeplearning4j.nn.conf.graph.AttentionVertex;
import org.deeplearning4j.nn.conf.graph.ElementWiseVertex;
import org.deeplearning4j.nn.conf.graph.FrozenVertex;
import org.deeplearning4j.nn.conf.graph.GraphVertex;
import org.deeplearning4j.nn.conf.graph.L2NormalizeVertex;
import org.deeplearning4j.nn.conf.graph.L2Vertex;
import org.deeplearning4j.nn.conf.graph.MergeVertex;
import org.deeplearning4j.nn.conf.graph.PoolHelperVertex;
import org.deeplearning4j.nn.conf.graph.PreprocessorVertex;
import org.deeplearning4j.nn.conf.graph.ReshapeVertex;
import org.deeplearning4j.nn.conf.graph.ScaleVertex;
import org.deeplearning4j.nn.conf.graph.ShiftVertex;
import org.deeplearning4j.nn.conf.graph.StackVertex;
import org.deeplearning4j.nn.conf.graph.SubsetVertex;
import org.deeplearning4j.nn.conf.graph.UnstackVertex;
import org.deeplearning4j.nn.conf.graph.rnn.DuplicateToTimeSeriesVertex;
import org.deeplearning4j.nn.conf.graph.rnn.LastTimeStepVertex;
import org.deeplearning4j.nn.conf.graph.rnn.ReverseTimeSeriesVertex;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.PReLULayer;
import org.deeplearning4j.nn.conf.preprocessor.Cnn3DToFeedForwardPreProcessor;
import org.deeplearning4j.nn.conf.preprocessor.CnnToRnnPreProcessor;
import org.deeplearning4j.nn.conf.preprocessor.ComposableInputPreProcessor;
import org.deeplearning4j.nn.conf.preprocessor.FeedForwardToCnn3DPreProcessor;
import org.deeplearning4j.nn.conf.preprocessor.RnnToCnnPreProcessor;
import org.deeplearning4j.nn.conf.preprocessor.RnnToFeedForwardPreProcessor;
import org.deeplearning4j.nn.modelimport.keras.preprocessors.TensorFlowCnnToFeedForwardPreProcessor;
import org.deeplearning4j.preprocessors.KerasFlattenRnnPreprocessor;
import org.deeplearning4j.preprocessors.PermutePreprocessor;
import org.deeplearning4j.preprocessors.ReshapePreprocessor;
import org.nd4j.linalg.api.buffer.DataType;

/** Vertices and preprocessors. */
@SuppressWarnings("deprecation")
final class GraphCases {
  private static final InputType ROW = DenseCases.ROW;
  private static final InputType STEPS = InputType.recurrent(4, 2);
  private static final InputType IMAGE = InputType.convolutional(2, 3, 2);

  static void addTo(Cases cases) {
    addVertices(cases);
    addPreprocessors(cases);
    add(cases, "many_branches", GraphCases::manyBranches, ROW);
    add(cases, "merge_nwc",
        graph -> graph.layer("x", SequenceCases.lstm(RNNFormat.NWC), "a")
            .addVertex("out", new MergeVertex(), "x", "a").setOutputs("out")
            .setInputTypes(InputType.recurrent(4, 2, RNNFormat.NWC)),
        InputType.recurrent(4, 2, RNNFormat.NWC));
    add(cases, "duplicate",
        graph -> graph.layer("x", dense(4), "a")
            .addVertex("steps", new DuplicateToTimeSeriesVertex("b"), "x")
            .addVertex("out", new MergeVertex(), "steps", "b").setOutputs("out"),
        ROW, STEPS);
  }

  private static void addVertices(Cases cases) {
    for (ElementWiseVertex.Op op : ElementWiseVertex.Op.values()) {
      addVertex(cases, "elementwise_" + op.name().toLowerCase(Locale.ROOT) + "_vertex",
          new ElementWiseVertex(op), ROW, ROW);
    }
    addVertex(cases, "broadcast", new ElementWiseVertex(ElementWiseVertex.Op.Product),
        ROW, InputType.feedForward(1));
    addVertex(cases, "merge", new MergeVertex(), IMAGE, IMAGE, IMAGE);
    addVertex(cases, "subset", new SubsetVertex(1, 2), STEPS);
    addVertex(cases, "stack", new StackVertex(), ROW, ROW);
    addVertex(cases, "stack_steps", new StackVertex(), STEPS, InputType.recurrent(4, 3));
    addVertex(cases, "unstack", new UnstackVertex(1, 3), ROW);
    addVertex(cases, "reshape", new ReshapeVertex(-1, 2, 2), ROW);
    addVertex(cases, "reshape_f", new ReshapeVertex('f', new int[] {3, 2, 4}, null), STEPS);
    addVertex(cases, "l2_normalize", new L2NormalizeVertex(), ROW);
    addVertex(cases, "l2_normalize_image", new L2NormalizeVertex(), IMAGE);
    addVertex(cases, "l2_distance", new L2Vertex(), ROW, ROW);
    addVertex(cases, "scale", new ScaleVertex(1.5), ROW);
    addVertex(cases, "shift", new ShiftVertex(0.25), ROW);
    addVertex(cases, "pool_helper", new PoolHelperVertex(), IMAGE);
    addVertex(cases, "last_step_vertex", new LastTimeStepVertex("a"), STEPS);
    addVertex(cases, "reverse_steps", new ReverseTimeSeriesVertex(), STEPS);
    addVertex(cases, "frozen_vertex", new FrozenVertex(new ScaleVertex(2)), ROW);
    for (boolean projects : new boolean[] {false, true}) {
      var attention = new AttentionVertex.Builder().nInQueries(4).nInKeys(4).nInValues(4).nOut(4)
          .nHeads(projects ? 2 : 1).projectInput(projects).build();
      addVertex(cases, "attention_vertex" + (projects ? "_projected" : ""), attention,
          InputType.recurrent(4, 3), STEPS, STEPS);
    }
  }

  private static void addPreprocessors(Cases cases) {
    addPreprocessor(cases, "steps_to_rows", new RnnToFeedForwardPreProcessor(), STEPS);
    addPreprocessor(cases, "steps_to_images", new RnnToCnnPreProcessor(2, 1, 2), STEPS);
    addPreprocessor(cases, "images_to_steps",
        new ComposableInputPreProcessor(
            new RnnToCnnPreProcessor(2, 1, 2), new CnnToRnnPreProcessor(2, 1, 2, RNNFormat.NWC)),
        STEPS);
    addPreprocessor(cases, "rows_to_volumes",
        new FeedForwardToCnn3DPreProcessor(1, 2, 1, 2, true), ROW);
    addPreprocessor(cases, "volumes_to_rows",
        new ComposableInputPreProcessor(
            new FeedForwardToCnn3DPreProcessor(1, 2, 1, 2, true),
            new Cnn3DToFeedForwardPreProcessor(1, 2, 1, 2, true)),
        ROW);
    addPreprocessor(cases, "keras_reshape",
        new ReshapePreprocessor(new long[] {4}, new long[] {2, 2}, false, null), ROW);
    addPreprocessor(cases, "keras_permute", new PermutePreprocessor(3, 1, 2), IMAGE);
    addPreprocessor(cases, "keras_flatten", new KerasFlattenRnnPreprocessor(4, 2), STEPS);
    addPreprocessor(cases, "tensorflow_flatten",
        new TensorFlowCnnToFeedForwardPreProcessor(2, 3, 2), IMAGE);
  }

  private static DenseLayer dense(int inputs) {
    return new DenseLayer.Builder().nIn(inputs).nOut(2).build();
  }

  /** The readers of one vertex have numbers that a small HashSet gives back out of order. */
  private static void manyBranches(GraphBuilder graph) {
    var ends = new String[4];
    for (int branch = 0; branch < ends.length; branch++) {
      ends[branch] = "a";
      for (int depth = 0; depth < 6; depth++) {
        String name = "layer" + branch + depth;
        graph.layer(name, dense(depth == 0 ? 4 : 2), ends[branch]);
        ends[branch] = name;
      }
    }
    graph.addVertex("out", new MergeVertex(), ends).setOutputs("out");
  }

  private static void add(
      Cases cases, String name, Consumer<GraphBuilder> build, InputType... inputs) {
    cases.add(name, () -> Cases.graph(DataType.DOUBLE, build, inputs));
  }

  private static void addPreprocessor(
      Cases cases, String name, InputPreProcessor preprocessor, InputType input) {
    addVertex(cases, name, new PreprocessorVertex(preprocessor), input);
  }

  /** Each input has slopes of its own before the vertex, whose gradient shows in theirs. */
  private static void addVertex(Cases cases, String name, GraphVertex vertex, InputType... inputs) {
    add(cases, name, graph -> {
      var names = new String[inputs.length];
      for (int i = 0; i < names.length; i++) {
        names[i] = "slopes" + i;
        var slopes = new PReLULayer.Builder().inputShape(inputs[i].getShape(false)).build();
        graph.layer(names[i], slopes, "abc".substring(i, i + 1));
      }
      graph.addVertex("out", vertex, names).setOutputs("out");
    }, inputs);
  }
}
