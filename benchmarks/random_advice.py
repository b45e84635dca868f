"""Makes the catalog's advisor a random search. The headline appends an import of this to it.

It has the same knobs, directions and gate, and knows nothing of the workload or the hardware.
"""

import random

from autoosd.agent.advisor import Advice
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.knobs.catalog import entries


def advise(advisor, context):
    """As many cheap changes as the catalog takes, and each symbol with a chance of one half."""
    draw = random.Random(context.seed)
    moves = list(filter(None, map(context.open_move, entries().values())))
    draw.shuffle(moves)
    cheap = context.one_round(move for move in moves if not move.is_built_in)
    symbols = (move for move in moves if move.is_built_in and draw.random() < 0.5)
    return Advice([*cheap, *context.one_of_each(symbols)])


CatalogAdvisor.advise = advise
