"""Generates text with SmolLM2 in Paddle: plain, with Oarlock's ops, and with int8 weights too."""

import argparse
import math
import statistics
import time
from pathlib import Path

import fused
import oarlock
import oarlock.paddle
import paddle
import plain
from tokenizers import Tokenizer

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


@paddle.no_grad()
def generate(model: plain.Llama, prompt: list[int], most: int) -> tuple[list[int], list[float]]:
    """The greedy continuation, and the seconds that each of its tokens took."""
    sequence, tokens, times, start = model.new_sequence(len(prompt) + most), list(prompt), [], 0
    while len(times) < most:
        began = time.perf_counter()
        logits = model.head(model(tokens[start:], sequence, start)[-1:])
        start = len(tokens)
        tokens.append(int(logits.numpy().argmax()))
        times.append(time.perf_counter() - began)
        if tokens[-1] == model.config.eos_token_id:
            break
    return tokens[len(prompt) :], times


@paddle.no_grad()
def perplexity(model: plain.Llama, tokens: list[int]) -> float:
    logits = model.head(model(tokens[:-1], model.new_sequence(len(tokens)), 0))
    return math.exp(paddle.nn.functional.cross_entropy(logits, paddle.to_tensor(tokens[1:])))


def versions(folder: Path):
    config = plain.read_config(folder)
    weights = plain.read_weights(folder, config)
    model = plain.Llama(config)
    model.set_state_dict(weights)
    yield "Paddle, f32", model
    model = plain.Llama(config, fused.Norm, fused.Attention)
    model.set_state_dict(weights)
    yield "Oarlock, f32", model
    oarlock.paddle.optimize(model, quantize=True)
    yield "Oarlock, int8", model


def find(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Explain how a rowing boat is steered.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--threads", type=int, default=oarlock.get_num_threads())
    parser.add_argument("--perplexity", type=Path, metavar="TEXT", help="also score this file's first 1024 tokens")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(options.threads)
    oarlock.set_num_threads(options.threads)
    folder = find(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
    text = tokenizer.encode(options.perplexity.read_text()).ids[:1024] if options.perplexity else None

    answers = []
    for name, model in versions(folder):
        tokens, times = generate(model, prompt, options.tokens)
        answers.append(tokens)
        figures = f"{statistics.median(times) * 1e3:.1f} ms a token, the median on {options.threads} threads"
        figures += f"; perplexity {perplexity(model, text):.3f}" if text else ""
        print(f"== {name}: {figures}\n{tokenizer.decode(tokens)}\n", flush=True)
    if answers[0] != answers[1]:
        raise SystemExit("The two f32 versions chose different tokens.")
    print(f"The two f32 versions chose the same {len(answers[0])} tokens.")


if __name__ == "__main__":
    main()
