"""Calls back when a module has been imported, without being on the stack while it runs."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    Callback = Callable[[ModuleType], object]


class ImportWatcher:
    """A finder that finds what the others would."""

    def __init__(self) -> None:
        self.callbacks: dict[str, Callback] = {}
        self.searching: set[str] = set()

    def after(self, name: str, callback: Callback) -> None:
        self.callbacks[name] = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.callbacks or name in self.searching:
            return None
        self.searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching.discard(name)
        if spec is not None:
            self.watch(spec)
        return spec

    def watch(self, spec: ModuleSpec) -> None:
        """The import system clears `spec._initializing` when the module has run.

        Watching that, rather than wrapping the loader, keeps gpuleak out of import tracebacks.
        """
        plain = type(spec)

        def set_attribute(spec: ModuleSpec, attribute: str, value: object) -> None:
            object.__setattr__(spec, attribute, value)
            if attribute == "_initializing" and not value:
                spec.__class__ = plain
                module = sys.modules.get(spec.name)
                if module is not None and spec.name in self.callbacks:
                    self.callbacks.pop(spec.name)(module)

        def reduce(spec: ModuleSpec, _protocol: int) -> object:
            """The class made here has no name to be pickled by."""
            return object.__new__, (plain,), vars(spec)

        spec.__class__ = type(
            plain.__name__, (plain,), {"__setattr__": set_attribute, "__reduce_ex__": reduce}
        )
