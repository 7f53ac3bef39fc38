import json

import pytest

from tpugen.cli import main


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """Runs a command line, after writing any files. Gives its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, **files):
        for suffix, contents in files.items():
            text = json.dumps(contents) if isinstance(contents, dict) else contents
            (tmp_path / f"work.{suffix}").write_text(text, newline="")
        assert main([*line.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run
