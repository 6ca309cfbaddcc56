"""Reads and writes Paddle's two files: the graph in JSON, and the weights in the order of their names.

Paddle's own reader would need the model's packages loaded, takes the process down on a damaged file, and holds every
weight in memory. Whatever a pass does not touch is written back as it was read.
"""

import functools
import itertools
import json
import math
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from paddle.base.proto.framework_pb2 import VarType

from .graph import CUSTOM, Block, Graph, Node, Value

# By our name: that in the JSON, that in a weight's header, and the NumPy type that holds it.
_DTYPES = {
    "float32": ("0.t_f32", VarType.FP32, "f4"),
    "float64": ("0.t_f64", VarType.FP64, "f8"),
    "float16": ("0.t_f16", VarType.FP16, "f2"),
    "bfloat16": ("0.t_bf16", VarType.BF16, "u2"),
    "int8": ("0.t_i8", VarType.INT8, "i1"),
    "uint8": ("0.t_ui8", VarType.UINT8, "u1"),
    "int16": ("0.t_i16", VarType.INT16, "i2"),
    "int32": ("0.t_i32", VarType.INT32, "i4"),
    "int64": ("0.t_i64", VarType.INT64, "i8"),
    "bool": ("0.t_bool", VarType.BOOL, "?"),
    "complex64": ("0.t_c64", VarType.COMPLEX64, "c8"),
    "complex128": ("0.t_c128", VarType.COMPLEX128, "c16"),
}
_BY_JSON = {names[0]: dtype for dtype, names in _DTYPES.items()}
_BY_HEADER = {names[1]: dtype for dtype, names in _DTYPES.items()}
_DIALECTS = {"0.": "builtin.", "1.": "", "2.": "cf.", "3.": CUSTOM}
_HEADER = struct.Struct("<IQIi")  # A version, the levels of LoD, another version, and the length of the description.


class ModelError(ValueError):
    """A saved model cannot be read or optimised."""


def _attribute(saved: Any) -> Any:
    if saved["#"] == "0.a_array":
        return [_attribute(item) for item in saved["D"]]
    return float(saved["VD"]) if "VD" in saved else saved.get("D")


class _Reader:
    def __init__(self) -> None:
        self.values: dict[int, Value | None] = {0: None}

    def value(self, number: int, saved: Any) -> Value:
        is_dense = saved["#"] == "0.t_dtensor"
        dtype, dims = (_BY_JSON.get(saved["D"][0]["#"]), tuple(map(int, saved["D"][1]))) if is_dense else (None, ())
        value = Value(dtype, dims, number=number, saved_type=saved)
        self.values[number] = value if number else None
        return value

    def block(self, saved: Any) -> Block:
        block = Block(arguments=[self.value(it["#"], it["TT"]) for it in saved["args"]], saved=saved)
        for it in saved.get("keyword_args", []):
            self.value(it["#"], it["TT"])
        block.nodes = [self.node(it, block) for it in saved["ops"]]
        return block

    def node(self, saved: Any, block: Block) -> Node:
        if saved["#"] == "p":
            result = self.value(saved["O"]["%"], saved["O"]["TT"])
            return Node("parameter", [], {"name": str(saved["A"][3])}, [result], block, saved)
        name = _DIALECTS.get(saved["#"][:2], saved["#"][:2]) + saved["#"][2:]
        attrs = {it["N"]: _attribute(it["AT"]) for it in saved["A"]}
        inputs = [self.values[it["%"]] for it in saved["I"]]
        regions = [[self.block(it) for it in region["blocks"]] for region in saved.get("regions", [])]
        results = [self.value(it["%"], it["TT"]) for it in saved["O"]]
        if name == "data" and any(it["N"] == "persistable" and any(_attribute(it["AT"])) for it in saved.get("OA", [])):
            name = "parameter"
        return Node(name, inputs, attrs, results, block, saved, regions, attrs.pop("struct_name", ""))


