"""Which of the catalogue's mistakes stand on which page, under "How people get it wrong"."""

from collections.abc import Callable, Iterable

from qref.conformance.case import Mistake
from qref.conformance.catalogue import all_mistakes
from qref.formats import Format
from qref.teach.pages.markdown import escaped, table


def _operation(mistake: Mistake) -> str:
    return next(iter(mistake.kernels))


def _is_of_caches(mistake: Mistake) -> bool:
    return all(subject.startswith("kv.") for subject in mistake.subjects)


def _in(*operations: str) -> Callable[[Mistake], bool]:
    return lambda mistake: _operation(mistake) in operations and not _is_of_caches(mistake)


def _named(*names: str) -> Callable[[Mistake], bool]:
    return lambda mistake: mistake.name in names


# The subjects other than formats. The last two are no operation of the suite, and borrow.
OPERATION_PAGES = {
    "encoding": _in("quantize"),
    "matmul": _in("matmul"),
    "norm": _in("norm", "add_norm"),
    "activations": _in("glu", "softcap", "scale"),
    "rope": _in("rope"),
    "attention": _in("attention"),
    "caches": _is_of_caches,
    "routing": _in("route"),
    "experts": _in("experts"),
    "delta": _named("norm-offset-twice", "norm-eps-hardcoded"),
    "conversion": _named(
        "rope-pairing-swapped",
        "norm-offset-missing",
        "norm-offset-twice",
        "gate-up-joined-across-experts",
        "gate-up-interleave-as-halves",
    ),
}


def operation_mistakes(page: str) -> str:
    return _table(filter(OPERATION_PAGES[page], all_mistakes()), "mistakes.md")


def format_mistakes(formats: Iterable[Format]) -> str:
    """Those of decoding and then those of encoding, each with the most particular first."""
    names = {format.name for format in formats}
    own = filter(_in("dequantize", "quantize"), all_mistakes())
    chosen = [mistake for mistake in own if names.intersection(mistake.subjects)]
    chosen.sort(key=lambda mistake: (_operation(mistake), len(mistake.subjects)))
    return _table(chosen, "../mistakes.md")


def _table(mistakes: Iterable[Mistake], catalogue: str) -> str:
    rows = [
        (f"[{each.name}]({catalogue}#{each.name})", escaped(each.wrong), escaped(each.symptom))
        for each in mistakes
    ]
    return table(("Mistake", "What goes wrong", "How it shows"), rows)
