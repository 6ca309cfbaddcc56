"""Refuses a Paddle that is too old, before anything else is asked of it."""

import paddle

# A build from source may call itself 0.0.0.
if paddle.__version__.startswith(("1.", "2.")):
    raise ImportError(
        f"Oarlock's ops need Paddle 3.0 or later, for its PIR graphs, and this is {paddle.__version__}. "
        "Upgrade Paddle; plain kernel launches work on its tensors as it is."
    )
