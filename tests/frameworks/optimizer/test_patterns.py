"""Each pattern is found in each of its spellings, and its near misses are not mistaken for it."""

import cProfile
import pstats

import blocks
import pytest
from oarlock.paddle import optimize
from oarlock.paddle._optimizer import Report, repairs
from saved_models import DYNAMIC, HOST, STATIC, assert_same, rewritten, save

NORM, GATED = "RMS norm", "gated pair of linear layers"
# By block: what its spellings come to, and then the choices that come to something else.
EXPECTED = {
    blocks.rms_norm: (
        {NORM: 1},
        dict.fromkeys(["axis", "other tensor", "cube", "count"], {NORM: 0})  # noqa: RUF024
        | {"residual": {NORM: 1, "residual before a norm": 1}},
    ),
    blocks.layer_norm: ({"layer norm": 1}, {"adaptive": {"adaptive layer norm": 1}, "axis": {"layer norm": 0}}),
    blocks.feed_forward: (
        {"linear layer": 2, "group of pointwise operations": 0},
        {
            "gate": {GATED: 1, "linear layer": 1, "group of pointwise operations": 0},
            "second user": {"linear layer": 2, "group of pointwise operations": 2},
            "residual of one token": {"linear layer": 2, "group of pointwise operations": 1},
        },
    ),
    blocks.rotary: ({"rotary embedding": 1}, {"miss": {"rotary embedding": 0}}),
    blocks.attention: ({"attention": 1}, {"heads in turn": {"attention": 1}, "miss": {"attention": 0}}),
    blocks.group_norm: ({"group norm with SiLU": 1}, dict.fromkeys(["miss", None], {"group norm": 1})),  # noqa: RUF024
    blocks.convolution: (
        {"convolution": 1},
        dict.fromkeys(["1x1", "dilated", "5x5", "grouped"], {"convolution": 0}) | {"concat": {"convolution": 2}},  # noqa: RUF024
    ),
}


def each_choice(block):
    return [{}, *({name: it} for name, options in blocks.choices(block).items() for it in options[1:])]


@pytest.mark.parametrize("shapes", [STATIC, DYNAMIC], ids=["static", "dynamic"])
@pytest.mark.parametrize("block", EXPECTED, ids=lambda it: it.__name__)
def test_what_is_replaced(block, shapes, tmp_path):
    usual, special = EXPECTED[block]
    for chosen in each_choice(block):
        wanted = next((special[key] for key in [*chosen.values(), *chosen] if key in special), usual)
        report, _ = rewritten(save(tmp_path / "model", [[(block, chosen)]], shapes))
        assert {kind: report.replacements[kind] for kind in wanted} == wanted, chosen


@pytest.mark.parametrize("shapes", [STATIC, DYNAMIC], ids=["static", "dynamic"])
@pytest.mark.parametrize("repeat", ["tile", "expand", "interleave"])
def test_attention_leaves_no_copy(repeat, shapes, tmp_path):
    chosen = {"repeat": repeat, "merged": True, "mask": "padding"}
    _, graph = rewritten(save(tmp_path / "model", [[(blocks.attention, chosen)]], shapes))
    names = [node.name.removeprefix("oarlock.") for node in graph.nodes() if node.name != "parameter"]
    assert sorted(names) == ["data", "fetch", "formula_attention", *["linear"] * 4, "pointwise"]


def test_images_stay_channels_last_between_convolutions(tmp_path):
    chain = [(it, {}) for it in (blocks.convolution, blocks.group_norm, blocks.tokens_of_pixels, blocks.resampling)]
    _, graph = rewritten(save(tmp_path / "model", [chain]))
    copies = [node for node in graph.nodes() if node.name == "oarlock.pointwise" and "formula" not in node.attrs]
    assert len(copies) == 3, "one for the input, and one for each of two outputs"


def test_small_images_keep_paddles_convolutions(tmp_path):
    report, _ = rewritten(
        save(tmp_path / "model", [[(blocks.convolution, {})]], {"images": [1, blocks.CHANNELS, 7, 7]})
    )
    assert not report.replacements and [kind for kind, _ in report.left_alone] == ["convolution"]


def test_a_gpu_keeps_paddles_products(tmp_path):
    chain = [(blocks.rms_norm, {"residual": True}), (blocks.attention, {"mask": "padding"}), (blocks.feed_forward, {})]
    path = save(tmp_path / "model", [chain, [(blocks.convolution, {}), (blocks.group_norm, {})]])
    report, graph = rewritten(path, has_gpu=True)
    assert report.replacements == dict.fromkeys(
        [NORM, "residual before a norm", "attention", "group norm with SiLU"], 1
    )
    names = [node.name for node in graph.nodes()]
    assert (names.count("matmul"), names.count("conv2d")) == (6, 1)


def test_the_plainest_spellings_run_at_any_size(tmp_path):
    """The integration tests run the other spellings."""
    chains = [[(block, {})] for block in blocks.OF_TOKENS]
    chains += [[(blocks.attention, {"mask": mask, "repeat": "tile"})] for mask in ("whole row", "like the scores")]
    old = save(tmp_path / "old", chains, DYNAMIC)
    optimize(old, tmp_path / "new", targets=HOST, check=False)
    assert_same(tmp_path / "new", old, *({"tokens": [*sizes, blocks.WIDTH]} for sizes in [(1, 1), (3, 150)]))


def test_ten_times_the_layers_is_ten_times_the_work(tmp_path):
    layer = [(blocks.rms_norm, {}), (blocks.rotary, {}), (blocks.attention, {}), (blocks.feed_forward, {})]
    calls = []
    for layers in 2, 20:
        path = save(tmp_path / "model", [layer * layers], DYNAMIC)
        with cProfile.Profile() as profile:
            _, graph = rewritten(path)
            repairs.repair(graph, Report())
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 11 * calls[0]
