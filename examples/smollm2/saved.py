"""Saves SmolLM2 with plain Paddle, runs `oarlock optimize` on it, and generates text in Paddle Inference."""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import oarlock
import paddle
import paddle.nn.functional as F
import plain
from generate import CHAT, find
from paddle.static import InputSpec
from tokenizers import Tokenizer

# With the options of `oarlock optimize`, if it is run.
VERSIONS = {"Paddle without oneDNN": None, "Paddle": None, "Oarlock, f32": [], "Oarlock, int8": ["--quantize=int8"]}


class Step(paddle.nn.Layer):
    """Takes new tokens, and the keys and values so far. Returns the tokens' logits, and the longer keys and values."""

    def __init__(self, model: plain.Llama) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens, cache):
        model, config, grown = self.model, self.model.config, []
        start = paddle.shape(cache[0])[1]
        places = paddle.arange(start + paddle.shape(tokens)[0])
        own = paddle.arange(paddle.shape(tokens)[0]) + start
        cos, sin = (paddle.gather(table, own) for table in (model.cos, model.sin))
        mask = (places[None, :] > own[:, None]).astype("float32") * float(np.finfo(np.float32).min)

        def rotate(x):
            low, high = x.chunk(2, axis=-1)
            return paddle.concat([low * cos - high * sin, high * cos + low * sin], -1)

        def attend(qkv, *_):
            heads, shared = config.num_attention_heads, config.num_key_value_heads
            q, k, v = (
                qkv.reshape([0, heads + 2 * shared, config.head_size])
                .transpose([1, 0, 2])
                .split([heads, shared, shared])
            )
            for new in rotate(k), v:
                grown.append(paddle.concat([cache[len(grown)], new], 1))
            k, v = (paddle.repeat_interleave(it[None], heads // shared, 1) for it in grown[-2:])
            scores = paddle.matmul(rotate(q)[None], k, transpose_y=True) * config.head_size**-0.5 + mask
            return paddle.matmul(F.softmax(scores), v).transpose([0, 2, 1, 3]).reshape([-1, config.hidden_size])

        x = model.embedding(tokens)
        for block in model.blocks:
            x = block(x, attend, cos, sin, start)
        return [model.head(model.norm(x)), *grown]


def save(folder: Path, path: Path) -> None:
    config = plain.read_config(folder)
    model = plain.Llama(config)
    model.set_state_dict(plain.read_weights(folder, config))
    shape = [config.num_key_value_heads, None, config.head_size]
    cache = [InputSpec(shape, "float32", f"cache{index}") for index in range(2 * config.num_hidden_layers)]
    paddle.jit.save(Step(model), str(path), [InputSpec([None], "int64", "tokens"), cache])


class Predictor:
    """Uses nothing but Paddle."""

    def __init__(self, path: Path, config, threads: int, onednn: bool) -> None:
        if (package := Path(f"{path}_package.so")).exists():
            paddle.utils.cpp_extension.load_op_meta_info_and_register_op(str(package))
        options = paddle.inference.Config(f"{path}.json", f"{path}.pdiparams")
        options.set_cpu_math_library_num_threads(threads)
        options.disable_glog_info()
        if not onednn:
            options.disable_mkldnn()
        self.predictor, self.last_token = paddle.inference.create_predictor(options), config.eos_token_id
        self.empty = [np.zeros((config.num_key_value_heads, 0, config.head_size), np.float32)]
        self.empty *= 2 * config.num_hidden_layers

    def run(self, tokens: list[int], cache: list[np.ndarray]) -> list[np.ndarray]:
        predictor = self.predictor
        for name, values in zip(predictor.get_input_names(), [np.int64(tokens), *cache], strict=True):
            predictor.get_input_handle(name).copy_from_cpu(values)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    def generate(self, prompt: list[int], most: int) -> tuple[list[int], list[float]]:
        """The greedy continuation, and the seconds that each of its tokens took."""
        tokens, times, cache = [], [], self.empty
        while len(tokens) < most and self.last_token not in tokens:
            began = time.perf_counter()
            logits, *cache = self.run(tokens[-1:] or prompt, cache)
            tokens.append(int(logits[-1].argmax()))
            times.append(time.perf_counter() - began)
        return tokens, times

    def perplexity(self, tokens: list[int]) -> tuple[float, float]:
        """With the seconds that the one run took."""
        began = time.perf_counter()
        logits = self.run(tokens[:-1], self.empty)[0]
        took = time.perf_counter() - began
        return math.exp(F.cross_entropy(paddle.to_tensor(logits), paddle.to_tensor(tokens[1:]))), took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Explain how a rowing boat is steered.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--perplexity", type=Path, metavar="TEXT", help="also score this file's first 1024 tokens")
    parser.add_argument("--target", default="cpu", help="for `oarlock optimize`")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    paddle.set_device("cpu")
    folder, threads = find(options.model), oarlock.get_num_threads()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
    text = tokenizer.encode(options.perplexity.read_text()).ids[:1024] if options.perplexity else None

    answers = {}
    with tempfile.TemporaryDirectory() as temporary:
        old, new = Path(temporary, "old"), Path(temporary, "new")
        save(folder, old)
        command = [sys.executable, "-m", "oarlock", "optimize", old, "-o", new, "--target", options.target]
        for name, flags in VERSIONS.items():
            if flags is not None:
                subprocess.run([*command, *flags], check=True)
            model = Predictor(old if flags is None else new, plain.read_config(folder), threads, "without" not in name)
            answers[name], times = model.generate(prompt, options.tokens)
            figures = f"{statistics.median(times) * 1e3:.1f} ms a token, the median on {threads} threads"
            figures += "; perplexity {:.3f}, in {:.2f} s".format(*model.perplexity(text)) if text else ""
            print(f"== {name}: {figures}\n{tokenizer.decode(answers[name])}\n", flush=True)
            del model
    if answers["Oarlock, f32"] != answers["Paddle without oneDNN"]:
        raise SystemExit("The optimised model chose other tokens in f32.")
    print(f"In f32, the optimised model chose the same {len(answers['Oarlock, f32'])} tokens.")


if __name__ == "__main__":
    main()
