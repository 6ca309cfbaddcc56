"""Triton's disk cache, with our binaries in it."""

import pytest
from small_kernels import add, check_add, fresh

DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[: len(data) * 7 // 8] + bytes(byte ^ 0x81 for byte in data[len(data) * 7 // 8 :]),
}


def files(cache_dir):
    return sorted(path for path in cache_dir.rglob("*") if path.is_file())


def test_a_warm_cache_is_only_read(cache_dir, compiles):
    check_add(kernel=fresh(add))
    before = [path.stat().st_ino for path in files(cache_dir)]
    check_add(kernel=fresh(add))
    assert len(compiles) == 1
    assert [path.stat().st_ino for path in files(cache_dir)] == before


def test_storing_only_binaries_stores_ours(cache_dir, compiles, monkeypatch):
    monkeypatch.setenv("TRITON_STORE_BINARY_ONLY", "1")
    for _ in range(2):
        check_add(kernel=fresh(add))
    assert len(compiles) == 1 and not list(cache_dir.rglob("*.ttir"))
    (kept,) = cache_dir.rglob("*.oarlock")
    kept.write_bytes(DAMAGE["flipped"](kept.read_bytes()))
    check_add(kernel=fresh(add))


def test_gpu_options_share_a_binary_and_ours_do_not(cache_dir, compiles):
    kernel = fresh(add)
    first = check_add(kernel=kernel, num_warps=2, num_stages=1, enable_fp_fusion=True)
    assert check_add(kernel=kernel, num_warps=8, num_stages=4, enable_fp_fusion=True).function is first.function
    check_add(kernel=kernel, enable_fp_fusion=False)
    assert [call["contract"] for call in compiles] == [True, False]


def test_another_build_of_oarlock_compiles_afresh(cache_dir, compiles, monkeypatch):
    check_add(kernel=fresh(add))
    for module in "version", "binary":
        monkeypatch.setattr(f"oarlock._backend.{module}.build_id", lambda: "other")
    check_add(kernel=fresh(add))
    assert len(compiles) == 2


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_files_are_rebuilt(cache_dir, compiles, damage):
    check_add(kernel=fresh(add))
    intact = {path: path.read_bytes() for path in files(cache_dir)}
    # Our own entry is read only when Triton's misses, so it is damaged along with all the others, last.
    for victims in [[path] for path in intact if path.name != "kernel.bin"] + [list(intact)]:
        assert len(compiles) == 1
        for path in victims:
            path.write_bytes(damage(intact[path]))
        check_add(kernel=fresh(add))
        assert all(path.read_bytes() == intact[path] for path in victims)
    assert len(compiles) == 2


def test_eight_processes_fill_one_cache(cache_dir, script):
    script("import small_kernels; [small_kernels.check_add(num_warps=warps) for warps in (1, 2, 4)]", copies=8)
    script("import small_kernels, oarlock._native as native; del native.compile; small_kernels.check_add(num_warps=2)")
    assert len(list(cache_dir.rglob("kernel.bin"))) == 1
