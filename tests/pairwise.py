"""Few cases in which every value of each factor still meets every value of each other one."""

import itertools
import random


def holds(case, part):
    return all(factor in case and case[factor] == value for factor, value in part.items())


def pairs_in(case):
    return set(map(frozenset, itertools.combinations(case.items(), 2)))


def all_pairs(factors):
    choices = [(factor, value) for factor, values in factors.items() for value in values]
    return [dict(pair) for pair in itertools.combinations(choices, 2) if pair[0][0] != pair[1][0]]


def covering(factors, excluded, seed, costly=()):
    """Cases that hold no excluded part, and together every pair that such a case can hold.

    A costly factor keeps its first value in all cases but the first few, which cover the pairs with its others.
    """
    generator = random.Random(seed)
    cases, covered = [], set()

    def completed(case):
        if any(holds(case, part) for part in excluded):
            return None
        factor = next((factor for factor in factors if factor not in case), None)
        if factor is None:
            return case
        values = factors[factor][:1] if factor in costly else factors[factor]
        longer = [case | {factor: value} for value in generator.sample(values, len(values))]
        longer.sort(key=lambda each: -len(pairs_in(each) - covered))
        return next(filter(None, map(completed, longer)), None)

    pairs = all_pairs(factors)
    generator.shuffle(pairs)
    dear = {factor: factors[factor][-1] for factor in costly}
    starts = [dear | pair for pair in pairs if pair.items() & dear.items()]
    for start in [*starts, *pairs]:
        if not pairs_in(start) <= covered and (case := completed(start)):
            cases.append({factor: case[factor] for factor in factors})
            covered |= pairs_in(case)
    return cases
