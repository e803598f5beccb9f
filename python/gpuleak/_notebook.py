"""The `%%gpuleak` cell magic."""

from __future__ import annotations

import base64
import html
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from ._results import Run
from ._tracking import track

MOST_SURVIVORS = 6
FIXES = {
    "Out[": "A cell's result stays in Out and _. End the cell with a semicolon, or run %reset -f out.",
    "sys.last_": "The last traceback keeps its local variables until the next exception replaces it.",
}


def register(shell: Any) -> None:
    def gpuleak(line: str, cell: str) -> None:
        """Runs the cell, and shows what it kept on the GPU and what holds that."""
        if line.strip():
            raise UsageError("%%gpuleak takes no arguments")
        run_tracked(shell, cell)

    shell.register_magic_function(gpuleak, "cell")


def run_tracked(shell: Any, cell: str) -> None:
    # The comment keeps the lines' numbers as the user sees them.
    cell = cell if cell.startswith("%%") else "# %%gpuleak\n" + cell
    if shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)):
        raise UsageError("%%gpuleak cannot run a cell with await; put it in `with gpuleak.track() as run:`")
    number = len(shell.history_manager.input_hist_raw) - 1
    cache = shell.compile.cache
    cache(shell.transform_cell(cell), number, raw_code=cell)
    # IPython has counted this cell already, and would give its body the next one's number.
    shell.compile.cache = lambda code, _, **options: cache(code, number, **options)
    # It would look for the semicolon after the magic's call.
    shell.displayhook.quiet = lambda: cell.rstrip().endswith(";")
    try:
        with track() as run:
            result = shell.run_cell(cell)
    finally:
        del shell.compile.cache, shell.displayhook.quiet
    show(run)
    if error := result.error_before_exec or result.error_in_exec:
        # It has been shown, and still has to stop "Run all".
        vars(error)["_render_traceback_"] = list
        raise error


def show(run: Run) -> None:
    survivors = [survivor for survivor in run.survivors if not survivor.is_warm_up][:MOST_SURVIVORS]
    holders = [survivor.holder or "" for survivor in survivors]
    fixes = [fix for start, fix in FIXES.items() if any(holder.startswith(start) for holder in holders)]
    heading = f"gpuleak: {run.verdict}{' (simulated device)' if run.simulated else ''}"
    notes = [f"note: {notice}" for notice in run.notices if notice not in run._results.driver_notices]
    text = "\n\n".join([*map(str, run.findings), *map(str, survivors), *fixes, *notes])
    page = f'<b>{html.escape(heading)}</b><pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
    if run.findings or run.survivors:
        picture = base64.b64encode(run.flamegraph("exit" if survivors else "peak").encode()).decode()
        page += f'<img alt="Flamegraph of live GPU memory" src="data:image/svg+xml;base64,{picture}">'
    display({"text/plain": f"{heading}\n\n{text}", "text/html": page}, raw=True)
