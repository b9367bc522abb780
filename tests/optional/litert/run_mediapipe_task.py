"""Runs one of MediaPipe's tasks: `run_mediapipe_task.py PACKAGE TASK MODEL PICTURE`.

It writes the bytes of each result. Only the package's native module is loaded.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

package, task, model, picture = sys.argv[1:]
sys.path.append(str(Path(package) / "mediapipe" / "python"))
bindings = __import__("_framework_bindings")
name, stream = {
    "image_classifier": ("ImageClassifierGraph", "CLASSIFICATIONS"),
    "hand_landmarker": ("HandLandmarkerGraph", "LANDMARKS"),
}[task]
more = "hand_detector_graph_options { num_hands: 1 }" if task == "hand_landmarker" else ""

CONFIG = f"""
input_stream: "picture"
node {{
  calculator: "mediapipe.tasks.vision.{task}.{name}"
  input_stream: "IMAGE:picture" output_stream: "{stream}:result"
  options {{
    [mediapipe.tasks.vision.{task}.proto.{name}Options.ext] {{
      base_options {{ model_asset {{ file_name: "{model}" }} }} {more}
    }}
  }}
}}
"""

results = []
graph = bindings.calculator_graph.CalculatorGraph(graph_config=CONFIG)
graph.observe_output_stream("result", lambda _, packet: results.append(packet))
graph.start_run()
packet = bindings._packet_creator._create_image_from_pixel_data(
    bindings.image_frame.ImageFormat.SRGB, np.array(Image.open(picture)), True
)
graph.add_packet_to_input_stream("picture", packet, 0)
graph.close()
for result in results:
    sys.stdout.buffer.write(bindings._packet_getter._get_serialized_proto(result))
