"""Every signal, found in `definitions/`."""

import importlib
import pkgutil

from sidecar.signals import definitions
from sidecar.signals.signal import FindingKind, Signal

_STAGES = ("call", "tool", "answer", "user")

_FOUND: list[Signal] = [
    importlib.import_module(f"{definitions.__name__}.{module.name}").SIGNAL
    for module in pkgutil.iter_modules(definitions.__path__)
]

SIGNALS: dict[str, Signal] = {
    signal.name: signal for signal in sorted(_FOUND, key=lambda each: _STAGES.index(each.stage))
}
# Those that are read from the run itself.
FREE_SIGNALS: dict[str, Signal] = {name: each for name, each in SIGNALS.items() if each.measure}
# Those that are read from what model calls bought.
BOUGHT_SIGNALS: dict[str, Signal] = {name: each for name, each in SIGNALS.items() if each.read}
# Both kinds. The papers' scores are the rest.
RUN_SIGNALS: dict[str, Signal] = FREE_SIGNALS | BOUGHT_SIGNALS
BOUGHT_FINDINGS = frozenset(code for each in BOUGHT_SIGNALS.values() for code in each.findings)
FINDING_KINDS: dict[str, FindingKind] = {
    code: kind for signal in SIGNALS.values() for code, kind in signal.findings.items()
}
SIGNAL_OF_FINDING: dict[str, Signal] = {
    code: signal for signal in SIGNALS.values() for code in signal.findings
}
