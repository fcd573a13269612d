"""Reading launches and waits on the host out of XLA's optimised HLO text."""

import re
from dataclasses import dataclass, field

_COMPUTATION = re.compile(r"^(ENTRY )?(%[\w.\-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%[\w.\-]+) = .*? ([a-z][a-z\-]*)\((.*)$", re.MULTILINE)
_CALLED = re.compile(r"(?:body|to_apply|calls)=(%[\w.\-]+)")
_TRIP_COUNT = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
_NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "add-dependency"}


@dataclass
class Summary:
    """What one call of an executable does.

    Attributes:
        launches: The kernels and copies that it starts. A loop with no fixed count counts once.
        waits: The loops and branches for which the host must fetch a value from the device.
    """

    launches: int = 0
    waits: list[str] = field(default_factory=list)


def summarise(text: str) -> Summary:
    """Return the summary of an executable's HLO."""
    computations = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in computations}
    summary = Summary()

    def visit(computation: str, times: int) -> None:
        for name, opcode, rest in _INSTRUCTION.findall(bodies[computation]):
            count = _TRIP_COUNT.search(rest)
            if opcode == "conditional" or (opcode == "while" and not count):
                summary.waits.append(name)
            if opcode in ("while", "call"):
                visit(_CALLED.findall(rest)[0], times * (int(count[1]) if count else 1))
            elif opcode not in _NO_LAUNCH and not opcode.endswith("-done"):
                summary.launches += times

    (entry,) = (name for is_entry, name, _ in computations if is_entry)
    visit(entry, 1)
    return summary
