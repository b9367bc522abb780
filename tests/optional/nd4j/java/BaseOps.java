import static org.nd4j.linalg.api.buffer.DataType.*;
import static org.nd4j.linalg.indexing.conditions.Conditions.*;

import org.nd4j.linalg.api.ops.impl.shape.CreateView;

/** A case for each function of SDBaseOps, and more where it has other forms. */
final class BaseOps extends Builder {
  BaseOps() {
    reductions();
    elementwise();
    creation();
    rearranging();
    indexing();
    products();
  }

  private void reductions() {
    add("all", () -> sd.all(flags(4, 2), 1));
    add("any", () -> sd.any(flags(2, 4), 0));
    add("argmax", () -> sd.argmax(cube(), 1));
    add("argmax_keep", () -> sd.argmax(cube(), true, 2));
    add("argmax_two", () -> sd.argmax(cube(), 0, 2));
    add("argmin", () -> sd.argmin(cube()));
    add("max", () -> sd.max(cube(), true, 0, 2));
    add("mean", () -> sd.mean(cube()));
    add("mean_input", () -> sd.mean(cube(), ints(1), true));
    add("min", () -> sd.min(cube(), -1));
    add("norm1", () -> sd.norm1(cube(), 1));
    add("norm2", () -> sd.norm2(cube(), true, 1));
    add("normmax", () -> sd.normmax(cube(), 0, 1));
    add("prod", () -> sd.prod(cube(), 2));
    add("squaredNorm", () -> sd.squaredNorm(cube(), 1));
    add("standardDeviation", () -> sd.standardDeviation(cube(), true, 1));
    add("standardDeviation_biased", () -> sd.standardDeviation(cube(), false, 1));
    add("sum", () -> sd.sum(cube(), true));
    add("variance", () -> sd.variance(cube(), false, true, 0, 2));
    add("variance_corrected", () -> sd.variance(cube(), true));
    add("cumprod", () -> sd.cumprod(cube(), true, false, 1));
    add("cumsum", () -> sd.cumsum(cube(), false, true, 2));
    add("matchConditionCount", () -> sd.matchConditionCount(cube(), greaterThan(0.2)));
    add("matchConditionCount_axis", () -> sd.matchConditionCount(cube(), absLessThan(0.5), 1));
    add("clipByNorm", () -> sd.clipByNorm(cube(), 1.5));
  }

  private void elementwise() {
    add("assign", () -> sd.assign(real(2, 3), real(3)));
    add("castTo", () -> sd.castTo(wide(), INT));
    add("clipByValue", () -> sd.clipByValue(wide(), -1, 2));
    add("clipByValue_input", () -> sd.clipByValue(wide(), sd.constant(-1f), sd.constant(2f)));
    add("eq", () -> sd.eq(bits(6), bits(6)));
    add("eq_scalar", () -> sd.eq(bits(6), 1));
    add("neq", () -> sd.neq(bits(6), bits(6)));
    add("neq_scalar", () -> sd.neq(bits(6), 1));
    add("gt", () -> sd.gt(bits(2, 6), bits(6)));
    add("gt_scalar", () -> sd.gt(bits(6), 0));
    add("gte", () -> sd.gte(bits(2, 6), bits(6)));
    add("gte_scalar", () -> sd.gte(bits(6), 1));
    add("lt", () -> sd.lt(bits(2, 6), bits(6)));
    add("lt_scalar", () -> sd.lt(bits(6), 1));
    add("lte", () -> sd.lte(bits(2, 6), bits(6)));
    add("lte_scalar", () -> sd.lte(bits(6), 0));
    add("identity", () -> sd.identity(real(3)));
    add("isNumericTensor", () -> sd.isNumericTensor(real(3)));
    for (var mode : ConditionMode.values()) {
      if (mode == ConditionMode.AGGREGATE) continue;
      float[] values = {-2, -1, 0, 1, 2, Float.NaN, Float.POSITIVE_INFINITY};
      add(
          "matchCondition_" + mode,
          () -> sd.matchCondition(floats(7, values), fromInt(mode.index, 1.0)));
    }
    add("max_pair", () -> sd.max(real(2, 3), real(3)));
    add("min_pair", () -> sd.min(real(2, 3), real(3)));
    add("replaceWhere", () -> sd.replaceWhere(wide(), wide(), greaterThan(1)));
    add("replaceWhere_scalar", () -> sd.replaceWhere(wide(), 9, lessThanOrEqual(1)));
    add("scalarFloorMod", () -> sd.scalarFloorMod(wide(), 3));
    add("scalarMax", () -> sd.scalarMax(wide(), 1));
    add("scalarMin", () -> sd.scalarMin(wide(), 1));
    add("scalarSet", () -> sd.scalarSet(wide(), 4));
    add("where", () -> sd.where(real(2, 3), real(2, 3), flags(2, 3)));
    add("where_indices", () -> sd.where(flags(3, 4)));
    add("whereNumpy", () -> new Native("where_np", 1, flags(2, 3), real(2, 3), real(2, 3)).with());
    add(
        "switchOp",
        () -> {
          var arms = sd.switchOp(real(3), real().gt(-2));
          return sd.merge(arms[0].mul(2), arms[1].add(1));
        });
  }

