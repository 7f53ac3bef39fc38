"""Lookups and updates on the RTL: bit for bit against the model, and close to float64."""

import ml_dtypes
import numpy as np
import pytest

from tpugen import ChipFault, Device, KernelBuilder, Queue
from tpugen.arch.address_map import Space
from tpugen.arch.faults import Cause, Unit
from tpugen.kernels.lang import Tensor, sparse
from tpugen.runtime.compare import compare
from tpugen.runtime.embeddings import Embedding

# The second has two ports for each SparseCore, which answer out of order, and several tiles.
CHIPS = pytest.mark.parametrize("config", ["v4-4", "two-ports"])
ROWS = 5000


def zipf(random, count):
    return (random.zipf(1.2, count) - 1) % ROWS


BAGS = {
    "uniform": lambda r: (r.integers(0, ROWS, 600), np.arange(0, 600, 8)),
    "empty bags": lambda r: (r.integers(0, ROWS, 9), [0, 0, 0, 4, 4, 5, 9, 9]),
    "no ids": lambda r: ([], [0, 0]),
    "one huge bag": lambda r: (r.integers(0, ROWS, 3000), [0]),
    "all equal": lambda r: (np.full(300, ROWS - 1), [0, 1, 200]),
    "zipf": lambda r: (zipf(r, 900), np.sort(r.integers(0, 901, 40)) * (np.arange(40) > 0)),
    "one bucket": lambda r: (r.integers(0, 2, 50) * 4096, np.arange(50)),
}


@pytest.fixture
def both(chip, rough_hbm):
    """Calls a method of the RTL's device and of the model's, which must agree."""
    model = Device(chip, backend="model")
    with Device(chip, backend="fast", hbm=rough_hbm) as rtl:

        def call(method, *arguments, **options):
            got, want = (np.array(getattr(d, method)(*arguments, **options)) for d in (rtl, model))
            compare({method: got}, {method: want})
            assert rtl.stats.hbm_bytes == model.stats.hbm_bytes
            for tile, golden in zip(
                rtl.stats.tile_counters, model.stats.tile_counters, strict=True
            ):
                assert tile | {"busy": 0} == golden
            call.stats = rtl.stats
            return got

        yield call


def membership(ids, offsets, mode, weights):
    """Each bag as a row of factors, one for each row of the table, in float64."""
    sizes = np.diff(offsets, append=len(ids))
    factors = np.ones(len(ids)) if weights is None else weights.astype(np.float64)
    factors /= np.repeat(sizes, sizes) if mode == "mean" else 1
    matrix = np.zeros((len(offsets), ROWS))
    np.add.at(matrix, (np.repeat(np.arange(len(offsets)), sizes), np.asarray(ids, int)), factors)
    return matrix


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5 * max(np.abs(want).max(), 1))


def check(both, random, ids, offsets, width, mode):
    table = random.normal(size=(ROWS, width)).astype(np.float32)
    weights = random.normal(size=len(ids)).astype(np.float32) if mode == "weighted" else None
    bags = (ids, offsets, "mean" if mode == "mean" else "sum", weights)
    matrix = membership(*bags)
    for rows in (table, table.astype(ml_dtypes.bfloat16)):
        close(both("embedding_bag", rows, *bags), matrix @ rows.astype(np.float64))

    gradients = random.normal(size=(len(offsets), width)).astype(np.float32)
    g, arguments = matrix.T @ gradients, (table, ids, offsets, gradients, *bags[2:])
    close(both("embedding_update", *arguments, optimizer="add"), table + g)
    close(both("embedding_update", *arguments, learning_rate=0.25), table - g / 4)
    squares = random.uniform(0.1, 1, table.shape).astype(np.float32)
    options = {"optimizer": "adagrad", "learning_rate": 0.5, "squares": squares}
    new_table, new_squares = both("embedding_update", *arguments, **options)
    close(new_squares, squares + g**2)
    close(new_table, table - g / np.sqrt(squares + g**2) / 2)


@pytest.mark.parametrize(
    ("config", "name", "mode"),
    [
        pytest.param(config, name, mode, marks=[pytest.mark.regress] * bool((i + j + k) % 3))
        for i, config in enumerate(["v4-4", "two-ports"])
        for j, name in enumerate(BAGS)
        for k, mode in enumerate(["sum", "mean", "weighted"])
    ],
)
def test_bags(both, random, name, mode):
    check(both, random, *BAGS[name](random), int(random.choice([3, 8, 13])), mode)


@CHIPS
@pytest.mark.parametrize("width", [1, 2, 4, 5, 31, 32, 33, 65, 1024])
def test_widths(both, random, width):
    check(both, random, zipf(random, 21), [0, 3, 3, 20], width, "weighted")


