"""report.html: one file that shows a result in a browser, with no network.

Python only packs the data. The page aligns and draws a pair when it is looked at, so a run pays for none.
"""

from cellweave.report.page import write_report

__all__ = ["write_report"]