def _mark_writes(graph: Graph) -> None:
    for node in graph.nodes():
        touched: list[Value | None] = []
        if node.regions or node.name == "cf.yield" or node.name.startswith(CUSTOM):
            # Control flow hands memory on, and so may a custom operator.
            touched = [*node.inputs, *node.results, *(it for region in node.regions for it in region[0].arguments)]
            touched += [part for it in node.inputs if it and it.node for part in it.node.inputs if it.dtype is None]
        elif node.name.startswith(("share_", "assign_out", "view_", "as_strided", "tensor_unfold")):
            touched = [*node.inputs, *node.results]
        elif node.name.endswith("_") and not _only_reads(node):
            touched = [*node.inputs[: 5 if node.name.endswith("norm_") else 1], *node.results]
        for value in filter(None, touched):
            value.is_written = True


def _only_reads(node: Node) -> bool:
    if node.name == "assign_value_":  # How `paddle.to_tensor` fills a new tensor.
        return bool(node.inputs[0].made_by("full") and node.inputs[0].only_user)
    return node.name == "batch_norm_" and node.attrs["is_test"]


def read_graph(path: Path) -> Graph:
    reader = _Reader()
    try:
        saved = json.loads(path.read_bytes())
        if saved["base_code"]["magic"] != "pir":
            raise ValueError("it is not a PIR program")
        graph = Graph(reader.block(saved["program"]["regions"][0]["blocks"][0]), saved, max(reader.values))
        _mark_writes(graph)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise ModelError(f"{path} is damaged, or is not a graph that Paddle saved ({cause})") from None
    return graph


def _is_stored(node: Node) -> bool:
    """A recurrent layer has a parameter for its dropout's state, which is not persistable and so not in the file."""
    return node.name == "parameter" and not (
        node.saved and node.saved["#"] == "p" and node.saved.get("OA", [1])[0] == 0
    )


def read_weights(graph: Graph, path: Path) -> None:
    """Checks the file against the graph, and gives each parameter a `load`."""
    by_name: dict[str, list[Node]] = {}
    for node in graph.nodes():
        if _is_stored(node):
            by_name.setdefault(node.attrs["name"], []).append(node)
    if not by_name:
        return
    if not path.is_file():
        raise ModelError(f"{path} is missing; it holds the model's weights")
    size = path.stat().st_size
    with open(path, "rb") as file:
        for name, nodes in sorted(by_name.items()):
            try:
                dtype, shape = _read_header(file, size)
            except (struct.error, DecodeError, KeyError, ValueError):
                raise ModelError(f"{path} is damaged or cut short, at the weight {name}") from None
            declared = nodes[0].result
            if dtype != declared.dtype or (shape != declared.shape and -1 not in declared.shape):
                found = f"{dtype}{shape} for {name}, which is {declared.dtype}{declared.shape} in the graph"
                raise ModelError(f"{path} is damaged, or is another model's: it has {found}")
            for node in nodes:
                node.attrs["load"] = functools.partial(_load, path, file.tell(), _DTYPES[dtype][2], shape)
            if file.seek(math.prod(shape) * np.dtype(_DTYPES[dtype][2]).itemsize, 1) > size:
                raise ModelError(f"{path} is cut short, in the weight {name}")
        if file.tell() < size:
            raise ModelError(f"{path} is damaged, or is another model's: it has more weights than the graph")


def _read_header(file: BinaryIO, size: int) -> tuple[str, list[int]]:
    version, levels, inner_version, length = _HEADER.unpack(file.read(_HEADER.size))
    if version or levels or inner_version or not 0 < length < size:
        raise ValueError
    description = VarType.TensorDesc.FromString(file.read(length))
    return _BY_HEADER[description.data_type], list(description.dims)


def _load(path: Path, offset: int, dtype: str, shape: list[int]) -> Any:
    return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)


def _type_json(value: Value) -> Any:
    if value.saved_type:
        return value.saved_type
    if value.dtype is None:
        assert value.node
        return {"#": "0.t_vec", "D": [_type_json(part) for part in value.node.inputs]}
    return {"#": "0.t_dtensor", "D": [{"#": _DTYPES[value.dtype][0]}, value.shape, "NCHW", [], 0]}


def _typed(value: Any, kind: str = "") -> Any:
    if isinstance(value, list) and kind != "1.a_intarray":
        return {"#": "0.a_array", "D": [_typed(item, kind) for item in value]}
    kind = kind or {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "0.a_str"}[type(value)]
    if isinstance(value, float) and not math.isfinite(value):
        return {"#": kind, "VD": "NaN" if math.isnan(value) else f"{value}".upper()}
    return {"#": kind, "D": value}


