"""Loops, scalars from memory, parts of blocks and explicit DMA, on the model and the RTL."""

import numpy as np
import pytest

from tpugen import ChipFault, Device, HazardError, load_chip
from tpugen import lang as tl

CHIP = load_chip("v5e", 4)
X = np.arange(7 * 3 * 10, dtype=np.int32).reshape(7, 3, 10)
on_both = pytest.mark.parametrize("config", ["v1-4", "two-ports"])


def ints(*values):
    return np.array(values, np.int32)


def on_the_model(body, *scalars, x=lambda x: x, **options):
    p = tl.ProgramBuilder(CHIP)
    s = p.input("s", "int32", [len(scalars)])
    inputs, y = [x(p.input("x", "int32", X.shape))], p.output("y", "int32", (3, 10))
    p.call(body, scalars=[s], inputs=inputs, outputs=[y], **options)
    return Device(CHIP, backend="model").execute(p.build(), {"s": scalars, "x": X})["y"]


@on_both
def test_scalars_choose_blocks_and_steps(run):
    def body(s, counts, x, y):
        with tl.when(tl.program_id(1) == 0):
            y[...] = 0
        with tl.when(s[tl.program_id(0), tl.program_id(1)] != 2):
            y[...] = y[...] + x[...] * counts[tl.program_id(0)]

    def build(p, picks, counts, x, y):
        p.call(
            body,
            grid=(3, 4),
            steps=lambda picks, counts: (3, counts[3]),
            scalars=[picks, counts],
            inputs=[tl.Block(x, (1, 3, 10), lambda i, j, picks, counts: (picks[i, j], 0, 0))],
            outputs=[tl.Block(y, (1, 3, 10), lambda i, j, *scalars: (i, 0, 0))],
            parallel=[0],
        )

    picks = ints([6, 0, 2, 99], [1, 1, 5, -1], [2, 3, 4, 7])
    for count in (1, 3):
        y = run(build, picks, ints(1, -2, 3, count), X, out=("int32", (3, 3, 10)))
        taken = picks[:, :count]
        sums = (X[taken] * (taken != 2)[..., None, None]).sum(1)
        assert (y == sums * ints(1, -2, 3)[:, None, None]).all()


@on_both
@pytest.mark.parametrize("count", [0, 1, 6])
def test_a_loop_carries_blocks_over_parts_of_another(run, count):
    def body(s, x, y):
        y[...] = x[...]
        with tl.loop(0, s[0]) as i:
            y.at[i + 1][...] = y.at[i + 1][...] + y.at[i][...]
            with tl.loop(0, 2) as j:
                y.at[i, 2, tl.Span(4 * j, 4)][...] = y.at[i, j, 4:8][...]

    def build(p, s, x, y):
        p.call(body, scalars=[s], inputs=[x], outputs=[y])

    expected = X.copy()
    for i in range(count):
        expected[i + 1] += expected[i]
        expected[i, 2, :8] = expected[i, :2, 4:8].ravel()
    assert (run(build, ints(count), X, out=("int32", X.shape)) == expected).all()


@on_both
def test_products_in_a_loop(run, random):
    def body(a, b, y):
        total = tl.Accumulator()
        with tl.loop(0, 5) as i:
            total.add(a.at[i][...], b.at[4 - i][...], accumulate=i)
        total.take(y)

    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((5, 3, 9), (5, 9, 4)))
    y = run(lambda p, *x: p.call(body, inputs=x[:2], outputs=x[2:]), a, b, out=("int32", (3, 4)))
    assert (y == (a.astype(int) @ b[::-1]).sum(0)).all()


def pipeline(s, x, y, *, without=""):
    """``y[i] = 2 * x[s[i]]``, with two buffers each way."""
    coming, going = (tl.scratch("int32", (2, 3), 10) for _ in range(2))
    flags = tl.semaphores(2, 2)

    def fetch(i):
        return tl.Copy(x[s[i]], coming.at[i % 2], flags[0, i % 2])

    fetch(0).start()
    with tl.loop(0, s.shape[0]) as i:
        send = tl.Copy(going.at[i % 2], y[i], flags[1, i % 2])
        with tl.when(i + 1 < s.shape[0]):
            fetch(i + 1).start()
        for name, copy in (("fetch", fetch(i)), ("send", send)):
            if name != without:
                copy.wait()
        going.at[i % 2][...] = 2 * coming.at[i % 2][...]
        send.start()


def piped(**options):
    return lambda p, s, x, y: p.call(
        lambda *refs: pipeline(*refs, **options),
        scalars=[s],
        inputs=[tl.Unmoved(x)],
        outputs=[tl.Unmoved(y)],
    )


