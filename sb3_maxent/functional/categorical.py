"""Value distributions on evenly spaced atoms (Bellemare et al., 2017)."""

import torch as th


def project(positions: th.Tensor, probs: th.Tensor, atoms: th.Tensor) -> th.Tensor:
    """
    Share each mass linearly between the two atoms beside it, which keeps the mean. Mass beyond the ends goes to the end atoms.

    :param positions: Where the masses lie, (B, M)
    :param probs: The masses, (B, M)
    :param atoms: (Z,)
    :return: (B, Z)
    """
    last = len(atoms) - 1
    places = ((positions - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
    # The clamp on the integers also keeps a NaN from indexing out of range: it shows in the result instead.
    lower = places.long().clamp(0, last - 1)
    upper_mass = probs * (places - lower)
    projected = probs.new_zeros(len(probs), len(atoms))
    return projected.scatter_add_(1, lower, probs - upper_mass).scatter_add_(1, lower + 1, upper_mass)
