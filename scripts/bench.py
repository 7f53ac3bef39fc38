"""Runs groups of benchmarks, and prints each figure beside its target."""

import argparse
import sys
from functools import partial

import bench_bert
import bench_compiler
import bench_configs
import bench_energy
import bench_estimates
import bench_fpga
import bench_frontends
import bench_jax
import bench_kernels
import bench_layers
import bench_limits
import bench_llm
import bench_models
import bench_pallas
import bench_pods
import bench_sparse
import bench_speed

from tpugen.arch.chip_file import PRESETS
from tpugen.testbench.exits import exit_on_error

_ROW = "{:<16} {:<32} {:>10}  {:<24} {}"
GROUPS = {
    "kernels": bench_kernels.kernels,
    "sparse": bench_sparse.sparsecores,
    "updates": bench_sparse.updates,
    "pods": bench_pods.pods,
    "planner": bench_pods.planner,
    "speed": bench_speed.speed,
    "models": bench_models.models,
    "accuracy": bench_models.accuracy,
    "layers": bench_layers.layers,
    "true-size": bench_layers.true_size_layers,
    "generations": bench_layers.generations,
    "two-cores": bench_layers.two_cores,
    "bert": bench_bert.whole_bert,
    "compiler": bench_compiler.compiler,
    "front-ends": bench_frontends.front_ends,
    "jax": bench_jax.inference,
    "jax-training": bench_jax.training,
    "jax-pod": bench_jax.data_parallel,
    "pallas": bench_pallas.kernels,
    "tuner": bench_pallas.tuner,
    "decode": bench_llm.decode_layers,
    "stories": bench_llm.stories,
    "perplexity": bench_llm.perplexities,
    "answer": bench_llm.answer,
    "estimates": bench_estimates.estimates,
    "estimated-kernels": bench_estimates.estimated_kernels,
    "sweep-area": bench_estimates.quick_areas,
    "configs": bench_configs.agreement,
    "large-pods": bench_configs.large_pods,
    "limits": bench_limits.doublings,
    "area": bench_fpga.area,
    "lean": bench_fpga.networks_on_fpgas,
    "routing": bench_fpga.routing,
    **{name: partial(bench_kernels.whole_chip, name) for name in PRESETS},
    # These come last, as they need `make cells`.
    "energy": bench_energy.logic_energy,
    "energy-larger": bench_energy.larger_chips,
    "idle-power": bench_energy.idle_power,
}


@exit_on_error()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    chosen, met = parser.parse_args().groups or GROUPS, True
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    print(_ROW.format("chip", "work", "cycles", "figure", "target"))
    for r in (result for group in chosen for result in GROUPS[group]()):
        verdict = r.target and f"{r.target}: {'met' if r.met else 'MISSED'}"
        cycles = f"{r.cycles:,}" if r.cycles else ""
        print(_ROW.format(r.chip, r.work, cycles, r.figure, verdict), flush=True)
        met &= r.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