@on_both
def test_copies_are_double_buffered_by_hand(run):
    picks = ints(4, 4, 0, 6, 1)
    assert (run(piped(), picks, X, out=("int32", (5, 3, 10))) == 2 * X[picks]).all()


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("without", ["fetch", "send"])
def test_each_wait_is_needed(run, without):
    """So no wait that the language places by itself has put the copies in a row."""
    with pytest.raises(HazardError, match="race"):
        run(piped(without=without), ints(4, 4, 0, 6, 1), X, out=("int32", (5, 3, 10)))


def copied(s, x, y):
    copy = tl.Copy(x[1, tl.Span(s[0], 1)], y.at[0], tl.semaphores())
    y[...] = 0
    copy.start()
    copy.wait()


def assigned(formula):
    return lambda s, x, y: y.__setitem__(..., formula(s, x))


BOUNDED = {
    "a scalar": (assigned(lambda s, x: s[s[0]]), 1, {}),
    "a span": (assigned(lambda s, x: x[tl.Span(s[0], 3)]), 19, {}),
    "a part": (assigned(lambda s, x: x.at[2, s[0]][...]), 3, {}),
    "a block": (
        assigned(lambda s, x: x[...]),
        7,
        {"x": lambda x: tl.Block(x, (1, 3, 10), lambda s: (s[0], 0, 0))},
    ),
    "steps": (assigned(lambda s, x: 1), 4, {"grid": [4], "steps": lambda s: [s[0] + 1]}),
    "a copy": (copied, 3, {"x": tl.Unmoved}),
}


@pytest.mark.parametrize("what", BOUNDED)
def test_the_chip_checks_what_it_computes(what):
    body, limit, options = BOUNDED[what]
    for index in (0, limit - 1):
        on_the_model(body, index, **options)
    for index in (-1, limit, 1 << 30):
        with pytest.raises(ChipFault, match=r"breakpoint.*past its bound"):
            on_the_model(body, index, **options)


@pytest.mark.parametrize("kind", ["read", "written", "product"])
def test_a_loop_cannot_change_a_value_from_before_it(kind):
    def body(s, x, y, *, kept):
        y[...] = first = x.at[0][...] + 1
        small = tl.scratch("int8", 3, 10)
        small[...] = 1
        before = {
            "read": lambda: y[...] * 1,
            "written": lambda: first,
            "product": lambda: tl.dot(small[...], small[...], transpose_b=True).max(1),
        }[kind]()
        before = tl.keep(before) if kept else before
        with tl.loop(0, 3):
            y[...] = y[...] + before
            small[...] = 2

    with pytest.raises(tl.KernelError, match=r"from before a loop.*keep\(\)"):
        on_the_model(lambda *refs: body(*refs, kept=False), 0)
    y = on_the_model(lambda *refs: body(*refs, kept=True), 0)
    assert (y == X[0] + 1 + 3 * (10 if kind == "product" else X[0] + 1)).all()


MISTAKES = {
    "its rows must lie together": lambda s, x, y: x.at[:, 0],
    "must start at a multiple of 4, `4 \\* i`": lambda s, x, y: y[:, tl.Span(s[0], 2)],
    "out of bounds for an extent of 3": lambda s, x, y: y[tl.Span(s[0], 4)],
    "an integer for each axis": lambda s, x, y: s[:],
    "a constant length": lambda s, x, y: tl.Span(0, s[0]),
    "from a tensor to a block": lambda s, x, y: tl.Copy(x, y, tl.semaphores()),
    "too much for .* of SMEM": lambda s, x, y: tl.semaphores(1 << 20),
    "a constant step": lambda s, x, y: tl.loop(0, 4, s[0]).__enter__(),
}
COPYING_MISTAKES = {
    "among the kernel's outputs": lambda s, x, y: tl.Copy(y, x[0], tl.semaphores()),
    r"between int32\(7, 3, 10\) and a block": lambda s, x, y: tl.Copy(x, y, tl.semaphores()),
    "takes one semaphore": lambda s, x, y: tl.Copy(x[0], y, tl.semaphores(2)),
}


@pytest.mark.parametrize("message", MISTAKES | COPYING_MISTAKES)
def test_a_mistake_is_explained(message):
    options = {"x": tl.Unmoved} if message in COPYING_MISTAKES else {}
    with pytest.raises(tl.KernelError, match=message):
        on_the_model((MISTAKES | COPYING_MISTAKES)[message], 0, **options)
