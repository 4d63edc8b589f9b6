"""Which backend runs which model where."""

from streamflow.core.errors import MissingExtra
from streamflow.invoke.accelerators import Placement
from streamflow.invoke.backends.base import Backend
from streamflow.invoke.backends.compiled import CompiledBackend
from streamflow.invoke.backends.function import FunctionBackend
from streamflow.invoke.backends.interpreter import InterpreterBackend
from streamflow.invoke.backends.onnx import OnnxBackend
from streamflow.invoke.source import Function, Source


def load_here(source: Source, placement: Placement) -> Backend:
    """Load a model in this process. Only now is its runtime imported."""
    if isinstance(source, Function):
        return FunctionBackend(source)
    try:
        if source.format == "onnx":
            return OnnxBackend(source, placement)
        if placement.accelerator in ("gpu", "npu") and not placement.delegate:
            return CompiledBackend(source, placement)
        return InterpreterBackend(source, placement)
    except MissingExtra as error:
        raise MissingExtra(f"The model {source.path} cannot be loaded: {error}") from error
