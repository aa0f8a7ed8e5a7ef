"""How often the reliance test finds an effect, with none planted and with one. Give HAM10000_metadata.csv to add it."""

import sys

import numpy as np
import pandas as pd

from tests.simulated_patients import STRUCTURES, alarms

TRIALS, SHIFTS = 1000, (0.0, 0.5, 2.0)


def main() -> None:
    structures = dict(STRUCTURES)
    if sys.argv[1:]:
        table = pd.read_csv(sys.argv[1])
        y, site, lesion = (pd.factorize(table[name])[0] for name in ("dx", "dataset", "lesion_id"))

        def a_fifth(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            rows = (rng.random(lesion.max() + 1) < 0.2)[lesion]
            return y[rows], site[rows], lesion[rows]

        structures |= {"HAM10000": lambda rng: (y, site, lesion), "HAM10000, a fifth of its lesions": a_fifth}
    for name, structure in structures.items():
        rates = (alarms(structure, TRIALS // 4 if shift else TRIALS, shift) for shift in SHIFTS)
        print(f"| {name} |", *(f"{100 * rate:.1f} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