  private void creation() {
    add("create", () -> sd.create(longs(2, 3), DOUBLE, "c", true));
    add("fill", () -> sd.fill(ints(2, 3), DOUBLE, 1.5));
    add("linspace", () -> sd.linspace(FLOAT, 1, 3, 5));
    add("linspace_input", () -> sd.linspace(real(), real(), sd.constant(4), FLOAT));
    add("minMax", () -> sd.minMax(INT.toInt(), 1));
    add("minMax_least", () -> sd.minMax(FLOAT.toInt(), 0));
    add("oneHot", () -> sd.oneHot(ints(0, 2, 1), 4));
    add("oneHot_axis", () -> sd.oneHot(intRows(2, 0, 2, 1, 1), 3, 1, 5, -1, DOUBLE));
    add("onesLike", () -> sd.onesLike(real(2, 3)));
    add("onesLike_typed", () -> sd.onesLike(real(2, 3), INT));
    add("zerosLike", () -> sd.zerosLike(real(2, 3)));
    add("range", () -> sd.range(1, 4, 0.5, FLOAT));
    add("range_input", () -> sd.range(sd.constant(1), sd.constant(9), sd.constant(3), INT));
    add("rank", () -> sd.rank(cube()));
    add("shape", () -> sd.shape(cube()));
    add("size", () -> sd.size(cube()));
    add("sizeAt", () -> sd.sizeAt(cube(), 1));
    add("sequenceMask", () -> sd.sequenceMask(ints(1, 3, 2), 5, FLOAT));
    add("sequenceMask_input", () -> sd.sequenceMask(ints(1, 3, 2), sd.constant(4), INT));
    add("sequenceMask_longest", () -> sd.sequenceMask(ints(1, 3, 2), BOOL));
    addWithoutRunning(
        "sparseToDense", () -> sd.sparseToDense(intRows(2, 0, 1, 1, 2), longs(2, 3), real(2)));
  }

  private void rearranging() {
    add("concat", () -> sd.concat(1, real(2, 3), real(2, 1)));
    add("expandDims", () -> sd.expandDims(real(2, 3), -1));
    add("flatten", () -> sd.flatten(real(2, 3), real(2)));
    add("flatten_f", () -> sd.flatten(several(real(2, 3), real(2, 2)), "f"));
    add("permute", () -> sd.permute(cube(), 2, 0, 1));
    add("permute_input", () -> sd.permute(cube(), ints(1, 2, 0)));
    add("repeat", () -> new Native("repeat", 1, real(2, 3)).with(1, 2, 3, 1));
    add("reshape", () -> sd.reshape(cube(), -1, 6));
    add("reshape_input", () -> sd.reshape(cube(), ints(4, -1)));
    add("reverse", () -> sd.reverse(cube(), 0, 2));
    add("reverseSequence", () -> sd.reverseSequence(cube(), ints(2, 3), 2, 0));
    addWithoutRunning("setShape", () -> sd.setShape(cube(), longs(6, 4)));
    add("split", () -> sd.split(cube(), 2, 2));
    add("split_input", () -> new Native("split", 2, sd.constant(2), cube()).with(2));
    add("splitV", () -> sd.splitV(cube(), ints(1, 3), 2, 2));
    add("squeeze", () -> sd.squeeze(real(1, 3, 1), 2));
    add("stack", () -> sd.stack(1, real(2, 3), real(2, 3)));
    add("tile", () -> sd.tile(real(2, 3), 2, 1));
    add("tile_input", () -> sd.tile(real(2, 3), ints(1, 2)));
    add("transpose", () -> sd.transpose(cube()));
    add("unstack", () -> sd.unstack(cube(), 1, 3));
  }

