# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Maximum-score bipartite matching by shortest augmenting paths.

Each target has a price, and each source holds the target that leaves it the most profit, or nothing
when no target leaves any. A search ends at the first free target or the first source that would as
soon hold nothing, so it stays inside its connected component, and usually within a few cells.
"""

import numpy as np

from libc.math cimport frexp, ldexp
from libc.stdint cimport int32_t, int64_t


cdef struct Entry:
    int64_t distance
    int32_t arrival  # ties leave in order of arrival, so a plateau is searched breadth first
    int32_t target


cdef struct Target:
    int64_t price
    int64_t distance
    int32_t owner
    int32_t search  # the last search that reached it
    int32_t via_source
    int32_t via_link


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    return a.distance < b.distance or (a.distance == b.distance and a.arrival < b.arrival)


cdef inline void push(Entry* heap, Py_ssize_t size, Entry entry) noexcept nogil:
    while size and precedes(entry, heap[(size - 1) // 2]):
        heap[size] = heap[(size - 1) // 2]
        size = (size - 1) // 2
    heap[size] = entry


cdef inline Entry pop(Entry* heap, Py_ssize_t size) noexcept nogil:
    cdef Entry first = heap[0], last = heap[size - 1]
    cdef Py_ssize_t slot = 0, child = 1
    while child < size - 1:
        child += child + 1 < size - 1 and precedes(heap[child + 1], heap[child])
        if not precedes(heap[child], last):
            break
        heap[slot] = heap[child]
        slot, child = child, 2 * child + 1
    heap[slot] = last
    return first


cdef struct Market:
    const int32_t* start
    const int32_t* target
    const double* score
    double scale  # scores are counted in whole units of 1 / scale, so rounding never breaks a tie
    int32_t* held
    Target* targets
    Entry* heap
    int32_t* settled


cdef inline int64_t profit(Market* m, int32_t link) noexcept nogil:
    if not m.score[link] > 0:
        return 0
    return <int64_t>(m.score[link] * m.scale) - m.targets[m.target[link]].price


cdef bint take_if_free(Market* m, int32_t source) noexcept nogil:
    """Settle a source that wants nothing, or whose best target is free."""
    cdef int32_t link, best = -1
    cdef int64_t gain, most = 0
    for link in range(m.start[source], m.start[source + 1]):
        gain = profit(m, link)
        if gain > most or (gain == most and best >= 0 and m.targets[m.target[best]].owner >= 0):
            best, most = link, gain
    if best >= 0:
        if m.targets[m.target[best]].owner >= 0:
            return False
        m.targets[m.target[best]].owner = source
    m.held[source] = best
    return True


cdef void augment(Market* m, int32_t root) noexcept nogil:
    """Admit `root` along the chain of displacements that loses least (Dijkstra), and raise prices."""
    cdef int32_t source = root, last_source = root, last_link = -1, link, arrivals = 0, settled = 0
    cdef int64_t base = 0, least_loss = 0, distance, gain
    cdef Py_ssize_t size = 0
    cdef Target* target
    cdef Entry entry
    while source >= 0:
        if base < least_loss:
            least_loss, last_source, last_link = base, source, -1
        for link in range(m.start[source], m.start[source + 1]):
            distance = base - profit(m, link)
            target = &m.targets[m.target[link]]
            if distance >= least_loss:
                continue
            if target.owner < 0:
                least_loss, last_source, last_link = distance, source, link
            elif target.search != root or distance < target.distance:
                target.search, target.distance = root, distance
                target.via_source, target.via_link = source, link
                push(m.heap, size, Entry(distance, arrivals, m.target[link]))
                size += 1
                arrivals += 1
        source = -1
        while size and source < 0 and m.heap[0].distance < least_loss:
            entry = pop(m.heap, size)
            size -= 1
            if entry.distance == m.targets[entry.target].distance:
                m.settled[settled] = entry.target
                settled += 1
                source = m.targets[entry.target].owner
                base = entry.distance + profit(m, m.held[source])
    for link in range(settled):
        target = &m.targets[m.settled[link]]
        target.price += least_loss - target.distance
    shift_along_path(m, root, last_source, last_link)


cdef void shift_along_path(Market* m, int32_t root, int32_t source, int32_t link) noexcept nogil:
    cdef int32_t released
    while True:
        released, m.held[source] = m.held[source], link
        if link >= 0:
            m.targets[m.target[link]].owner = source
        if source == root:
            return
        source = m.targets[m.target[released]].via_source
        link = m.targets[m.target[released]].via_link


def best_matching(const int32_t[::1] start, const int32_t[::1] target, const double[::1] score, int target_count):
    """For each source, the candidate that it takes in a matching of the highest score, or -1."""
    cdef int32_t source_count = start.shape[0] - 1, source, waiting_count = 0, pick
    result = np.full(source_count, -1, np.int32)
    if not target.shape[0]:
        return result
    cdef int32_t[::1] held = result
    cdef int32_t[::1] waiting = np.empty(source_count, np.int32), settled = np.empty(target_count, np.int32)
    cdef int64_t[::1] targets = np.empty(target_count * sizeof(Target) // 8, np.int64)
    cdef int64_t[::1] heap = np.empty(target.shape[0] * sizeof(Entry) // 8, np.int64)
    cdef Market m = Market(
        &start[0], &target[0], &score[0], 1, &held[0], <Target*>&targets[0], <Entry*>&heap[0], &settled[0]
    )
    cdef double highest = 1e-200
    cdef int exponent
    cdef unsigned long long state = 1
    with nogil:
        for pick in range(score.shape[0]):
            if score[pick] > highest:
                highest = score[pick]
        frexp(highest, &exponent)
        m.scale = ldexp(1, 60 - exponent)
        for pick in range(target_count):
            m.targets[pick] = Target(0, 0, -1, -1, -1, -1)
        for source in range(source_count):
            if not take_if_free(&m, source):
                waiting[waiting_count] = source
                waiting_count += 1
        # In a fixed but scattered order: a sweep would push one surplus across the whole component.
        while waiting_count:
            state = state * 6364136223846793005ULL + 1442695040888963407ULL
            pick = (state >> 33) % waiting_count
            waiting_count -= 1
            source, waiting[pick] = waiting[pick], waiting[waiting_count]
            augment(&m, source)
    return result
