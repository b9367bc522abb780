import static org.nd4j.autodiff.loss.LossReduce.*;
import static org.nd4j.linalg.api.buffer.DataType.*;

import org.nd4j.autodiff.loss.LossReduce;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.enums.*;
import org.nd4j.linalg.api.ops.NoOp;
import org.nd4j.linalg.api.ops.impl.controlflow.compat.StopGradient;
import org.nd4j.linalg.api.ops.impl.transforms.any.Assign;

/** A case for each function of the smaller namespaces, and for control flow. */
final class Others {
  static final class Loss extends Builder {
    Loss() {
      for (LossReduce how : LossReduce.values()) {
        add(
            "absoluteDifference_" + how,
            () -> sd.loss.absoluteDifference(real(3, 4), real(3, 4), rows(), how));
        add(
            "meanPairwiseSquaredError_" + how,
            () -> sd.loss.meanPairwiseSquaredError(real(3, 4), real(3, 4), rows(), how));
      }
      add("cosineDistance", () -> sd.loss.cosineDistance(real(3, 4), real(3, 4), rows(), 1));
      add(
          "ctcLoss",
          () ->
              new Native(
                      "ctc_loss",
                      1,
                      intRows(3, 1, 1, 2, 3, 2, 0),
                      sd.nn.logSoftmax(real(2, 6, 4)),
                      ints(3, 2),
                      ints(6, 4))
                  .with(0));
      add(
          "weightedCrossEntropyWithLogits",
          () ->
              new Native(
                      "weighted_cross_entropy_with_logits", 1, bits(3, 4), real(3, 4), positive(4))
                  .with());
      add("hingeLoss", () -> sd.loss.hingeLoss(bits(3, 4), between(-2, 2, 3, 4), rows()));
      add("huberLoss", () -> sd.loss.huberLoss(real(3, 4), real(3, 4), positive(), 0.5));
      add("l2Loss", () -> sd.loss.l2Loss(cube()));
      add("logLoss", () -> sd.loss.logLoss(bits(3, 4), positive(3, 4)));
      add("logLoss_epsilon", () -> sd.loss.logLoss(bits(3, 4), positive(3, 4), rows(), SUM, 0.1));
      add("logPoisson", () -> sd.loss.logPoisson(positive(3, 4), real(3, 4), rows(), false));
      add(
          "logPoisson_full",
          () -> sd.loss.logPoisson(between(0.2, 4, 3, 4), real(3, 4), rows(), true));
      add("meanSquaredError", () -> sd.loss.meanSquaredError(real(3, 4), real(3, 4), null));
      add(
          "sigmoidCrossEntropy",
          () -> sd.loss.sigmoidCrossEntropy(bits(3, 4), real(3, 4), rows(), MEAN_BY_WEIGHT, 0.2));
      add("softmaxCrossEntropy", () -> sd.loss.softmaxCrossEntropy(bits(3, 4), real(3, 4), null));
      add(
          "softmaxCrossEntropy_smooth",
          () -> sd.loss.softmaxCrossEntropy(bits(3, 4), real(3, 4), rows(), NONE, 0.2));
      add(
          "sparseSoftmaxCrossEntropy",
          () -> sd.loss.sparseSoftmaxCrossEntropy(real(3, 4), ints(3, 0, 1)));
    }

    private SDVariable rows() {
      return floats(1, 2, 0, 0.5f);
    }
  }

