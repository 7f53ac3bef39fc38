"""``tpugen estimate``."""

import warnings
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from tpugen.analysis.estimate import Estimate, Machine, estimate
from tpugen.analysis.roofline import OTHER_CHIPS, published
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import PRESETS, load_chip
from tpugen.arch.errors import InputError, unknown
from tpugen.cli.options import Json, pairs, resolve, with_groups
from tpugen.cli.output import in_units, print_json, print_table, shares_of, shown
from tpugen.cli.workloads import Study, chip_names

_STAND_IN = "v7"  # for which a model is compiled, to estimate it on another maker's chip
_MOST_LAYERS = 20


@with_groups
def estimate_workload(
    chips: Annotated[
        str,
        Argument(
            metavar="CHIP", help=f"Several, with commas, or all. Also {', '.join(OTHER_CHIPS)}."
        ),
    ],
    study: Study,
    phase: Annotated[
        str | None, Option(help="Of a transformer: prefill, decode or train. Default: all.")
    ] = None,
    figures: Annotated[str, Option(help="rtl, or published for the real chip's roofline.")] = "rtl",
    bandwidth: Annotated[
        float, Option(min=0.01, max=1, help="The share of a roofline's bandwidth that is reached.")
    ] = 1.0,
    json: Json = False,
) -> None:
    """Estimates cycles, time and what limits them, without simulating."""
    work, prices = study.workload(phase), study.prices()
    if (figures := figures.strip().lower()) not in ("rtl", "published"):
        raise unknown("figures", figures, ("rtl", "published"))
    everything = chips.strip().lower() == "all"
    names = [*PRESETS, *OTHER_CHIPS] if everything else chip_names(chips)

    def open_machine(name: str) -> tuple[Machine, Chip]:
        if other := OTHER_CHIPS.get(name.lower()):
            return other.slowed(bandwidth), load_chip(_STAND_IN)
        machine = study.simulated(chip := resolve(name, study.size, study.settings), work)
        return published(chip).slowed(bandwidth) if figures == "published" else machine, chip

    results, left_out, chip = list[Estimate](), dict[str, InputError](), None
    for name in names:
        try:
            machine, chip = open_machine(name)
            results += [estimate(machine, x, prices) for x in work.phases(machine, chip)]
        except InputError as error:
            left_out[name] = error
    if left_out and not (everything and results):
        raise list(left_out.values())[-1]
    rate = "hbm_gbps" in pairs("--set", study.settings, "KEY=VALUE")
    for idle, what, remedy in (
        (rate and not study.throttle, "hbm_gbps", "--throttle"),
        (bandwidth < 1 and all(x.cycles for x in results), "--bandwidth", "--figures published"),
        (study.throttle and not any(x.cycles for x in results), "--throttle", "--figures rtl"),
        (
            work.recompute and all(x.phase != "train" for x in results),
            "--recompute",
            "--phase train",
        ),
        (work.dcn_gbps and work.slices == 1, "--dcn-gbps", "--slices"),
    ):
        if idle:
            warnings.warn(f"{what} has no effect without {remedy}", stacklevel=1)
    if json:
        alone = len(names) == 1 and results[0].chip not in OTHER_CHIPS
        top = {k: x for k, x in asdict(results[0]).items() if len(results) == 1 and k != "chip"}
        reasons = {name: str(error) for name, error in left_out.items()}
        estimates = list(map(asdict, results))
        return print_json(chip if alone else None, **top, estimates=estimates, left_out=reasons)
    if len(results) == 1:
        _print_layers(results[0])
    _print_estimates(results, work.topology.chips * work.slices)
    for name, error in left_out.items():
        print(f"Left out {name}: {error}.")


def _print_layers(whole: Estimate) -> None:
    """The longest, in their order."""
    longest = sorted(whole.layers, key=lambda x: -x.seconds)[:_MOST_LAYERS]
    rows = [("time", "share", "MXU", "limit", "layer")]
    for x in (x for x in whole.layers if x in longest):
        shares = f"{x.seconds / whole.seconds:.1%}", f"{x.mxu_utilization:.1%}"
        rows.append((in_units(x.seconds, "s"), *shares, x.limit, shown(x.name)))
    if len(whole.layers) > 1:
        print_table(rows)
        print(
            f"--json has all {len(whole.layers):,} layers.\n" * (len(whole.layers) > len(longest))
        )


def _print_estimates(results: list[Estimate], chips: int) -> None:
    headings = "chip", "figures", "method", "work", "cycles", "time", "MXU", "limit", "tokens/s"
    rows = [[*headings, "HBM a chip", "fits"]]
    for x in results:
        cycles, rate = f"{x.cycles:,}" if x.cycles else "-", x.tokens_per_second
        timing = cycles, in_units(x.seconds, "s"), f"{x.mxu_utilization:.1%}", x.limit
        room = f"{x.hbm_bytes_needed / 1e9:,.3f} GB", "yes" if x.fits else "NO"
        named = x.chip, x.figures, x.method, x.phase
        rows.append([*named, *timing, f"{rate:,.1f}" if rate else "-", *room])
    print_table(rows)
    for x in results:
        notes = [f"{x.advice}."]
        if x.reason and x.cycles:
            notes += [f"It is by formulas, which are rougher, as {x.reason}."]
        if x.energy_by_part:
            notes += [f"It takes {shares_of(x.energy_by_part, 'J')}."]
        print(f"For {x.phase} on {x.chip}:", *notes)
    if chips > 1:
        print(f"Figures for {chips:,} chips are extrapolated from small simulated pods.")
        if any(x.chip in OTHER_CHIPS for x in results):
            print("Those of other makers' chips leave their links out.")
