"""A small ONNX network, conv + ReLU + dense, on the CGRA simulator and on the CPU."""

import numpy as np
import onnx
import onnx.parser

import planish


def network() -> onnx.ModelProto:
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        net (float[1,1,6,6] image) => (float[1,10] logits) {
            features = Conv <pads = [1, 1, 1, 1]> (image, filters, offsets)
            active = Relu (features)
            flat = Flatten (active)
            logits = Gemm <transB = 1> (flat, weights, biases)
        }""")
    rng = np.random.default_rng(0)
    for name, shape in {"filters": (3, 1, 3, 3), "offsets": (3,), "weights": (10, 108), "biases": (10,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), name))
    return model


if __name__ == "__main__":
    image = np.random.default_rng(1).normal(size=(1, 1, 6, 6)).astype(np.float32)
    program = planish.compile(network(), target="cgra")
    for task in program.report.to_dict()["tasks"]:
        print(f"{task['name']:24} {task['lowering']:16} II {task['ii']}, {task['cycles']} cycles")
    print("largest difference from the CPU:", np.abs(program(image) - planish.compile(network())(image)).max())
