# The shards of `make regress`. Each takes under 30 minutes on two cores, from an empty cache.
# `quick` is what `make test` runs. Any other test is in the first shard whose regular expression
# is found in its id, so the last shard takes whatever is new.
quick: ''
campaign-presets: 'test_the_campaign\[v'
campaign-wide: 'test_the_campaign\[wide'
campaign-lean: 'test_the_campaign\[lean'
campaign-random-1: 'test_the_campaign\[random[0-4]\]'
campaign-random-2: 'test_the_campaign'
mutants: 'test_mutants'
coverage: 'test_coverage|test_proofs'
benches-8: 'test_bench_at_size_8'
benches: 'test_benches|test_format_tutorial'
netlists: 'test_a_netlist'
synthesis: 'test_synthesis'
flow: 'tests/flow/|test_install'
chips: 'test_presets|test_back_ends|test_matmul_sweep|test_random_programs|test_cores|test_faults'
pods: 'test_pods|test_embedding|test_routing'
software: ''
