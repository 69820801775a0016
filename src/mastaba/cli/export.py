"""The export command."""

from pathlib import Path
from typing import Annotated

import typer

from mastaba.cli import terminal


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
) -> None:
    """Write a model as ONNX, for devices without Python."""
    from onnx import TensorProto

    from mastaba.export import save_onnx
    from mastaba.files.model_file import load
    from mastaba.files.output import check_output

    check_output(output, model)
    graph = save_onnx(load(model), output).graph
    ends = [("input", end) for end in graph.input] + [("output", end) for end in graph.output]
    rows = []
    for role, end in ends:
        tensor = end.type.tensor_type
        shape = " × ".join(str(length.dim_param or length.dim_value) for length in tensor.shape.dim)
        rows.append((role, end.name, TensorProto.DataType.Name(tensor.elem_type).lower(), shape))
    terminal.say(f"Wrote {output}.")
    terminal.say_table(("", "name", "type", "shape"), rows, left=4)
