"""Triton's `cpu` backend.

`import triton` imports this package, `compiler` and `driver` while Triton itself is half made. They must stay
quick and import little; the other modules, and the native one, load on first use.
"""

# Triton scans `compiler` and `driver` as it loads, so neither may be half imported by then.
import triton  # noqa: F401

from . import hooks

hooks.extend_runtime_after_import()
