"""One self-contained HTML page for any command's result. Needs the `report` extra."""

from mastaba.report.page import write_report as write_report
