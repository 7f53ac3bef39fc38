"""The FuseSoC core file of an export."""

from collections.abc import Sequence

import yaml

HEADER = "CAPI=2:"


def core_file(*, prefix: str, block: str, description: str, sources: Sequence[str]) -> str:
    """All but the first line. Other cores depend on the ``default`` target."""
    # Its flow API sets no flag for the tool, so the waivers go to all. Others skip their type.
    top = f"{prefix}_{block}"
    core = {
        "name": f"tpugen:{prefix}:{block}:0",
        "description": description,
        "filesets": {
            "rtl": {"file_type": "verilogSource-2005", "files": list(sources)},
            "waivers": {"file_type": "vlt", "files": [f"{prefix}.vlt"]},
        },
        "targets": {
            "default": {"filesets": ["waivers", "rtl"], "toplevel": top},
            "lint": {
                "filesets": ["waivers", "rtl"],
                "toplevel": top,
                "flow": "lint",
                "flow_options": {"tool": "verilator"},
            },
        },
    }
    return yaml.safe_dump(core, sort_keys=False)
