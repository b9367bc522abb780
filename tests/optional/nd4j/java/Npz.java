import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;

/** Writes arrays for NumPy. ND4J's own writer cannot do scalars or empty arrays. */
final class Npz {
  static void write(Path path, Map<String, INDArray> arrays) throws IOException {
    try (var zip = new ZipOutputStream(Files.newOutputStream(path))) {
      for (var array : arrays.entrySet()) {
        var entry = new ZipEntry(array.getKey() + ".npy");
        entry.setTime(0);
        zip.putNextEntry(entry);
        zip.write(encode(array.getValue()));
      }
    }
  }

  private static byte[] encode(INDArray array) {
    DataType type = array.dataType();
    String kind = type == DataType.BOOL ? "b" : type.isFPType() ? "f" : "i";
    var shape = new StringBuilder();
    for (long length : array.shape()) shape.append(length).append(",");
    String header =
        "{'descr': '<%s%d', 'fortran_order': False, 'shape': (%s)}\n"
            .formatted(kind, type.width(), shape);
    double[] values =
        array.isEmpty() ? new double[0] : array.castTo(DataType.DOUBLE).dup('c').data().asDouble();
    var out = ByteBuffer.allocate(10 + header.length() + values.length * type.width());
    out.order(ByteOrder.LITTLE_ENDIAN).put("\223NUMPY\1\0".getBytes(StandardCharsets.ISO_8859_1));
    out.putShort((short) header.length()).put(header.getBytes(StandardCharsets.US_ASCII));
    for (double value : values) {
      switch (type) {
        case BOOL -> out.put((byte) value);
        case INT -> out.putInt((int) value);
        case LONG -> out.putLong((long) value);
        case FLOAT -> out.putFloat((float) value);
        case DOUBLE -> out.putDouble(value);
        default -> throw new IllegalArgumentException("cannot write " + type);
      }
    }
    return out.array();
  }
}
