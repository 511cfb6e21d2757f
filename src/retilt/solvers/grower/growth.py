"""Kernels that grow one tree: histograms, the best split, and the loop over leaves.

A row adds its `amounts` to consecutive channels, starting at its own `channel`. Bin 0 is missing.
"""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

BINS = 256


@kernel
def fill_histogram(
    histogram: Array, bins: Array, channel: Array, amounts: Array, rows: Array
) -> None:
    columns, _, channels = histogram.shape
    flat = histogram.reshape(-1)
    for place in range(len(flat)):
        flat[place] = 0
    # Unsigned indices spare a test for negative ones.
    stride, width = np.uint64(BINS * channels), np.uint64(channels)
    for row in rows:
        line = bins[row]
        for k in range(amounts.shape[1]):
            amount, start = amounts[row, k], np.uint64(channel[row] + k)
            for column in range(columns):
                flat[start + line[column] * width] += amount
                start += stride


@kernel
def _purity(sums: Array, first: int, mass: float, entropy: bool) -> float:
    """mass * sum(phi(share)): the loss's impurity, up to sign and a constant."""
    total = 0.0
    for k in range(first, len(sums)):
        if not entropy:
            total += sums[k] * sums[k] / mass
        elif sums[k] > 0:
            total += sums[k] * np.log(sums[k] / mass)
    return total


@kernel
def _mass(sums: Array, first: int) -> float:
    total = 0.0
    for k in range(1 if first else len(sums)):
        total += sums[k]
    return total


@kernel
def best_split(
    histogram: Array,
    sizes: Array,
    categorical: Array,
    first: int,
    entropy: bool,
    least: float,
    prior: float,
    totals: Array,
    goes_left: Array,
) -> tuple[float, int]:
    """The best gain and its column. Fills `totals`, and `goes_left` for each bin.

    With `first` = 1, channel 0 is the weight and the others are weighted targets.
    """
    channels = histogram.shape[2]
    for k in range(channels):
        totals[k] = 0
        for b in range(sizes[0]):
            totals[k] += histogram[0, b, k]
    mass = _mass(totals, first)
    if mass < 2 * least:
        return 0.0, -1
    parent, tiny = _purity(totals, first, mass, entropy), 1e-11 * mass
    best, best_column = tiny / 10, -1
    left, right, scale = np.empty(channels), np.empty(channels), np.empty(channels)
    for k in range(channels):
        scale[k] = 1.0 if not entropy else mass / totals[k] if totals[k] > tiny else 0.0
    order, keys, masses = np.empty(BINS, np.int64), np.empty(BINS), np.empty(BINS)
    for column in range(len(histogram)):
        counts, filled = histogram[column], 0
        for b in range(sizes[column]):
            masses[b] = counts[b, 0]
            for k in range(1, 1 if first else channels):
                masses[b] += counts[b, k]
            order[filled] = b
            filled += masses[b] > tiny
        # A category is tried in the order of each channel's share; missing numbers on each side.
        tries = 1 + (masses[0] > tiny)
        if categorical[column]:
            tries = 1 if channels == 2 else channels - first
        for attempt in range(tries):
            if categorical[column]:
                k = channels - 1 - attempt
                for place in range(filled):
                    b = order[place]
                    key = (counts[b, k] + prior * totals[k] / mass) / (masses[b] + prior)
                    while place > 0 and keys[place - 1] > key:
                        keys[place], order[place] = keys[place - 1], order[place - 1]
                        place -= 1
                    keys[place], order[place] = key, b
            elif attempt:
                for place in range(filled - 1):
                    order[place] = order[place + 1]
                order[filled - 1] = 0
            for k in range(channels):
                left[k] = 0
            below, cut, cut_mass = 0.0, -1, 0.0
            for place in range(filled - 1):
                b = order[place]
                below += masses[b]
                gap = 0.0
                for k in range(first, channels):
                    left[k] += counts[b, k]
                    gap += (left[k] * mass - totals[k] * below) ** 2 * scale[k]
                above = mass - below
                # This is the squared gain, or a chi-square, which no entropy gain exceeds.
                if gap <= best * below * above * mass or below < least or above < least:
                    continue
                gain = gap / (below * above * mass)
                if entropy:
                    for k in range(channels):
                        right[k] = totals[k] - left[k]
                    gain = _purity(left, 0, below, True) + _purity(right, 0, above, True) - parent
                if gain > best * (1 + 1e-9):
                    best, best_column, cut, cut_mass = gain, column, place, below
            if cut >= 0:
                heavier = cut_mass > mass / 2  # where bins that the node lacks will go
                middle = (order[cut] + (order[cut + 1] or order[cut])) // 2 if order[cut] else 0
                for b in range(BINS):
                    goes_left[b] = heavier if categorical[column] or b == 0 else b <= middle
                for place in range(filled):
                    goes_left[order[place]] = place <= cut
    return (best if best_column >= 0 else 0.0), best_column


