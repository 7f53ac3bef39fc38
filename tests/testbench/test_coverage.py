"""The coverage report goes to build/coverage/report.md."""

from pathlib import Path

import pytest

from tpugen.testbench.coverage.run import measure_coverage


@pytest.mark.regress
def test_coverage(seed, record_property):
    coverage = measure_coverage(seed, Path("build", "coverage"))
    for kind in ("lines", "toggles"):
        record_property(kind, coverage.share(kind))
    assert not [name for name, count in coverage.bins.items() if not count]
    assert coverage.share("lines") >= 0.95
