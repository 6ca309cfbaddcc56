"""Each pattern of `oarlock optimize`, in the spellings that libraries use, and near misses of it.

A block takes a `Draw` and tokens of [batch, tokens, WIDTH], or images of [batch, CHANNELS, height, width], and returns
the same. Its keywords list their choices as defaults, of which the first is the plainest. A `miss` must not be mistaken
for the pattern.
"""

import inspect
import math

import numpy as np
import paddle
import paddle.nn.functional as F

WIDTH, HEADS, CHANNELS = 48, 4, 16
DIM = WIDTH // HEADS
LOWEST = float(np.finfo(np.float32).min)


class Draw:
    def __init__(self, seed):
        self.rng, self.outputs = np.random.default_rng(seed), []

    def constant(self, values):
        initial = paddle.nn.initializer.Assign(np.asarray(values, np.float32))
        return paddle.create_parameter(list(values.shape), "float32", default_initializer=initial)

    def weight(self, *shape, scale=1.0):
        return self.constant(self.rng.standard_normal(shape) * scale)

    def linear(self, x, outputs, bias=True):
        y = paddle.matmul(x, self.weight(x.shape[-1], outputs, scale=x.shape[-1] ** -0.5))
        return y + self.weight(outputs) if bias else y

    def conv(self, x, outputs=CHANNELS, kernel=3, groups=1, **options):
        weight = self.weight(outputs, x.shape[1] // groups, kernel, kernel, scale=0.1)
        return F.conv2d(x, weight, self.weight(outputs), groups=groups, **{"padding": kernel // 2} | options)

    def leak(self, x, wanted):
        """Gives an intermediate a second user."""
        if wanted:
            self.outputs.append(paddle.erf(x / 8))
        return x


def choices(block):
    return {name: it.default for name, it in inspect.signature(block).parameters.items() if it.default is not it.empty}


def apply(block, draw, x, **chosen):
    return block(draw, x, **{name: options[0] for name, options in choices(block).items()} | chosen)


def size(x, axis):
    return x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]


def rms_norm(
    draw,
    x,
    square=("pow", "square", "product"),
    root=("rsqrt", "divide", "power", "reciprocal", "sum"),
    weight=("after", "first", None),
    residual=(False, True),
    miss=(None, "axis", "other tensor", "cube", "count", "second user", "weight for each token"),
):
    x = x + paddle.cos(x) if residual else x
    squares = x**4 if miss == "cube" else {"pow": lambda: x**2, "square": x.square, "product": lambda: x * x}[square]()
    axis = 1 if miss == "axis" else -1
    if root == "sum" or miss == "count":
        mean = squares.sum(axis, keepdim=True) / (WIDTH - (miss == "count"))
    else:
        mean = squares.mean(axis, keepdim=True)
    mean = draw.leak(mean, miss == "second user") + 1e-6
    gain = paddle.tanh(x[:, :, :1]) if miss == "weight for each token" else draw.weight(WIDTH)
    y = x + 1 if miss == "other tensor" else x
    y = gain * y if weight == "first" else y
    if root == "divide":
        y = y / paddle.sqrt(mean)
    else:
        y = (
            mean**-0.5 if root == "power" else 1 / paddle.sqrt(mean) if root == "reciprocal" else paddle.rsqrt(mean)
        ) * y
    y = y * gain if weight == "after" else y
    return y + x if residual else y


def layer_norm(
    draw,
    x,
    spelling=("op", "by hand"),
    affine=(True, False),
    adaptive=(False, True),
    miss=(None, "axis", "second user", "scale for each token"),
):
    weight, bias = (draw.weight(WIDTH), draw.weight(WIDTH)) if affine else (None, None)
    if spelling == "op" and miss == "axis":
        y = F.layer_norm(x.reshape([0, 0, HEADS, DIM]), [HEADS, DIM]).reshape([0, 0, WIDTH])
    elif spelling == "op":
        y = F.layer_norm(x, [WIDTH], weight, bias)
    else:
        mean = x.mean(1 if miss == "axis" else -1, keepdim=True)
        y = (x - mean) / paddle.sqrt((x - mean).pow(2).mean(-1, keepdim=True) + 1e-2)
        y = weight * y + bias if affine else y
    draw.leak(y, miss == "second user")
    if adaptive:
        scale, shift = draw.linear(x.mean(1), 2 * WIDTH).chunk(2, axis=1)
        y = y * (1 + (paddle.tanh(x) if miss == "scale for each token" else scale[:, None])) + shift[:, None]
    return y


def feed_forward(
    draw,
    x,
    activation=("gelu", "relu", "quick", "tanh by hand", "hardswish", "leaky_relu"),
    gate=(None, "pair", "chunk", "swiglu"),
    bias=(True, False),
    miss=(None, "second user", "uneven halves", "residual of one token", "transposed weight"),
):
    activate = {
        "quick": lambda y: y * F.sigmoid(1.702 * y),
        "tanh by hand": lambda y: 0.5 * y * (1 + paddle.tanh(0.79788456 * (y + 0.044715 * y**3))),
    }.get(activation) or getattr(F, activation)
    y = draw.leak(draw.linear(x, 140 if gate in ("chunk", "swiglu") else 70, bias), miss == "second user")
    if gate == "chunk" and miss == "uneven halves":
        y = y[:, :, :70] * activate(y[:, :, 69:139])
    elif gate == "chunk":
        y = (halves := y.chunk(2, axis=-1))[0] * activate(halves[1])
    elif gate == "swiglu":
        y = F.swiglu(y)
    else:
        y = activate(y) * draw.linear(x, 70, bias) if gate else activate(y)
    if miss == "transposed weight":
        return x + paddle.matmul(y, draw.weight(WIDTH, 70, scale=0.1), transpose_y=True)
    return x + draw.linear(y[:, :1] if miss == "residual of one token" else y, WIDTH, bias)


def _angles(x, count):
    angles = (
        paddle.arange(size(x, 1)).astype("float32")[:, None] * paddle.exp(-paddle.arange(count, dtype="float32"))[None]
    )
    return paddle.cos(angles)[None, :, None], paddle.sin(angles)[None, :, None]


def rotary(draw, x, spelling=("rotate half", "halves", "pairs", "rotate pairs"), miss=(None, "axis", "second user")):
    y = x.reshape([0, 0, HEADS, DIM])
    cos, sin = _angles(x, DIM if spelling.startswith("rotate") else DIM // 2)
    low, high = (y[..., ::2], y[..., 1::2]) if "pairs" in spelling else (y[..., : DIM // 2], y[..., DIM // 2 :])
    parts = [-high, low] if spelling.startswith("rotate") else [low * cos - high * sin, high * cos + low * sin]
    if miss == "axis":
        joined = paddle.concat(parts, 2).reshape([0, 0, HEADS, DIM])
    else:
        joined = paddle.stack(parts, -1).flatten(3) if "pairs" in spelling else paddle.concat(parts, -1)
    draw.leak(joined, miss == "second user")
    return (y * cos + joined * sin if spelling.startswith("rotate") else joined).reshape([0, 0, WIDTH])


def _masked(scores, x, mask):
    steps = paddle.arange(size(x, 1)).astype("float32")
    later = steps[None, :] > steps[:, None]
    if mask == "padding":
        return scores + ((x[:, :, 0] > 0.5).astype("float32") * -1e4)[:, None, None]
    if mask == "for each head":
        return scores + (steps[None, :] - steps[:, None]) * paddle.to_tensor([[[0.1 * it]] for it in range(HEADS)])
    if mask == "for each query":
        return scores + x[:, None, :, :1]
    if mask == "like the scores":
        return scores + paddle.triu(paddle.full_like(scores, -1e4), 1)
    if mask == "capped":
        return paddle.tanh(scores / 2) * 2
    hidden = paddle.logical_or(later, (steps == 0)[:, None]) if "whole row" in mask else later
    low = -math.inf if "infinite" in mask else -1e9 if "fill" in mask else LOWEST
    if "fill" in mask:
        return paddle.where(hidden, paddle.full_like(scores, low), scores)
    return scores + paddle.where(hidden, paddle.full([1], low), paddle.zeros([1]))


MASKS = None, "causal", "padding", "fill", "for each head", "for each query", "capped", "infinite"
MASKS += "whole row", "whole row, fill", "whole row, infinite", "like the scores"


def attention(
    draw,
    x,
    scale=("query", "scores", "both", None),
    mask=MASKS,
    repeat=(None, "tile", "expand", "interleave"),
    merged=(False, True),
    projection=("separate", "joined"),
    miss=(None, "axis", "scores leak", "weights leak", "heads in turn", "transposed weights"),
):
    key_heads = 2 if repeat else HEADS
    widths = [WIDTH, key_heads * DIM, key_heads * DIM]
    parts = (
        draw.linear(x, sum(widths)).split(widths, -1)
        if projection == "joined"
        else [draw.linear(x, it) for it in widths]
    )
    q, k, v = (it.reshape([0, 0, it.shape[-1] // DIM, DIM]).transpose([0, 2, 1, 3]) for it in parts)
    batch, tokens = size(x, 0), size(x, 1)

    def repeated(y):
        if miss == "heads in turn":
            y = y.unsqueeze(1).tile([1, 2, 1, 1, 1])
        elif repeat == "interleave":
            return paddle.repeat_interleave(y, 2, 1)
        else:
            y = (
                y.unsqueeze(2).tile([1, 1, 2, 1, 1])
                if repeat == "tile"
                else y[:, :, None].expand([batch, 2, 2, tokens, DIM])
            )
        return y.reshape([batch, HEADS, tokens, DIM])

    k, v = (repeated(k), repeated(v)) if repeat else (k, v)
    if merged:
        q, k, v = (it.reshape([batch * HEADS, tokens, DIM]) for it in (q, k, v))
    if scale == "both":
        scores = paddle.matmul(q * 0.5, k.transpose([*range(k.ndim - 2), k.ndim - 1, k.ndim - 2]) / 2)
    else:
        scores = paddle.matmul(q * DIM**-0.5 if scale == "query" else q, k, transpose_y=True)
    scores = draw.leak(scores / DIM**0.5 if scale == "scores" else scores, miss == "scores leak")
    if mask and merged:
        scores = _masked(scores.reshape([batch, HEADS, tokens, tokens]), x, mask).reshape(
            [batch * HEADS, tokens, tokens]
        )
    elif mask:
        scores = _masked(scores, x, mask)
    weights = draw.leak(F.softmax(scores, -2 if miss == "axis" else -1), miss == "weights leak")
    weights = F.dropout(weights, 0.1, training=False)
    is_transposed = miss == "transposed weights"
    y = paddle.bmm(weights, v) if merged and not is_transposed else paddle.matmul(weights, v, transpose_x=is_transposed)
    y = y.reshape([batch, HEADS, tokens, DIM]).transpose([0, 2, 1, 3]).reshape([batch, tokens, WIDTH])
    if "infinite" in (mask or ""):  # The NaNs are compared, but must not spread.
        draw.outputs.append(y)
        return x
    return x + draw.linear(y, WIDTH)


def shared_result(draw, x, operation=("sin", "square", "silu")):
    """The default predictor lets the first user overwrite what the second has yet to read."""
    y = paddle.transpose(x, [0, 2, 1]) * 0.5
    first = {"sin": paddle.sin, "square": lambda it: it**2, "silu": F.silu}[operation](y)
    return paddle.concat([first[:, :24], paddle.cos(y)[:, 24:]], 1).transpose([0, 2, 1])


def written_in_place(draw, x, copy=("clone", "cast")):
    """A copy that is written is no identity."""
    y = x.clone() if copy == "clone" else x.astype("float32") * 1
    before = y * 2
    y = paddle.static.setitem(y, (slice(None), slice(None), 0), 3.0)
    return before + y + x


def group_norm(
    draw, x, activation=("silu", "by hand", None), groups=(4, "instance"), miss=(None, "second user", "gate")
):
    weight, bias = draw.weight(CHANNELS), draw.weight(CHANNELS)
    y = (
        F.instance_norm(x, weight=weight, bias=bias)
        if groups == "instance"
        else F.group_norm(x, groups, 1e-5, weight, bias)
    )
    draw.leak(y, miss == "second user")
    if miss == "gate":
        return y * F.sigmoid(x)
    return F.silu(y) if activation == "silu" else y * F.sigmoid(y) if activation else y


def convolution(
    draw,
    x,
    kind=("3x3", "1x1", "dilated", "5x5", "same", "padded", "grouped"),
    after=(None, "batch norm", "residual", "for each sample", "concat", "pool"),
    miss=(None, "second user"),
):
    options = {"1x1": {"kernel": 1}, "dilated": {"dilation": 2, "padding": 2}, "5x5": {"kernel": 5}}
    options |= {"same": {"padding": "SAME"}, "padded": {"padding": 0}, "grouped": {"groups": 2}}
    y = draw.conv(F.pad(x, [2, 0, 0, 2]) if kind == "padded" else x, **options.get(kind, {}))
    draw.leak(y, miss == "second user")
    if after == "batch norm":
        variance = draw.constant(draw.rng.random(CHANNELS) + 0.5)
        return F.relu(F.batch_norm(y, draw.weight(CHANNELS), variance, draw.weight(CHANNELS), draw.weight(CHANNELS)))
    if after == "for each sample":
        return y + draw.linear(x.mean([2, 3]), CHANNELS)[:, :, None, None]
    if after == "concat":
        return draw.conv(paddle.concat([y, x], 1))
    return F.max_pool2d(y, 3, 1, 1) if after == "pool" else (x + y) / 2 if after == "residual" else y


def resampling(draw, x, mode=("nearest", "bilinear"), scale=(2, 3, 1.5), aligned=(False, True)):
    y = F.interpolate(x, scale_factor=scale, mode=mode, align_corners=aligned and mode == "bilinear")
    y = draw.leak(draw.conv(y), True)
    return draw.conv(y, stride=2) if scale == 2 else x


def tokens_of_pixels(draw, x):
    batch, height, width = size(x, 0), size(x, 2), size(x, 3)
    tokens = draw.linear(x.flatten(2).transpose([0, 2, 1]), CHANNELS)
    mixed = paddle.matmul(F.softmax(paddle.matmul(tokens, tokens, transpose_y=True) / 16), tokens)
    return x + mixed.transpose([0, 2, 1]).reshape([batch, CHANNELS, height, width])


OF_TOKENS = [rms_norm, layer_norm, feed_forward, rotary, attention, shared_result, written_in_place]
OF_IMAGES = [group_norm, convolution, resampling, tokens_of_pixels]