@kernel
def _partition(rows: Array, spare: Array, line: Array, goes_left: Array) -> int:
    kept = moved = 0
    for place in range(len(rows)):
        row = rows[place]
        left = goes_left[line[row]]
        rows[kept] = spare[moved] = row
        kept += left
        moved += 1 - left
    for place in range(moved):
        rows[kept + place] = spare[place]
    return kept


@kernel
def grow(
    by_row: Array,
    by_column: Array,
    sizes: Array,
    categorical: Array,
    channel: Array,
    amounts: Array,
    rows: Array,
    first: int,
    entropy: bool,
    least: float,
    prior: float,
    max_depth: int,
    best_first: bool,
    pool: Array,
    nodes: Array,
    goes_left: Array,
    totals: Array,
) -> int:
    """Split leaves until `nodes` is full or nothing gains. Returns the number of nodes.

    A line of `nodes` is: column, left child (0 for a leaf; the right one is next), first row, end
    row, depth, and the slot of `pool` that holds the histogram.
    """
    gains, spare = np.empty(len(nodes)), np.empty_like(rows)
    waiting, slots = np.empty(len(pool), np.int64), np.empty(len(pool), np.int64)
    for slot in range(len(pool)):
        slots[slot] = len(pool) - 1 - slot
    free, count, open_count, fresh = len(pool) - 1, 1, 0, 0
    nodes[0, 3] = len(rows)
    fill_histogram(pool[0], by_row, channel, amounts, rows)
    larger = 0
    while True:
        # The smaller child waits last. Depth first it is then split first, which bounds the pool.
        for turn in range(count - fresh):
            node = fresh + (larger + turn) % 2
            last = nodes[node, 4] >= max_depth or count + 2 > len(nodes)
            gains[node], nodes[node, 0] = best_split(
                pool[nodes[node, 5]], sizes, categorical, first, entropy,
                np.inf if last else least, prior, totals[node], goes_left[node],
            )  # fmt: skip
            if nodes[node, 0] >= 0:
                waiting[open_count] = node
                open_count += 1
            else:
                slots[free] = nodes[node, 5]
                free += 1
        fresh = count
        if open_count == 0 or count + 2 > len(nodes):
            return count
        open_count -= 1
        pick = open_count
        for place in range(open_count if best_first else 0):
            if gains[waiting[place]] > gains[waiting[pick]]:
                pick = place
        node, waiting[pick] = waiting[pick], waiting[open_count]
        start, end, slot = nodes[node, 2], nodes[node, 3], nodes[node, 5]
        line = by_column[nodes[node, 0]]
        middle = start + _partition(rows[start:end], spare, line, goes_left[node])
        if middle in (start, end):  # only rounding left the other side any mass
            slots[free] = slot
            free += 1
            continue
        nodes[node, 1], count, free = fresh, count + 2, free - 1
        nodes[fresh, 2], nodes[fresh, 3] = start, middle
        nodes[fresh + 1, 2], nodes[fresh + 1, 3] = middle, end
        nodes[fresh, 4] = nodes[fresh + 1, 4] = nodes[node, 4] + 1
        larger = int(end - middle > middle - start)
        small = fresh + 1 - larger
        nodes[fresh + larger, 5], nodes[small, 5] = slot, slots[free]
        part = rows[nodes[small, 2] : nodes[small, 3]]
        fill_histogram(pool[slots[free]], by_row, channel, amounts, part)
        whole, taken = pool[slot].reshape(-1), pool[slots[free]].reshape(-1)
        for place in range(len(whole)):
            whole[place] -= taken[place]
