"""Which kernels a device can run."""

import triton

import oarlock

# Gluon is experimental, and changes from one release to the next. Others get the portable kernels.
_GLUON_VERSIONS = ("3.6.", "3.7.", "3.8.", "3.9.")


def runs_hopper_kernels() -> bool:
    """Import a module of such kernels only after asking this."""
    return bool(oarlock.device().arch == 90 and triton.__version__.startswith(_GLUON_VERSIONS))
