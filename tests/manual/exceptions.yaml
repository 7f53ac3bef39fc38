# test_blocks.py runs every fenced block of the manual in `make test`, except as this file says.
# A command with the comment `# never run` is left out too.

# A block that has one of these texts runs in the shard `manual` instead. It takes over about 5 s,
# builds a chip that the quick tests do not, or downloads a model.
slow:
  - make sim
  - make test BLOCK=
  - make replay
  - tpugen board
  - --backend serial
  - tpugen llm
  - tpugen.llm
  - tpugen estimate
  - tpugen sweep
  - mpiexec
  - import torch
  - import jax
  - from jax
  - Device("v4"
  - run_bench
  - rtlil.convert
  - add_tpu
  - generate examples/chips/zynq-7020.yaml
  - ENTRY(_start)

# These commands are not run again, as the named test does the same.
commands:
  make test: test_a_block_runs  # which is part of it
  pip install .: test_an_installed_copy_exports_and_runs_a_model
  pip install tpugen-*.whl: test_an_installed_copy_exports_and_runs_a_model
  pip install "git+file://$PWD": test_an_installed_copy_exports_and_runs_a_model
  python examples/similarity.py: test_a_pretrained_model
  python examples/classify_photo.py: test_a_pretrained_model
  python examples/generate_text.py: test_a_pretrained_model
  python examples/fill_mask.py --size 16 --tokens 9: test_bert_fills_a_mask
  python examples/pallas_tutorial.py build/pallas: test_the_pallas_tutorial_has_its_examples_figures
  python examples/train_torch.py transformer v4 --size 4: test_training_on_the_rtl
  python examples/train_gpt.py --pod 2x2 --parallel fsdp: test_the_gpt_learns_on_the_rtl_as_on_the_cpu
  tpugen synth examples/chips/ulx3s.yaml --target xc7: test_a_small_chip_keeps_to_its_budget
  tpugen synth v2 --size 4 --block float_adder --route -o build/synth: test_a_block_is_routed
  make cells: test_timing_and_power  # whose shard starts with it
  ? >-
    tpugen synth v1 --size 4 --block mxu --target generic --clock-gates
    --liberty /usr/share/qflow/tech/osu018/osu018_stdcells.lib
  : test_timing_and_power
  make soc: test_the_soc_passes_its_self_test_from_sdram
  make soc ULX3S=1: test_the_soc_builds_for_the_ulx3s

# The named test applies the page's diffs to a copy of the source, and runs its commands there.
tutorials:
  formats.md: test_the_tutorial
