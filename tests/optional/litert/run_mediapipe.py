"""Runs a model with MediaPipe's own ops: `run_mediapipe.py PACKAGE MODEL OUTPUTS PICTURE RESULT`.

Only the package's native module is loaded, since the rest needs an older protobuf, JAX and OpenCV.
"""

import sys
from pathlib import Path

import numpy as np

package, model, count, picture, result = sys.argv[1:]
sys.path.append(str(Path(package) / "mediapipe" / "python"))
bindings = __import__("_framework_bindings")
outputs = range(int(count))
streams = " ".join(f'output_stream: "tensor{i}"' for i in outputs)
ranges = " ".join(f"ranges {{ begin: {i} end: {i + 1} }}" for i in outputs)

CONFIG = f"""
input_stream: "picture"
node {{ calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:ops" }}
node {{
  calculator: "TensorConverterCalculator"
  input_stream: "IMAGE:picture" output_stream: "TENSORS:inputs"
  options {{ [mediapipe.TensorConverterCalculatorOptions.ext] {{ zero_center: false }} }}
}}
node {{
  calculator: "InferenceCalculator" input_side_packet: "OP_RESOLVER:ops"
  input_stream: "TENSORS:inputs" output_stream: "TENSORS:outputs"
  options {{
    [mediapipe.InferenceCalculatorOptions.ext] {{
      model_path: "{model}" delegate {{ tflite {{}} }}
    }}
  }}
}}
node {{
  calculator: "SplitTensorVectorCalculator" input_stream: "outputs" {streams}
  options {{ [mediapipe.SplitVectorCalculatorOptions.ext] {{ {ranges} }} }}
}}
"""
for i in outputs:
    CONFIG += f"""
    node {{
      calculator: "TensorsToFloatsCalculator"
      input_stream: "TENSORS:tensor{i}" output_stream: "FLOATS:floats{i}"
    }}
    """

found = {}


def keep(name, packet):
    found[name] = np.float32(bindings._packet_getter.get_float_list(packet))


graph = bindings.calculator_graph.CalculatorGraph(graph_config=CONFIG)
for i in outputs:
    graph.observe_output_stream(f"floats{i}", keep)
graph.start_run()
packet = bindings._packet_creator._create_image_frame_from_pixel_data(
    bindings.image_frame.ImageFormat.SRGB, np.load(picture), True
)
graph.add_packet_to_input_stream("picture", packet, 0)
graph.close()
np.savez(result, *(found[f"floats{i}"] for i in outputs))
