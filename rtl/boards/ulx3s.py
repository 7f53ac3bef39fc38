"""The ULX3S with an ECP5-85F: its pins, and a top module with its PLL."""

from importlib import resources

SPEED, PACKAGE = 6, "CABGA381"

_SITES = {"clk_25mhz": "G2", "ftdi_txd": "M1", "ftdi_rxd": "L4", "led[0]": "B2", "led[1]": "C2"}


def top(board: str) -> tuple[str, str]:
    """The name and the text of the top module round the module ``board``."""
    text = resources.files("tpugen.rtl.boards").joinpath("ulx3s.v").read_text()
    return "ulx3s", text.replace("BOARD", board)


def pins() -> str:
    """The constraints, as an LPF file."""
    lines = [
        line
        for port, site in _SITES.items()
        for line in (f'LOCATE COMP "{port}" SITE "{site}"', f'IOBUF PORT "{port}" IO_TYPE=LVCMOS33')
    ]
    return "".join(f"{line};\n" for line in [*lines, 'FREQUENCY PORT "clk_25mhz" 25 MHZ'])
