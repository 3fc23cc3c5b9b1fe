"""One HTML page about a result, which needs nothing else to be read."""

from bigpca.reporting.page import check_report, report

__all__ = ["check_report", "report"]
