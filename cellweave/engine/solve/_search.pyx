# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Give each source one option, which takes up to two targets, so that no target is taken twice.

For any prices >= 0 on the targets, the total score falls short of an upper bound by exactly the sum
of each source's regret (its best profit less its actual one) and of the prices of unsold targets.
Good prices make that slack zero nearly everywhere. Branch and bound attacks what is left, in windows
of nearby sources, and proves the optimum wherever a window holds a whole connected component.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t

cdef enum:
    SWEEPS = 60
    WHOLE_SIZE = 64  # a component up to this size is one window
    WHOLE_NODES = 300000
    PART_SIZE = 24
    PART_NODES = 2000


cdef class Search:
    cdef const int32_t[::1] start, source, targets, use_start, uses
    cdef const double[::1] score
    cdef double[::1] price, regret
    cdef int32_t[::1] held, seen, last_slot
    cdef uint8_t[::1] taken, searched, proven
    cdef int32_t window[WHOLE_SIZE + 1]
    cdef int32_t trial[WHOLE_SIZE + 1]
    cdef int32_t size, nodes, nobody
    cdef double least_slack, tolerance

    def __init__(self, start, source, targets, score, int target_count):
        """`targets` has two slots an option, padded with `target_count`. A source's first option is empty."""
        self.start, self.source, self.targets, self.score = start, source, targets, score
        self.nobody, self.tolerance = target_count, 1e-12 * score.max()
        self.uses = (np.argsort(targets, kind="stable") // 2).astype(np.int32)
        self.use_start = np.append(0, np.bincount(targets, minlength=target_count).cumsum()).astype(np.int32)
        self.price, self.regret = np.zeros(target_count + 1), np.empty(len(score))
        self.held, self.seen = start[:len(start) - 1].copy(), np.full(len(start) - 1, -1, np.int32)
        self.last_slot = np.empty(target_count + 1, np.int32)
        self.taken = np.zeros(target_count + 1, np.uint8)
        self.searched, self.proven = np.zeros((2, len(start) - 1), np.uint8)

    def run(self):
        """Each source's option, and how much more the best choice might score."""
        cdef int32_t source, target
        cdef double gap = 0
        with nogil:
            self.set_prices()
            self.choose_greedily()
            for source in range(self.held.shape[0]):
                if not self.searched[source] and self.has_slack(source):
                    self.improve_around(source)
            for source in range(self.held.shape[0]):
                gap += 0 if self.proven[source] else self.regret[self.held[source]]
            for target in range(self.nobody):
                if self.price[target] and not self.taken[target]:
                    gap += 0 if self.proven[self.source[self.uses[self.use_start[target]]]] else self.price[target]
        return np.asarray(self.held), gap

    cdef inline double profit(self, int32_t option) noexcept nogil:
        return self.score[option] - self.price[self.targets[2 * option]] - self.price[self.targets[2 * option + 1]]

    cdef double bid(self, int32_t source, int32_t target) noexcept nogil:
        """The highest price at which the source still wants the target."""
        cdef double having = -INFINITY, lacking = 0
        cdef int32_t option
        for option in range(self.start[source], self.start[source + 1]):
            if self.targets[2 * option] == target or self.targets[2 * option + 1] == target:
                having = max(having, self.profit(option))
            else:
                lacking = max(lacking, self.profit(option))
        return having + self.price[target] - lacking

    cdef void set_prices(self) noexcept nogil:
        """Coordinate descent on the bound: each price goes halfway between the two highest bids."""
        cdef int32_t target, use, source, previous
        cdef double highest, second, offer, change
        for _ in range(SWEEPS):
            change = 0
            for target in range(self.nobody):
                highest, second, previous = 0, 0, -1
                for use in range(self.use_start[target], self.use_start[target + 1]):
                    source = self.source[self.uses[use]]
                    if source != previous:
                        offer, previous = self.bid(source, target), source
                        highest, second = max(highest, offer), max(second, min(highest, offer))
                change = max(change, fabs((highest + second) / 2 - self.price[target]))
                self.price[target] = (highest + second) / 2
            if change <= 1e6 * self.tolerance:
                return

    cdef inline bint is_free(self, int32_t option) noexcept nogil:
        return not (self.taken[self.targets[2 * option]] or self.taken[self.targets[2 * option + 1]])

    cdef inline void mark(self, int32_t option, uint8_t taken) noexcept nogil:
        self.taken[self.targets[2 * option]] = self.taken[self.targets[2 * option + 1]] = taken
        self.taken[self.nobody] = 0

    cdef void choose_greedily(self) noexcept nogil:
        cdef int32_t source, option
        cdef double best
        for source in range(self.held.shape[0]):
            best = 0
            for option in range(self.start[source], self.start[source + 1]):
                best = max(best, self.profit(option))
            for option in range(self.start[source], self.start[source + 1]):
                self.regret[option] = best - self.profit(option)
                if self.is_free(option) and self.regret[option] < self.regret[self.held[source]]:
                    self.held[source] = option
            self.mark(self.held[source], 1)

    cdef bint has_slack(self, int32_t source) noexcept nogil:
        cdef int32_t slot
        for slot in range(2 * self.start[source], 2 * self.start[source + 1]):
            if self.price[self.targets[slot]] > 0 and not self.taken[self.targets[slot]]:
                return True
        return self.regret[self.held[source]] > 0

    cdef bint gather_window(self, int32_t root) noexcept nogil:
        """Breadth first from `root`. Says whether that was its whole component."""
        cdef int32_t head = 0, slot, target, use, other
        self.window[0], self.seen[root], self.size = root, root, 1
        while head < self.size:
            for slot in range(2 * self.start[self.window[head]], 2 * self.start[self.window[head] + 1]):
                target = self.targets[slot]
                for use in range(self.use_start[target], self.use_start[target + (target != self.nobody)]):
                    other = self.source[self.uses[use]]
                    if self.seen[other] != root:
                        self.window[self.size], self.seen[other] = other, root
                        self.size += 1
                        if self.size > WHOLE_SIZE:
                            self.size = PART_SIZE
                            return False
            head += 1
        return True

    cdef void improve_around(self, int32_t root) noexcept nogil:
        cdef bint whole = self.gather_window(root)
        cdef int32_t depth, slot
        self.nodes = WHOLE_NODES if whole else PART_NODES
        for depth in range(self.size):
            for slot in range(2 * self.start[self.window[depth]], 2 * self.start[self.window[depth] + 1]):
                self.last_slot[self.targets[slot]] = slot
        self.least_slack = 0
        for depth in range(self.size):
            self.least_slack += self.regret[self.held[self.window[depth]]] + self.unsold(self.window[depth])
        for depth in range(self.size):
            self.mark(self.held[self.window[depth]], 0)
        self.branch(0, 0)
        for depth in range(self.size):
            self.mark(self.held[self.window[depth]], 1)
            self.searched[self.window[depth]] = whole
            self.proven[self.window[depth]] = whole and self.nodes > 0

    cdef double unsold(self, int32_t source) noexcept nogil:
        """The prices of the free targets that no later source in the window could take."""
        cdef int32_t slot
        cdef double total = 0
        for slot in range(2 * self.start[source], 2 * self.start[source + 1]):
            if self.last_slot[self.targets[slot]] == slot and not self.taken[self.targets[slot]]:
                total += self.price[self.targets[slot]]
        return total

    cdef void branch(self, int32_t depth, double slack) noexcept nogil:
        cdef int32_t source, option, count, step, first
        if slack >= self.least_slack - self.tolerance or self.nodes <= 0:
            return
        if depth == self.size:
            self.least_slack = slack
            for step in range(self.size):
                self.held[self.window[step]] = self.trial[step]
            return
        self.nodes -= 1
        source = self.window[depth]
        count, first = self.start[source + 1] - self.start[source], self.held[source] - self.start[source]
        for step in range(count):
            option = self.start[source] + (first + step) % count
            if slack + self.regret[option] < self.least_slack and self.is_free(option):
                self.trial[depth] = option
                self.mark(option, 1)
                self.branch(depth + 1, slack + self.regret[option] + self.unsold(source))
                self.mark(option, 0)
