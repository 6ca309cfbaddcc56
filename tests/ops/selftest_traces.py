"""Traces `oarlock selftest`'s calls for a target, which needs no such device and compiles nothing."""

from oarlock import _targets
from oarlock._export.variants import Collector
from oarlock._gpu.cases import calls


def traced(target, dtype):
    """Each call's op and arguments, with its trace."""
    for op, arguments in calls(dtype):
        collector = Collector(op, _targets.typical_device(target), {}, 1)
        specs = collector.specs(arguments)
        trace = collector.function.trace(specs, collector.function.variables(specs))
        assert trace.error is None
        yield op, arguments, trace
