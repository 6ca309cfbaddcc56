"""A kill at any moment leaves the old thing or the new one. tests/integration/paddle does this to whole models."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import killing
import pytest
from oarlock.paddle import _files


def test_a_kill_while_exporting(tmp_path, script):
    source = f"""
        from pathlib import Path
        import killing, numpy as np, oarlock
        from oarlock import _export, ops

        def export(folder, dtype):
            oarlock.export(ops.rms_norm, folder / "op.oar", examples=[(np.ones((2, 8), dtype),)], targets=targets)

        targets, old, new = ["cpu:baseline"], Path("{tmp_path}/old"), Path("{tmp_path}/new")
        export(old, "f4"), export(new, "f2")
        bundles = [(folder / "op.oar").read_bytes() for folder in (old, new)]
        _export.build = lambda *arguments: bundles[1]
        look = lambda folder: bundles.index((folder / "op.oar").read_bytes())
        print(*killing.kill_at_each(lambda folder: export(folder, "f2"), old, look))
    """
    seen = script(source, **killing.preloaded(tmp_path)).split()
    assert seen[:8] == ["0"] * 8 and seen[-1] == "1"


def write(folder, text, names=("m.json", "m.pdiparams", "m_package/ops.txt")):
    with _files.update(folder / "m") as update:
        for name in names:
            (update.new / name).parent.mkdir(exist_ok=True)
            (update.new / name).write_text(text)
        update.commit([Path(name) for name in names])


def test_a_kill_while_replacing_several_files(tmp_path, script):
    write(tmp_path / "old", "old", ["m.json", "m_package/ops.txt"])
    source = f"""
        import sys, types
        from pathlib import Path
        import killing, oarlock
        # Without Paddle, a fork is far quicker.
        sys.modules["oarlock.paddle"] = package = types.ModuleType("oarlock.paddle")
        package.__path__ = [oarlock.__path__[0] + "/paddle"]
        from oarlock.paddle import _files

        def write(folder):
            with _files.update(folder / "m") as update:
                (update.new / "m_package").mkdir()
                for name in "m.json", "m.pdiparams", "m_package/ops.txt":
                    (update.new / name).write_text("new")
                update.commit(update.staged())

        look = lambda folder: b"".join(killing.contents(folder).values()).decode()
        print(*killing.kill_at_each(write, Path("{tmp_path}/old"), look))
    """
    seen = script(source, **killing.preloaded(tmp_path)).split()
    assert set(seen) == {"old" * 2, "new" * 3} and len(seen) > 60


def test_writers_of_one_model_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [tmp_path] * 16, "abcd" * 4))
    assert len(set(killing.contents(tmp_path).values())) == 1 and len(killing.listing(tmp_path)) == 4


@pytest.mark.parametrize("missing", ["symlink", "link"])
def test_a_file_system_without_links(tmp_path, monkeypatch, missing):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(*{"symlink": (Path, "symlink_to"), "link": (os, "link")}[missing], refuse)
    write(tmp_path, "old"), write(tmp_path, "new")
    assert set(killing.contents(tmp_path).values()) == {b"new"} and len(killing.listing(tmp_path)) == 4
