"""Writing an exported agent as a file of ONNX or of torch, and checking the file against it."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.core.torch_internals import map_tensors
from mylib.run.shipping.agent import load_agent
from mylib.run.shipping.comparing import compare

Program = Callable[..., Any]

_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def export_file(run_dir: str | os.PathLike[str], path: str | os.PathLike[str]) -> list[str]:
    """Write the run's agent to a .onnx or .pt2 file, unless that would act otherwise.

    Returns lines that describe the file's inputs and outputs.
    """
    if (suffix := Path(path).suffix.lower()) not in (".onnx", ".pt2"):
        raise UsageError(f"Give a file name that ends in .onnx or, for torch, in .pt2: {path}")
    if suffix == ".onnx" and not all(map(find_spec, _ONNX_PACKAGES)):
        raise UsageError("Writing ONNX needs more packages: pip install 'mylib[onnx]'")
    require_writable(path)
    agent = load_agent(run_dir, deterministic=True)
    program = agent.export()
    example = program.example_inputs[0]
    inputs = _named(dict(zip(("obs", "state", "reward"), example)))
    outputs = ["action", "next_state"][: 1 + ("state" in inputs)]
    with atomic_path(path) as partial:
        if suffix == ".onnx":
            loaded = _as_onnx(program, partial, list(inputs), outputs)
        else:
            torch.export.save(program, partial)
            loaded = torch.export.load(partial).module()
        count = compare(agent, loaded, example)
    return [
        f"Wrote {path}, which acts as the agent does on {count} observations.",
        *(f"  input {name}: {_described(one)}" for name, one in inputs.items()),
        f"  output action: a batch from {agent.action_space}",
        *["  output next_state: the next step's state; an episode starts from zeros"]
        * len(outputs[1:]),
        *['  agent.json lists the columns and labels, under "table"'] * bool(agent.table),
    ]


def _as_onnx(
    program: ExportedProgram, path: Path, inputs: list[str], outputs: list[str]
) -> Program:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to its makers as it is imported
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    batch = Dim("batch")
    any_batch = map_tensors(lambda _: {0: batch}, program.example_inputs[0])
    names: Any = dict(input_names=inputs, output_names=outputs, dynamic_shapes=any_batch)
    with _quiet():
        model: Any = torch.onnx.export(program, dynamo=True, verbose=False, **names)
    for node in model.model.graph.all_nodes():  # these quote the paths of this machine's sources
        node.metadata_props.clear()
    model.save(path, external_data=False)
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])

    def run(*arguments: Any) -> Any:
        leaves = _named(dict(zip(("obs", "state", "reward"), arguments)))
        fed = {one.name: leaves[one.name].numpy() for one in session.get_inputs()}
        found = [torch.as_tensor(np.asarray(one)) for one in session.run(None, fed)]
        return tuple(found) if len(found) > 1 else found[0]

    return run


def _named(parts: Any, prefix: str = "") -> dict[str, Tensor]:
    """Each tensor by its path, as in obs.price."""
    if isinstance(parts, Tensor):
        return {prefix[1:]: parts}
    items = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {k: one for key, part in items for k, one in _named(part, f"{prefix}.{key}").items()}


def _described(tensor: Tensor) -> str:
    shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
    return f"{str(tensor.dtype).removeprefix('torch.')} [{shape}]"


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on packages that it could use, and on its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
