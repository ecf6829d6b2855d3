"""report.html: one file that shows a result in a browser, with no network.

Python decides what is shown and where it lies. The page's scripts only draw it and look things up.
"""

from cellweave.report.page import write_report

__all__ = ["write_report"]
