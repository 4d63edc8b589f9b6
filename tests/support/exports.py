"""Stand-ins for users' exports: small real files with set outputs, and callables that really look."""

import json
import runpy
import sys
import zipfile
from functools import partial
from pathlib import Path

import cv2
import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import streamflow as sf
from streamflow import stages

ROOT = Path(__file__).parents[2]
_TYPES = {"float32": 0, "int32": 2, "uint8": 3, "int8": 9}


@pytest.fixture
def zoo(data, monkeypatch):
    """Zoo names resolve to the test data, so nothing is downloaded."""
    monkeypatch.setenv("STREAMFLOW_MODELS", str(data / "models"))
    return data


def picture(path):
    return sf.Frame(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))


def frame_with(*boxes, size=(640, 360)):
    """A black frame with red rectangles."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2, 0] = 255
    return sf.Frame(pixels)


def once(stage, item, **options):
    (result,) = sf.collect(stage(sf.feed([item]), **options))
    return result


def refusal(stage, item, **options):
    """The message of the error that the run ends with."""
    with pytest.raises(sf.Error) as caught:
        once(stage, item, **options)
    return str(caught.value)


def onnx_export(path, input_shape, *outputs, metadata=None):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    names = [f"output{at}" for at in range(len(outputs))]
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        for name, array in zip(names, outputs, strict=True)
    ]
    free = any(isinstance(size, str) for size in input_shape)
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * array.ndim if free else array.shape)
        for name, array in zip(names, outputs, strict=True)
    ]
    start = helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)
    model = helper.make_model(
        helper.make_graph(nodes, "export", [start], ends),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 15)],
    )
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, path)
    return path


def tflite_export(path, input_shape, *outputs, int8=False, metadata=None, packed_as="metadata.json"):
    """With `int8`, the input and the outputs are quantized over 0–1."""
    graph, model = schema.SubGraphT(), schema.ModelT()
    graph.tensors, graph.operators, graph.outputs, model.buffers = [], [], [], [schema.BufferT()]

    def add(shape, dtype, content=None):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = f"t{len(graph.tensors)}", list(shape), _TYPES[dtype]
        if dtype == "int8":
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [1 / 255], [-128]
        if content is not None:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(np.asarray(content, dtype).tobytes(), np.uint8)
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    dtype = "int8" if int8 else "float32"
    graph.inputs = [add(input_shape, dtype)]
    for array in outputs:
        values = np.rint(array.clip(0, 1) * 255 - 128) if int8 else array
        reshape = schema.OperatorT()
        reshape.inputs = [add([array.size], dtype, values), add([array.ndim], "int32", array.shape)]
        reshape.outputs = [add(array.shape, dtype)]
        graph.operators.append(reshape)
        graph.outputs += reshape.outputs
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.RESHAPE
    model.version, model.operatorCodes, model.subgraphs = 3, [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    if metadata:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(packed_as, json.dumps(metadata) if packed_as.endswith("json") else str(metadata))
    return path


def red_boxes(tensor):
    """The red rectangles in a float input from 0 to 1, and that input's size."""
    image = tensor[0].transpose(1, 2, 0) if tensor.shape[1] == 3 else tensor[0]
    assert 0 <= image.min() <= image.max() <= 1
    red = (image[..., 0] - image[..., 2] > 0.5).astype(np.uint8)
    stats = cv2.connectedComponentsWithStats(red)[2][1:, :4].astype(np.float32)
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]), image.shape[1::-1]


def seeing_yolo(version, *, classes=3, transposed=False, ratios=False, smallest=0):
    """A callable in one of YOLO's layouts that reports each red rectangle as its last class."""

    def yolo(tensor):
        boxes, (width, height) = red_boxes(tensor)
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= smallest]
        boxes /= (width, height, width, height) if ratios else 1
        cells = sum((width // step) * (height // step) for step in (8, 16, 32))
        shape = {5: (3 * cells, 5 + classes), 8: (cells, 4 + classes), 10: (300, 6)}[version]
        table = np.zeros(shape, np.float32)
        rows = table[: len(boxes)]
        if version == 10:
            rows[:, :4], rows[:, 4], rows[:, 5] = boxes, 0.9, classes - 1
        else:
            rows[:, :2], rows[:, 2:4] = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
            rows[:, 4], rows[:, -1] = version == 5, 0.9
        return np.ascontiguousarray(table.T if transposed else table)[None]

    return yolo


def run_script(name, source, monkeypatch):
    """Run one of apps/ on `source`, with its preview on a free port. Gives the report."""
    monkeypatch.setattr(stages, "preview", partial(stages.preview, port=0))
    monkeypatch.setattr(sys, "argv", [name, str(source)])
    reports = []
    monkeypatch.setattr(sf, "run", lambda *streams, run=sf.run: reports.append(run(*streams)))
    runpy.run_path(str(ROOT / "apps" / name))
    return reports[0]
