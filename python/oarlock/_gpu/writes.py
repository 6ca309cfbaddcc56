"""Finds the parameters that a GPU kernel writes through, in Triton's IR."""

import collections
import re
from typing import Any

from triton._C.libtriton import ir

# Each writes through its first operand that is a pointer or a descriptor.
_WRITES = re.compile(r"store|atomic|scatter|local_to_global|(descriptor|tma)_reduce")
# What they give comes from memory, not from their operands' addresses.
_READS = re.compile(r"load|atomic|gather")


def written_parameters(path: str, backend: Any) -> set[int]:
    """`path` is a file of MLIR. A write through an address that the kernel loaded, or in assembly, is not found."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ir.parse_mlir_module(path, context)
    flow = _Flow()
    module.walk(flow.add)
    return flow.written[module.get_entry_func_name()]


def _is_address(value: Any) -> bool:
    return bool(re.search(r"!tt\.ptr|tensordesc", str(value.get_type())))


class _Flow:
    """Which values each value may be computed from. The walk comes to an operation after all that it holds."""

    def __init__(self) -> None:
        self._sources: dict[int, list[int]] = collections.defaultdict(list)
        # By region, the arguments of its first block, and the operands of its last operation.
        self._arguments: dict[int, list[int]] = {}
        self._yielded: dict[int, list[int]] = {}
        # Since the last function: the addresses that are written, and the calls with their operands.
        self._stores: list[int] = []
        self._calls: list[tuple[str, list[int]]] = []
        self._functions: dict[str, tuple[list[int], list[int], list[tuple[str, list[int]]]]] = {}
        # The regions of the last `partitions`, which in some releases take the enclosing operation's operands.
        self._partitions: list[int] = []

    def add(self, op: Any) -> None:
        name = op.get_name()
        values = [op.get_operand(index) for index in range(op.get_num_operands())]
        operands = [value.id() for value in values]
        results = [op.get_result(index).id() for index in range(op.get_num_results())]
        regions = [op.get_region(index).id() for index in range(op.get_num_regions())]
        if (block := op.get_block()) is not None:
            region = block.get_parent().id()
            if region not in self._arguments:
                self._arguments[region] = [block.get_argument(it).id() for it in range(block.get_num_arguments())]
            self._yielded[region] = operands
        if _WRITES.search(name):
            self._stores += [value.id() for value in values if _is_address(value)][:1]
        if name == "tt.func":
            self._functions[op.get_str_attr("sym_name")] = self._arguments[regions[0]], self._stores, self._calls
            self._stores, self._calls = [], []
        elif name == "tt.call":
            self._calls.append((op.get_flat_symbol_ref_attr("callee"), operands))
        elif regions:
            self._add_control_flow(name, operands, results, regions)
        elif not _READS.search(name):
            sources = {"tt.addptr": operands[:1], "tt.advance": operands[:1], "arith.select": operands[1:]}
            for result in results:
                self._sources[result] += sources.get(name, operands)

    def _add_control_flow(self, name: str, operands: list[int], results: list[int], regions: list[int]) -> None:
        arguments, yielded = ([table.get(it, []) for it in regions] for table in (self._arguments, self._yielded))
        edges: list[tuple[list[int], list[int]]] = []
        if name == "scf.for":
            edges = [(to, source) for to in (arguments[0][1:], results) for source in (operands[3:], yielded[0])]
        elif name == "scf.if":
            edges = [(results, source) for source in yielded]
        elif name == "scf.while":
            edges = [(arguments[0], operands), (arguments[0], yielded[1])]
            edges += [(arguments[1], yielded[0][1:]), (results, yielded[0][1:])]
        elif name.startswith("ttg.warp_specialize"):
            self._partitions = regions if name.endswith("partitions") else self._partitions
            edges = [(self._arguments.get(region, []), operands) for region in self._partitions]
        for targets, sources in edges:
            for target, source in zip(targets, sources, strict=False):
                self._sources[target].append(source)

    @property
    def written(self) -> dict[str, set[int]]:
        """By function, the positions of its parameters."""
        written: dict[str, set[int]] = {name: set() for name in self._functions}
        # A function cannot call itself, so this many rounds reach through every chain of calls.
        for _ in self._functions:
            for name, (parameters, stores, calls) in self._functions.items():
                passed = [operands[position] for callee, operands in calls for position in written[callee]]
                origins = self._origins(stores + passed)
                written[name] = {position for position, value in enumerate(parameters) if value in origins}
        return written

    def _origins(self, values: list[int]) -> set[int]:
        seen: set[int] = set()
        while values:
            if (value := values.pop()) not in seen:
                seen.add(value)
                values += self._sources.get(value, [])
        return seen