  static final class Image extends Builder {
    Image() {
      add("adjustContrast", () -> sd.image.adjustContrast(picture(), 1.5));
      add("adjustHue", () -> sd.image.adjustHue(picture(), 0.3));
      add("adjustSaturation", () -> sd.image.adjustSaturation(picture(), 0.6));
      add(
          "cropAndResize",
          () -> {
            var boxes = floats(4, 0.1f, 0.2f, 0.8f, 0.9f, -0.3f, 0, 0.7f, 1.2f);
            return sd.image.cropAndResize(picture(), boxes, ints(0, 0), ints(3, 2), 7);
          });
      add(
          "extractImagePatches",
          () -> sd.image.extractImagePatches(picture(), list(2, 3), list(2, 1), list(1, 1), true));
      add("hsvToRgb", () -> sd.image.hsvToRgb(picture()));
      add("rgbToHsv", () -> sd.image.rgbToHsv(picture()));
      add("rgbToYiq", () -> sd.image.rgbToYiq(picture()));
      add("rgbToYuv", () -> sd.image.rgbToYuv(picture()));
      add("yiqToRgb", () -> sd.image.yiqToRgb(picture()));
      add("yuvToRgb", () -> sd.image.yuvToRgb(picture()));
      for (var method : ImageResizeMethod.values()) {
        add("imageResize_" + method, () -> sd.image.imageResize(picture(), ints(7, 3), method));
        add(
            "imageResize_smooth_" + method,
            () -> sd.image.imageResize(picture(), ints(3, 2), false, true, method));
      }
      add("resizeBiCubic", () -> sd.image.resizeBiCubic(picture(), ints(7, 4), true, false));
      add(
          "resizeBiCubic_centers",
          () -> sd.image.resizeBiCubic(picture(), ints(7, 4), false, true));
      add("resizeBiLinear", () -> sd.image.resizeBiLinear(picture(), 7, 3, false, false));
      add("resizeBiLinear_corners", () -> sd.image.resizeBiLinear(picture(), 7, 3, true, false));
      add("resizeBiLinear_centers", () -> sd.image.resizeBiLinear(picture(), 7, 3, false, true));
      add(
          "nonMaxSuppression",
          () -> {
            var boxes = floats(4, 0, 0, 1, 1, 0, 0.1f, 1, 1.1f, 0, 2, 1, 3, 0, 5, 1, 6);
            var scores = floats(4, 0.7f, 0.9f, 0.8f, 0.1f).reshape(4);
            return sd.image.nonMaxSuppression(boxes, scores, 2, 0.5, 0.2);
          });
      add("pad", () -> sd.image.pad(real(2, 3), intRows(2, 1, 0, 2, 1), Mode.SYMMETRIC, 0));
    }

    private SDVariable picture() {
      return positive(1, 4, 5, 3);
    }
  }

  static final class Linalg extends Builder {
    Linalg() {
      add("cholesky", () -> sd.linalg.cholesky(definite()));
      add("cross", () -> sd.linalg.cross(real(3), real(3)));
      add("diag", () -> sd.linalg.diag(real(2, 2)));
      add("diag_part", () -> sd.linalg.diag_part(real(2, 2, 2, 2)));
      add("eig", () -> new Native("eig", 2, real(3, 3)).with());
      add("logdet", () -> sd.linalg.logdet(definite().reshape(1, 3, 3)));
      add("lstsq", () -> sd.linalg.lstsq(real(5, 3), real(5, 2), 0.1));
      add("lu", () -> sd.linalg.lu(real(3, 3)));
      add("matmul", () -> sd.linalg.matmul(real(2, 3), real(3, 2)));
      add("matrixBandPart", () -> sd.linalg.matrixBandPart(real(4, 4), 1, -1));
      add("matrixDeterminant", () -> sd.linalg.matrixDeterminant(real(3, 3)));
      add("matrixInverse", () -> sd.linalg.matrixInverse(definite()));
      add("mmul", () -> sd.linalg.mmul(real(3, 2), real(3, 4), true, false, false));
      add("qr", () -> sd.linalg.qr(real(4, 3)));
      add("solve", () -> sd.linalg.solve(real(3, 3), real(3, 2)));
      add("solve_adjoint", () -> sd.linalg.solve(real(3, 3), real(3, 2), true));
      add("svd", () -> sd.linalg.svd(real(4, 3), false, false));
      add("svd_vectors", () -> new Native("svd", 3, real(4, 3)).with(0, 1, 16));
      add("tri", () -> sd.linalg.tri(FLOAT, 3, 4, 1));
      add("triangularSolve", () -> sd.linalg.triangularSolve(definite(), real(3, 2), true, false));
      add(
          "triangularSolve_adjoint",
          () -> sd.linalg.triangularSolve(between(1, 2, 3, 3), real(3, 2), false, true));
      add("triu", () -> sd.linalg.triu(real(3, 4), 1));
    }

    private SDVariable definite() {
      var a = real(3, 6);
      return sd.mmul(a, a, false, true, false);
    }
  }

  /** Compared by their moments. */
  static final class Draws extends Builder {
    Draws() {
      add("bernoulli", () -> sd.random.bernoulli(0.3, FLOAT, 40, 50));
      add("binomial", () -> sd.random.binomial(7, 0.3, FLOAT, 40, 50));
      add("exponential", () -> sd.random.exponential(4, FLOAT, 40, 50));
      add("logNormal", () -> sd.random.logNormal(0.5, 0.25, FLOAT, 40, 50));
      add("normal", () -> sd.random.normal(3, 2, DOUBLE, 40, 50));
      add("normalTruncated", () -> sd.random.normalTruncated(3, 2, FLOAT, 40, 50));
      add("uniform", () -> sd.random.uniform(1, 4, FLOAT, 40, 50));
      add("dropout", () -> sd.nn.dropout(twos(), 0.8));
      addWithoutRunning("dropoutInverted", () -> sd.nn.dropoutInverted(twos(), 0.8));
      add("randomCrop", () -> sd.image.randomCrop(twos(), ints(30, 20)));
    }

