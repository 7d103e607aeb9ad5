from .audit.findings import Finding, findings_table

__all__ = ["Finding", "findings_table"]
