"""ATTENTION where it leaves keys out, against the formula in float64."""

import numpy as np

from tests.support import Array, Case, Model, check, random_tensor

LENGTH, LOWEST = 150, np.finfo("f4").min


def attend(q: Array, k: Array, v: Array, masks: list[Array], fill: float) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        scores = np.float32(0.25 * np.einsum("bqhs,bkhs->bhqk", q, k, dtype="f8"))
        for mask in masks:
            scores = (
                np.where(mask, scores, np.float32(fill)) if mask.dtype == bool else scores + mask
            )
        shares = np.exp(np.float64(scores) - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        return np.float32(np.einsum("bhqk,bkhs->bqhs", shares, v))


def case_of(label: str, q: Array, k: Array, v: Array, masks: list[Array], fill: float) -> Case:
    m = Model(".json")
    m.output(m.op("ATTENTION", *(m.input(t) for t in (q, k, v, *masks)), scale=0.25, fill=fill))
    return Case(m, expected=[attend(q, k, v, masks, fill)], label=label)


def shapes_of_masks() -> dict[str, Array]:
    keys, queries = np.arange(LENGTH), np.arange(LENGTH)[:, None]
    return {
        "padded": keys < np.array([37, LENGTH])[:, None, None, None],
        "padded on the left": keys >= np.array([70, 32])[:, None, None, None],
        "one row empty": keys < np.array([0, 1])[:, None, None, None],
        "causal": keys <= queries,
        "window": abs(keys - queries) < 20,
        "one key in the padding": (keys < 40) | (keys == 101),
        "one query sees all": (keys < 40) | (queries == 5),
    }


def test_masked_keys(rng: np.random.Generator) -> None:
    q, k, v = random_tensor(rng, [3, 2, LENGTH, 2, 8])
    cases = []
    for label, kept in shapes_of_masks().items():
        cases.append(case_of(label, q, k, v, [kept], LOWEST))
        for term in LOWEST, -np.inf:
            terms = np.where(kept, 0, term).astype("f4")
            cases.append(case_of(f"{label}, {term}", q, k, v, [terms], 0))
        cases.append(
            case_of(f"{label}, twice", q, k, v, [np.tri(LENGTH, dtype=bool), terms], LOWEST)
        )
    check(cases)


def test_masked_keys_that_still_count(rng: np.random.Generator) -> None:
    kept = np.arange(LENGTH) < 40
    terms = np.where(kept, 0, -10000).astype("f4")
    q, k, v = random_tensor(rng, [3, 1, LENGTH, 1, 8])
    q[..., 0] = 1

    def with_last(x: Array, value: float) -> Array:
        changed = x.copy()
        changed[0, -1, 0, 0] = value
        return changed

    check(
        [
            case_of("a score above the mask", q, with_last(k, 1e5), v, [terms], 0),
            case_of("a NaN key", q, with_last(k, np.nan), v, [terms], 0),
            case_of("a NaN key, replaced", q, with_last(k, np.nan), v, [kept], LOWEST),
            case_of("an infinite value", q, k, with_last(v, np.inf), [kept], LOWEST),
            case_of("a mask that undoes another", q, k, v, [terms, -2 * terms], 0),
        ]
    )