@CHIPS
def test_special_values(both, random):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1.2e-38, 1.3e-38, 3e38, 1, -1]
    table, squares, gradients = (random.choice(special, (40, 12)) for _ in range(3))
    bags, weights = (random.integers(0, 40, 70), np.r_[0:30, 30:70:4]), random.choice(special, 70)
    assert np.isnan(both("embedding_bag", table, *bags, "sum", weights)).any()
    options = {"optimizer": "adagrad", "learning_rate": 1, "squares": np.abs(squares)}
    both("embedding_update", table, *bags, gradients, **options)

    options["squares"] = zeros = np.zeros((40, 12))  # no gradient, and no history: no step
    assert (both("embedding_update", zeros + 1, *bags, zeros, **options)[0] == 1).all()


@CHIPS
def test_duplicates_and_pinned_rows_are_fetched_once(both, chip, random):
    table, shards = random.normal(size=(ROWS, 40)), chip.sparse.shards
    blocks = -(-40 // (8 * chip.sparse.lanes))

    def fetches(ids, **options):
        close(both("embedding_bag", table, ids, [0], **options)[0], table[ids].sum(axis=0))
        return sum(tile["fetches"] for tile in both.stats.tile_counters) / blocks

    assert fetches(np.tile(np.arange(32 * shards), 3)) == 32 * shards
    wider = np.tile(np.arange(33 * shards), 3)
    assert fetches(wider) == len(wider)
    assert fetches(wider, pinned=shards + 1) == 33 * shards


@CHIPS
def test_the_counters_show_a_skewed_load(both, chip):
    ids = [1] * 90 + list(range(chip.sparse.shards))
    both("embedding_bag", np.ones((99, 4)), ids, [0])
    lookups, busy = (
        [tile[name] for tile in both.stats.tile_counters] for name in ("lookups", "busy")
    )
    assert lookups == busy
    assert lookups.pop(chip.sparse.tiles) == 91 and set(lookups) == {1}


@CHIPS
@pytest.mark.parametrize("backend", ["model", "fast"])
@pytest.mark.parametrize(
    ("last_id", "offsets", "message"),
    [
        (50, [0, 7], "bad id .* The id is 50"),
        (-3, [0, 7], "The id is -3"),
        (1, [1, 7], "bad offset .* The offset is 1"),
        (1, [0, 7, 6], "The offset is 6"),
        (1, [0, 402], "The offset is 402"),
    ],
)
def test_a_bad_id_is_named_and_changes_no_table(chip, backend, last_id, offsets, message):
    device, table = Device(chip, backend=backend), np.arange(50 * 80.0).reshape(50, 80)
    ids = [*np.arange(400) % 50, last_id]
    with pytest.raises(ChipFault, match=message):
        device.embedding_bag(table, ids, offsets)
    work = Embedding(chip, ids, offsets, "sum", None)
    program = work.update(table, np.ones((len(offsets), 80)), 1, table)
    with pytest.raises(ChipFault, match=message):
        device.execute(program, work.inputs)
    assert all((x == table).all() for x in device._open().session.driver.collect(program).values())
    assert (device.embedding_bag(table, [3, 49], [0]) == table[3] + table[49]).all()


GOOD = {"length": 4, "n": 1, "m": 1, "src": Space.HBM.base, "dst": Space.HBM.base + 64}
GOOD |= {"k": 1, "address0": Space.HBM.base, "address1": Space.HBM.base}


@pytest.mark.parametrize("config", ["two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_bad_commands_are_faults(chip, backend):
    device = Device(chip, backend=backend)
    for command, changes, cause in [
        ("embed", {"scalar1": 3}, Cause.ILLEGAL_INSTRUCTION),
        ("embed.update", {"scalar1": 4}, Cause.ILLEGAL_INSTRUCTION),
        ("embed", {"n": 33}, Cause.BAD_EXTENT),
        ("embed", {"m": 0}, Cause.BAD_EXTENT),
        ("embed.pin", {"lanes": 4, "acc": chip.sparse.pin_vectors}, Cause.BAD_EXTENT),
        ("embed", {"src_stride0": 4}, Cause.MISALIGNED_ADDRESS),
        ("embed", {"scalar1": 2, "address2": Space.HBM.base + 4}, Cause.MISALIGNED_ADDRESS),
        ("embed", {"src": Space.VMEM.base}, Cause.ADDRESS_OUT_OF_RANGE),
        ("embed", {"address0": Space.CMEM.base}, Cause.ADDRESS_OUT_OF_RANGE),
        ("embed", {"dst": Space.HBM.base + chip.hbm}, Cause.ADDRESS_OUT_OF_RANGE),
        ("embed", {"src_hi": 256}, Cause.ADDRESS_OUT_OF_RANGE),
    ]:
        kernel = KernelBuilder(chip)
        kernel.input("zeros", "int32", [16])
        with kernel.when(kernel.core_id() == 1):
            kernel.issue(command, **GOOD | changes)
        with pytest.raises(ChipFault) as caught:
            device.execute(kernel.build(), {"zeros": np.zeros(16, int)})
        fault = caught.value
        assert (fault.cause, fault.unit, fault.core) == (cause, Unit.SPARSE, 1), changes
        assert f"'{command} " in str(fault)


@CHIPS
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_table_beyond_4_gib(chip, backend, random, rough_hbm):
    """Of a table of 20 GiB, only the rows in play are ever written."""
    k, rows = KernelBuilder(chip), 5 << 25
    ids = np.array([7, 7 + (1 << 25), 7 + (4 << 25), rows - 1, 7])  # the first three, 4 GiB apart
    inputs = {"ids": ids, "offsets": np.array([0, 2]), "rows": random.integers(-9, 9, (4, 32))}

    def tensor(address, dtype, *shape):
        return Tensor(address, dtype, shape, (4 * shape[-1], 4)[-len(shape) :], address)

    bags = [
        tensor(k.input(n, "int32", inputs[n].shape), "int32", len(inputs[n]))
        for n in list(inputs)[:2]
    ]
    bags, source = sparse.Bags(*bags, "sum", None), k.input("rows", "float32", (4, 32))
    sums = [tensor(k.output(name, "float32", (2, 32)), "float32", 2, 32) for name in ("old", "new")]
    table = tensor(Space.HBM.base + (5 << 30), "float32", rows, 32)
    with k.when(k.core_id() == 0):
        k.issue(
            "load", ticket=(ticket := k.variable()), src=source, dst=Space.VMEM.base, length=512
        )
        k.wait(Queue.STORE, Queue.LOAD, ticket)
        for n, id in enumerate(ids[:4].tolist()):
            place = {"src": Space.VMEM.base + 128 * n, "dst": table.address + 128 * id}
            k.issue("store", ticket=ticket, length=128, **place)
        k.wait(Queue.SPARSE, Queue.STORE, ticket)
        sparse.issue_lookup(k, table, bags, sums[0], sparse.NO_PIN)
        sparse.issue_update(k, table, bags, sums[0], 1, None)
        sparse.issue_lookup(k, table, bags, sums[1], sparse.NO_PIN)
    outputs = Device(chip, backend=backend, hbm=rough_hbm).execute(k.build(), inputs)

    matrix = np.array([[1, 1, 0, 0], [1, 0, 1, 1]])
    assert (outputs["old"] == matrix @ inputs["rows"]).all()
    assert (outputs["new"] == matrix @ (inputs["rows"] + matrix.T @ outputs["old"])).all()


@CHIPS
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_more_ids_than_buckets_are_partitioned_to_the_same_bits(both, chip, random, optimizer):
    count, rows = 5 * chip.sparse.shards * chip.sparse.buckets // 2, 30_000
    ids = np.concatenate([random.integers(0, rows, count), zipf(random, 300)])
    table, starts = random.normal(size=(rows, 3)), np.arange(0, len(ids), 7)
    operands = table, random.permutation(ids), starts, random.normal(size=(len(starts), 3)), "mean"
    options = {"optimizer": optimizer, "learning_rate": 0.1}
    options |= {"squares": table**2} if optimizer == "adagrad" else {}
    got = both("embedding_update", *operands, **options)
    plain = Device(chip, backend="model", overrides={"sparse_partitions": 0})
    compare({"table": got}, {"table": np.array(plain.embedding_update(*operands, **options))})
    assert both.stats.hbm_bytes != plain.stats.hbm_bytes


@pytest.mark.parametrize("config", ["v4-4"])
def test_an_update_takes_time_in_proportion_to_its_ids(chip, random):
    def cycles(count):
        ids, offsets = random.choice(100_000, count, replace=False), np.arange(count)
        device.embedding_update(
            np.zeros((100_000, 4)), ids, offsets, np.ones((count, 4)), optimizer="add"
        )
        return device.stats.cycles

    with Device(chip) as device:
        assert cycles(12_000) < 1.2 * 6 * cycles(2_000)


@pytest.mark.parametrize("config", ["v4-4"])
@pytest.mark.parametrize("kind", ["uniform", "empty bags", "no ids"])
def test_the_maximum_of_each_bag(chip, random, kind):
    table, (ids, offsets) = random.normal(size=(ROWS, 6)).astype("f"), BAGS[kind](random)
    ids, offsets = np.array(ids[:40], int), np.array(offsets[:5] if kind == "uniform" else offsets)
    want = [table[x].max(0) if len(x) else np.zeros(6) for x in np.split(ids, offsets[1:])]
    assert (Device(chip).embedding_bag(table, ids, offsets, "max") == want).all()
