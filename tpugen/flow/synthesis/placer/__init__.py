"""Places a packed ECP5 netlist, for nextpnr to route and time.

nextpnr's own placers leave a whole chip with so much wire that routing takes hours, if it ends.
``spread`` finds rough places and ``anneal`` refines them, both led by ``timing``'s estimates.
"""

from collections.abc import Mapping

import numpy as np

from tpugen.flow.synthesis.placer.anneal import refine
from tpugen.flow.synthesis.placer.fabric import site_name
from tpugen.flow.synthesis.placer.netlist import WRITE_PORT, Cell, owners, read_netlist
from tpugen.flow.synthesis.placer.spread import rough_places
from tpugen.flow.synthesis.placer.timing import Timing


def place(cells: Mapping[str, Cell]) -> dict[str, str]:
    """A site for each LUT, flip-flop, RAM and DSP, by the cell's name."""
    netlist = read_netlist(cells)
    timing = Timing(cells, netlist)
    places, slid = refine(netlist, timing, rough_places(netlist, timing, np.random.default_rng(1)))
    slots = netlist.claim_slot + slid[owners(netlist.first_claim)]
    found = np.column_stack([places[netlist.claim_point], slots]).tolist()
    return {
        name: site_name(*found[claim], write_port=cells[name]["type"] == WRITE_PORT)
        for name, claim in netlist.claims.items()
    }