    private SDVariable twos() {
      return sd.fill(ints(40, 50), FLOAT, 2);
    }
  }

  static final class Bitwise extends Builder {
    Bitwise() {
      add("and", () -> sd.bitwise.and(words(), counts()));
      add("or", () -> sd.bitwise.or(words(), counts()));
      add("xor", () -> sd.bitwise.xor(words(), counts()));
      add("bitRotl", () -> sd.bitwise.bitRotl(words(), counts()));
      add("bitRotr", () -> sd.bitwise.bitRotr(words(), counts()));
      add("bitShift", () -> sd.bitwise.bitShift(words(), counts()));
      add("bitShiftRight", () -> sd.bitwise.bitShiftRight(words(), counts()));
      add("bitsHammingDistance", () -> sd.bitwise.bitsHammingDistance(words(), counts()));
      add("leftShift", () -> sd.bitwise.leftShift(words(), ints(2)));
      add("leftShiftCyclic", () -> sd.bitwise.leftShiftCyclic(words(), ints(9)));
      add("rightShift", () -> sd.bitwise.rightShift(words(), ints(2)));
      add("rightShiftCyclic", () -> sd.bitwise.rightShiftCyclic(words(), ints(9)));
    }

    private SDVariable words() {
      return ints(13, 1 << 30, 123456789);
    }

    private SDVariable counts() {
      return ints(7, 3, 5);
    }
  }

  static final class Control extends Builder {
    Control() {
      addWithoutRunning("noop", () -> new NoOp(sd, real(3)).outputVariable());
      add("stopGradient", () -> new StopGradient(sd, real(3)).outputVariable());
      for (int bound : list(-2, 2)) {
        add(
            "ifCond_" + (bound < 0),
            () -> {
              SDVariable x = real(3), y = real(3), test = real();
              return sd.ifCond(s -> test.gt(bound), s -> x.mul(y), s -> s.math.exp(x));
            });
      }
      addWithoutRunning("old_assign", () -> new Assign(sd, real(3), false).outputVariable());
      add(
          "whileLoop",
          () -> {
            var weight = real(3);
            return sd.whileLoop(
                several(sd.constant(0f), real(3)),
                (s, v) -> v[0].lt(4),
                (s, v) -> several(v[0].add(1), s.math.tanh(v[1].mul(weight).add(v[0]))));
          });
      add(
          "whileLoop_captures",
          () -> {
            var limit = positive().add(3);
            return sd.whileLoop(
                several(sd.constant(0f), real(3)),
                (s, v) -> v[0].lt(limit),
                (s, v) -> several(v[0].add(sd.constant(1f)), v[1].mul(s.math.exp(real(3)))));
          });
      addWithoutRunning(
          "whileLoop_nested",
          () ->
              sd.whileLoop(
                  several(sd.constant(3f), real(2)),
                  (s, v) -> v[0].gt(0),
                  (s, v) -> {
                    var inner =
                        s.whileLoop(
                            several(v[0], v[1]),
                            (t, w) -> w[0].gt(0),
                            (t, w) -> several(w[0].sub(1), t.math.sin(w[1])));
                    return several(v[0].sub(1), inner[1]);
                  }));
      add(
          "whileLoop_branch",
          () ->
              sd.whileLoop(
                  several(sd.constant(4f), real(2)),
                  (s, v) -> v[0].gt(0),
                  (s, v) ->
                      several(
                          v[0].sub(1),
                          s.ifCond(t -> v[0].gt(2), t -> v[1].mul(2), t -> v[1].add(1)))));
      add(
          "tensorArray",
          () -> {
            var array = sd.tensorArray(FLOAT);
            var flow = array.write(array.write(array.getVar(), 0, real(2)), 1, real(2));
            var read = array.read(1);
            read.addControlDependency(flow);
            return several(array.stack(flow), array.gather(flow, 1, 0), read);
          });
      add(
          "tensorArray_unstack",
          () -> {
            var array = sd.tensorArray(FLOAT);
            var flow = array.unstack(array.getVar(), real(3, 2));
            var joined = array.concat(flow);
            joined.addControlDependency(flow);
            return several(array.gather(flow, 2, 0), joined);
          });
    }
  }
}