# The attributes of new nodes whose type is not the usual one for their Python value.
_KINDS = {
    ("full", "value"): "0.a_f64",
    ("full", "shape"): "1.a_intarray",
    ("full_int_array", "value"): "0.a_i64",
    ("slice", "axes"): "0.a_i64",
    ("slice", "infer_flags"): "0.a_i64",
    ("slice", "decrease_axis"): "0.a_i64",
}


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.numbers = itertools.count(graph.last_number + 1)
        self.weights: dict[str, Node] = {}
        self.taken = {node.attrs.get("name") for node in graph.nodes()}

    def result(self, value: Value) -> Any:
        if value.number is None:
            value.number = next(self.numbers)
        return {"%": value.number, "TT": _type_json(value)}

    def block(self, block: Block) -> Any:
        return block.saved | {"ops": [self.node(node) for node in block.nodes if node.name != "parameter"]}

    def parameter(self, node: Node) -> Any:
        result = self.result(node.result)
        if node.saved is None:
            names = (f"oarlock_weight_{number}" for number in itertools.count(len(self.taken)))
            self.taken.add(name := next(it for it in names if it not in self.taken))
            node.attrs["name"] = name
            node.saved = {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [1, 1, 0], "QA": []}
        if _is_stored(node):
            self.weights[node.attrs["name"]] = node
        return node.saved

    def node(self, node: Node) -> Any:
        saved = dict(node.saved or self.new_node(node))
        assert not any(value and value.node and value.node.is_erased for value in node.inputs)
        saved["I"] = [{"%": value.number if value else 0} for value in node.inputs]
        saved["O"] = [self.result(value) for value in node.results]
        if node.regions:
            pairs = zip(saved["regions"], node.regions, strict=True)
            saved["regions"] = [region | {"blocks": list(map(self.block, blocks))} for region, blocks in pairs]
        return saved

    def new_node(self, node: Node) -> Any:
        attrs = {name: _typed(value, _KINDS.get((node.name, name), "")) for name, value in node.attrs.items()}
        if node.name in ("full", "full_int_array", "full_with_tensor", "cast"):
            attrs["dtype"] = {"#": "1.a_dtype", "D": node.result.dtype}
        if node.name in ("full", "full_int_array"):
            attrs["place"] = {"#": "1.a_place", "D": [1, 0, ""]}
        code, prefix = next((it for it in _DIALECTS.items() if it[1] and node.name.startswith(it[1])), ("1.", ""))
        is_frozen = [not any(it and it.dtype and "float" in it.dtype for it in node.inputs)] * len(node.results)
        if node.name == "builtin.combine":
            is_frozen = [all("float" not in it.dtype for it in node.inputs)]
        return {
            "#": code + node.name.removeprefix(prefix),
            "A": [{"AT": value, "N": name} for name, value in attrs.items()],
            "OA": [{"AT": _typed(is_frozen), "N": "stop_gradient"}],
        }


def write_graph(graph: Graph, path: Path) -> dict[str, Node]:
    """Returns the parameters, by name."""
    graph.prune()
    writer = _Writer(graph)
    parameters = [writer.parameter(node) for node in graph.nodes() if node.name == "parameter"]
    body = writer.block(graph.body)
    body["ops"] = parameters + body["ops"]
    program = graph.saved["program"]
    saved = graph.saved | {"program": program | {"regions": [program["regions"][0] | {"blocks": [body]}]}}
    path.write_text(json.dumps(saved, separators=(",", ":")), "utf-8")
    return writer.weights


def write_model(graph: Graph, prefix: Path) -> None:
    weights = write_graph(graph, Path(f"{prefix}.json"))
    with open(f"{prefix}.pdiparams", "wb") as file:
        for _, node in sorted(weights.items()):
            _, code, held_as = _DTYPES[str(node.result.dtype)]
            values = np.asarray(node.attrs["load"](), held_as, order="C")
            description = VarType.TensorDesc(data_type=code, dims=values.shape).SerializeToString()
            file.write(_HEADER.pack(0, 0, 0, len(description)) + description)
            file.write(values.reshape(-1).data)
