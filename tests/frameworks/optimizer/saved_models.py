"""Saves blocks as a model with plain Paddle, and runs saved models."""

from pathlib import Path

import blocks
import numpy as np
import paddle
from oarlock import _native
from oarlock.paddle import _optimizer

HOST = [f"cpu:{_native.selected_level()}"]
STATIC = {"tokens": [2, 19, blocks.WIDTH], "images": [2, blocks.CHANNELS, 22, 19]}
DYNAMIC = {"tokens": [-1, -1, blocks.WIDTH], "images": [-1, blocks.CHANNELS, -1, -1]}


def save(path, chains, shapes=STATIC, seed=0):
    """Each chain is a list of blocks with their choices, and ends in an output."""
    with paddle.pir_utils.IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        main, startup, draw = paddle.static.Program(), paddle.static.Program(), blocks.Draw(seed)
        with paddle.static.program_guard(main, startup):
            kinds = ["images" if chain[0][0] in blocks.OF_IMAGES else "tokens" for chain in chains]
            inputs = {kind: paddle.static.data(kind, shapes[kind], "float32") for kind in sorted({*kinds})}
            for chain, kind in zip(chains, kinds, strict=True):
                x = inputs[kind]
                for block, chosen in chain:
                    x = blocks.apply(block, draw, x, **chosen)
                draw.outputs.append(x + draw.weight(1))
            executor = paddle.static.Executor(paddle.CPUPlace())
            executor.run(startup)
            paddle.static.save_inference_model(str(path), list(inputs.values()), draw.outputs, executor, program=main)
    return path


def predictor(path, onednn=True):
    if (package := Path(f"{path}_package.so")).exists():
        paddle.base.core.load_op_meta_info_and_register_op(str(package))
    config = paddle.inference.Config(f"{path}.json", f"{path}.pdiparams")
    config.disable_glog_info()
    if not onednn:
        config.disable_onednn()
        config.switch_ir_optim(False)
        config.delete_pass("common_subexpression_elimination_pass")
    return paddle.inference.create_predictor(config)


def run(model, shapes):
    for name in model.get_input_names():
        model.get_input_handle(name).copy_from_cpu(np.random.default_rng(1).standard_normal(shapes[name], np.float32))
    model.run()
    return {name: model.get_output_handle(name).copy_to_cpu() for name in model.get_output_names()}


def assert_same(new, old, *all_shapes):
    """The new model in the default predictor, beside the old one without oneDNN."""
    ours, theirs = predictor(new), predictor(old, onednn=False)
    assert ours.get_input_names() == theirs.get_input_names()
    for shapes in all_shapes:
        got, want = run(ours, shapes), run(theirs, shapes)
        assert list(got) == list(want)
        for name, values in want.items():
            bound = 1e-4 * np.abs(values[np.isfinite(values)]).max(initial=0)
            np.testing.assert_allclose(
                got[name], values, rtol=0, atol=bound, err_msg=f"{name} at {shapes}", strict=True
            )


def rewritten(path, has_gpu=False, quantize=False):
    """The report and the graph, with nothing compiled."""
    graph, report = _optimizer.read_model(path), _optimizer.Report()
    _optimizer.passes.rewrite(graph, report, has_gpu=has_gpu, quantize=quantize)
    return report, graph
