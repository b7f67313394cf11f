"""Compile an int8 network for Hexagon, run it, and check its answer: ``make demo``.

With no argument the network is the digit classifier of ``digits.py``, and NumPy checks it. With a
TFLite or ONNX file, LiteRT or ONNX Runtime does.
"""

import sys
import tempfile
from pathlib import Path

import digits
import numpy as np
import tvm
from tvm import relay

import tvm_qcom
from tvm_qcom import cli


def network(layers: list[digits.Layer]) -> tvm.IRModule:
    """The classifier as a Relay-style script would write it."""
    const, qnn = relay.const, relay.qnn.op
    x = image = relay.var("image", shape=(1, digits.SIDE, digits.SIDE, 1), dtype="int8")
    for layer in layers:
        quant = {
            "input_zero_point": const(-128),
            "kernel_zero_point": const(0),
            "input_scale": const(layer.input_scale),
            "kernel_scale": const(layer.weight_scales),
        }
        outputs = len(layer.weight)
        if x is image:
            x = qnn.conv2d(
                x,
                const(layer.weight.reshape(outputs, digits.KERNEL, digits.KERNEL, 1)),
                **quant,
                kernel_size=digits.KERNEL,
                channels=outputs,
                strides=digits.STRIDE,
                data_layout="NHWC",
                kernel_layout="OHWI",
            )
        else:
            x = qnn.dense(relay.nn.batch_flatten(x), const(layer.weight), **quant, units=outputs)
        x = qnn.requantize(
            relay.nn.bias_add(x, const(layer.bias), axis=-1),
            input_scale=const(layer.input_scale * layer.weight_scales),
            input_zero_point=const(0),
            output_scale=const(layer.output_scale),
            output_zero_point=const(layer.output_zero_point),
        )
    return tvm.IRModule.from_expr(relay.Function([image], x))


def classify_a_digit(folder: Path) -> int:
    rng = np.random.default_rng(0)
    print("Fitting a small convolutional network to drawn digits ...", flush=True)
    layers = digits.quantize(digits.fit(rng), digits.draw(np.arange(200) % 10, rng))
    print("Compiling it for Hexagon, and running it on a new picture:", flush=True)
    tvm_qcom.build(network(layers), "hexagon").export_library(folder / "digits.so")

    drawn = 7
    picture = digits.draw(np.array([drawn]), rng)
    for row in picture[0, 1:-1, :, 0]:
        print("".join(2 * " .:+#"[pixel // 52] for pixel in row), flush=True)
    image = (picture.astype(np.int16) - 128).astype(np.int8)
    np.save(folder / "image.npy", image)
    files = [folder / "digits.so", "--input", folder / "image.npy", "--output", folder / "out.npz"]
    if status := cli.main(["run", *map(str, files)]):
        return status

    (scores,) = np.load(folder / "out.npz").values()
    exact = np.array_equal(scores, digits.reference(layers, image))
    print(f"Answer  {scores.argmax()} (a {drawn} was drawn)")
    print(f"Check   the scores {'equal' if exact else 'DIFFER from'} NumPy's, bit for bit")
    return 0 if exact and scores.argmax() == drawn else 1


def main(arguments: list[str]) -> int:
    if arguments:
        return cli.main(["run", *arguments]) or cli.main(["verify", *arguments])
    with tempfile.TemporaryDirectory() as folder:
        return classify_a_digit(Path(folder))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
