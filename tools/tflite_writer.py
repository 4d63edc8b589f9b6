"""Writes a small convolutional net as a TFLite file, without TensorFlow. Tensors are NHWC, named by index."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op = schema.BuiltinOperator
_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "float16": schema.TensorType.FLOAT16,
    "int32": schema.TensorType.INT32,
}


class Writer:
    def __init__(self, input_shape):
        self._tensors, self._operators, self._codes = [], [], []
        self._buffers = [schema.BufferT()]
        self.input = self._tensor(input_shape)

    def constant(self, array):
        self._buffers.append(_table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        return self._tensor(array.shape, array.dtype.name, len(self._buffers) - 1)

    def conv(self, tensor, weights, bias, stride=1, dilation=1, relu=False):
        """A convolution with SAME padding. The weights are stored in half precision."""
        _, height, width, _ = self._shape(tensor)
        widened = self._apply(Op.DEQUANTIZE, [self.constant(weights.astype(np.float16))], weights.shape)
        activation = schema.ActivationFunctionType
        return self._apply(
            Op.CONV_2D,
            [tensor, widened, self.constant(bias.astype(np.float32))],
            (1, height // stride, width // stride, len(bias)),
            "Conv2DOptions",
            padding=schema.Padding.SAME,
            strideW=stride,
            strideH=stride,
            dilationWFactor=dilation,
            dilationHFactor=dilation,
            fusedActivationFunction=activation.RELU if relu else activation.NONE,
        )

    def add(self, first, second):
        return self._apply(Op.ADD, [first, second], self._shape(first), "AddOptions")

    def sigmoid(self, tensor):
        return self._apply(Op.LOGISTIC, [tensor], self._shape(tensor))

    def double(self, tensor):
        """Twice the height and width, by repeating."""
        _, height, width, channels = self._shape(tensor)
        inputs = [tensor, self.constant(np.int32([height * 2, width * 2]))]
        shape = 1, height * 2, width * 2, channels
        return self._apply(Op.RESIZE_NEAREST_NEIGHBOR, inputs, shape, "ResizeNearestNeighborOptions")

    def join(self, first, second):
        """The channels of both."""
        *rest, channels = self._shape(first)
        shape = *rest, channels + self._shape(second)[3]
        return self._apply(Op.CONCATENATION, [first, second], shape, "ConcatenationOptions", axis=3)

    def reshape(self, tensor, shape):
        return self._apply(Op.RESHAPE, [tensor, self.constant(np.int32(shape))], shape)

    def transpose(self, tensor, order):
        shape = [self._shape(tensor)[axis] for axis in order]
        return self._apply(Op.TRANSPOSE, [tensor, self.constant(np.int32(order))], shape)

    def finish(self, output, metadata):
        """The file's bytes, with `metadata` in a zip at the end, where Ultralytics puts it."""
        self._tensors[self.input].name, self._tensors[output].name = "images", "output0"
        graph = _table(
            "SubGraph",
            tensors=self._tensors,
            operators=self._operators,
            inputs=[self.input],
            outputs=[output],
        )
        codes = [_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in self._codes]
        model = _table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        file = io.BytesIO(builder.Output())
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(metadata))
        return file.getvalue()

    def _shape(self, tensor):
        return self._tensors[tensor].shape

    def _tensor(self, shape, dtype="float32", buffer=0):
        index = len(self._tensors)
        self._tensors.append(
            _table("Tensor", name=f"t{index}", shape=list(shape), type=_TYPES[dtype], buffer=buffer)
        )
        return index

    def _apply(self, code, inputs, shape, options=None, **settings):
        if code not in self._codes:
            self._codes.append(code)
        output = self._tensor(shape)
        operator = _table("Operator", opcodeIndex=self._codes.index(code), inputs=inputs, outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = _table(options, **settings)
        self._operators.append(operator)
        return output


def _table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table
