import static org.nd4j.linalg.api.buffer.DataType.*;
import static org.nd4j.linalg.indexing.conditions.Conditions.*;

import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.enums.PartitionMode;

/** A case for each function of SDMath. */
final class MathOps extends Builder {
  MathOps() {
    unary();
    binary();
    reductions();
    others();
  }

  private SDVariable extremes() {
    return floats(4, 1, Float.NaN, Float.NEGATIVE_INFINITY, 0);
  }

  private void unary() {
    add("abs", () -> sd.math.abs(wide()));
    add("acos", () -> sd.math.acos(real(4)));
    add("acosh", () -> sd.math.acosh(between(1.2, 3, 4)));
    add("asin", () -> sd.math.asin(real(4)));
    add("asinh", () -> sd.math.asinh(real(4)));
    add("atan", () -> sd.math.atan(wide()));
    add("atanh", () -> sd.math.atanh(real(4)));
    add("ceil", () -> sd.math.ceil(wide()));
    add("cos", () -> sd.math.cos(wide()));
    add("cosh", () -> sd.math.cosh(real(4)));
    add("cube", () -> sd.math.cube(real(4)));
    add("erf", () -> sd.math.erf(real(4)));
    add("erfc", () -> sd.math.erfc(real(4)));
    add("exp", () -> sd.math.exp(real(4)));
    add("expm1", () -> sd.math.expm1(real(4)));
    add("floor", () -> sd.math.floor(wide()));
    add("isFinite", () -> sd.math.isFinite(extremes()));
    add("isInfinite", () -> sd.math.isInfinite(extremes()));
    add("isNaN", () -> sd.math.isNaN(extremes()));
    add("log", () -> sd.math.log(positive(4)));
    add("log_base", () -> sd.math.log(positive(4), 3));
    add("log1p", () -> sd.math.log1p(positive(4)));
    add("neg", () -> sd.math.neg(real(4)));
    add("rationalTanh", () -> sd.math.rationalTanh(wide()));
    add("reciprocal", () -> sd.math.reciprocal(positive(4)));
    add("rectifiedTanh", () -> sd.math.rectifiedTanh(wide()));
    add("round", () -> sd.math.round(floats(6, 0.5f, 1.5f, 2.5f, -0.5f, -2.5f, 1.2f)));
    add("rsqrt", () -> sd.math.rsqrt(positive(4)));
    add("sign", () -> sd.math.sign(wide()));
    add("sin", () -> sd.math.sin(wide()));
    add("sinh", () -> sd.math.sinh(real(4)));
    add("sqrt", () -> sd.math.sqrt(positive(4)));
    add("square", () -> sd.math.square(real(4)));
    add("step", () -> sd.math.step(wide(), 2));
    add("tan", () -> sd.math.tan(real(4)));
    add("tanh", () -> sd.math.tanh(wide()));
    add("clipByValue", () -> sd.math.clipByValue(wide(), -2, 3));
  }

  private void binary() {
    add("add", () -> sd.math.add(real(2, 3), real(3)));
    add("add_scalar", () -> sd.math.add(real(3), 2));
    add("add_mixed", () -> sd.math.add(real(3), ints(1, 2, 3)));
    add("add_doubles", () -> sd.math.add(real(3), real(3).castTo(DOUBLE)));
    add("sub", () -> sd.math.sub(real(2, 3), real(2, 1)));
    add("sub_scalar", () -> sd.math.sub(real(3), 2));
    add("rsub", () -> sd.math.rsub(real(3), real(3)));
    add("rsub_scalar", () -> sd.math.rsub(real(3), 2));
    add("mul", () -> sd.math.mul(real(3), real(3)));
    add("mul_scalar", () -> sd.math.mul(real(3), 2));
    add("mul_integers", () -> sd.math.mul(ints(1, -2, 3), 2));
    add("div", () -> sd.math.div(real(3), positive(3)));
    add("div_scalar", () -> sd.math.div(real(3), 3));
    add("div_integers", () -> sd.math.div(ints(7, -7, 1), ints(2, 2, 3)));
    add("rdiv", () -> sd.math.rdiv(positive(3), real(3)));
    add("rdiv_scalar", () -> sd.math.rdiv(positive(3), 3));
    add("floorDiv", () -> sd.math.floorDiv(wide(), wide()));
    add("floorMod", () -> sd.math.floorMod(wide(), wide()));
    add("floorMod_scalar", () -> sd.math.floorMod(wide(), 3));
    add("mod", () -> sd.math.mod(wide(), wide()));
    add("pow", () -> sd.math.pow(positive(3), real(3)));
    add("pow_scalar", () -> sd.math.pow(positive(3), 2.5));
    add("atan2", () -> sd.math.atan2(real(4), real(4)));
    add("max", () -> sd.math.max(real(4), real(4)));
    add("min", () -> sd.math.min(real(4), real(4)));
    add("squaredDifference", () -> sd.math.squaredDifference(real(4), real(4)));
    add("and", () -> sd.math.and(flags(8), flags(8)));
    add("or", () -> sd.math.or(flags(8), flags(8)));
    add("xor", () -> sd.math.xor(flags(8), flags(8)));
    add("bitShift", () -> sd.math.bitShift(ints(1, -5), ints(3, 2)));
    add("bitShiftRight", () -> sd.math.bitShiftRight(ints(100, -5), ints(3, 1)));
    add("bitShiftRotl", () -> sd.math.bitShiftRotl(ints(1 << 30, 5), ints(3, 2)));
    add("bitShiftRotr", () -> sd.math.bitShiftRotr(ints(5, 1 << 20), ints(2, 3)));
    add("mergeAdd", () -> sd.math.mergeAdd(real(4), real(4), real(4)));
    add("mergeAvg", () -> sd.math.mergeAvg(real(4), real(4), real(4)));
    add("mergeMax", () -> sd.math.mergeMax(real(4), real(4), real(4)));
    add("mergeMaxIndex", () -> sd.math.mergeMaxIndex(real(6), real(6), real(6)));
  }

