"""A script that runs saved models with nothing but Paddle, as a deployment does. A crash in Paddle ends only this.

It takes a pickled list of jobs. After each it pickles, to the job's `answer`, a result or an error for each sample.
"""

import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

_MOST_TIMED_RUNS, _ENOUGH_SECONDS = 5, 1.0


def _run(predictor: Any, sample: dict[str, Any]) -> list[Any]:
    import paddle

    paddle.seed(0)
    for name, values in sample.items():
        predictor.get_input_handle(name).copy_from_cpu(values)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def _time(predictor: Any, sample: dict[str, Any]) -> float:
    times: list[float] = []
    while len(times) < _MOST_TIMED_RUNS and sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        _run(predictor, sample)
        times.append(time.perf_counter() - start)
    return min(times)


def _answer(job: dict[str, Any]) -> tuple[list[Any], float | None]:
    import paddle

    if job["package"]:
        paddle.base.core.load_op_meta_info_and_register_op(job["package"])
    config = paddle.inference.Config(job["graph"], job["weights"])
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    if not job["onednn"]:
        config.disable_mkldnn()
        # With it, Paddle may overwrite a tensor that is still to be read.
        config.delete_pass("common_subexpression_elimination_pass")
    predictor = paddle.inference.create_predictor(config)
    results: list[Any] = []
    for sample in job["samples"]:
        try:
            results.append(_run(predictor, sample))
        except Exception as error:
            results.append(str(error))
    ran = [sample for sample, result in zip(job["samples"], results, strict=True) if isinstance(result, list)]
    return results, _time(predictor, ran[0]) if ran and job["is_timed"] else None


def main() -> None:
    for job in pickle.loads(Path(sys.argv[1]).read_bytes()):
        try:
            answer = _answer(job)
        except Exception as error:
            answer = [str(error)] * len(job["samples"]), None
        Path(job["answer"]).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main()