  private void indexing() {
    add(
        "createView",
        () ->
            sd.createView(
                real(3, 2, 6),
                CreateView.createPoint(sd, 1),
                CreateView.createAll(sd),
                CreateView.createInterval(sd, 1, 5, 2, 0)));
    add("dynamicPartition", () -> sd.dynamicPartition(real(4, 2), ints(1, 0, 1, 1), 2));
    add("dynamicStitch", () -> sd.dynamicStitch(several(ints(2, 0), ints(1)), real(2), real(1)));
    add("gather", () -> sd.gather(cube(), list(2, 0), 1));
    add("gather_one", () -> sd.gather(cube(), list(2), 1));
    add("gather_input", () -> sd.gather(cube(), intRows(2, 3, 0, 1, 1), 2));
    add("gatherNd", () -> sd.gatherNd(cube(), intRows(2, 1, 2, 0, 1)));
    add("invertPermutation", () -> sd.invertPermutation(ints(2, 0, 3, 1)));
    add("scatterAdd", () -> sd.scatterAdd(real(4, 2), ints(3, 1, 3), real(3, 2)));
    add("scatterDiv", () -> sd.scatterDiv(real(4, 2), ints(3, 1), positive(2, 2)));
    add("scatterMax", () -> sd.scatterMax(real(4, 2), ints(3, 1), real(2, 2)));
    add("scatterMin", () -> sd.scatterMin(real(4, 2), ints(3, 1), real(2, 2)));
    add("scatterMul", () -> sd.scatterMul(real(4, 2), ints(3, 1), real(2, 2)));
    add("scatterSub", () -> sd.scatterSub(real(4, 2), ints(3, 1), real(2, 2)));
    add(
        "scatterUpdate",
        () -> new Native("scatter_upd", 1, real(4, 2), ints(3, 1), real(2, 2)).with());
    for (String op : new String[] {"scatter_nd_add", "scatter_nd_sub", "scatter_nd_update"}) {
      add(op, () -> new Native(op, 1, cube(), intRows(2, 1, 2, 0, 1), real(2, 4)).with());
    }
    add("segmentMax", () -> sd.segmentMax(real(4, 2), ints(0, 0, 1, 2)));
    add("segmentMean", () -> sd.segmentMean(real(4, 2), ints(0, 0, 2, 2)));
    add("segmentMin", () -> sd.segmentMin(real(4, 2), ints(0, 0, 1, 2)));
    add("segmentProd", () -> sd.segmentProd(real(4, 2), ints(0, 0, 2, 2)));
    add("segmentSum", () -> sd.segmentSum(real(4, 2), ints(0, 0, 2, 2)));
    add("unsortedSegmentMax", () -> sd.unsortedSegmentMax(real(3, 2), ints(2, 0, 2), 4));
    add("unsortedSegmentMean", () -> sd.unsortedSegmentMean(real(3, 2), ints(1, 0, 1), 2));
    add("unsortedSegmentMin", () -> sd.unsortedSegmentMin(real(3, 2), ints(2, 0, 2), 4));
    add("unsortedSegmentProd", () -> sd.unsortedSegmentProd(real(3, 2), ints(2, 0, 2), 4));
    add("unsortedSegmentSqrtN", () -> sd.unsortedSegmentSqrtN(real(3, 2), ints(1, 0, 1), 2));
    add("unsortedSegmentSum", () -> sd.unsortedSegmentSum(real(3), ints(2, 0, 2), sd.constant(3)));
    add("slice", () -> sd.slice(cube(), list(0, 1, 1), 2, -1, 2));
    add("slice_input", () -> sd.slice(cube(), ints(1, 0, 2), ints(1, 2, -1)));
    long[] begin = {1, 0, 1}, end = {2, 3, 3}, steps = {1, 2, 1};
    addWithoutRunning(
        "stridedSlice_backward",
        () -> sd.stridedSlice(real(5), new long[] {3}, new long[] {0}, -1));
    add("stridedSlice", () -> sd.stridedSlice(cube(), begin, end, steps));
    add("stridedSlice_masks", () -> sd.stridedSlice(cube(), begin, end, steps, 0, 4, 0, 0, 1));
    add(
        "stridedSlice_input",
        () -> sd.stridedSlice(cube(), ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), 0, 0, 1, 2, 0));
  }

  private void products() {
    addWithoutRunning(
        "batchMmul", () -> sd.batchMmul(several(real(2, 3), real(2, 3)), real(3, 4), real(3, 4)));
    add("dot", () -> sd.dot(cube(), cube(), 1));
    add("mmul", () -> sd.mmul(real(2, 3), real(3, 4)));
    add("mmul_transposed", () -> sd.mmul(real(3, 2), real(4, 3), true, true, true));
    add("mmul_batch", () -> sd.mmul(cube(), real(2, 5, 4), false, true, false));
    add(
        "tensorMmul",
        () -> new Native("tensordot", 1, cube(), real(4, 5, 3)).with(2, 1, 2, 2, 2, 0));
  }
}
