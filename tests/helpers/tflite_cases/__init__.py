"""Small TFLite models with the answers that NumPy gives. The group `litert` runs them in LiteRT."""

from tflite_cases import arrays, control, custom, layers, recurrent, stablehlo

CASES = {
    name: case
    for module in (arrays, layers, recurrent, control, stablehlo, custom)
    for name, case in module.CASES.items()
}
