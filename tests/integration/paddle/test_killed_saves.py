"""Kills `save` and `repackage` at each of their file operations, and runs the model that is left."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import killing
import pytest


def save(folder, gain):
    """The graph, the parameters and the op each bring in the gain, so that any mixture shows."""
    import oarlock.paddle
    import paddle
    import paddle_ops

    @oarlock.op
    def times(x):
        return paddle_ops.product(x, gain=gain)

    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("gain", paddle.full([1], gain))

        def forward(self, x):
            return times(x * self.gain) * gain

    oarlock.paddle.save(Model(), folder / "m", [paddle.static.InputSpec([1, 1])], targets=["cpu:baseline"])


def main(action, old):
    """Paddle runs only in children, since its threads would not survive a fork."""
    import oarlock.paddle
    import paddle
    from oarlock.paddle import _package

    def run(folder):
        paddle.base.core.load_op_meta_info_and_register_op(str(folder / "m_package.so"))
        return int(paddle.jit.load(str(folder / "m"))(paddle.ones([1, 1])).item())

    results = {}

    def result(folder):
        links = [name for name, is_link in killing.listing(folder) if is_link and not name.startswith(".")]
        state = hash((*sorted(killing.contents(folder).items()), *links))
        if state not in results:
            results[state] = killing.in_child(lambda: run(folder))
        return results[state]

    assert killing.in_child(lambda: save(old, 2.0)) == 0
    if action == "save":
        # Exporting takes the time and writes nothing here, so the files are made once, and then only copied.
        new = old.with_name("new")
        assert killing.in_child(lambda: save(new, 3.0)) == 0
        oarlock.paddle._save._export_graphs = lambda *_: [_package.find_saved(new / "m", key) for key in keys]
        keys = [file.stem for file in new.rglob("*.oar")]
        paddle.jit.save = lambda _layer, path, *_: [shutil.copy(it, Path(path).parent) for it in new.glob("m.*")]
        seen = killing.kill_at_each(lambda it: oarlock.paddle.save(None, it / "m", targets=["cpu"]), old, result)
        assert set(seen) == {8, 27}, seen
    else:
        libraries = ["m_package.so", "m_package/liboarlock.so"]
        for name in libraries:
            (old / name).write_bytes((old / name).read_bytes() + b"old")

        def look(folder):
            return result(folder), *((folder / it).read_bytes()[-3:] == b"old" for it in libraries)

        seen = killing.kill_at_each(lambda it: oarlock.paddle.repackage(it / "m"), old, look)
        assert set(seen) == {(8, True, True), (8, False, False)}, seen
    print(f"{len(seen) // 2} operations")


@pytest.mark.parametrize("action", ["save", "repackage"])
def test_a_kill_leaves_the_old_model_or_the_new(tmp_path, action):
    variables = os.environ | killing.preloaded(tmp_path)
    subprocess.run([sys.executable, __file__, action, tmp_path / "old"], env=variables, check=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