  private void reductions() {
    add("asum", () -> sd.math.asum(cube(), 1));
    add("countNonZero", () -> sd.math.countNonZero(bits(3, 4), 1));
    add("countZero", () -> sd.math.countZero(bits(3, 4), true, 0));
    add("entropy", () -> sd.math.entropy(positive(3, 4), 1));
    add("logEntropy", () -> sd.math.logEntropy(positive(3, 4), 1));
    add("shannonEntropy", () -> sd.math.shannonEntropy(positive(3, 4), 1));
    add("firstIndex", () -> sd.math.firstIndex(wide(), greaterThan(5), 1));
    add("lastIndex", () -> sd.math.lastIndex(wide(), lessThan(0), 1));
    add("iamax", () -> sd.math.iamax(cube(), 2));
    add("iamin", () -> sd.math.iamin(cube(), true, 1));
    add("logSumExp", () -> sd.math.logSumExp(cube(), 1));
    add("mean", () -> sd.math.mean(cube(), 0, 1));
    add("norm1", () -> sd.math.norm1(cube(), ints(1)));
    add("norm2", () -> sd.math.norm2(cube()));
    add("normMax", () -> sd.math.normMax(cube(), 2));
    add("prod", () -> sd.math.prod(cube(), true, 0));
    add("reduceAMax", () -> sd.math.reduceAMax(cube(), 1));
    add("reduceAmean", () -> sd.math.reduceAmean(cube(), 1));
    add("reduceAmin", () -> sd.math.reduceAmin(cube(), 1));
    add("reduceMax", () -> sd.math.reduceMax(cube(), ints(0, 2), true));
    add("reduceMin", () -> sd.math.reduceMin(cube(), 1));
    add("squaredNorm", () -> sd.math.squaredNorm(cube(), 1));
    add("sum", () -> sd.math.sum(cube(), ints(-1)));
    add("zeroFraction", () -> sd.math.zeroFraction(bits(3, 4)));
    add("cosineDistance", () -> sd.math.cosineDistance(cube(), cube(), 1));
    add("cosineSimilarity", () -> sd.math.cosineSimilarity(cube(), cube(), 1, 2));
    add("euclideanDistance", () -> sd.math.euclideanDistance(cube(), cube()));
    add("euclideanDistance_keep", () -> sd.math.euclideanDistance(cube(), cube(), true, false, 1));
    add("hammingDistance", () -> sd.math.hammingDistance(bits(3, 4), bits(3, 4), 1));
    add("jaccardDistance", () -> sd.math.jaccardDistance(positive(3, 4), positive(3, 4), 1));
    add("manhattanDistance", () -> sd.math.manhattanDistance(cube(), cube(), 2));
    add("moments", () -> sd.math.moments(cube(), list(0, 2), false));
    add("moments_keep", () -> sd.math.moments(cube(), list(1), true));
    add(
        "normalizeMoments",
        () ->
            sd.math.normalizeMoments(
                positive().castTo(DOUBLE), real(3).castTo(DOUBLE), real(3).castTo(DOUBLE), 0.5));
    add("standardize", () -> sd.math.standardize(cube(), 1, 2));
    add("clipByAvgNorm", () -> sd.math.clipByAvgNorm(cube().castTo(DOUBLE), 0.25, 2));
    add("clipByNorm", () -> sd.math.clipByNorm(cube(), 1, 2));
    add("isMax", () -> sd.math.isMax(real(3, 4)));
    add("isNonDecreasing", () -> sd.math.isNonDecreasing(floats(2, 1, 2, 2, 3)));
    add("isStrictlyIncreasing", () -> sd.math.isStrictlyIncreasing(floats(2, 1, 2, 2, 3)));
  }

  private void others() {
    add("confusionMatrix", () -> sd.math.confusionMatrix(ints(0, 2, 2), ints(1, 2, 2), FLOAT));
    add("confusionMatrix_size", () -> sd.math.confusionMatrix(ints(0, 2), ints(1, 2), 4));
    add(
        "confusionMatrix_weights",
        () -> sd.math.confusionMatrix(ints(0, 2), ints(1, 2), ints(3, 4)));
    add("cross", () -> sd.math.cross(real(2, 3), real(2, 3)));
    add("diag", () -> sd.math.diag(real(3)));
    add("diagPart", () -> sd.math.diagPart(real(3, 3)));
    add("embeddingLookup", () -> sd.math.embeddingLookup(cube(), ints(1, 0, 1), PartitionMode.MOD));
    add("eye", () -> sd.math.eye(3));
    add("eye_batch", () -> sd.math.eye(2, 3, DOUBLE, 2));
    add("eye_input", () -> sd.math.eye(ints(2), ints(3)));
    add("listDiff", () -> sd.math.listDiff(ints(4, 1, 7, 1, 3), ints(7, 4)));
    add("matrixDeterminant", () -> sd.math.matrixDeterminant(real(2, 3, 3)));
    add("matrixInverse", () -> sd.math.matrixInverse(real(3, 3)));
    add("meshgrid", () -> sd.math.meshgrid(several(real(2), real(3)), true));
    add("meshgrid_matrix", () -> sd.math.meshgrid(several(real(2), real(3)), false));
    add("setDiag", () -> sd.math.setDiag(real(3, 4), real(3)));
    add("trace", () -> sd.math.trace(real(2, 3, 3)));
  }
}
