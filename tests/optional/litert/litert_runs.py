"""Runs a model in LiteRT."""

from ai_edge_litert.interpreter import Interpreter, OpResolverType


def in_litert(model, inputs, runs=1):
    """The outputs of each run of one interpreter, on the bytes of a model."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    places = [each["index"] for each in interpreter.get_input_details()]
    for place, array in zip(places, inputs, strict=True):
        interpreter.resize_tensor_input(place, array.shape)
    interpreter.allocate_tensors()
    results = []
    for _ in range(runs):
        for place, array in zip(places, inputs, strict=True):
            interpreter.set_tensor(place, array)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append([interpreter.get_tensor(each["index"]) for each in outputs])
    return results
